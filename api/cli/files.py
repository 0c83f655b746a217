"""The documents in users' files: one object, an array, or JSON Lines."""

import codecs
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from medledger.runtime.chain import envelopes_beside
from medledger.runtime.shipper import is_shipped
from medledger.runtime.verify import read_chain
from medledger.schemas.canonical import parse_json
from medledger.schemas.decision import DECISION, DECISION_GROUNDS
from medledger.schemas.refusals import ConflictError, MalformedError, RefusalError, TooLargeError

# What is parsed at once: a whole file, or one line of JSON Lines.
MAX_PIECE_BYTES = 256 * 1024 * 1024


class Found(NamedTuple):
    place: str
    document: Any = None
    refusal: RefusalError | None = None


def read_documents(path: Path, name: str) -> Iterator[Found]:
    found = 0
    try:
        with path.open("rb") as file:
            for place, piece in _pieces(file, name):
                for item in _parse(place, piece):
                    if (
                        not found
                        and isinstance(item.document, dict)
                        and "entry_hash" in item.document
                    ):
                        yield from _decision_log(path, name)
                        return
                    found += 1
                    yield item
        if not found:
            raise MalformedError("the file holds no document")
    except OSError as error:
        yield Found(name, refusal=MalformedError(error.strerror or str(error)))
    except RefusalError as refusal:
        yield Found(name, refusal=refusal)


def _decision_log(path: Path, name: str) -> Iterator[Found]:
    """The whole chain is checked before any of it is passed on. Nobody signed it."""
    if is_shipped(path.parent):
        advice = "to import it too would record its decisions twice; `runtime ship` sends the rest"
        raise ConflictError(f"its gate ships this log, and {advice}")
    for _ in read_chain([path]):
        pass
    envelopes = envelopes_beside(path)
    for number, body in enumerate(read_chain([path]), 1):
        flat = {key: body[key] for key in DECISION.shape["required"] if key in body}
        if decision := body.get("decision", flat if "action" in flat else None):
            beside = {key: body[key] for key in (*DECISION_GROUNDS, "envelope") if key in body}
            if envelope := envelopes.get(str(body.get("position")).encode()):
                beside["envelope"] = envelope.decode(errors="replace")
            yield Found(f"{name}, line {number}", {"decision": decision, **beside})


def _pieces(file: IO[bytes], name: str) -> Iterator[tuple[str, bytes]]:
    """It is JSON Lines if two of its first three lines each hold an object, end to end."""
    lines = iter(lambda: _capped(file.readline(MAX_PIECE_BYTES + 1)), b"")
    head, first = [], []
    for line in lines:
        head.append(line.removeprefix(codecs.BOM_UTF8))
        first += [head[-1].strip()] if head[-1].strip() else []
        if len(first) == 3:
            break
    whole_objects = sum(line.startswith(b"{") and line.endswith(b"}") for line in first)
    if whole_objects >= 2 and not first[0].startswith(b"["):
        numbered = enumerate(chain(head, lines), 1)
        yield from ((f"{name}, line {n}", line.strip()) for n, line in numbered if line.strip())
    elif first:
        yield name, _capped(b"".join(head) + file.read(MAX_PIECE_BYTES + 1))


def _capped(piece: bytes) -> bytes:
    if len(piece) > MAX_PIECE_BYTES:
        advice = "split it, or save it as JSON Lines"
        raise TooLargeError(f"it is over {MAX_PIECE_BYTES // 2**20} MiB: {advice}")
    return piece


def _parse(place: str, piece: bytes) -> Iterator[Found]:
    try:
        parsed = parse_json(piece)
    except RefusalError as refusal:
        yield Found(place, refusal=refusal)
        return
    if isinstance(parsed, list):
        yield from (Found(f"{place}, item {n}", item) for n, item in enumerate(parsed, 1))
    else:
        yield Found(place, parsed)
