"""Taking a signed run of a host's decision log (docs/format.md)."""

from hashlib import sha256
from typing import Any

import orjson

from medledger.projections import hosts
from medledger.projections.hosts import HeldRun
from medledger.schemas.canonical import Document, parse_each
from medledger.schemas.limits import MAX_LINE_BYTES
from medledger.schemas.refusals import InvalidError
from medledger.service.lines import Lines
from medledger.service.review import Memory, Pause, Reviewed, findings_in, no_pause
from medledger.service.writer import Recorded, Writer
from medledger.standards.findings import finding
from medledger.standards.hostlog import NO_HASH, SignedRun, entry_hash_of, may_conflict


class Shipment:
    """Its answer has an `outcome`, and says where the ledger's copy of the chain now ends."""

    def __init__(self, memory: Memory, data: bytes, pause: Pause = no_pause) -> None:
        pause()
        self._memory = memory
        self._run = run = SignedRun.decode(data)
        self.count = len(run.lines)
        (opening,) = parse_each(run.lines[:1], MAX_LINE_BYTES)
        self._claimed_link = str(opening.get("prev_hash")) if isinstance(opening, dict) else ""
        self._events = list(Lines(run, self._claimed_link, memory).events(pause))

    def __call__(self, writer: Writer) -> Recorded:
        run, said = self._run, self._run.statement
        key_seq = self._check_signer(writer)
        last = hosts.run_at(writer.connection, writer.actor, said["chain"])
        end, head, previous_run = _end_of(last)
        resume = {"position": end, "previous_run": previous_run}
        if said["first"] == end and said["previous_run"] == previous_run:
            return self._accept(writer, head)
        if last and (at := self._divergence(writer, end, head)) is not None:
            return self._fork(writer, last, at)
        outcome = "held" if run.positions.stop <= end else "resume"
        return Recorded(last.seq if last else key_seq, False, 1, resume | {"outcome": outcome})

    def _check_signer(self, writer: Writer) -> int:
        if self._run.statement["host"] != writer.caller.name:
            raise InvalidError(f"this token is of {writer.caller.name}", field="statement.host")
        seq, key = writer.state.ask(hosts.current_key, writer.actor)
        if key is None:
            raise InvalidError("this host has no key: register one first", field="signature")
        if not self._run.is_signed_by(key):
            raise InvalidError("is not by this host's current key", field="signature")
        return seq

    def _accept(self, writer: Writer, head: str) -> Recorded:
        run, events = self._run, self._events
        if self._claimed_link != head:
            events = list(Lines(run, head, self._memory).events())
        drafts = [one.drafts(writer) if isinstance(one, Reviewed) else one for one in events]
        seq, findings = writer.record("host.shipped", run.as_recorded()), []
        for some in drafts:
            findings += findings_in(some.payloads, writer.append(some))
        answer = {"outcome": "recorded", "position": run.positions.stop, "previous_run": run.digest}
        return Recorded(seq, True, 1 + self.count, answer | {"findings": findings})

    def _divergence(self, writer: Writer, end: int, head: str) -> int | None:
        """The first position from which the run tells another history than the ledger holds."""
        run = self._run
        position, stop = run.positions.start, min(run.positions.stop, end)
        if position == end and self._claimed_link != head:
            return position
        while position < stop:
            held = hosts.run_at(writer.connection, writer.actor, run.statement["chain"], position)
            assert held is not None  # a chain has no gaps
            first = held.seq + 1 + position - held.positions.start
            count = min(stop, held.positions.stop) - position
            for payload in writer.payloads(range(first, first + count)):
                if entry_hash_of(payload) != run.hashes[position - run.positions.start].hex():
                    return position
                position += 1
        return None

    def _fork(self, writer: Writer, last: HeldRun, at: int) -> Recorded:
        chain, head = self._run.statement["chain"], self._run.statement["head"]
        answer = {"outcome": "forked", "diverges_at": at}
        if (known := hosts.find_fork(writer.connection, writer.actor, chain, head)) is not None:
            return Recorded(known, False, 1, answer)
        held = hosts.run_at(writer.connection, writer.actor, chain, at) or last
        fork: Document = {
            "held": {"statement": held.statement.decode(), "signature": held.signature},
            "offered": self._run.as_recorded(),
            "diverges_at": at,
            "findings": [finding("host_forked", f"chain {chain} has two histories from line {at}")],
        }
        # No true chain gives such a statement, and an audit would blame the ledger for the fork.
        if not may_conflict(fork):
            reason = f"it claims to agree with the recorded chain, from which its line {at} differs"
            raise InvalidError(reason, field="statement")
        return Recorded(writer.record("host.forked", fork), True, 1, answer)


def _end_of(last: HeldRun | None) -> tuple[int, Any, str]:
    """A chain's next position, its last line's hash, and its last run's digest."""
    if last is None:
        return 0, NO_HASH, NO_HASH
    head = orjson.loads(last.statement)["head"]
    return last.positions.stop, head, sha256(last.statement).hexdigest()
