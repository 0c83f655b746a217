"""Small requests to record decisions, taken a round of the event loop at a time.

A caller's routine decisions are checked as columns and appended as one piece of work, which costs a
fraction of doing so for each. Any request that is not routine is a `DecisionBatch` of its own.
"""

import asyncio
from binascii import hexlify
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import cycle
from typing import Any, Protocol

from medledger.projections.retries import retry_key
from medledger.schemas.canonical import Document, canonical_each, parse_each, parse_json
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.limits import MAX_DOCUMENT_BYTES
from medledger.schemas.refusals import RefusalError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.decisions import DecisionBatch, envelope_in, is_key
from medledger.service.review import Memory, Reviewed
from medledger.service.writer import Recorded, Writer


class Post(Protocol):
    """A request whose body is whole, and within the limits of size and depth."""

    key: str
    body: bytes

    def answer(self, outcome: Document | Exception) -> None:
        """Called once, and raises nothing."""


class Intake:
    """For one event loop."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._round: dict[Caller, list[Post]] = defaultdict(list)
        self._tasks: set[asyncio.Task[None]] = set()
        # To make a mould costs as much as to read a request, and some requests never fill one.
        self._lessons = cycle([True] + [False] * 15)

    def submit(self, caller: Caller, post: Post) -> None:
        if not self._round:
            asyncio.get_running_loop().call_soon(self._dispatch)
        self._round[caller].append(post)

    def _dispatch(self) -> None:
        taken, self._round = self._round, defaultdict(list)
        for caller, posts in taken.items():
            try:
                stretches = list(_stretches(self._service.memory, posts))
            except Exception:  # noqa: BLE001 - whichever request caused it meets it again, alone
                stretches = [(posts, None)]
            for some, reviewed in stretches:
                if reviewed:
                    self._together(caller, some, reviewed)
                else:
                    self._apart(caller, some)

    def _together(self, caller: Caller, posts: Sequence[Post], reviewed: Reviewed) -> None:
        keys = [retry_key(caller.actor or "", post.key) for post in posts]

        def work(writer: Writer) -> int | None:
            if writer.actor != caller.actor or not writer.state.decisions.retries.are_new(keys):
                return None
            drafts = reviewed.drafts(writer)
            return writer.append(drafts) if reviewed.is_cast else None

        def answer(committed: asyncio.Future[Any]) -> None:
            if isinstance(error := committed.exception(), Exception):
                for post in posts:
                    post.answer(error)
                return
            first, turn = committed.result()
            if first is None:
                self._apart(caller, posts)
                return
            span = range(first, first + len(posts))
            plain = Recorded(first, details={"findings": []}).document()
            for post, seq, receipt in zip(posts, span, turn.receipts(span), strict=True):
                post.answer(dict(plain, seq=seq, receipt=receipt))

        self._service.submit(caller, work, len(posts), keys).add_done_callback(answer)

    def _apart(self, caller: Caller, posts: Sequence[Post]) -> None:
        for post in posts:
            task = asyncio.create_task(self._alone(caller, post, teaches=next(self._lessons)))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _alone(self, caller: Caller, post: Post, *, teaches: bool) -> None:
        service = self._service
        try:
            batch = DecisionBatch(service.memory, parse_json(post.body), post.key, teaches=teaches)
            outcome = await service.record_async(
                caller, batch, batch.count, batch.retry_keys(caller)
            )
        except Exception as error:  # noqa: BLE001 - it is the answer
            post.answer(error)
        else:
            post.answer(outcome)


def _stretches(
    memory: Memory, posts: Sequence[Post]
) -> Iterator[tuple[Sequence[Post], Reviewed | None]]:
    """Those of routine decisions come reviewed."""
    parsed = parse_each([post.body for post in posts], MAX_DOCUMENT_BYTES)
    keys = [post.key for post in posts]
    items = [
        item if isinstance(item, dict) and is_key(key) else {}
        for item, key in zip(parsed, keys, strict=True)
    ]
    envelopes = [item.pop("envelope", None) for item in items]
    if all(map(INFERENCE_ENVELOPE.accepts, envelopes)):
        texts = canonical_each(envelopes)
    else:
        texts, envelopes = map(list, zip(*map(_envelope, envelopes), strict=True))
    attachments = [hexlify(sha256(text).digest()) if text else b"" for text in texts]
    known = memory.known
    for part, cast in known.posted.cast_posted(keys, canonical_each(items), attachments, envelopes):
        given = texts[part], envelopes[part]
        reviewed = Reviewed(memory, cast, *given, cast.times, cast_by=known) if cast else None
        yield posts[part], reviewed


def _envelope(given: Any) -> tuple[bytes, Document | None]:
    """One that is not valid has bytes, but is not parsed, and so fills no mould."""
    try:
        return envelope_in(given) if isinstance(given, dict | str | None) else (b"?", None)
    except RefusalError:
        return b"?", None
