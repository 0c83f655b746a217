"""Telling SurgEval's and Etalon's files apart, and reading each into its payload."""

from collections.abc import Callable, Collection
from posixpath import commonpath, dirname
from typing import Any

from medledger.schemas import etalon
from medledger.schemas.archives import Files, is_litter
from medledger.schemas.canonical import Document
from medledger.schemas.foreign import read
from medledger.schemas.refusals import InvalidError
from medledger.standards.etalon.bundles import HASHES, SIGNATURE, read_bundle
from medledger.standards.surgeval.conformance import read_conformance
from medledger.standards.surgeval.equivalence import read_equivalence, read_shelf
from medledger.standards.surgeval.jobs import RESULT, is_hashed, read_job

KINDS = {
    "surgeval.recorded": "SurgEval result",
    "conformance.recorded": "conformance report",
    "equivalence.recorded": "equivalence artefact",
    "shelf.recorded": "shelf",
    "qualification.recorded": "qualification",
}

# Members that together give a single file away.
_TELLING = {
    "surgeval.recorded": [{"trials", "agent_identity"}],
    "conformance.recorded": [{"tier", "checks"}],
    "equivalence.recorded": [{"world_pair", "shelf_id"}],
    "shelf.recorded": [{"shelf", "worlds"}, {"id", "worlds"}],
}
_READERS: dict[str, Callable[[Document], Document]] = {
    "conformance.recorded": read_conformance,
    "equivalence.recorded": read_equivalence,
    "shelf.recorded": read_shelf,
}


def folder_type(names: Collection[str]) -> str | None:
    """By the names of its own files. A trial's folder has a result.json too, but no config."""
    if RESULT in names and ("config.json" in names or "bundle.json" in names):
        return "surgeval.recorded"
    is_bundle = len({HASHES, SIGNATURE, *etalon.HASHED} & set(names)) > len(etalon.HASHED) // 2
    return "qualification.recorded" if is_bundle else None


def document_type(document: Any) -> str | None:
    members = set(document) if isinstance(document, dict) else set()
    return next((kind for kind, sets in _TELLING.items() if any(s <= members for s in sets)), None)


def own_files(files: Files) -> Files:
    """Those of the one job, bundle or document, by their paths within it, and nothing beside it."""
    top = commonpath([dirname(path) for path in files if not is_litter(path)] or [""])
    inside = {path.removeprefix(f"{top}/" if top else ""): data for path, data in files.items()}
    if folder_type(inside) == "qualification.recorded":
        return {
            path: data for path, data in inside.items() if "/" not in path and not is_litter(path)
        }
    if folder_type(inside):
        return {path: data for path, data in inside.items() if is_hashed(path)}
    return {path: data for path, data in inside.items() if not is_litter(path)}


def read_files(files: Files) -> tuple[str, Document]:
    """The type of their event, and what they give of its payload. Raises if any was altered."""
    if event_type := folder_type(files):
        return event_type, (read_job if event_type == "surgeval.recorded" else read_bundle)(files)
    document = read(files, min(files)) if len(files) == 1 else None
    if (event_type := document_type(document)) is None:
        kinds = ", ".join(KINDS.values())
        held = ", ".join(sorted({path.partition("/")[0] for path in files})) or "nothing"
        raise InvalidError(f"the files must be exactly one of these: {kinds}. Found: {held:.300}")
    if event_type in _READERS:
        return event_type, _READERS[event_type](document or {})
    (data,) = files.values()
    return event_type, read_job({RESULT: data})
