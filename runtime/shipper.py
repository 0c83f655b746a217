"""Shipping a log folder's chains to the ledger, in signed runs (docs/format.md).

What a host knows of its own progress is only ever a lower bound. The ledger says where a chain
really ends, and proves it, so a crash at any point loses nothing and repeats nothing.
"""

import shutil
import time
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

import orjson

from medledger.ledger import disk
from medledger.ledger.proofs import ProofError
from medledger.runtime import keys
from medledger.runtime.chain import Chain, ChainReader, Line, chain_folders, segments
from medledger.runtime.link import Ledger, recoveries_seen
from medledger.schemas.canonical import Document, parse_each
from medledger.schemas.limits import MAX_DOCUMENT_BYTES
from medledger.schemas.refusals import RefusedError
from medledger.standards.hostlog import NO_HASH, SignedRun
from medledger.standards.instants import SECOND, Instant

RUN_LINES = 1000

_RUN_BYTES = 4 * 1024 * 1024
_STATE = "shipped.state"
_PLEDGE = "ships.state"


class ForkedError(Exception):
    """The ledger holds another history of a chain: this folder was copied, or restored."""

    def __init__(self, position: int) -> None:
        self.position = position


def is_done(folder: Path) -> bool:
    state = disk.load_state(folder / _STATE)
    return (bool(state.get("is_done")) and not _may_be_lost(folder, state)) or not folder.exists()


def _may_be_lost(folder: Path, state: Document) -> bool:
    """Whether the ledger was recovered from a backup after it had taken these lines."""
    return bool(state.get("recoveries", 0) < recoveries_seen(folder.parent))


def shipped_heads(log_dir: Path) -> list[Document]:
    """Each chain's last run that has a receipt. Its digest commits to every line before it."""
    states = {folder.name: disk.load_state(folder / _STATE) for folder in chain_folders(log_dir)}
    return [
        {"chain": chain, "position": state["position"] - 1, "run_sha256": state["previous_run"]}
        for chain, state in states.items()
        if state.get("position") and "previous_run" in state
    ]


def pledge(log_dir: Path) -> None:
    """Note that a gate ships this folder, so that no one imports it while the ledger is down."""
    (log_dir / _PLEDGE).touch(mode=0o600)


def is_shipped(folder: Path) -> bool:
    """Whether any of a chain has reached a ledger, or a gate means it to."""
    return (folder / _STATE).exists() or (folder.resolve().parent / _PLEDGE).exists()


