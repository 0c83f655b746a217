"""A host's way to its ledger. It takes the ledger's word for nothing that a proof can show."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from medledger.ledger import disk
from medledger.ledger.proofs import ProofError, decode_b64
from medledger.ledger.proofs.entry import Entry, payload_of
from medledger.ledger.proofs.keyring import Keyring, count_recoveries
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import check_receipt, checkpoint_in
from medledger.ledger.proofs.tree import check_consistency
from medledger.runtime.keys import host_key, public_key, read_verifier_key
from medledger.runtime.transport import ask, way_for_token
from medledger.schemas.canonical import Document
from medledger.schemas.events import RECEIPT
from medledger.schemas.refusals import InvalidError, RefusalError, RefusedError
from medledger.standards.hostlog import endorsement_text
from medledger.standards.passport import signature_of

if TYPE_CHECKING:
    import httpx

_MEMORY = "ledger.state"


class Ledger:
    """Where a gate ships to. `key` is the ledger's verifier key, or a file that holds it."""

    def __init__(
        self,
        url: str,
        *,
        key: str | os.PathLike[str],
        token: str | None = None,
        transport: "httpx.BaseTransport | None" = None,
    ) -> None:
        import httpx  # slow to import, and a host that only evaluates does without

        self.key = read_verifier_key(os.fspath(key), "key")
        token = (token or os.environ.get("MEDLEDGER_TOKEN", "")).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise InvalidError(
                "a host's token is needed, here or in MEDLEDGER_TOKEN", field="token"
            )
        way = {"transport": transport} if transport else way_for_token(url, "url")
        headers = {"Authorization": f"Bearer {token}"}
        self._connect = partial(httpx.Client, base_url=url, headers=headers, timeout=30, **way)
        self._client, self._pid = self._connect(), os.getpid()

    def get(self, path: str, **query: Any) -> Document:
        return self._ask("GET", path, params=query)

    def post(self, path: str, body: Document | bytes) -> Document:
        return self._ask(
            "POST", path, content=body if isinstance(body, bytes) else orjson.dumps(body)
        )

    def rotate_key(self, path: Path) -> Document:
        """The new key is on disk before the ledger hears of it: after a crash, run this again."""
        pending = path.with_name(f"{path.name}.next")
        old, new = host_key(path), public_key(host_key(pending))
        endorsement = signature_of(endorsement_text(self.get("/v1/whoami")["name"], new), old)
        answer = self.post("/v1/hosts/keys", {"public_key_b64": new, "endorsement": endorsement})
        pending.replace(path)
        disk.sync_folder(path.parent)
        return answer

    def open_receipt(self, answer: Document, log_dir: Path) -> tuple[Entry, Document, Checkpoint]:
        """Check an answer's receipt, and that its log extends the last that this folder saw."""
        try:
            RECEIPT.check(receipt := answer.get("receipt"))
        except RefusalError as error:
            raise ProofError(f"the ledger gave no receipt: {error}") from None
        entry, head = check_receipt(receipt, self.key)  # type: ignore[arg-type]
        seen = {
            "checkpoint": checkpoint_in(answer["receipt"]),
            "rotations": answer["receipt"].get("rotations", []),
        }
        self._follow(head, seen, log_dir)
        return entry, payload_of(answer["receipt"]["payload_line"].encode()), head

    def show_last_seen(self, log_dir: Path) -> None:
        """A ledger that was restored from a backup learns of that only from those who saw more."""
        if kept := last_seen(log_dir):
            self.post("/v1/checkpoints/seen", kept)

    def _follow(self, head: Checkpoint, seen: Document, log_dir: Path) -> None:
        kept = last_seen(log_dir) or seen
        last = Checkpoint.unverified(kept["checkpoint"])
        # By the longest chain that is known, so that a key once retired is never trusted again.
        keyring = Keyring(self.key, max(kept.get("rotations", []), seen["rotations"], key=len))
        keyring.open(seen["checkpoint"])
        if head.origin != keyring.origin:  # of an entry from before a recovery
            head, seen = Checkpoint(keyring.origin, 0, b""), kept | {"rotations": keyring.notes}
        elif last.origin == head.origin and not self._are_consistent(last, head):
            evidence = log_dir / "ledger-fork.state"
            disk.save_state(
                evidence, {"seen_before": kept["checkpoint"], "seen_now": seen["checkpoint"]}
            )
            with suppress(RefusalError):
                self.show_last_seen(log_dir)
            raise ProofError(
                f"the ledger contradicts what it signed before; {evidence} holds both checkpoints"
            )
        if last.origin != head.origin:
            disk.save_state(
                log_dir / f"ledger-before-recovery-{count_recoveries(keyring.notes)}.state", kept
            )
        if kept is seen or head.size > last.size or last.origin != keyring.origin:
            disk.save_state(log_dir / _MEMORY, seen | {"rotations": keyring.notes}, may_lag=True)

    def _are_consistent(self, one: Checkpoint, other: Checkpoint) -> bool:
        old, new = sorted([one, other], key=lambda checkpoint: checkpoint.size)
        try:
            proof = []
            if old.size != new.size:
                proof = self.get("/v1/consistency", **{"from": old.size, "to": new.size})["proof"]
            check_consistency(old.size, old.root, new.size, new.root, list(map(decode_b64, proof)))
        except (ProofError, RefusedError) as error:
            if isinstance(error, RefusedError) and error.problem()["status"] != 422:
                raise
            return False
        return True

    def _ask(self, method: str, path: str, **request: Any) -> Document:
        if self._pid != os.getpid():  # a forked child must not share its parent's sockets
            self._client, self._pid = self._connect(), os.getpid()
        return ask(self._client, method, path, **request)


def last_seen(log_dir: Path) -> Document:
    """The ledger's newest `checkpoint` that this folder has seen, with its `rotations`."""
    return disk.load_state(log_dir / _MEMORY)


def recoveries_seen(log_dir: Path) -> int:
    return count_recoveries(last_seen(log_dir).get("rotations", []))
