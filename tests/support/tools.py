"""SurgEval's and Etalon's sample files, read in place, and ways to change a copy of them."""

import json

from medledger.schemas.archives import pack, unpack
from medledger.service import tool_evidence
from medledger.service.demo.tool_samples import sealed
from medledger.standards.surgeval.jobs import head_of
from medledger.standards.tool_files import own_files
from tests.support.needs import need_shared


def sample(path):
    return need_shared(f"data/{path}")


def files_of(path):
    path = sample(path)
    if path.name.endswith(".tar.gz"):
        return dict(own_files(unpack(path.read_bytes())))
    if path.is_file():
        return {path.name: path.read_bytes()}
    return {p.relative_to(path).as_posix(): p.read_bytes() for p in path.rglob("*") if p.is_file()}


def json_of(path):
    return json.loads(sample(path).read_text())


def record(ledger, files):
    return ledger.do(
        tool_evidence.record_files(pack(files_of(files) if isinstance(files, str) else files))
    )


def edited(files, name, change):
    is_lines = name.endswith(".jsonl")
    document = [*map(json.loads, files[name].splitlines())] if is_lines else json.loads(files[name])
    change(document)
    text = "\n".join(map(json.dumps, document)) if is_lines else json.dumps(document)
    return files | {name: text.encode()}


def reheaded(files, change):
    """A changed result under a head that fits it, without the trials' own copies."""
    files = edited(files, "result.json", lambda r: (change(r), r.update(head=head_of(r))))
    return {path: data for path, data in files.items() if not path.startswith("trial-")}


def resealed(files, changes):
    for name, change in changes.items():
        files = edited(files, name, change)
    return sealed(files, None)
