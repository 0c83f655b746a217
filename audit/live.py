"""A live ledger as a source: its files, fetched once each, and what it shows its users."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from medledger.audit.bundle import Bundle, UnreadableError, load_file
from medledger.audit.reader import MAX_NOTE_BYTES
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.note import Checkpoint
from medledger.schemas.canonical import Document, parse_json
from medledger.schemas.refusals import RefusalError
from medledger.schemas.shapes import INTEGER, TEXT, list_of, open_object, or_null
from medledger.schemas.validation import Schema

# Given a path with its query, yields the answer's body piece by piece.
Fetch: TypeAlias = Callable[[str], Iterator[bytes]]

PAGE_SIZE = 1000
SHOWN = (
    "leaderboards",
    "leaderboards/classes",
    "generations",
    "passports",
    "surgeval/leaderboards",
    "qualifications",
)

_MOST_PAGES = 1000
_AS_OF = open_object({"seq": INTEGER, "time": TEXT})
_CURSOR = or_null(INTEGER | {"maximum": 2**53})
_ANSWER = Schema("Answer", open_object({"as_of": _AS_OF}, {"next_cursor": _CURSOR}))
_WITNESSED = Schema(
    "Witnessed checkpoints", open_object({"checkpoints": list_of(TEXT) | {"maxItems": 100}})
)


@dataclass(frozen=True)
class Live:
    fetch: Fetch
    attachments: bool = False


class Answer(NamedTuple):
    path: str
    cursor: int | None
    body: Document


class Mirror:
    """The answers are asked for as any user would, and before the head, which so covers them."""

    def __init__(self, live: Live, folder: Path, file_cap: int) -> None:
        self._live, self._folder, self._file_cap = live, folder, file_cap
        self.bundle = Bundle(self._load, None, live.attachments, file_cap, self._prefetch)
        self.answers: list[Answer] = []
        self.witnessed: list[str] = []
        self.size_before = self.head_now().size

    def head_now(self) -> Checkpoint:
        try:
            return Checkpoint.unverified(self._get("checkpoint")[:MAX_NOTE_BYTES].decode())
        except (ProofError, UnicodeDecodeError):
            raise UnreadableError("it does not answer as a ledger: it has no checkpoint") from None

    def ask_for_cosignatures(self) -> None:
        self.witnessed = self._ask("v1/checkpoints/witnessed", _WITNESSED)["checkpoints"]

    def ask_what_it_shows(self) -> None:
        for path in SHOWN:
            query, cursor = "" if path.endswith("classes") else f"?limit={PAGE_SIZE}", None
            for _ in range(_MOST_PAGES):
                after = "" if cursor is None else f"&cursor={cursor}"
                body = self._ask(f"v1/{path}{query}{after}", _ANSWER)
                self.answers.append(Answer(path, cursor, body))
                if (cursor := body.get("next_cursor")) is None or not query:
                    break
            else:
                raise UnreadableError(f"/v1/{path} has over {_MOST_PAGES:,} pages")

    def _ask(self, path: str, schema: Schema) -> Any:
        try:
            schema.check(answer := parse_json(self._get(path)))
        except RefusalError as error:
            raise UnreadableError(f"/{path} does not answer as a ledger: {error}") from None
        return answer

    def _get(self, path: str) -> bytes:
        body = bytearray()
        try:
            for piece in self._live.fetch(path):
                body += piece
                if len(body) > self._file_cap:
                    raise UnreadableError(f"/{path} is too large: --max-file-mib raises the cap")
        except RefusalError as error:
            raise UnreadableError(f"/{path.partition('?')[0]}: {error}") from None
        return bytes(body)

    def _load(self, path: str, most: int) -> bytes:
        return load_file(self._keep(path), most)

    def _prefetch(self, paths: list[str]) -> None:
        """Before workers are forked, since they must not share this process's connections."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._keep, paths))

    def _keep(self, path: str) -> Path:
        kept = self._folder / path.replace("predecessor/", "p").replace("/", "-")
        if not kept.exists():
            kept.write_bytes(self._get(path))
        return kept
