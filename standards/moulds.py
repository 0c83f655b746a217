"""Reviewing a host's routine decisions without parsing them.

A gate's lines differ in four members only: the envelope's hash, the time, the position and the link
to the line before. So a line that was found sound leaves a mould: its bytes, and its payload's,
around those four. A line that fills a mould is as valid and as canonical as the first was, and only
its replay is left to do. Any other line takes the long way, so a mould can never make a finding.

A decision that is posted alone is written as a line too, with its `retry` where the link would be.
"""

import re
from binascii import hexlify
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from typing import Any, TypeAlias, overload

import orjson

from medledger.schemas.canonical import Document, canonical_each, canonical_json
from medledger.standards.decision import Reviewer, envelope_tags
from medledger.standards.hostlog import shipped_line
from medledger.standards.instants import parse_instants

# The bytes around the four members, and whether the envelope came too.
Shape: TypeAlias = tuple[bytes, bytes, bytes, bytes, bool]

# Inside a JSON string a quote has a backslash before it, so these can only be structure.
_HASH, _TS, _LINK = b'"envelope_hash":"sha256:', b',"ts":"', b',"position":%d,"prev_hash":"%s"'
_RETRY = b',"retry":'
_ADDED = "attachment", "findings", "replay", "retry"
_ATTACHMENT = b'{"attachment":"'
_MOULDS_REMEMBERED = 2000
_LARGEST_SHAPE = 8192
_UNFILLED = None, b"0" * 64, b"1970-01-01T00:00:00Z", b""
_is_digest = re.compile(rb"[0-9a-f]{64}").fullmatch
_needs_no_escape = re.compile(rb"[-+.:0-9TZ]{1,40}").fullmatch


class Mould:
    def __init__(self, reviewer: Reviewer, payload: Document, *, is_blind: bool) -> None:
        self.payload = payload = dict(payload)  # its own may be reviewed again, and change
        self.reviews_alike = reviewer.alike_test(payload, is_blind=is_blind)
        self.opening = _ATTACHMENT if "attachment" in payload else b""
        line, link = _line_of(payload)
        self.shape, digest, ts = _cut(line, link, bool(self.opening))
        self.line = _around(*self.shape[:4])
        ts_start = len(self.line[0] + digest + self.line[1])
        self.ts_at = slice(ts_start, ts_start + len(ts))
        (head, middle, before, after, _), _, _ = _cut(canonical_json(payload), link, False)
        head = head[len(self.opening) + 64 if self.opening else 0 :]
        self.text = _around(head, middle, before, after)


@dataclass
class Castings(Sequence[Document]):
    """The payloads of consecutive decisions that filled moulds. Each is parsed when asked for."""

    moulds: Sequence[Mould]
    times: Sequence[Any]
    tags: Sequence[int]
    texts: Sequence[bytes]
    retries: Sequence[Document] = ()  # one for each, if they were posted

    def stretches(self, marks: Iterable[object]) -> Iterator[tuple[slice, "Castings | None"]]:
        """Cut where the mark changes. Those with a false one are left out."""
        start = 0
        columns: list[Any] = [self.moulds, self.times, self.tags, self.texts, self.retries]
        for mark, group in groupby(marks):
            part = slice(start, start := start + len(list(group)))
            yield part, Castings(*[column[part] for column in columns]) if mark else None

    def __len__(self) -> int:
        return len(self.texts)

    @overload
    def __getitem__(self, at: int) -> Document: ...

    @overload
    def __getitem__(self, at: slice) -> list[Document]: ...

    def __getitem__(self, at: int | slice) -> Any:
        text = self.texts[at]
        return orjson.loads(text) if isinstance(text, bytes) else list(map(orjson.loads, text))


