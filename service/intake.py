"""Small requests to record decisions, taken a round of the event loop at a time.

A caller's routine decisions are checked as columns and appended as one piece of work, which costs a
fraction of doing so for each. Any request that is not routine is a `DecisionBatch` of its own.
"""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from operator import attrgetter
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
from medledger.standards.moulds import attachments_of

_ENOUGH = 256  # requests that are worth a commit, however many more are coming
_MOST_HELD = 1024  # beyond these, they go to the sequencer, whose queue has a limit
_SOUND = Recorded(0, details={"findings": []}).document()
_token_of = attrgetter("caller.token_sha256")


class Post(Protocol):
    """A request whose body is whole, and within the limits of size and depth."""

    caller: Caller
    key: str
    body: bytes

    def answer(self, outcome: Document | Exception) -> None:
        """Called once, and raises nothing."""


class Intake:
    """For one event loop."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: list[Post] = []
        self._committing = 0
        self._most_held = min(_MOST_HELD, service.settings.queue_limit)
        self._tasks: set[asyncio.Task[None]] = set()
        # To make a mould costs as much as to read a request, and some requests never fill one.
        self._lessons = cycle([True] + [False] * 15)

    @property
    def queued(self) -> int:
        """Entries that wait for a commit, here or in the sequencer."""
        return len(self._waiting) + self._service.queued

    def submit(self, post: Post) -> None:
        """It is held while a commit is under way: threads share one core, and the lock is held."""
        self._waiting.append(post)
        if len(self._waiting) == (self._most_held if self._committing else 1):
            asyncio.get_running_loop().call_soon(self._gather, 1)

    def _gather(self, before: int) -> None:
        """While each round of the loop brings more: a commit costs as much as ten requests."""
        if before < len(self._waiting) < _ENOUGH:
            asyncio.get_running_loop().call_soon(self._gather, len(self._waiting))
        elif self._waiting:
            self._dispatch()

    def _dispatch(self) -> None:
        posts, self._waiting = sorted(self._waiting, key=_token_of), []
        try:
            stretches = list(_stretches(self._service.memory, posts))
        except Exception:  # noqa: BLE001 - whichever request caused it meets it again, alone
            stretches = [(posts, None)]
        pooled = []
        for some, reviewed in stretches:
            if reviewed:
                pooled.append((some, self._together(some, reviewed)))
            else:
                self._apart(some)
        self._service.dispatch()
        for some, committed in pooled:
            if committed.done():
                self._answer(some, committed)
            else:
                self._committing += 1
                committed.add_done_callback(partial(self._answer, some))
                committed.add_done_callback(self._go_on)

    def _together(self, posts: Sequence[Post], reviewed: Reviewed) -> asyncio.Future[Any]:
        caller = posts[0].caller
        keys = [retry_key(caller.actor or "", post.key) for post in posts]

        def work(writer: Writer) -> int | None:
            """The first one's position. None if they must be taken one by one after all."""
            if writer.actor != caller.actor or not writer.state.decisions.retries.are_new(keys):
                return None
            drafts = reviewed.drafts(writer)
            return writer.append(drafts) if reviewed.is_cast else None

        return self._service.submit(caller, work, len(posts), keys)

    def _answer(self, posts: Sequence[Post], committed: asyncio.Future[Any]) -> None:
        if isinstance(error := committed.exception(), Exception):
            for post in posts:
                post.answer(error)
            return
        first, turn = committed.result()
        if first is None:
            self._apart(posts)
            return
        span = range(first, first + len(posts))
        for post, seq, receipt in zip(posts, span, turn.receipts(span), strict=True):
            post.answer(dict(_SOUND, seq=seq, receipt=receipt))

    def _go_on(self, _: object) -> None:
        self._committing -= 1
        if self._waiting and not self._committing:
            asyncio.get_running_loop().call_soon(self._gather, 0)

    def _apart(self, posts: Sequence[Post]) -> None:
        for post in posts:
            task = asyncio.create_task(self._alone(post, teaches=next(self._lessons)))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _alone(self, post: Post, *, teaches: bool) -> None:
        service, caller = self._service, post.caller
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
    """Those of routine decisions come reviewed, and have one caller each."""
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
    attachments = attachments_of(texts)
    known = memory.known
    tokens = list(map(_token_of, posts))
    columns = keys, canonical_each(items), attachments, envelopes, tokens
    for part, cast in known.posted.cast_posted(*columns):
        given = texts[part], envelopes[part]
        reviewed = Reviewed(memory, cast, *given, cast.times, cast_by=known) if cast else None
        yield posts[part], reviewed


def _envelope(given: Any) -> tuple[bytes, Document | None]:
    """One that is not valid has bytes, but is not parsed, and so fills no mould."""
    try:
        return envelope_in(given) if isinstance(given, dict | str | None) else (b"?", None)
    except RefusalError:
        return b"?", None
