"""Step 4 for hosts' logs: each run under its signature, and each chain without a gap."""

import base64
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from medledger.audit.report import Report, only
from medledger.audit.roster import Roster
from medledger.audit.trust import Trust
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import RefusalError
from medledger.standards.findings import compare_findings
from medledger.standards.hostlog import NO_HASH, covering, may_conflict, parse_statement
from medledger.standards.line_findings import UNCHAINED, follows
from medledger.standards.passport import is_signed_by


class ChainEnd(NamedTuple):
    position: int = 0
    head: str = NO_HASH
    run: str = NO_HASH


class Joint(NamedTuple):
    """Where a run says that it joins its chain, and where it leaves that.

    `before.head` is what its first line names, unless that is garbled or has the wrong position.
    """

    seq: int
    chain: str
    before: ChainEnd
    after: ChainEnd
    is_unchained: bool


class Runs:
    """Takes consecutive entries, from the start of a run or from outside any."""

    def __init__(self, roster: Roster, trust: Trust, tally: Counter[str], report: Report) -> None:
        self._roster, self._trust, self._tally, self._report = roster, trust, tally, report
        self._heads = [one for held in trust.since for one in held.chains]
        self._statement: Document | None = None
        self._seq, self._actor, self._digest, self._link = 0, "", "", ""
        self._hashes: list[bytes] = []
        self._next, self._stop, self._is_unchained = 0, 0, False
        self.joints: list[Joint] = []
        self.heads_met: list[Document] = []

    def open(self, seq: int, actor: str, signed: Document) -> None:
        self.close()
        text, key = signed["statement"].encode(), self._roster.host_key(actor, seq)
        try:
            said = parse_statement(text)
        except RefusalError as error:
            self._report.fail(4, f"it is not a run: {error}", only(seq))
            return
        self._statement, self._seq, self._actor = said, seq, actor
        self._digest, self._link, self._hashes = sha256(text).hexdigest(), "", []
        self._next, self._stop = said["first"], said["first"] + said["count"]
        span, name = range(seq, seq + 1 + said["count"]), self._roster.name(actor)
        if said["host"] != name or not _is_signed(signed, [key.public_key_b64 or ""]):
            self._report.fail(4, "the host's key of the time did not sign this run", only(seq))
        elif key.is_vouched:
            self._tally["lines_under_your_keys"] += said["count"]
        else:
            self._tally["lines_under_other_keys"] += said["count"]
            if any(one.names(name) for one in self._trust.host_keys):
                detail = f"signed as {name} by a key that you did not give"
                self._report.doubt(4, detail, span, "host-key")

    def take(
        self, seq: int, actor: str, line: Document | None, digest: bytes, is_unchained: bool
    ) -> bool:
        """Whether the line should have been found unchained. A garbled one is None."""
        if self._next >= self._stop or actor != self._actor:
            self._report.fail(4, "no signed run covers this line", only(seq))
            return is_unchained
        position, hashes = self._next, self._hashes
        self._next += 1
        if line is None:
            is_due = False
        elif hashes:
            is_due = not follows(line, position, hashes[-1].hex())
        else:  # the line before is in another run, which only `join` knows
            is_due = is_unchained or line["position"] != position
            self._link = line["prev_hash"] if line["position"] == position else ""
            self._is_unchained = is_unchained
        hashes.append(digest)
        return is_due

    def expected(self, actor: str) -> tuple[range, bytes]:
        """The positions of the open run that are left after its first, and the last line's hash."""
        is_open = self._statement and actor == self._actor and self._hashes
        return (range(self._next, self._stop), self._hashes[-1]) if is_open else (range(0), b"")

    def take_chained(self, hashes: Sequence[bytes]) -> None:
        """Lines that are known to follow what is `expected`, and one another."""
        self._hashes += hashes
        self._next += len(hashes)

    def close(self) -> None:
        if (said := self._statement) is None:
            return
        self._statement, self._stop, hashes = None, self._next, self._hashes
        span = range(self._seq, self._seq + 1 + len(hashes))
        if len(hashes) < said["count"]:
            detail = f"the host signed {said['count']} lines, and {len(hashes)} follow"
            self._report.fail(4, detail, span)
        elif said != said | covering(hashes):
            self._report.fail(4, "these are not the lines that the host signed", span)
        self.heads_met += [one for one in self._heads if one["run_sha256"] == self._digest]
        before = ChainEnd(said["first"], self._link, said["previous_run"])
        after = ChainEnd(said["first"] + said["count"], said["head"], self._digest)
        chain = f"{self._actor} {said['chain']}"
        self.joints.append(Joint(self._seq, chain, before, after, self._is_unchained))

    def check_fork(self, seq: int, actor: str, fork: Document) -> None:
        keys = self._roster.host_keys(actor)
        if not all(_is_signed(fork[side], keys) for side in ("held", "offered")):
            self._report.fail(4, "the host did not sign both sides of this fork", only(seq))
        elif not may_conflict(fork):
            self._report.fail(4, "the two sides of this fork do not conflict", only(seq))


def join(chains: dict[str, ChainEnd], joints: Iterable[Joint], report: Report) -> None:
    for seq, chain, before, after, is_unchained in joints:
        end, chains[chain] = chains.get(chain, ChainEnd()), after
        if before.position > end.position:
            lines = f"lines {end.position} to {before.position - 1} of chain {chain.split()[1]}"
            report.fail(4, f"the log lacks {lines}, which the host signed", only(seq))
        elif (before.position, before.run) != (end.position, end.run):
            report.fail(4, "the run does not continue its host's chain", only(seq))
        elif before.head and (before.head != end.head) != is_unchained:
            due, said = ([], [UNCHAINED]) if is_unchained else ([UNCHAINED], [])
            report.fail(5, str(compare_findings(due, said)), only(seq + 1))


def _is_signed(signed: Document, keys: Sequence[str]) -> bool:
    text = signed["statement"].encode()
    try:
        return any(is_signed_by(text, signed["signature"], base64.b64decode(k)) for k in keys)
    except ValueError:
        return False
