"""The registers: hosts, anchors and witnesses, versions and tasks, interests, roles, erasures."""

from collections.abc import Sequence

from medledger.anchors.cosignatures import last_word
from medledger.api import labels
from medledger.api.console import cells
from medledger.api.console.blocks import Asked, Block, Columns, Held, Sheet, Table, facts
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Link
from medledger.api.console.pages import decisions
from medledger.api.console.selection import Selection
from medledger.api.console.visit import Visit
from medledger.ledger.proofs.note import Checkpoint
from medledger.projections import access, erasures, governance, hosts, timeline
from medledger.projections.view import EVERYTHING
from medledger.schemas.canonical import Document
from medledger.service import webhooks
from medledger.standards.erasure import request_in_words, spans_in_words
from medledger.standards.roles import Permission


@page("/hosts", Permission.READ_LOG)
def hosts_listed(visit: Visit) -> Sheet:
    table = host_table(
        visit, "Hosts that sign their logs", hosts.list_hosts(visit.view, EVERYTHING)["hosts"]
    )
    chosen = Selection(signed=False)
    tally, title = chosen.tally(visit), "Decisions that rest on a token alone, and no signature"
    unsigned = decisions.by_action(visit, chosen, tally, "unsigned", title, {"Host": "host"})
    return Sheet(
        "Hosts",
        [table, *[unsigned] * bool(tally.total)],
        "A host runs a model behind a gate, and ships each decision here.",
    )


@page("/anchors", Permission.READ_LOG)
def anchors(visit: Visit) -> Sheet:
    columns: Columns = {
        "Entry": lambda a: visit.entry(a["seq"]),
        "Timestamped": lambda a: cells.time(a["time_utc"]),
        "Authority": lambda a: a["authority"],
        "It is": lambda a: cells.state("self-issued" if a["self_issued"] else "independent"),
        "Entries covered": lambda a: cells.cell(a["size"], visit.entry_url(a["seq"])),
    }
    note = "A self-issued timestamp is the operator's own, and proves nothing against the operator."
    blocks = [
        Table(
            "authorities",
            "Each authority's last",
            Held(timeline.newest_anchors(visit.view)),
            columns,
            note,
        ),
        _witnesses(visit),
        Table(
            "anchors",
            "Every anchor",
            Asked("anchors", timeline.list_anchors, backwards=True),
            columns,
            limit=25,
        ),
    ]
    lead = (
        "An anchor is a timestamp on the whole log so far. What it covers cannot be"
        " rewritten unnoticed."
    )
    return Sheet("Anchors and witnesses", blocks, lead)


@page("/versions", Permission.READ_EVALUATIONS)
def versions(visit: Visit) -> Sheet:
    rows = [
        (
            version["status"]
            if "weighting" in one and one in version["weightings"]
            else "proposed",
            version,
            one,
        )
        for version in governance.list_versions(visit.view)["versions"]
        for one in [*version["weightings"], *filter(None, [version["proposal"]])]
    ]
    weightings: Columns = {
        "Version": lambda r: f"v{r[1]['version']}",
        "State": lambda r: cells.state(r[0]),
        "Weighting": lambda r: r[2].get("weighting"),
        "Weights": lambda r: labels.weights(r[2]),
        "Effective": lambda r: cells.day(r[2].get("effective_utc")),
        "Notes": lambda r: _version_notes(r[1], r[2]),
        "Entry": lambda r: visit.entry(r[2]["seq"]),
    }
    tasks: Columns = {
        "Task": lambda t: cells.cell(
            t["task"], visit.url("/leaderboards", board=f"task:{t['task']}")
        ),
        "Class": lambda t: t["modality_class"],
        "Split": lambda t: t["split_origin"],
        "Access": lambda t: t["access"],
        "Contamination": lambda t: cells.state(t["contamination_status"]),
        "Source": lambda t: t["source"],
        "Licence": lambda t: t["licence"],
        "Entry": lambda t: visit.entry((t["amendments"] or [t])[-1]["seq"]),
    }
    blocks = [
        Table(
            "versions",
            "Versions of MedEval-1",
            Held(rows),
            weightings,
            "Published weights are frozen for good.",
        ),
        Table(
            "tasks",
            "Tasks",
            Asked("tasks", governance.list_tasks),
            tasks,
            empty="None is registered.",
        ),
    ]
    return Sheet("Versions and tasks", blocks)


@page("/interests", Permission.READ_EVALUATIONS)
def interests(visit: Visit) -> Sheet:
    columns: Columns = {
        "Entry": lambda i: visit.entry(i["seq"]),
        "Declared": lambda i: cells.day(i["recorded_utc"]),
        "Party": lambda i: i["party"],
        "Is the operator": lambda i: i.get("is_operator", False),
        "Models": lambda i: i.get("models", []),
        "Statement": lambda i: i["statement"],
    }
    table = Table(
        "interests", "Declarations", Asked("interests", governance.list_interests), columns
    )
    lead = "A declaration is never taken back, and stands beside its models on every board."
    return Sheet("Conflicts of interest", [table], lead)


