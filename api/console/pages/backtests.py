"""A draft policy over the recorded envelopes of a period."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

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
    Progress,
    Sheet,
    Source,
    Table,
    json_code,
    tiles,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell, Link
from medledger.api.console.pages import policies
from medledger.api.console.selection import Selection
from medledger.api.console.visit import ROOT, Digest, Position, Visit
from medledger.api.labels import BACKTEST_FIGURES
from medledger.projections.backtest import CHANGES_LISTED
from medledger.projections.entries import EntryFilter, list_entries
from medledger.projections.policies import policy_state
from medledger.projections.view import View
from medledger.schemas.canonical import Document, parse_json
from medledger.schemas.limits import BodyGauge
from medledger.schemas.refusals import InvalidError
from medledger.service import backtests
from medledger.service.backtests import Backtest
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.standards.instants import DAY, format_instant, require_instant
from medledger.standards.roles import TO_APPEND, Permission

_NEEDS = TO_APPEND["backtest.requested"]
_REMARKS = {
    "decisions": "In its scope",
    "replayed": "From their envelopes",
    "newly_stopped": "Allowed then, stopped now",
    "newly_let_through": "Stopped then, allowed now",
    "not_replayable": "Nothing is known of these",
}
_MOVE: Columns = {
    "Was": lambda m: cells.state(m["action"]),
    "Would be": lambda m: cells.state(m["draft_action"]),
    "By the draft's rule": lambda m: (
        m["draft_rule_id"] or (m["draft_action"] and "(no rule matched)")
    ),
}


def _request(service: Service, caller: Caller, given: Mapping[str, str]) -> str:
    if text := given.get("text", "").strip().encode():
        BodyGauge().feed(text)
        policy = parse_json(text)
    elif given.get("draft"):
        with service.view() as view:
            policy = policy_state(view, given["draft"].replace("\0", ""))["policy"]
    else:
        raise InvalidError("choose a published policy, or give a draft")
    scope = {name: given[name] for name in ("host", "policy") if given.get(name)}
    for name, field, beyond in ("since", "start", 0), ("until", "end", DAY):
        if given.get(field):
            scope[name] = format_instant(require_instant(given[field], field) + beyond)
    recorded = service.record(caller, backtests.request({"policy": policy, "scope": scope}))
    return f"{ROOT}/backtests/{recorded['seq']}"


@page("/backtests", _NEEDS, _request)
def ask(visit: Visit, draft: Digest | None = None) -> Sheet:
    tally, published = Selection().tally(visit), policies.offered(visit, "inference")
    hosts, names = (
        {key: key for (key,) in sorted(tally.by(n), key=str) if key} for n in ("host", "policy")
    )
    fields = [
        Field(
            "draft",
            "A published policy to test",
            "select",
            draft,
            published or {"": "None is published"},
        ),
        Field(
            "text",
            "Or a draft, as JSON",
            "json",
            hint="If you give one, it is tested in place of the above.",
        ),
        Field("start", "From", "date"),
        Field("end", "To", "date", hint="Leave both empty for all decisions."),
        Field("host", "Only those of the host", "select", None, {"": "Any"} | hosts),
        Field("policy", "Only those made under the policy", "select", None, {"": "Any"} | names),
    ]
    note = (
        "It reads clinical envelopes, so your request and the draft go on the log. No host"
        " is affected."
    )
    form: Block = Form(fields, "Run the backtest", "A new backtest", note, records=True)
    columns: Columns = {
        "Backtest": lambda e: visit.entry(e["seq"], "/backtests"),
        "Asked": lambda e: cells.time(e["recorded_utc"]),
        "By": lambda e: e["actor_name"],
        "Draft": lambda e: "{policy}, version {policy_version}".format_map(e["payload"]["policy"]),
    }
    own = None if visit.caller.may(Permission.READ_LOG) else visit.caller.actor
    wanted = EntryFilter(["backtest.requested"], actor=own)
    source = Asked(
        "entries", partial(list_entries, wanted=wanted, with_payloads=True), backwards=True
    )
    earlier = Table("backtests", "Earlier backtests", source, columns, limit=15)
    lead = "See what a policy would have done to real inferences, before it is enforced."
    return Sheet(
        "Backtest", [Group([earlier] if visit.is_past else [form, earlier], style="pair")], lead
    )


@page("/backtests/{seq:position}", _NEEDS)
def backtest(visit: Visit, seq: Position) -> Sheet:
    run = Backtest(visit.service, visit.caller, seq, visit.query.get("as_of"))
    policy = run.asked["policy"]
    links = [visit.proof(seq)]
    title = f"Backtest of {policy['policy']}, version {policy['policy_version']}"
    scope = "; ".join(f"{name} {value}" for name, value in run.asked["scope"].items())
    lead = f"Against the decisions before entry #{seq}" + f", narrowed by: {scope}" * bool(scope)
    lead += ". It compares the policies' verdicts, enforced or not."
    return Sheet(title, policies.warnings(policy), lead, links, _outcome(visit, run))


@page("/backtests/{seq:position}/decisions", _NEEDS)
def behind(
    visit: Visit,
    seq: Position,
    figure: str = "changed",
    host: str | None = None,
    action: str | None = None,
    draft_action: str | None = None,
    draft_rule_id: str | None = None,
    why_not: str | None = None,
) -> Sheet:
    if figure not in BACKTEST_FIGURES:
        raise InvalidError(f"must be one of {', '.join(BACKTEST_FIGURES)}", field="figure")
    run = Backtest(visit.service, visit.caller, seq, visit.query.get("as_of"))
    named = {"host": host, "action": action, "draft_action": draft_action, "why_not": why_not}
    alike: Document = {name: value for name, value in named.items() if value}
    alike |= {"draft_rule_id": draft_rule_id} if draft_action or draft_rule_id else {}
    table = _listing(visit, BACKTEST_FIGURES[figure], _Behind(run, figure, alike))
    table.note = "; ".join(f"{name.replace('_', ' ')}: {value}" for name, value in alike.items())
    return Sheet(
        f"Decisions of backtest #{seq}",
        [table],
        links=[Link("The backtest", visit.url(f"/backtests/{seq}"))],
    )


@dataclass
class _Behind:
    run: Backtest
    figure: str
    alike: Document

    def page(self, view: View, cursor: int | None, limit: int) -> tuple[Sequence[Any], int | None]:
        found = list(islice(self.run.behind(self.figure, cursor, **self.alike), limit + 1))
        return found[:limit], found[limit - 1]["seq"] if len(found) > limit else None

    def every(self, service: Service, view: View) -> Iterator[Any]:
        return self.run.behind(self.figure, **self.alike)


def _outcome(visit: Visit, run: Backtest) -> Iterator[Block]:
    for step in run.run():
        if "result" not in step:
            yield Progress(step["done"], step["total"])
    result, policy = step["result"], run.asked["policy"]

    def count(number: int, figure: str, **alike: str) -> Cell:
        return cells.count(
            number, visit.url(f"/backtests/{run.seq}/decisions", figure=figure, **alike)
        )

    if not result["decisions"]:
        yield Notice("No decision is in this scope: check its names and dates.", "warn")
    remarks = _REMARKS | {
        "changed": f"{result['changed'] / (result['replayed'] or 1):.1%} of those replayed"
    }
    yield tiles(
        "totals",
        [(label, count(result[n], n), remarks[n]) for n, label in BACKTEST_FIGURES.items()],
    )
    moved: Columns = _MOVE | {
        "Decisions": lambda m: count(
            m["count"], "changed", **{k: v for k, v in m.items() if k != "count"}
        )
    }
    yield Table(
        "moves", "How verdicts would change", Held(result["moves"]), moved, empty="None would."
    )
    by_host = _figures(lambda name, group: count(group[name], name, host=group["host"]))
    yield Table("hosts", "By host", Held(result["hosts"]), {"Host": itemgetter("host")} | by_host)
    named: Columns = {
        "Subgroup": lambda g: "(not known)" if g["subgroup"] is None else g["subgroup"]
    }
    note = "A case's subgroup is clinical data, so these figures lead to no single decision."
    yield Table(
        "subgroups",
        "By subgroup",
        Held(result["subgroups"]),
        named | _figures(lambda n, g: g[n]),
        note,
    )
    why: Columns = {"Why": itemgetter("why")}
    why["Decisions"] = lambda o: count(o["count"], "not_replayable", why_not=o["why"])
    yield Table(
        "obstacles", "What could not be replayed", Held(result["obstacles"]), why, empty="Nothing."
    )
    first = _listing(
        visit, "Would change", Held(result["first_changes"], partial(run.behind, "changed"))
    )
    first.note = f"Here are the first {CHANGES_LISTED}. Its files hold them all." * (
        result["changed"] > CHANGES_LISTED
    )
    yield replace(first, limit=10)
    yield policies.rules(policy, "The draft's rules")
    yield json_code("The draft", policy)


def _figures(show: Callable[[str, Document], object]) -> Columns:
    columns: Columns = {label: partial(show, name) for name, label in BACKTEST_FIGURES.items()}
    columns["Changed, per cent"] = lambda group: cells.measure(
        100 * group["changed"] / group["replayed"] if group["replayed"] else None, places=1
    )
    return columns


def _listing(visit: Visit, title: str, source: Source) -> Table:
    columns: Columns = {
        "Decision": lambda d: visit.entry(d["seq"], "/decisions"),
        "Host": itemgetter("host"),
        "By the rule": itemgetter("rule_id"),
    }
    return Table(
        "decisions", title, source, columns | _MOVE | {"Not replayed, as": itemgetter("why_not")}
    )
