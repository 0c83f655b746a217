"""Asking a witness, and the newest cosignature of each. The log does not hold them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select

from medledger.anchors.attempts import cosignatures
from medledger.anchors.exchange import ExchangeError, Reply, exchange
from medledger.anchors.witness import SIZE_TYPE, origin_hash
from medledger.ledger.proofs import ProofError, encode_b64
from medledger.ledger.proofs.cosignature import cosigned_at
from medledger.ledger.proofs.note import Checkpoint, VerifierKey, signatures_by, text_of


class DisagreementError(ExchangeError):
    """The witness has seen a checkpoint that this log does not seem to hold."""


@dataclass(frozen=True)
class RemoteWitness:
    url: str
    key: VerifierKey
    deadline: float

    def cosign(
        self,
        note: str,
        old_size: int,
        prove: Callable[[int], list[bytes]],
        rotations: Sequence[str],
    ) -> str:
        """The note with this witness's line added. `old_size` is a guess at what it has seen."""
        size = Checkpoint.unverified(note).size
        for _ in range(3):
            if old_size > size:
                raise DisagreementError(
                    f"it has seen {old_size:,} entries, and this is of {size:,}"
                )
            proof = "".join(f"{encode_b64(one)}\n" for one in (prove(old_size) if old_size else ()))
            reply = self._offer(f"old {old_size}\n{proof}\n{note}", rotations)
            if reply.status == 200:
                return self._with_its_line(note, reply.body.decode(errors="replace"))
            is_size = reply.media_type == SIZE_TYPE and reply.body.strip()[:19].isdigit()
            if reply.status != 409 or not is_size or int(reply.body.strip()[:19]) == old_size:
                kind = DisagreementError if reply.status in (409, 422) else ExchangeError
                raise kind(f"it answered HTTP {reply.status}")
            old_size = int(reply.body.strip()[:19])
        raise ExchangeError("the size that it has seen keeps changing")

    def latest(self, origin: str) -> str | None:
        reply = self._ask(f"{origin_hash(origin)}/checkpoint", None)
        return reply.body.decode(errors="replace") if reply.status == 200 else None

    def _offer(self, request: str, rotations: Sequence[str]) -> Reply:
        """A witness that does not know the key is shown the handovers, if it takes those."""
        reply, has_followed = self._ask("add-checkpoint", request.encode()), False
        for handover in rotations if reply.status == 403 else ():
            if (status := self._ask("add-checkpoint", handover.encode()).status) not in (200, 403):
                break
            has_followed |= status == 200
        return self._ask("add-checkpoint", request.encode()) if has_followed else reply

    def _ask(self, path: str, body: bytes | None) -> Reply:
        return exchange(f"{self.url.rstrip('/')}/{path}", self.deadline, body, "text/plain")

    def _with_its_line(self, note: str, lines: str) -> str:
        try:
            text, own = signatures_by(note + lines, self.key)
            if text != text_of(note) or cosigned_at(note + lines, self.key) is None:
                raise ProofError("it holds no cosignature by its key")
        except ProofError as error:
            raise ExchangeError(f"its reply was refused: {error}") from None
        return f"{note}— {self.key.name} {encode_b64(self.key.key_id + own[0])}\n"


def last_word(connection: Connection, key: VerifierKey) -> tuple[str | None, str | None]:
    """The newest note that a witness cosigned, and what has gone wrong with it since."""
    row = connection.execute(select(cosignatures).filter_by(witness=str(key))).first()
    return (row.note, row.error) if row else (None, None)


def save_word(
    connection: Connection, key: VerifierKey, note: str | None, error: str | None
) -> None:
    connection.execute(delete(cosignatures).filter_by(witness=str(key)))
    connection.execute(insert(cosignatures), {"witness": str(key), "note": note, "error": error})


def witnessed(connection: Connection) -> list[str]:
    """Each witness's newest checkpoint, with all its cosignatures; the largest first."""
    lines = defaultdict(list)
    for note in filter(None, connection.scalars(select(cosignatures.c.note).order_by("witness"))):
        *signed, line = note.splitlines(True)
        lines["".join(signed)].append(line)
    notes = [note + "".join(added) for note, added in lines.items()]
    return sorted(notes, key=lambda note: -Checkpoint.unverified(note).size)


def with_cosignatures(connection: Connection, checkpoint: str) -> str:
    return next((note for note in witnessed(connection) if note.startswith(checkpoint)), checkpoint)
