"""The logs of one ledger, which has several after a recovery, and what step 1 learns of each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from medledger.anchors.token import Stamp
from medledger.audit.reader import LogReader
from medledger.audit.report import Report
from medledger.ledger.proofs.entry import Entry
from medledger.schemas.canonical import Document


class Anchor(NamedTuple):
    seq: int
    size: int
    stamp: Stamp


@dataclass
class Landmarks:
    """What an incremental audit keeps of the first `size` entries, which it has checked."""

    size: int = 0
    created: Document = field(default_factory=dict)
    anchors: dict[int, bool] = field(default_factory=dict)  # whether each says it is self-issued
    trusted: list[Anchor] = field(default_factory=list)
    corrections: dict[int, tuple[int, int]] = field(default_factory=dict)
    rotations: list[str] = field(default_factory=list)
    stand_ins: dict[int, Document] = field(default_factory=dict)
    erased_attachments: list[tuple[int, int]] = field(default_factory=list)


@dataclass
class Log:
    """`zero` is where its entry 0 stands, as the newest log counts. The lists are of this run."""

    reader: LogReader
    note: str
    zero: int
    prefix: str
    found: Landmarks
    rare: list[int] = field(default_factory=list)
    last_runs: list[int] = field(default_factory=list)  # the last `host.shipped` of each tile
    erasures: dict[int, int] = field(default_factory=dict)  # the position of each, by target
    gone_payloads: list[int] = field(default_factory=list)
    gone_attachments: list[range] = field(default_factory=list)
    tree_holds: bool = False
    is_readable: bool = True  # false if an entry is of a newer format
    is_understood: bool = True  # false if a type or the rules are newer

    @property
    def size(self) -> int:
        return self.reader.head.size

    @contextmanager
    def placing(self, report: Report) -> Iterator[None]:
        """Problems that are reported meanwhile are of this log."""
        report.shift, report.prefix = self.zero, self.prefix
        try:
            yield
        finally:
            report.shift, report.prefix = 0, ""


class Logs:
    """The oldest first. Positions are as the newest log counts them."""

    def __init__(self, each: Sequence[Log]) -> None:
        self.each, self.newest = each, each[-1]
        self.positions = range(each[0].zero, self.newest.size)
        self.stand_ins = {
            log.zero + target: kept for log in each for target, kept in log.found.stand_ins.items()
        }

    def entry_bytes(self, seq: int) -> bytes:
        log = next(log for log in reversed(self.each) if log.zero <= seq)
        return log.reader.entry_bytes(seq - log.zero)

    def entry(self, seq: int) -> Entry:
        return Entry.parse(self.entry_bytes(seq))
