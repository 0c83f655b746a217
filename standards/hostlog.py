"""The byte formats of a host's decision log (Trust Runtime section 6), and of its signed runs."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Self

from nacl.signing import SigningKey

from medledger.schemas.canonical import Document, canonical_json, digest_of, parse_json
from medledger.schemas.hosts import RUN_DOMAIN, RUN_STATEMENT
from medledger.schemas.limits import MAX_BATCH
from medledger.schemas.lines import split_lines
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.standards.passport import is_signed_by, signature_of

NO_HASH = "0" * 64

_HASH_MEMBER = b',"entry_hash":"'
_SEAL_LENGTH = len(_HASH_MEMBER) + 64 + len(b'"}\n')
_LONGEST_STATEMENT = 4096
_LEDGERS_OWN = {"attachment", "findings", "replay", "shipped_as"}
_plain_review = re.compile(rb',"replay":\{"outcome":"[a-z_]+"(?:,"\w+":"[^"\\]*")*\}').search


def seal_line(body: Document) -> tuple[bytes, str]:
    """A line of the log, and its entry hash."""
    text = canonical_json(body)
    entry_hash = sha256(text).hexdigest()
    return b'%s%s%s"}\n' % (text[:-1], _HASH_MEMBER, entry_hash.encode()), entry_hash


def body_of(line: bytes) -> bytes | None:
    """The hashed bytes of a line that `seal_line` wrote; None if it is torn or was changed."""
    body = line[:-_SEAL_LENGTH] + b"}"
    seal = b'%s%s"}\n' % (_HASH_MEMBER, sha256(body).hexdigest().encode())
    return body if line.endswith(seal) else None


def follow_chain(lines: Iterable[tuple[str, Any]], previous: str | None) -> Iterator[Document]:
    """Check parsed lines, each with its place, from anyone's log; yields their bodies.

    `previous` is the hash that the first must name, or None to take that on trust.
    """
    for place, line in lines:
        if not isinstance(line, dict) or not isinstance(line.get("entry_hash"), str):
            raise InvalidError("the line has no entry_hash", field=place)
        body = {name: value for name, value in line.items() if name != "entry_hash"}
        if digest_of(body) != line["entry_hash"].removeprefix("sha256:"):
            raise InvalidError("the line was changed: its entry_hash does not match", field=place)
        stated = str(body.get("prev_hash") or NO_HASH).removeprefix("sha256:")
        if previous not in (None, stated):
            raise InvalidError("lines were removed or reordered just before this one", field=place)
        previous = line["entry_hash"].removeprefix("sha256:")
        yield body


def shipped_line(payload: Document) -> bytes:
    """The bytes that a host signed, from the payload that records them."""
    if "shipped_as" in payload:
        return str(payload["shipped_as"]).encode()
    return canonical_json(line_in(payload))


def routine_line(text: bytes) -> bytes:
    """`shipped_line` of a valid decision's canonical payload, by cutting. Empty unless it is sound.

    Inside a JSON string a quote has a backslash before it, so these can only be structure.
    """
    head, _, rest = text.partition(b'"event":"decision","findings":[],')
    if not (review := _plain_review(rest)) or b'"shipped_as":' in (tail := rest[review.end() :]):
        return b""
    opening = head[head.find(b'"decision":{') :]
    return b"".join((b"{", opening, b'"event":"decision",', rest[: review.start()], tail))


def line_in(payload: Document) -> Document:
    """The host's line, as a payload holds it parsed."""
    return payload.get("line") or {k: v for k, v in payload.items() if k not in _LEDGERS_OWN}


def entry_hash_of(payload: Document) -> str:
    """The hash of the line behind a payload, even of one that the payload does not hold."""
    return str(payload.get("entry_hash") or sha256(shipped_line(payload)).hexdigest())


def endorsement_text(host: str, public_key_b64: str) -> bytes:
    """What a host's old key signs to pass its place to a new one."""
    return f"medledger/host-key/v1\n{public_key_b64}\n{host}".encode()


