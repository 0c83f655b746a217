"""Who is at the browser, and whether a form really came from the console."""

import hmac
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from fastapi import Request, Response

from medledger.api.console.visit import ROOT
from medledger.api.http.requests import caller_of
from medledger.schemas.addresses import is_loopback
from medledger.schemas.refusals import ForbiddenError, UnauthenticatedError
from medledger.service import sessions
from medledger.service.callers import Caller
from medledger.standards.instants import SECOND

COOKIE = "medledger_session"


def visitor(request: Request) -> Caller:
    """Only the console takes the cookie: the API never does."""
    if secret := session_of(request):
        return sessions.resume(request.app.state.service, secret)
    if request.app.state.operator or not is_browser(request):
        return caller_of(request)
    raise UnauthenticatedError("sign in, or send a token as `Authorization: Bearer`")


def is_browser(request: Request) -> bool:
    return "authorization" not in request.headers


def session_of(request: Request) -> str | None:
    return request.cookies.get(COOKIE) if is_browser(request) else None


def form_key(request: Request) -> str:
    """It goes with every form. Another site can neither read it nor work it out."""
    return hmac.new((session_of(request) or "").encode(), b"form", "sha256").hexdigest()


def require_own_form(request: Request, key: str) -> None:
    require_own_site(request)
    if session_of(request) and not hmac.compare_digest(key.encode(), form_key(request).encode()):
        raise ForbiddenError("this form is out of date: go back, load it again, and send it")


def require_own_site(request: Request) -> None:
    """By the browser's own word, which no page can forge. Older ones send only `Origin`."""
    if site := request.headers.get("sec-fetch-site"):
        is_own = site in ("same-origin", "none")
    else:
        is_own = _origin(request).netloc == request.headers.get("host")
    if not is_own:
        raise ForbiddenError("this request came from another site")


def sign_in(request: Request, token: str, response: Response) -> None:
    """Loopback alone may go without HTTPS, since some browsers keep no secure cookie there."""
    require_own_site(request)
    origin = _origin(request)
    is_local = origin.scheme == "http" and is_loopback(origin.hostname or "")
    if origin.scheme != "https" and not is_local:
        raise ForbiddenError("beyond this machine the console needs HTTPS: ask its administrator")
    secret = sessions.begin(request.app.state.service, token.strip())
    lifetime = sessions.LIFETIME // SECOND
    response.set_cookie(COOKIE, secret, lifetime, secure=not is_local, httponly=True)


def sign_out(request: Request, response: Response) -> None:
    sessions.end(request.app.state.service, session_of(request) or "")
    response.delete_cookie(COOKIE)


def own_address(address: str | None) -> str:
    """Where to go after signing in. No link may send a visitor elsewhere through it."""
    return address if address and address.startswith((f"{ROOT}/", "/?")) else "/"


def _origin(request: Request) -> SplitResult:
    """Behind a proxy, only the browser knows by which scheme and name it came."""
    with suppress(ValueError):
        return urlsplit(request.headers.get("origin") or str(request.base_url))
    return urlsplit("")