class Shipper:
    def __init__(self, log_dir: Path, ledger: Ledger, key_file: Path, keep: int) -> None:
        self._log_dir, self._ledger, self._key_file, self._keep = log_dir, ledger, key_file, keep
        self._registered: dict[str, str] = {}
        self._published: set[bytes] = set()
        self._readers: dict[Path, ChainReader] = {}
        self._has_shown = False
        self.lines_shipped = 0

    def ship(self, folder: Path, durable: int, *, always_ask: bool = False) -> bool:
        """Ship a chain's first `durable` lines. False if the ledger holds more than the folder."""
        state = disk.load_state(folder / _STATE) or {"position": 0, "previous_run": NO_HASH}
        if not self._has_shown:
            self._registered, self._published = {}, set()
            self._ledger.show_last_seen(self._log_dir)
        self._has_shown = False  # until this has gone well: a restore begins with an outage
        if always_ask or _may_be_lost(folder, state):  # by offering the last line again
            state["position"] = min(state["position"], durable - 1)
        reader = self._readers.setdefault(folder, ChainReader(folder))
        while state["position"] < durable:
            self._publish(folder)
            span = range(state["position"], min(durable, state["position"] + RUN_LINES))
            run = self._sign(folder, reader, span, state.get("previous_run", NO_HASH))
            reached = self._deliver(run, reader, durable)
            if state == (state := reached | {"recoveries": recoveries_seen(self._log_dir)}):
                raise ProofError("the ledger neither takes a run nor says where the chain ends")
            disk.save_state(folder / _STATE, state, may_lag=True)
        self._has_shown = True
        return not state.get("is_behind")

    def ship_abandoned(self, now: Instant) -> None:
        """Finish every chain whose process has gone. One that fails keeps no other waiting."""
        failure, recoveries = None, recoveries_seen(self._log_dir)
        for folder in chain_folders(self._log_dir):
            try:
                if not is_done(folder):
                    self._finish(folder, now)
                self._discard_old(folder)
            except (OSError, ValueError, RefusedError) as error:
                failure = error if folder.exists() else failure  # or another worker discarded it
        if failure:
            raise failure
        if recoveries_seen(self._log_dir) > recoveries:  # earlier chains are not done after all
            self.ship_abandoned(now)

    def _finish(self, folder: Path, now: Instant) -> None:
        if (chain := Chain.adopt(folder, now)) is None:
            return
        try:
            # Closed only if the ledger has no more of it, or the closing line would fork it.
            is_whole = self.ship(folder, chain.durable, always_ask=not chain.is_closed)
            if is_whole and not chain.is_closed:
                chain.append({"event": "closed", "clean": False}, b"", now)
                self.ship(folder, chain.durable)
            disk.save_state(folder / _STATE, disk.load_state(folder / _STATE) | {"is_done": True})
        except ForkedError as fork:
            successor = self._carry_over(folder, range(fork.position, chain.durable), now)
            disk.save_state(
                folder / _STATE,
                {
                    "position": chain.durable,
                    "is_done": True,
                    "has_forked": True,
                    "recoveries": recoveries_seen(self._log_dir),
                },
            )
            self._finish(successor, now)
        finally:
            chain.release()
            self._readers.pop(folder, None)

    def _carry_over(self, folder: Path, span: range, now: Instant) -> Path:
        """The lines that a fork cut off, as a new chain: the same however often it is made."""
        reader = ChainReader(folder)
        lines: list[Line] = []
        chain_id = sha256(f"{folder.name} {reader.hash_at(span.start)}".encode()).hexdigest()
        successor = folder.with_name(folder.name[:8] + chain_id[:8])
        while len(lines) < len(span):
            lines += reader.read(span[len(lines) :])
        opened = {"event": "opened", "chain": successor.name, "previous_chain": folder.name}
        bodies = [(opened, b""), *((_body_or_gap(line), line.envelope) for line in lines)]
        if not successor.exists():
            Chain.create(successor, (folder / "policy.json").read_bytes(), bodies, now).release()
        return successor

    def _sign(self, folder: Path, reader: ChainReader, span: range, previous_run: str) -> SignedRun:
        key = keys.host_key(self._key_file)  # read each time, so that a rotation needs no restart
        if (public := keys.public_key(key)) not in self._registered:  # to repeat it changes nothing
            answer = self._ledger.post("/v1/hosts/keys", {"public_key_b64": public})
            self._registered = {public: answer["host"]}
        about: Document = {"host": self._registered[public], "chain": folder.name}
        about |= {"first": span.start, "previous_run": previous_run}
        bodies, envelopes = zip(*reader.read(span, _RUN_BYTES), strict=True)
        return SignedRun.sign(key, about, bodies, envelopes)

    def _publish(self, folder: Path) -> None:
        """Before any of its decisions, or the ledger could not replay them."""
        if (policy := (folder / "policy.json").read_bytes()) not in self._published:
            try:
                self._ledger.post("/v1/policies", policy)
            except RefusedError as refusal:  # one that it will never take must not block the chain
                if refusal.problem()["status"] not in (400, 413, 422):
                    raise
            self._published.add(policy)

    def _deliver(self, run: SignedRun, reader: ChainReader, durable: int) -> Document:
        """Returns the chain's new state, as far as the ledger's receipt bears it out."""
        try:
            answer = self._ledger.post("/v1/hosts/runs", run.encode())
        except RefusedError as refusal:
            if "outcome" not in (answer := refusal.problem()):
                self._registered = {}
                raise
        entry, payload, head = self._ledger.open_receipt(answer, self._log_dir)
        if (
            entry.type == "host.forked"
            and _statement(payload["offered"])["head"] == run.statement["head"]
        ):
            raise ForkedError(max(payload["diverges_at"], run.positions.start))
        if entry.type != "host.shipped":
            return {"position": 0, "previous_run": NO_HASH}
        held = _statement(payload)
        end = held["first"] + held["count"]
        digest = sha256(payload["statement"].encode()).hexdigest()
        is_ours = all(held[name] == run.statement[name] for name in ("host", "chain"))
        if not is_ours or head.size <= entry.seq + held["count"]:
            raise ProofError("the ledger's receipt is not for this chain's lines")
        if digest == run.digest or (end <= durable and held["head"] == reader.hash_at(end - 1)):
            self.lines_shipped += max(0, end - run.positions.start)
            return {"position": end, "previous_run": digest}
        if answer["outcome"] != "held":
            raise ProofError("the ledger's receipt is for lines that this chain does not have")
        # The ledger went on from here with another copy of this folder.
        return {"position": run.positions.stop, "previous_run": digest, "is_behind": True}

    def _discard_old(self, folder: Path) -> None:
        """Only what is shipped, and only once it has been so for as long as it is to be kept."""
        state, limit = disk.load_state(folder / _STATE), time.time() - self._keep / SECOND
        if state.get("is_done") and (folder / _STATE).stat().st_mtime < limit:
            shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}.old")))
            return
        for segment, following in pairwise(segments(folder)):
            if int(following.stem) < state.get("position", 0):
                marker = segment.with_suffix(".shipped")
                if not marker.exists():
                    marker.touch()
                if marker.stat().st_mtime < limit:
                    for suffix in ".jsonl", ".envelopes", ".shipped":
                        segment.with_suffix(suffix).unlink(missing_ok=True)


def _statement(signed: Document) -> Document:
    return dict(orjson.loads(signed["statement"]))


def _body_or_gap(line: Line) -> Document:
    """A line that was damaged on disk still has its entry_hash, or is not JSON at all."""
    (body,) = parse_each([line.body], MAX_DOCUMENT_BYTES)
    if isinstance(body, dict) and "event" in body and "entry_hash" not in body:
        return body
    unknown = {"first_ts": "unknown", "last_ts": "unknown"}
    return {"event": "gap", "count": 1, "cause": "a line was damaged on disk", **unknown}
