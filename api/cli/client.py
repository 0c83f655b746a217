"""One client for both kinds of ledger.

A local ledger is reached through the server's own app, run in this process with no socket. So
each command is written once, and cannot behave otherwise on one kind than on the other.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from medledger.api.cli.output import say
from medledger.runtime.transport import ask, send, stream, way_for_token
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.service.folder import Folder

if TYPE_CHECKING:
    import httpx

    from medledger.service.core import Service
    from medledger.service.export import Source


class Client:
    def __init__(self, http: "httpx.Client", files: "Source") -> None:
        self._http, self.files = http, files

    def get(self, path: str, /, **query: Any) -> Document:
        return ask(self._http, "GET", path, params=given(query))

    def pages(self, path: str, limit: int, **query: Any) -> Iterator[Document]:
        yield (page := self.get(path, limit=limit, **query))
        while page["next_cursor"] is not None:
            yield (page := self.get(path, limit=limit, cursor=page["next_cursor"], **query))

    def get_all(self, path: str, name: str, **query: Any) -> Document:
        """Every page of a list, less what was recorded after the first page was read."""
        whole = next(pages := self.pages(path, 1000, **query))
        for page in pages:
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
        return ask(self._http, "POST", path, content=content)

    def state(self, path: str, dry_run: bool = False, /, **members: Any) -> Document:
        """Post the options that were given."""
        stated = {name: value for name, value in given(members).items() if value is not False}
        return self.post(path + "?dry_run=true" * dry_run, stated)

    def stream(self, path: str, query: Document) -> Iterator[bytes]:
        return stream(self._http, "GET", path, params=given(query))

    def lines(self, path: str, **query: Any) -> Iterator[bytes]:
        """Each as soon as it is whole."""
        rest = b""
        for piece in self.stream(path, query):
            *whole, rest = (rest + piece).split(b"\n")
            yield from whole

    def download(self, path: str, **query: Any) -> bytes:
        return send(self._http, "GET", path, params=given(query))


def given(options: Document) -> Document:
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def connect(
    data: Path, url: str | None, *, anchor_on_exit: bool = True, by_token: bool = False
) -> Iterator[Client]:
    """A local command acts as its system user, unless it must go `by_token`."""
    with ExitStack() as stack:
        if url:
            yield Client(stack.enter_context(remote(url)), partial(_remote_files, url))
            return
        import httpx

        from medledger.api.http.inprocess import InProcess
        from medledger.service.callers import Caller
        from medledger.service.core import Service
        from medledger.service.reading import LocalFiles

        service = stack.enter_context(closing(Service.open(Folder(data))))
        if anchor_on_exit:
            stack.callback(anchor_before_leaving, service)
        transport = InProcess(service, None if by_token else Caller.system_user())
        headers = _bearer() if by_token else {}
        http = httpx.Client(transport=transport, base_url="http://ledger", headers=headers)
        yield Client(http, LocalFiles(service))


@contextmanager
def _remote_files(url: str) -> Iterator[Callable[[str], bytes]]:
    with remote(url) as http:
        yield lambda path: send(http, "GET", f"/{path}")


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


def _bearer() -> dict[str, str]:
    token = os.environ.get("MEDLEDGER_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidError("does not hold a token", field="MEDLEDGER_TOKEN")
    return {"Authorization": f"Bearer {token}"} if token else {}


def remote(url: str) -> "httpx.Client":
    import httpx

    headers = _bearer()
    way = way_for_token(url, "--url", has_token=bool(headers))
    # A rebuild or a large import can take minutes.
    patience = httpx.Timeout(3600, connect=10)
    return httpx.Client(base_url=url, headers=headers, timeout=patience, **way)
