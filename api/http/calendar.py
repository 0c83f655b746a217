"""Expiring passports as an iCalendar feed (RFC 5545)."""

import base64
from contextlib import suppress

from fastapi import Request, Response

from medledger.api.http.requests import caller_of
from medledger.api.http.responses import as_problem
from medledger.projections.passports import expiring
from medledger.projections.view import EVERYTHING
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import UnauthenticatedError
from medledger.schemas.text import printable
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.standards.instants import Instant, require_instant, to_datetime
from medledger.standards.roles import Permission


def feed(request: Request, service: Service, as_of: str | None, within: int) -> Response:
    try:
        _subscriber(request, service).require(Permission.READ_PASSPORTS)
    except UnauthenticatedError as error:
        refusal = as_problem(error)
        refusal.headers["WWW-Authenticate"] = 'Basic realm="medledger"'
        return refusal
    with service.view(as_of) as view:
        found = expiring(view, EVERYTHING, within)["passports"]
    text = _calendar(found, service.key.name, view.time)
    return Response(
        text, headers={"Cache-Control": "private, no-cache"}, media_type="text/calendar"
    )


def _subscriber(request: Request, service: Service) -> Caller:
    """Calendars cannot send a bearer token, and one in a URL would end up in logs."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return service.authenticate(base64.b64decode(credentials).decode().rpartition(":")[2])
    return caller_of(request)


def _calendar(passports: list[Document], origin: str, now: Instant) -> bytes:
    from icalendar import Calendar, Event  # slow to import

    calendar = Calendar()
    calendar.add("version", "2.0")
    calendar.add("prodid", "-//medledger//Passport expiry//EN")
    calendar.add("x-wr-calname", f"Passport expiry at {origin}")
    for passport in passports:
        about = f"Issued by {passport['issuer']}, and now {passport['status']}."
        event = Event()
        event.add("uid", f"{passport['sha256']}@medledger")
        event.add("dtstamp", to_datetime(now))
        event.add("dtstart", to_datetime(require_instant(passport["expiry_utc"], "expiry_utc")))
        event.add("summary", printable(f"Passport expires: {passport['passport_id']}"))
        event.add("description", printable(f"{about} SHA-256 {passport['sha256']}"))
        calendar.add_component(event)
    return bytes(calendar.to_ical())
