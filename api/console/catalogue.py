"""The console's pages: where each is, who may open it, and what it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from fastapi import Response
from pydantic import ConfigDict, ValidationError, validate_call

from medledger.api.console.blocks import Sheet
from medledger.api.console.visit import Visit
from medledger.schemas.refusals import InvalidError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.standards.roles import Permission

# From a form's fields with the page's parameters, to where the browser goes next.
Submit: TypeAlias = Callable[[Service, Caller, Mapping[str, str]], str]
Make = TypeVar("Make", bound=Callable[..., Sheet | Response])

MENU: dict[str, dict[str, str]] = {
    "": {"Overview": "", "Findings": "/findings", "Report": "/report"},
    "Evidence": {
        "Passports": "/passports",
        "Expiry calendar": "/calendar",
        "Leaderboards": "/leaderboards",
        "Results": "/results",
        "Held-out sets": "/heldout",
        "SurgEval": "/surgeval",
        "Etalon": "/qualifications",
    },
    "Runtime": {
        "Decisions": "/decisions",
        "Hosts": "/hosts",
        "Policies": "/policies",
        "Runtime panel": "/panel",
        "Backtest": "/backtests",
    },
    "Record": {
        "Log": "/entries",
        "Anchors": "/anchors",
        "Versions and tasks": "/versions",
        "Interests": "/interests",
        "Roles": "/roles",
        "Erasures and holds": "/erasures",
    },
}


@dataclass
class Listed:
    """`make` takes the visit, then the page's parameters. A download answers by itself."""

    needs: Permission | None
    make: Callable[..., Sheet | Response]
    submit: Submit | None

    def is_open_to(self, caller: Caller) -> bool:
        return self.needs is None or caller.may(self.needs)

    def sheet(self, visit: Visit, parameters: Mapping[str, Any]) -> Sheet | Response:
        """An unknown parameter is refused: a mistyped filter must not pass for none."""
        try:
            return self._validated(visit, **parameters)
        except ValidationError as error:
            fault = error.errors()[0]
            is_unknown = fault["type"].startswith(("unexpected", "extra", "multiple"))
            reason = "is not a parameter of this page" if is_unknown else fault["msg"]
            raise InvalidError(reason, field=str(fault["loc"][0])) from None

    @cached_property
    def _validated(self) -> Callable[..., Sheet | Response]:
        return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(self.make)


PAGES: dict[str, Listed] = {}


def page(
    path: str, needs: Permission | None, submit: Submit | None = None
) -> Callable[[Make], Make]:
    def list_it(make: Make) -> Make:
        PAGES[path] = Listed(needs, make, submit)
        return make

    return list_it
