"""`--state`: what one audit leaves for the next.

The file is the audit's scratch database, with one more table. It remembers the last checkpoint that
was consistent, whatever the verdict, and how far the last audit that verified had come.
"""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from medledger.audit.bundle import UnreadableError
from medledger.audit.held import Held
from medledger.audit.logs import Landmarks
from medledger.audit.trust import Trust
from medledger.ledger import disk
from medledger.schemas.canonical import Document


class Seen(NamedTuple):
    checkpoint: str
    rotations: list[str]


@dataclass
class Totals:
    """What steps 4 and 5 have counted, and where each host's chain ends."""

    tally: dict[str, int] = field(default_factory=dict)
    findings: dict[str, int] = field(default_factory=dict)
    chains: dict[str, tuple[int, str, str]] = field(default_factory=dict)
    heads_met: list[Document] = field(default_factory=list)


@dataclass
class Audited:
    """It holds only on the same `terms`. `excused` has a step, a detail, a range and an excuse."""

    terms: str = ""
    head: Seen | None = None
    logs: dict[str, Landmarks] = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    lacking: dict[str, int] = field(default_factory=dict)
    excused: list[tuple[int, str, int, int, str | None]] = field(default_factory=list)


class State:
    def __init__(self, path: Path | None, scratch: Path) -> None:
        self.path, self.scratch = path, scratch
        self.seen: Seen | None = None
        self.audited = Audited()
        if path and path.exists() and path.stat().st_size:
            shutil.copyfile(path, scratch)
            self._read(path)

    def held(self) -> list[Held]:
        """The checkpoints that the log must extend."""
        kept = {one.checkpoint: one for one in (self.audited.head, self.seen) if one}
        return [Held(self.path.name, *one) for one in kept.values() if self.path]

    def save(self, seen: Seen, audited: Audited | None) -> None:
        """Without `audited`, the rest of the file stays as it was."""
        if self.path is None:
            return
        from pydantic import TypeAdapter

        rows = [("seen", TypeAdapter(Seen).dump_json(seen))]
        if audited:
            rows.append(("audited", TypeAdapter(Audited).dump_json(audited)))
        elif self.path.exists():
            shutil.copyfile(self.path, self.scratch)
        else:
            self.scratch.unlink(missing_ok=True)
        with closing(sqlite3.connect(self.scratch)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS audit (name TEXT PRIMARY KEY, value BLOB)")
            database.executemany("INSERT OR REPLACE INTO audit VALUES (?, ?)", rows)
        try:
            disk.save(self.path, self.scratch.read_bytes())
        except OSError as error:
            raise UnreadableError(f"{self.path} cannot be written: {error.strerror}") from None

    def _read(self, path: Path) -> None:
        from pydantic import TypeAdapter, ValidationError  # slow to import

        try:
            with closing(sqlite3.connect(self.scratch)) as database:
                rows = dict(database.execute("SELECT name, value FROM audit"))
            self.seen = TypeAdapter(Seen).validate_json(rows["seen"])
        except (sqlite3.Error, KeyError, ValidationError):
            raise UnreadableError(f"{path} is not the state of an audit") from None
        try:
            self.audited = TypeAdapter(Audited).validate_json(rows.get("audited", "{}"))
        except ValidationError:  # another release's, so all is audited again
            self.audited = Audited()


def terms_of(trust: Trust, has_attachments: bool) -> str:
    """All that could change the verdict on entries that were audited before."""
    terms = (
        *(version("medledger"), str(trust.key), sorted(root.dump() for root in trust.roots)),
        *(trust.tolerance, trust.max_delay, trust.last_step, has_attachments),
        *(
            list(trust.issuer_keys),
            list(trust.host_keys),
            [h.chains for h in trust.since if h.chains],
        ),
    )
    return sha256(repr(terms).encode()).hexdigest()
