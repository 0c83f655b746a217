"""What hosts decided: over time, by host, policy and rule; and the decisions behind each figure."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from fastapi import Response

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Block,
    Columns,
    Field,
    Form,
    Group,
    Held,
    Notice,
    Sheet,
    Table,
    tiles,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell, Link
from medledger.api.console.formats import attached
from medledger.api.console.selection import Selection
from medledger.api.console.visit import Visit
from medledger.api.http.responses import FHIR_LINES, as_lines
from medledger.projections.decision_queries import list_decisions
from medledger.projections.kinds import DecisionFilter
from medledger.projections.search import names_of
from medledger.projections.tally import Tally
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.decision import ACTIONS
from medledger.service import reading
from medledger.standards.roles import Permission

_NO_RULE = "(no rule matched)"
_ERASED = "(erased)"
_RULE: Columns = {
    "Policy": lambda row: row[0]["policy"] or _ERASED,
    "Rule": lambda row: row[0]["rule_id"] or (_NO_RULE if row[0]["policy"] else _ERASED),
}


@page("/decisions", Permission.READ_OWN_DECISIONS)
def decisions(
    visit: Visit, series: Literal["action", "host", "policy", "rule_id"] = "action", **given: str
) -> Sheet:
    chosen = Selection.model_validate(given)
    by = {"action": "Action", "host": "Host", "policy": "Policy", "rule_id": "Rule"}
    form = _filters(visit, chosen, Field("series", "Chart by", "select", series, by))
    return Sheet(
        "Decisions",
        [*form, *summary(visit, chosen, series)],
        "What hosts decided about each inference. Under “log only”, a policy's verdict is recorded"
        " and not acted on.",
        [Link("List them", chosen.url(visit))],
    )


@page("/decisions/list", Permission.READ_OWN_DECISIONS)
def listed(visit: Visit, **given: str) -> Sheet:
    chosen = Selection.model_validate(given)
    wanted = chosen.wanted(visit.caller)
    columns: Columns = {
        "Entry": lambda d: visit.entry(d["seq"], "/decisions"),
        "Decided": lambda d: cells.time(d["decided_utc"]),
        "Action": lambda d: cells.state(d["decision"]["action"]),
        "Host": lambda d: d["host"],
        "Passport": lambda d: visit.passport(d["decision"]["passport_id"], d["held_passport"]),
        "Policy": lambda d: _ERASED if "erased" in d else d["decision"]["policy"],
        "Rule": lambda d: d["decision"]["rule_id"],
        "Mode": lambda d: cells.coded(d["decision"]["mode"]),
        "Replay": lambda d: cells.coded(d["replay"]["outcome"]),
        "Findings": lambda d: [cells.in_words(found["code"]) for found in d["findings"]],
    }
    source = Asked("decisions", partial(_with_passports, wanted=wanted), backwards=True)
    title = f"{Tally.of(visit.view, wanted).total:,} in all, the newest first"
    table = Table("decisions", title, source, columns, empty="No decision matches.")
    links = [Link("Chart and totals", chosen.url(visit, "/decisions"))]
    links.append(Link("As FHIR AuditEvents", chosen.url(visit, "/decisions/fhir")))
    return Sheet("Decisions, one by one", [*_filters(visit, chosen), table], links=links)


@page("/decisions/fhir", Permission.READ_OWN_DECISIONS)
def as_fhir(visit: Visit, **given: str) -> Response:
    wanted = Selection.model_validate(given).wanted(visit.caller)
    found = reading.audit_events(visit.service, visit.view, wanted)
    return attached(as_lines(found, FHIR_LINES), "AuditEvent.ndjson")


def summary(visit: Visit, chosen: Selection, series: str = "action") -> list[Block]:
    if not (tally := chosen.tally(visit)).total:
        return [Notice("No decision matches.")]
    stopped = tally.having(would_stop=True)
    narrowed: dict[tuple[str, str], Document] = {
        ("Decisions", "In this selection"): {},
        ("Would have been stopped", "Only logged, and not enforced"): {"would_stop": True},
        ("Confirmed by replay", "The ledger reached the same"): {"replay": "confirmed"},
        ("With a finding", "Never counted as sound"): {"finding": chosen.finding or "any"},
    }
    figures = [
        (label, chosen.count(visit, tally.having(**narrower).total, None, **narrower), remark)
        for (label, remark), narrower in narrowed.items()
    ]
    by = partial(by_action, visit, chosen, tally)
    return [
        tiles("totals", figures),
        chosen.chart(visit, "Decisions over time", series),
        _would_stop(visit, chosen, stopped),
        by("hosts", "By host", {"Host": "host"}),
        by("policies", "By policy", {"Policy": "policy", "Version": "policy_version"}),
        Group([_by_rule(visit, chosen, tally), _unresolved(visit, chosen, tally)], style="pair"),
    ]


def by_action(
    visit: Visit, chosen: Selection, tally: Tally, name: str, title: str, traits: dict[str, str]
) -> Table:
    groups: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for (*key, action), count in tally.by(*traits.values(), "action").items():
        groups[tuple(key)][action] = count
    rows = [(dict(zip(traits.values(), key, strict=True)), each) for key, each in groups.items()]
    rows.sort(key=lambda row: -row[1].total())

    def named(trait: str) -> Callable[[Any], str]:
        return lambda row: _ERASED if row[0][trait] is None else row[0][trait]

    def counted(action: str | None) -> Callable[[Any], Cell]:
        return lambda row: chosen.count(
            visit,
            row[1][action] if action else row[1].total(),
            **_narrower(row[0]) | ({"action": action} if action else {}),
        )

    columns: Columns = {heading: named(trait) for heading, trait in traits.items()}
    seen = [action for action in ACTIONS if any(each[action] for _, each in rows)]
    columns |= {cells.in_words(action): counted(action) for action in seen}
    return Table(name, title, Held(rows), columns | {"In all": counted(None)}, limit=15)


def _counted(
    visit: Visit, chosen: Selection, tally: Tally, *traits: str, **narrower: Any
) -> tuple[Held, Columns]:
    """Each group with its count, the largest first."""
    rows = [(dict(zip(traits, key, strict=True)), n) for key, n in tally.by(*traits).most_common()]
    most = rows[0][1] if rows else 0
    return Held(rows), {
        "Decisions": lambda row: chosen.count(visit, row[1], most, **_narrower(row[0]) | narrower)
    }


def _by_rule(visit: Visit, chosen: Selection, tally: Tally) -> Table:
    source, count = _counted(visit, chosen, tally, "policy", "rule_id")
    return Table("rules", "By rule", source, _RULE | count, limit=15)


def _would_stop(visit: Visit, chosen: Selection, stopped: Tally) -> Table:
    source, count = _counted(visit, chosen, stopped, "policy", "rule_id", "action", would_stop=True)
    columns: Columns = _RULE | {"Action": lambda row: cells.state(row[0]["action"])} | count
    note = "These inferences went ahead. Had the policy been enforced, they would not have."
    return Table(
        "would_stop", "What “log only” would have blocked", source, columns, note, limit=15
    )


def _unresolved(visit: Visit, chosen: Selection, tally: Tally) -> Table:
    lacking = tally.where(~tally.kinds.among("unresolved", [()]))
    source, count = _counted(visit, chosen, lacking, "unresolved")
    columns: Columns = {"Path": lambda row: cells.literal(row[0]["unresolved"])}
    note = "A rule asked for these, and they were missing. Such a rule may let a case through."
    return Table("unresolved", "Most often unresolved", source, columns | count, note, limit=15)


def _narrower(traits: Document) -> Document:
    """A filter for just this group. Where a trait is null, only another filter can name that."""
    if traits.get("policy", "") is None:
        return {"erased": True} | {name: v for name, v in traits.items() if v is not None}
    return traits | ({"by_default": True} if traits.get("rule_id", "") is None else {})


def _with_passports(view: View, page: Page, wanted: DecisionFilter) -> Document:
    """A decision can name a passport that the ledger does not hold."""
    answer = list_decisions(view, page, wanted)
    named = [(one["replay"] | one).get("passport_sha256") for one in answer["decisions"]]
    held = names_of(view, set(filter(None, named)))
    for one, digest in zip(answer["decisions"], named, strict=True):
        one["held_passport"] = digest if digest in held else None
    return answer


def _filters(visit: Visit, chosen: Selection, *more: Field) -> list[Block]:
    tally = chosen.whole_period().tally(visit)

    def among(name: str, label: str, in_words: Callable[[str], str] = str) -> Field:
        found = sorted(key for (key,), _ in tally.by(name).most_common(500) if key is not None)
        options = {"": "Any"} | ({"any": "At least one"} if name == "finding" else {})
        options |= {key: in_words(key) for key in found}
        return Field(name, label, "select", getattr(chosen, name), options)

    fields = [
        *(Field("start", "From", "date", chosen.start), Field("end", "To", "date", chosen.end)),
        *(among("host", "Host"), among("policy", "Policy"), among("rule_id", "Rule")),
        *(among(name, name.capitalize(), cells.in_words) for name in ("action", "finding")),
        *more,
    ]
    shown = {field.name for field in fields}
    others = {k: v for k, v in visit.query.items() if k in Selection.model_fields.keys() - shown}
    said = "; ".join(f"{name.replace('_', ' ')}: {value}" for name, value in others.items())
    link = Link("Show without this", visit.again(**dict.fromkeys(others)))
    return [Form(fields), *[Notice(f"Also narrowed by {said}.", link=link)] * bool(others)]