@dataclass(frozen=True)
class SignedRun:
    """Consecutive lines, without their entry_hash, under one signature, byte for byte."""

    text: bytes
    signature: str
    statement: Document
    lines: Sequence[bytes]
    envelopes: Sequence[bytes]
    hashes: Sequence[bytes]

    @classmethod
    def sign(
        cls, key: SigningKey, about: Document, lines: Sequence[bytes], envelopes: Sequence[bytes]
    ) -> Self:
        """`about` holds the host, the chain, the first position and the previous run's digest."""
        hashes = [sha256(line).digest() for line in lines]
        statement = {"domain": RUN_DOMAIN, **about, **covering(hashes)}
        text = canonical_json(statement)
        return cls(text, signature_of(text, key), statement, lines, envelopes, hashes)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Refuses a run whose lines are not those of its statement. Checks no signature."""
        text, *rows = split_lines(data, 2 * MAX_BATCH + 3)
        if rows and not rows[-1]:  # what follows the last line's end
            rows.pop()
        statement = parse_statement(text)
        if len(rows) != 1 + 2 * statement["count"]:
            raise InvalidError(
                "each line takes two rows: its body, and its envelope", field="lines"
            )
        lines = rows[1::2]
        hashes = [sha256(line).digest() for line in lines]
        if statement != statement | covering(hashes):
            raise InvalidError("these are not the lines that the statement covers", field="lines")
        return cls(text, rows[0].decode(errors="replace"), statement, lines, rows[2::2], hashes)

    def encode(self) -> bytes:
        rows = [row for pair in zip(self.lines, self.envelopes, strict=True) for row in pair]
        return b"\n".join([self.text, self.signature.encode(), *rows, b""])

    def is_signed_by(self, public_key_b64: str) -> bool:
        return is_signed_by(self.text, self.signature, base64.b64decode(public_key_b64))

    @property
    def digest(self) -> str:
        return sha256(self.text).hexdigest()

    @property
    def positions(self) -> range:
        return range(self.statement["first"], self.statement["first"] + len(self.lines))

    def as_recorded(self) -> Document:
        return {"statement": self.text.decode(), "signature": self.signature}


def parse_statement(text: bytes) -> Document:
    try:
        if len(text) > _LONGEST_STATEMENT:
            raise InvalidError(f"may hold {_LONGEST_STATEMENT} bytes at most")
        statement: Document = parse_json(text)
        RUN_STATEMENT.check(statement)
    except RefusalError as error:
        raise InvalidError(str(error), field="statement") from None
    return statement | {name: int(statement[name]) for name in ("first", "count")}  # as 3.0 is 3


def covering(hashes: Sequence[bytes]) -> Document:
    """All hashes are signed, or erasing a line would cut loose those before it."""
    all_hashes = sha256(b"".join(hashes)).hexdigest()
    return {"count": len(hashes), "lines_sha256": all_hashes, "head": hashes[-1].hex()}


def may_conflict(fork: Document) -> bool:
    """The offered lines are not on the log, so statements can only rule a fork out."""
    texts, at = (
        [fork[side]["statement"].encode() for side in ("held", "offered")],
        fork["diverges_at"],
    )
    try:
        held, offered = map(parse_statement, texts)
    except RefusalError:
        return False
    held_end, offered_end = (one["first"] + one["count"] for one in (held, offered))
    ends_alike = (held["head"], held_end) == (offered["head"], offered_end)
    # A host that is behind names the chain's last run from inside it, and may well differ there.
    link = offered["previous_run"], offered["first"]
    continues = link == (sha256(texts[0]).hexdigest(), held_end)
    return bool(
        held["chain"] == offered["chain"]
        and not (ends_alike or continues)
        and held["first"] <= at <= held_end
        and offered["first"] <= at < offered_end
    )
