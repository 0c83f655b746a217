"""A draft policy over the recorded envelopes of a period."""

from collections.abc import Iterator, Mapping
from functools import partial

import orjson

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Block,
    Code,
    Columns,
    Field,
    Form,
    Group,
    Held,
    Progress,
    Sheet,
    Table,
    facts,
    tiles,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Link
from medledger.api.console.pages import policies
from medledger.api.console.selection import Selection
from medledger.api.console.visit import ROOT, Digest, Position, Visit
from medledger.projections.backtest import CHANGES_LISTED
from medledger.projections.entries import EntryFilter, list_entries
from medledger.projections.policies import policy_state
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
_FIGURES = {
    "decisions": "Decisions",
    "replayed": "Replayed",
    "changed": "Would change",
    "newly_stopped": "Newly stopped",
    "newly_let_through": "Newly let through",
    "not_replayable": "Could not be replayed",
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
        "Backtest": lambda e: visit.entry(e["seq"])._replace(
            href=visit.url(f"/backtests/{e['seq']}")
        ),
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
    links = [Link("Its entry and proof", visit.url(f"/entries/{seq}"))]
    title = f"Backtest of {policy['policy']}, version {policy['policy_version']}"
    lead = (
        f"Against the decisions before entry #{seq}. It compares the policies' verdicts,"
        " enforced or not."
    )
    return Sheet(title, policies.warnings(policy), lead, links, _outcome(visit, run))


def _outcome(visit: Visit, run: Backtest) -> Iterator[Block]:
    for step in run.run():
        if "result" not in step:
            yield Progress(step["done"], step["total"])
    result, policy = step["result"], run.asked["policy"]
    anchors = {"not_replayable": "#obstacles", "decisions": "#hosts", "replayed": "#hosts"}
    remarks = {
        "newly_stopped": "Allowed then, stopped now",
        "newly_let_through": "Stopped then, allowed now",
    }
    remarks["changed"] = f"{result['changed'] / (result['replayed'] or 1):.1%} of those replayed"
    yield tiles(
        "totals",
        [
            (label, cells.count(result[name], anchors.get(name, "#changes")), remarks.get(name, ""))
            for name, label in _FIGURES.items()
        ],
    )
    figures: Columns = {label: partial(_figure, name) for name, label in _FIGURES.items()}
    figures["Share changed"] = lambda g: cells.measure(
        100 * g["changed"] / g["replayed"] if g["replayed"] else None, places=1, most=100
    )
    moves: Columns = {
        "Was": lambda m: cells.state(m["action"]),
        "Would be": lambda m: cells.state(m["draft_action"]),
        "By the draft's rule": lambda m: m["draft_rule_id"] or "(no rule matched)",
    }
    yield Table(
        "moves",
        "How verdicts would change",
        Held(result["moves"]),
        moves | {"Decisions": lambda m: cells.count(m["count"], "#changes")},
        empty="None would change.",
    )
    hosts: Columns = {"Host": lambda g: cells.cell(g["host"], _decisions_of(visit, run, g["host"]))}
    yield Table(
        "hosts",
        "By host",
        Held(result["hosts"]),
        hosts | figures,
        empty="No decision is in this period.",
    )
    subgroups: Columns = {
        "Subgroup": lambda g: "(not known)" if g["subgroup"] is None else g["subgroup"]
    }
    yield Table("subgroups", "By subgroup", Held(result["subgroups"]), subgroups | figures)
    why: Columns = {"Why": lambda o: o["why"].capitalize(), "Decisions": lambda o: o["count"]}
    yield Table(
        "obstacles",
        "What could not be replayed",
        Held(result["obstacles"]),
        why,
        empty="All could be.",
    )
    changed: Columns = {
        "Decision": lambda c: visit.entry(c["seq"])._replace(
            href=visit.url(f"/decisions/{c['seq']}")
        ),
        "Host": lambda c: c["host"],
        "By the rule": lambda c: c["rule_id"] or "(no rule matched)",
    }
    note = f"This page holds the first {CHANGES_LISTED:,}, and its files hold them all." * (
        result["changed"] > CHANGES_LISTED
    )
    source = Held(result["first_changes"], run.changes)
    yield Table(
        "changes", "The decisions that would change", source, changed | moves, note, limit=25
    )
    yield facts(
        "scope",
        "Its scope",
        {cells.in_words(k): v for k, v in result["scope"].items()} or {"Decisions": "all"},
    )
    yield policies.rules(policy, "The draft's rules")
    yield Code("The draft", orjson.dumps(policy, option=orjson.OPT_INDENT_2).decode())


def _figure(name: str, group: Document) -> int:
    return int(group[name])


def _decisions_of(visit: Visit, run: Backtest, host: str) -> str:
    scope = run.asked["scope"]
    named = {name: scope.get(name) for name in ("passport", "policy", "actor", "since", "until")}
    return visit.url("/decisions/list", **named, host=host, as_of=run.seq)
