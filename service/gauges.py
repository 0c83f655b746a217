"""The ledger's state as numbers to alert on. All but the first three are alike on every replica."""

from collections import Counter
from typing import TypeAlias

from medledger.projections import hosts
from medledger.projections.findings import list_findings, on_decisions
from medledger.projections.kinds import DecisionFilter
from medledger.projections.passports import expiries_due
from medledger.projections.view import EVERYTHING, View
from medledger.service import health, webhooks
from medledger.service.charter import promised_delay
from medledger.service.core import Service
from medledger.service.scrub import last_scrub
from medledger.standards.instants import SECOND, require_instant

# Each one's meaning, and its label if it has one.
GAUGES = {
    "queue_limit_entries": ("The queue at which a process answers 503",),
    "halted": ("1 if the restore guard has stopped the ledger",),
    "clock_held": ("1 if the clock guard holds appends",),
    "entries": ("The size of the log",),
    "anchor_age_seconds": ("Since an authority's last anchor, or since entry 0", "authority"),
    "unanchored_seconds": ("How long the oldest entry without an anchor has waited",),
    "anchor_promise_seconds": ("The longest that an entry may wait for an anchor",),
    "open_findings": ("Findings that are neither acknowledged nor resolved", "code"),
    "host_lag_seconds": ("Since a host that has not signed off was last heard", "host"),
    "expiries_due": ("Passports whose expiry is not recorded yet",),
    "damaged_tiles": ("Tiles that the scrub found damaged",),
    "webhooks_failing": ("Webhooks whose last delivery failed",),
}
_Values: TypeAlias = dict[str, float | dict[str, float]]


def read_gauges(service: Service) -> _Values:
    is_halted = bool(health.halt(service))
    with service.read() as store:
        now, objection = service.read_clock(store)
        connection, begun = store.connection, store.entry(0).recorded
        backlogs = health.backlogs_of(service, store)
        oldest = health.oldest_unanchored(store, backlogs) or now
        values: _Values = {
            "queue_limit_entries": service.settings.queue_limit,
            "halted": is_halted,
            "clock_held": bool(objection),
            "entries": store.size,
            "anchor_age_seconds": {
                one.name: (now - (backlog.last_anchored or begun)) / SECOND
                for one, backlog in backlogs
            },
            "unanchored_seconds": (now - oldest) / SECOND,
            "anchor_promise_seconds": promised_delay(store) // SECOND,
            "expiries_due": len(expiries_due(connection, store.size, now)),
            "damaged_tiles": len(last_scrub(store).get("damage", ())),
            "webhooks_failing": sum(bool(hook["error"]) for hook in webhooks.listed(connection)),
        }
    with service.view() as view:
        return values | {"open_findings": _open_findings(view), "host_lag_seconds": _lags(view)}


def _open_findings(view: View) -> dict[str, float]:
    found: Counter[str] = Counter()
    for group in on_decisions(view, DecisionFilter()):
        found[group["code"]] += group["open"]
    for entry in list_findings(view, EVERYTHING, only_open=True)["entries"]:
        found.update(
            f["code"] for f in entry["findings"] if not (f["resolved"] or f["acknowledged"])
        )
    return dict(found)


def _lags(view: View) -> dict[str, float]:
    return {
        host["name"]: (view.time - require_instant(last, "")) / SECOND
        for host in hosts.list_hosts(view, EVERYTHING)["hosts"]
        if host["state"] in ("reporting", "silent")
        for last in [max(chain["last_heard_utc"] for chain in host["chains"])]
    }