class Moulds:
    """Those that one state of the passports and policies has left, of shipped or posted lines."""

    def __init__(self, *, is_blind: bool = False) -> None:
        """An audit `is_blind` if its bundle leaves out the envelopes, so that none is replayed."""
        self._is_blind = is_blind
        self._by_shape: dict[Shape, Mould] = {}

    def learn(self, reviewers: Sequence[Reviewer], payloads: Sequence[Document]) -> None:
        """From decisions that have just been reviewed: one of each rule will do."""
        samples: dict[tuple[Any, ...], Document] = {}
        for reviewer, payload in zip(reviewers, payloads, strict=True):
            said = payload["decision"]
            # Any character may part a date from its time, and a quote there would be cut at.
            is_plain = "shipped_as" not in payload and _needs_no_escape(said["ts"].encode())
            if is_plain and not payload["findings"]:
                samples[reviewer, "attachment" in payload, said["rule_id"], *said["unresolved"]] = (
                    payload
                )
        for (reviewer, *_), payload in samples.items():
            mould = Mould(reviewer, payload, is_blind=self._is_blind)
            if mould.shape[3] and sum(map(len, mould.shape[:4])) < _LARGEST_SHAPE:
                if len(self._by_shape) >= _MOULDS_REMEMBERED:
                    self._by_shape.clear()
                self._by_shape[mould.shape] = mould

    def cast(
        self,
        positions: range,
        lines: Sequence[bytes],
        links: Sequence[bytes],
        attachments: Sequence[bytes],
        envelopes: Sequence[Document | None],
    ) -> Iterator[tuple[slice, Castings | None]]:
        """Stretches of lines that fill moulds, with their payloads, and those between them.

        `links` holds the hex hash that each line must name, and `attachments` that of its envelope,
        empty if none came. An envelope that is not valid is None.
        """
        spelled = map(_LINK.__mod__, zip(positions, links, strict=True))
        fits, found = self._fill(lines, spelled, attachments, envelopes)
        return found.stretches(fits)

    def cast_posted(
        self,
        keys: Sequence[str],
        stated: Sequence[bytes],
        attachments: Sequence[bytes],
        envelopes: Sequence[Document | None],
        senders: Sequence[str],
    ) -> Iterator[tuple[slice, Castings | None]]:
        """The same for requests of one decision, with a cut wherever the sender changes.

        `stated` holds each body in canonical form, without its envelope.
        """
        said = [
            b'[%s%s",%s]' % (_ATTACHMENT, attached, text[1:]) if attached else b"[%s]" % text
            for text, attached in zip(stated, attachments, strict=True)
        ]
        retries = [
            {"count": 1, "key": key, "sha256": sha256(text).hexdigest()}
            for key, text in zip(keys, said, strict=True)
        ]
        links = [_RETRY + text for text in canonical_each(retries)]
        lines = list(map(_posted_line, stated, links))
        fits, found = self._fill(lines, links, attachments, envelopes)
        found.retries = retries
        return found.stretches([fit and by for fit, by in zip(fits, senders, strict=True)])

    def _fill(
        self,
        lines: Sequence[bytes],
        links: Iterable[bytes],
        attachments: Sequence[bytes],
        envelopes: Sequence[Document | None],
    ) -> tuple[list[bool], Castings]:
        """Whether each line fills a mould and is sound. For any other, the columns hold nothing."""
        found = self._find(lines, links, attachments)
        moulds, digests, stamps, texts = zip(*found, strict=True)
        nows = b"\n".join(stamps).decode().split("\n")
        times = parse_instants(nows)
        fits = [
            mould is not None and time is not None and mould.reviews_alike(envelope, now, time)
            for mould, envelope, now, time in zip(moulds, envelopes, nows, times, strict=True)
        ]
        return fits, Castings(moulds, times, envelope_tags(digests), texts)

    def _find(
        self, lines: Sequence[bytes], links: Iterable[bytes], attachments: Sequence[bytes]
    ) -> Iterator[tuple[Any, bytes, bytes, bytes]]:
        """Each line's mould, if it fills one, and its envelope's hash, its time and its payload."""
        find, join, last = self._by_shape.get, b"".join, None
        for line, link, attached in zip(lines, links, attachments, strict=True):
            # Most lines are like the last, and to write that out is quicker than to cut them.
            if last and attached:
                ts, (a, b, c, d) = line[last.ts_at], last.line
                if join((a, attached, b, ts, c, link, d)) == line and _needs_no_escape(ts):
                    a, b, c, d = last.text
                    text = join((_ATTACHMENT, attached, a, attached, b, ts, c, link, d))
                    yield last, attached, ts, text
                    continue
            shape, digest, ts = _cut(line, link, attached != b"")
            is_named = digest == attached if attached else _is_digest(digest)
            if is_named and _needs_no_escape(ts) and (mould := find(shape)):
                last, (a, b, c, d) = mould if attached else None, mould.text
                yield (
                    mould,
                    digest,
                    ts,
                    join((mould.opening, attached, a, digest, b, ts, c, link, d)),
                )
            else:
                yield _UNFILLED


def attachments_of(envelopes: Sequence[bytes]) -> list[bytes]:
    """Each one's hash in hex, as `Moulds.cast` takes them."""
    return [hexlify(sha256(one).digest()) if one else b"" for one in envelopes]


def _line_of(payload: Document) -> tuple[bytes, bytes]:
    """With its link."""
    if "position" in payload:
        return shipped_line(payload), _LINK % (payload["position"], payload["prev_hash"].encode())
    link = _RETRY + canonical_json(payload["retry"])
    stated = canonical_json({k: v for k, v in payload.items() if k not in _ADDED})
    return _posted_line(stated, link), link


def _posted_line(stated: bytes, link: bytes) -> bytes:
    return b"%s%s}" % (stated[:-1], link)


def _cut(text: bytes, link: bytes, has_envelope: bool) -> tuple[Shape, bytes, bytes]:
    """The shape's last part is empty unless every member was found, and `link` too."""
    head, _, rest = text.partition(_HASH)
    middle, _, tail = rest[64:].partition(_TS)
    ts, _, tail = tail.partition(b'"')
    before, _, after = tail.partition(link)
    return (head, middle, before, after, has_envelope), rest[:64], ts


def _around(head: bytes, middle: bytes, before: bytes, after: bytes) -> tuple[bytes, ...]:
    """What `_cut` left, with all that it took out but for the hash, the time and the link."""
    return head + _HASH, middle + _TS, b'"' + before, after
