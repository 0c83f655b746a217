"""One request for a page: who asks, of which moment, and the links that keep to that moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any
from urllib.parse import urlencode

from pydantic import Field

from medledger.api.console import cells
from medledger.api.console.blocks import Table
from medledger.api.console.cells import Cell, Link
from medledger.ledger.store import FAR
from medledger.projections.view import View
from medledger.schemas.refusals import InvalidError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.standards.instants import DAY, NEVER, format_instant, require_instant
from medledger.standards.roles import Permission, needed_to_read

ROOT = "/console"
CURSOR = "page."

Position = Annotated[int, Field(ge=-FAR, le=FAR)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class Visit:
    """`query` holds the parameters that are not blank."""

    service: Service
    caller: Caller
    view: View
    path: str
    query: Mapping[str, str]
    cursors: Mapping[str, int]
    limit: int | None

    @property
    def is_past(self) -> bool:
        return "as_of" in self.query

    def url(self, path: str, **query: Any) -> str:
        return address(ROOT + path if path else "/", {"as_of": self.query.get("as_of")} | query)

    def again(self, **changes: Any) -> str:
        """This page with other parameters, and each table at its start."""
        kept = {k: v for k, v in self.query.items() if not k.startswith((CURSOR, "format"))}
        return address(self.path, kept | changes)

    @property
    def is_future(self) -> bool:
        return self.is_past and self.view.time > self.service.clock.now()

    @property
    def permanent_url(self) -> str | None:
        """A position stays one. A date that has not ended yet would go on changing."""
        given = self.query.get("as_of", "")
        if self.view.time > self.service.clock.now() + DAY:
            return None
        moment = format_instant(min(self.view.time, self.service.clock.now()))
        return self.again(as_of=given if given.lstrip("#-").isdigit() else moment)

    def readable_url(self, seq: int | None, event_type: str) -> str | None:
        is_readable = self.caller.may(needed_to_read(event_type, own=False))
        return self.entry_url(seq) if is_readable else None

    def entry_url(self, seq: int | None) -> str | None:
        return None if seq is None else self.url(f"/entries/{seq}")

    def entry(self, seq: int | None, under: str = "/entries") -> Cell:
        """A decision and a backtest have pages of their own, `under` other paths."""
        if seq is None:
            return cells.cell(None)
        return Cell(seq, f"#{seq}", self.url(f"{under}/{seq}"), "number")

    def proof(self, seq: int) -> Link:
        return Link("Its entry and proof", self.url(f"/entries/{seq}"))

    def passport(self, name: str | None, sha256: str | None) -> Cell:
        href = self.url(f"/passports/{sha256}") if sha256 else None
        return cells.cell(name or sha256, href)

    def model(self, model_id: str) -> Cell:
        may_read = self.caller.may(Permission.READ_EVALUATIONS)
        return cells.cell(model_id, self.url("/model", id=model_id) if may_read else None)

    def action(self, needs: Permission, text: str, path: str, **query: Any) -> list[Link]:
        """None is offered on a page of the past, since it would act on the present."""
        is_offered = self.caller.may(needs) and not self.is_past
        return [Link(text, self.url(path, **query), "act")] if is_offered else []

    def erasing(self, text: str, path: str, **query: Any) -> list[Link]:
        """Not even an admin may erase."""
        return self.action(Permission.GOVERN, text, path, **query) * (self.caller.role == "board")

    def rows_of(self, table: Table) -> tuple[Sequence[Any], str | None]:
        """Its items on this page, and the address of the next."""
        limit = self.limit or table.limit
        items, cursor = table.source.page(self.view, self.cursors.get(table.name), limit)
        more = {**self.query, CURSOR + table.name: cursor}
        return items, None if cursor is None else address(self.path, more)


def address(path: str, query: Mapping[str, Any]) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{path}?{given}" if given else path


def period_of(start: date | None, end: date | None) -> range:
    """Whole days in UTC, the last included."""
    if start and end and end < start:
        raise InvalidError("the period ends before it begins", field="end")
    since = require_instant(str(start), "start") if start else 0
    return range(since, require_instant(str(end), "end") + DAY if end else NEVER)