@page("/roles", Permission.READ_LOG)
def roles(visit: Visit) -> Sheet:
    named: Columns = {
        "Name": lambda one: cells.cell(one["name"], visit.url("/entries", actor=one["name"])),
        "Role": lambda one: one["role"],
    }
    entry: Columns = {"Entry": lambda one: visit.entry(one["seq"])}
    tokens: Columns = {
        "State": lambda t: cells.state(t["status"]),
        "Expires": lambda t: cells.day(t["expires_utc"]),
        "Token's id": lambda t: cells.literal(t["token_id"]),
    }
    keys: Columns = {
        "Issuer": lambda i: cells.cell(i["name"], visit.url("/passports", issuer=i["name"])),
        "State": lambda i: cells.state(i["status"]),
        "Key": lambda i: cells.literal(i["public_key_b64"]),
    }
    note = "They hold the ledger's own folder, and need no token."
    blocks: list[Block] = [
        Table("tokens", "Tokens", Asked("tokens", access.list_tokens), named | tokens | entry),
        Table("operators", "Operators", Held(access.operators(visit.view)), named | entry, note),
        Table(
            "issuers", "Issuers of passports", Asked("issuers", access.list_issuers), keys | entry
        ),
    ]
    if visit.caller.may(Permission.ADMINISTER) and not visit.is_past:
        hooks: Columns = {
            "Name": lambda hook: hook["name"],
            "Host": lambda hook: hook["host"],
            "State": lambda hook: cells.state("failing" if hook["error"] else "active"),
            "Last error": lambda hook: hook["error"],
        }
        blocks.append(
            Table("webhooks", "Webhooks", Held(webhooks.listed(visit.view.connection)), hooks)
        )
    return Sheet("Who holds which role", blocks)


@page("/erasures", Permission.READ_LOG)
def erasures_and_holds(visit: Visit) -> Sheet:
    answer = erasures.list_erasures(visit.view, EVERYTHING)
    requests = erasure_table(visit, "Requests", answer["erasures"])
    held = _stated(visit) | {"Hold": lambda h: h["hold"], "Covers": spans_in_words}
    holds = Table("holds", "Legal holds in force", Held(answer["holds"]), held)
    holds.actions = lambda h: visit.action(
        Permission.GOVERN, "Release", "/erasures/release", hold=h["hold"]
    )
    days = answer["retention_days"]
    kept = facts(
        "retention",
        "Retention",
        {"Envelopes and files are kept": f"for {days} days" if days else "for ever"},
    )
    links: list[Link] = visit.erasing("Ask for an erasure", "/erasures/request")
    links += visit.action(Permission.GOVERN, "Place a hold", "/erasures/hold")
    lead = "An erasure takes two board members, and cannot be undone. A legal hold stops it."
    return Sheet("Erasures and holds", [requests, holds, kept], lead, links)


def erasure_table(visit: Visit, title: str, found: Sequence[Document]) -> Table:
    asked = _stated(visit) | {
        "Request": lambda r: request_in_words(r).capitalize(),
        "State": lambda r: (
            cells.state("approved", visit.entry_url(r["approval"]["seq"]))
            if r["approval"]
            else cells.state("waiting")
        ),
    }
    requests = Table("erasures", title, Held(found[::-1]), asked)
    requests.actions = lambda r: (
        []
        if r["approval"] or r["actor_name"] == visit.caller.name
        else visit.erasing("Approve", "/erasures/approve", request=r["seq"])
    )
    return requests


def _stated(visit: Visit) -> Columns:
    return {
        "Entry": lambda one: visit.entry(one["seq"]),
        "Recorded": lambda one: cells.day(one["recorded_utc"]),
        "By": lambda one: one["actor_name"],
        "Reason": lambda one: one["reason"],
    }


def host_table(visit: Visit, title: str, found: Sequence[Document]) -> Table:
    def runs(host: Document) -> str:
        return visit.url("/entries", actor=host["name"], type="host.shipped")

    columns: Columns = {
        "Host": lambda h: cells.cell(h["name"], visit.url("/decisions", host=h["name"])),
        "State": lambda h: cells.state(h["state"]),
        "Last heard": lambda h: cells.time(
            max((c["last_heard_utc"] for c in h["chains"]), default=None), runs(h)
        ),
        "Lines shipped": lambda h: cells.count(sum(c["lines"] for c in h["chains"]), runs(h)),
        "Key": lambda h: cells.digest(h["public_key_b64"], visit.entry_url(h["seq"])),
    }
    return Table("hosts", title, Held(found), columns, empty="No host has registered a key.")


def _version_notes(version: Document, one: Document) -> list[str]:
    notes = [found["detail"] for found in one.get("findings", ())]
    notes += [f"superseded by v{version['superseded_by']}"] * bool(version["superseded_by"])
    until = one.get("comment_until_utc")
    return notes + ([f"open for comment until {cells.day_in_words(until)}"] if until else [])


def _witnesses(visit: Visit) -> Table:
    rows = [
        (one.key.name, *last_word(visit.view.connection, one.key))
        for one in visit.service.witnesses
    ]
    columns: Columns = {
        "Witness": lambda w: w[0],
        "Entries cosigned": lambda w: w[1] and Checkpoint.unverified(w[1]).size,
        "State": lambda w: cells.state("failing" if w[2] else "current" if w[1] else "waiting"),
        "Last error": lambda w: w[2],
    }
    note = "Cosignatures are not entries, so this shows the present, whatever the date above."
    empty = "None is set. A witness is another party that would notice two histories."
    return Table("witnesses", "Witnesses", Held(rows), columns, note * bool(rows), empty)
