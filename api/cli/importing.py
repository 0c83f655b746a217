"""`medledger import`."""

from collections import Counter
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from medledger.api.cli.client import Client, connect
from medledger.api.cli.files import Found, read_documents
from medledger.api.cli.options import HERE, Data, Json, Url
from medledger.api.cli.output import emit, progress_bar, refusal_of, say, show
from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.kinds import IN_ORDER, kind_of
from medledger.schemas.limits import MAX_BODY_BYTES, BodyGauge
from medledger.schemas.refusals import RefusalError

if TYPE_CHECKING:
    from medledger.api.cli.packages import Finds
    from medledger.audit.trust import Progress

_DOCUMENTS_PER_REQUEST = 2000
_PLURALS = {"policy": "policies", "shelf": "shelves"}


def import_files(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Files, folders, zips or tar.gz.")
    ],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Record evidence from files, once.

    It takes tasks, generations, results, policies, passports and decisions, known by their members
    and recorded in that order, and SurgEval's and Etalon's files. It names each that it refuses,
    records the rest, and then exits 1.

    A file is UTF-8, with one document, an array or JSON Lines; all but the last may hold 256 MiB.
    Of a folder, the .json, .jsonl and .ndjson files are read. An archive may hold 64 MiB, and
    50,000 files of 256 MiB in all, with no link and no path that climbs out.

    Decisions are attributed to whoever imports them, so import a host's with its token. Equal ones
    in one import count as separate inferences. A hash-chained decision log is refused whole if it
    is broken, and else recorded as unsigned, with the envelopes beside it. One whose gate has
    a ledger, or that was shipped, is refused. Move one that you imported out of its gate's folder:
    if that gate gets a ledger, it ships all that is there, and those decisions would count twice.
    """
    from medledger.api.cli.packages import Finds

    with connect(data, url) as client, TemporaryDirectory() as scratch:
        with progress_bar() as progress:
            (finds := Finds(Path(scratch))).search(paths)
            upload = _Upload(client)
            for place, refusal in finds.refused:
                upload.add(place, refusal)
            _send_documents(finds, upload, progress)
            for done, path in enumerate(finds.packages.values()):
                progress("Importing jobs and bundles", done, len(finds.packages))
                upload.add_files(finds.name(path), path)
        for refused in upload.summary["refused"]:
            say(f"Refused {refused['place']}: {refused['detail']}")
        emit(upload.summary, as_json, _show)
    if upload.summary["refused"]:
        raise Exit(1)


def _send_documents(finds: "Finds", upload: "_Upload", progress: "Progress") -> None:
    from medledger.standards.tool_files import document_type

    seen: Counter[bytes] = Counter()
    waiting: dict[str, dict[Path, None]] = {kind: {} for kind in IN_ORDER}
    # The first pass reads every file, and notes which later passes it has anything for.
    waiting[IN_ORDER[0]] = dict.fromkeys(finds.documents.values())
    for kind, paths_now in waiting.items():
        for done, path in enumerate(paths_now):
            for found in read_documents(path, name := finds.name(path)):
                # The ledger's own parser refuses the huge floats that a result.json may hold.
                is_result = found.refusal and path.name == "result.json"
                if found.place == name and (document_type(found.document) or is_result):
                    finds.packages[path.resolve()] = path
                elif (its_kind := kind_of(found.document) or IN_ORDER[0]) == kind:
                    upload.add(found.place, _item(found, seen))
                elif kind == IN_ORDER[0]:
                    waiting[its_kind][path] = None
                progress(f"Importing ({upload.seen:,} documents)", done, len(paths_now))
        upload.flush()


def _item(found: Found, seen: Counter[bytes]) -> bytes | RefusalError:
    """It is held to the body's limits here, or it would take its whole request down with it."""
    try:
        if found.refusal:
            raise found.refusal
        document = canonical_json(found.document)
        digest = sha256(document).digest()[:16]
        item = b'{"document":%s,"occurrence":%d}' % (document, seen[digest])
        BodyGauge().feed(b"[%s]" % item)
    except RefusalError as refusal:
        return refusal
    seen[digest] += 1
    return item


class _Upload:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._waiting: list[tuple[str, bytes]] = []
        self._bytes = 0
        self.seen = 0
        self.summary: Document = {"recorded": {}, "known": 0, "findings": [], "refused": []}

    def add(self, place: str, item: bytes | RefusalError) -> None:
        self.seen += 1
        if isinstance(item, RefusalError):
            self._note(place, {"refused": item.problem()})
            return
        is_full = self._bytes + len(item) + 2 > MAX_BODY_BYTES
        if is_full or len(self._waiting) == _DOCUMENTS_PER_REQUEST:
            self.flush()
        self._waiting.append((place, item))
        self._bytes += len(item) + 1

    def add_files(self, place: str, path: Path) -> None:
        from medledger.api.cli.packages import packed

        try:
            result = self._client.post("/v1/files", packed(path))
        except OSError as error:
            result = {"refused": refusal_of(error).problem()}
        except RefusalError as refusal:
            if (problem := refusal.problem())["status"] in (401, 429, 500, 503):
                raise
            result = {"refused": problem}
        self._note(place, result)

    def flush(self) -> None:
        if self._waiting:
            places, items = zip(*self._waiting, strict=True)
            answer = self._client.post("/v1/imports", b"[%s]" % b",".join(items))
            for place, result in zip(places, answer["results"], strict=True):
                self._note(place, result)
        self._waiting, self._bytes = [], 0

    def _note(self, place: str, result: Document) -> None:
        summary = self.summary
        if "refused" in result:
            summary["refused"].append({"place": place, **result["refused"]})
        elif result["new"]:
            summary["recorded"][result["kind"]] = summary["recorded"].get(result["kind"], 0) + 1
            where = {"place": place, "seq": result["seq"]}
            summary["findings"] += [where | found for found in result["findings"]]
        else:
            summary["known"] += 1


def _show(summary: Document) -> None:
    for found in summary["findings"]:
        show(f"Finding on {found['place']} (entry {found['seq']}): {found['detail']}")
    kinds = [
        f"{n:,} {kind if n == 1 else _PLURALS.get(kind, kind + 's')}"
        for kind, n in sorted(summary["recorded"].items())
    ]
    rest = f"{summary['known']:,} recorded before; {len(summary['refused']):,} refused"
    show(f"Recorded {', '.join(kinds) or 'nothing new'}; {rest}.")
    if "qualification" in summary["recorded"]:
        show("A qualification is evidence, and not a finding that any regulation is met.")
