"""One client for both kinds of ledger.

A local ledger is reached through the server's own app, run in this process with no socket. So
each command is written once, and cannot behave otherwise on one kind than on the other.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from medledger.api.cli.output import say
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, RefusalError, UnavailableError
from medledger.service.folder import Folder

if TYPE_CHECKING:
    import httpx

    from medledger.service.core import Service


class RefusedError(RefusalError):
    """A refusal as the API reported it."""

    def __init__(self, problem: Document) -> None:
        super().__init__(str(problem["detail"]))
        self._problem = problem

    def problem(self) -> Document:
        return self._problem


class Client:
    def __init__(self, http: "httpx.AsyncClient", runner: asyncio.Runner) -> None:
        self._http = http
        self._runner = runner
        self.read_file: Callable[[str], bytes] = lambda path: self._send("GET", f"/{path}")

    def get(self, path: str, **query: Any) -> Document:
        given = {name: value for name, value in query.items() if value is not None}
        return self._parse(self._send("GET", path, params=given))

    def get_all(self, path: str, name: str, **query: Any) -> Document:
        """Every page of a list, less what was recorded after the first page was read."""
        whole = page = self.get(path, limit=1000, **query)
        while page["next_cursor"] is not None:
            page = self.get(path, limit=1000, cursor=page["next_cursor"], **query)
            whole[name] += [item for item in page[name] if item["seq"] <= whole["as_of"]["seq"]]
        del whole["next_cursor"]
        return whole

    def post(self, path: str, body: Any = None) -> Document:
        try:
            content = body if isinstance(body, bytes) else orjson.dumps(body or {})
        except orjson.JSONEncodeError:
            raise InvalidError(
                "an argument is not valid text in this terminal's encoding"
            ) from None
        return self._parse(self._send("POST", path, content=content))

    def _send(self, method: str, path: str, **request: Any) -> bytes:
        import httpx

        try:
            response = self._runner.run(self._http.request(method, path, **request))
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise UnavailableError(f"{self._http.base_url} cannot be reached: {cause}") from None
        if response.is_success:
            return response.content
        if response.headers.get("content-type") == "application/problem+json":
            raise RefusedError(self._parse(response.content))
        raise UnavailableError(f"{response.url} answered HTTP {response.status_code}")

    def _parse(self, content: bytes) -> Document:
        try:
            return dict(orjson.loads(content))
        except (ValueError, TypeError):
            raise UnavailableError(f"{self._http.base_url} does not answer as a ledger") from None


@contextmanager
def connect(data: Path, url: str | None, *, anchor_on_exit: bool = True) -> Iterator[Client]:
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())
        if url:
            client = Client(http := _remote(url), runner)
        else:
            from medledger.service.core import Service
            from medledger.service.reading import bundle_file

            service = stack.enter_context(closing(Service.open(Folder(data))))
            if anchor_on_exit:
                stack.callback(anchor_before_leaving, service)
            client = Client(http := _local(service), runner)
            client.read_file = partial(bundle_file, service)
        stack.callback(lambda: runner.run(http.aclose()))
        yield client


def anchor_before_leaving(service: "Service") -> None:
    """With no server running, nothing else would timestamp what this command wrote."""
    if not service.has_written:
        return
    from medledger.service.scheduler import anchor_on_parting

    for waiting in anchor_on_parting(service):
        cause = waiting.get("error") or "it is too soon to ask again"
        if waiting["outcome"] == "offline":
            cause = "it is asked through files"
        say(f"Not yet timestamped by {waiting['authority']} ({cause}): run `medledger anchor`.")


def _remote(url: str) -> "httpx.AsyncClient":
    import httpx

    token = os.environ.get("MEDLEDGER_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidError("does not hold a token", field="MEDLEDGER_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        # A rebuild or a large import can take minutes.
        return httpx.AsyncClient(
            base_url=url, headers=headers, timeout=httpx.Timeout(3600, connect=10)
        )
    except httpx.InvalidURL as error:
        raise InvalidError(str(error), field="--url") from None


def _local(service: "Service") -> "httpx.AsyncClient":
    import httpx

    from medledger.api.http.app import create_app
    from medledger.service.callers import Caller

    transport = httpx.ASGITransport(create_app(service, Caller.system_user()))
    return httpx.AsyncClient(transport=transport, base_url="http://ledger", trust_env=False)
