"""Published policies, their versions, and what differs between two."""

from collections.abc import Sequence
from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Block,
    Columns,
    Field,
    Form,
    Held,
    Notice,
    Sheet,
    Source,
    Table,
    facts,
    json_code,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Link
from medledger.api.console.visit import Digest, Visit
from medledger.projections import policies
from medledger.projections.view import Page
from medledger.schemas.canonical import Document
from medledger.standards.policy.differences import differences
from medledger.standards.policy.explanation import in_words
from medledger.standards.policy.validation import validate_policy
from medledger.standards.roles import Permission

_MOST_OFFERED = 500


@page("/policies", Permission.READ_PASSPORTS)
def listed(visit: Visit) -> Sheet:
    source = Asked("policies", partial(policies.list_policies, name=None), backwards=True)
    lead = "A policy is a site's own rules for each inference. Every version stays on the log."
    links = [Link("Compare two", visit.url("/policies/compare"))]
    return Sheet("Policies", [_listing(visit, "The newest first", source)], lead, links)


@page("/policies/compare", Permission.READ_PASSPORTS)
def compare(visit: Visit, before: Digest | None = None, after: Digest | None = None) -> Sheet:
    if not (options := offered(visit)):
        return Sheet("Two policies compared", [Notice("No policy is published.")])
    newest = list(options)[:2]
    before, after = before or newest[-1], after or newest[0]
    fields = [
        Field("before", "From", "select", before, options),
        Field("after", "To", "select", after, options),
    ]
    both = (policies.policy_state(visit.view, one)["policy"] for one in (before, after))
    return Sheet(
        "Two policies compared", [Form(fields, "Compare"), _differences("Differences", *both)]
    )


@page("/policies/{sha256}", Permission.READ_PASSPORTS)
def policy(visit: Visit, sha256: Digest) -> Sheet:
    state = policies.policy_state(visit.view, sha256)
    document, same_name = state["policy"], partial(policies.list_policies, name=state["name"])
    stated = {
        "Mode": cells.state(state["mode"]),
        "Asked at": state["binding_time"],
        "Author": state["author"],
        "Description": document.get("description"),
        "SHA-256": cells.literal(sha256, visit.entry_url(state["seq"])),
    }
    blocks: list[Block] = [
        *[Notice("This is an example. Its numbers are no recommendation.", "warn")]
        * state["example"],
        *(Notice(f"Finding: {found['detail']}", "bad") for found in state["findings"]),
        *warnings(document),
        rules(document),
    ]
    for earlier in same_name(visit.view, Page(state["seq"], 1, backwards=True))["policies"]:
        before = policies.policy_state(visit.view, earlier["sha256"])["policy"]
        blocks.append(_differences(f"Changes since version {earlier['version']}", before, document))
    blocks += [
        facts("about", "About it", stated),
        _listing(visit, "Its versions", Asked("policies", same_name, backwards=True)),
        json_code("The document", document),
    ]
    links = [Link("Try it", visit.url("/panel", policy=sha256))]
    if visit.caller.may(Permission.READ_OWN_DECISIONS):
        links.append(Link("Its decisions", visit.url("/decisions", policy=sha256)))
        links += visit.action(Permission.READ_OWN_DECISIONS, "Backtest", "/backtests", draft=sha256)
    return Sheet(f"Policy {state['name']}, version {state['version']}", blocks, links=links)


def offered(visit: Visit, binding_time: str | None = None) -> dict[str, str]:
    """By digest, the newest first."""
    found = policies.list_policies(visit.view, Page(limit=_MOST_OFFERED, backwards=True), None)
    return {
        one["sha256"]: f"{one['name']}, version {one['version']} (#{one['seq']})"
        for one in found["policies"]
        if binding_time in (None, one["binding_time"])
    }


def warnings(document: Document) -> Sequence[Block]:
    return [Notice(f"Warning: {one['detail']}.", "warn") for one in validate_policy(document)[:20]]


def rules(document: Document, title: str = "Its rules") -> Table:
    otherwise = {"id": None, "then": document["default_action"]}
    columns: Columns = {
        "Rule": lambda rule: rule["id"],
        "If": lambda rule: in_words(rule["when"]) if "when" in rule else "no rule above holds",
        "Then": lambda rule: cells.state(rule["then"]),
        "Because": lambda rule: rule.get("because"),
    }
    note = "They are tried in order, and the first that holds decides."
    return Table("rules", title, Held([*document["rules"], otherwise]), columns, note, limit=200)


def _differences(title: str, before: Document, after: Document) -> Table:
    columns: Columns = {
        "Rule": lambda d: d["rule_id"],
        "What": lambda d: cells.coded(d["part"]),
        "Change": lambda d: cells.state(d["change"]),
        "Before": lambda d: cells.cell(d["before"])._replace(style=""),
        "After": lambda d: cells.cell(d["after"])._replace(style=""),
    }
    found = Held(list(differences(before, after)))
    return Table("differences", title, found, columns, empty="They do not differ.")


def _listing(visit: Visit, title: str, source: Source) -> Table:
    columns: Columns = {
        "Policy": lambda p: cells.cell(p["name"], visit.url(f"/policies/{p['sha256']}")),
        "Version": lambda p: p["version"],
        "Mode": lambda p: cells.state(p["mode"]),
        "Asked at": lambda p: p["binding_time"],
        "Author": lambda p: p["author"],
        "Notes": lambda p: ["an example"] * p["example"] + [f["detail"] for f in p["findings"]],
        "SHA-256": lambda p: cells.digest(p["sha256"], visit.entry_url(p["seq"])),
    }
    return Table("policies", title, source, columns, empty="No policy is published.")
