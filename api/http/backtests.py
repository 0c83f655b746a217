"""Backtests of a draft policy."""

from typing import Annotated

from fastapi import APIRouter, Response

from medledger.api.http.openapi import records
from medledger.api.http.requests import Body, Ledger, allowed
from medledger.api.http.responses import as_json, as_lines, as_recorded
from medledger.schemas import requests
from medledger.service import backtests
from medledger.service.backtests import Backtest
from medledger.service.callers import Caller
from medledger.standards.roles import TO_APPEND

router = APIRouter(prefix="/v1/backtests", tags=["Decisions"])

Tester = Annotated[Caller, allowed(TO_APPEND["backtest.requested"])]


@router.post("", **records(requests.BACKTEST.shape))
def request(caller: Tester, ledger: Ledger, body: Body) -> Response:
    """Ask what a draft policy would have decided. `seq` names the backtest from then on.

    It takes `policy`, and a `scope` of `since`, `until`, `host`, `passport` and `policy`. It covers
    the decisions before `seq`; for a host, its own.
    """
    return as_recorded(ledger.record(caller, backtests.request(body)))


@router.get("/{seq}")
def result(caller: Tester, ledger: Ledger, seq: int) -> Response:
    """Which decisions would change, by host and by up to 200 subgroups, with the first 100.

    It answers once all are replayed. It is derived each time, so an erasure changes it.
    """
    *_, last = Backtest(ledger, caller, seq).run()
    return as_json(last["result"])


@router.get("/{seq}/progress", response_class=Response)
def progress(caller: Tester, ledger: Ledger, seq: int) -> Response:
    """The same as JSON Lines: `done` and `total` as it goes, and last its `result`."""
    return as_lines(Backtest(ledger, caller, seq).run(), at_once=1)


@router.get("/{seq}/changes", response_class=Response)
def changes(caller: Tester, ledger: Ledger, seq: int) -> Response:
    """Every decision that would change, as JSON Lines."""
    return as_lines(Backtest(ledger, caller, seq).behind("changed"))
