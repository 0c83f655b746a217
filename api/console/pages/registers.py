"""The registers: versions and tasks, interests, and roles."""

from medledger.api import labels
from medledger.api.console import cells
from medledger.api.console.blocks import Asked, Block, Columns, Held, Sheet, Table
from medledger.api.console.catalogue import page
from medledger.api.console.visit import Visit
from medledger.projections import access, governance
from medledger.schemas.canonical import Document
from medledger.service import webhooks
from medledger.standards.roles import Permission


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


def _version_notes(version: Document, one: Document) -> list[str]:
    notes = [found["detail"] for found in one.get("findings", ())]
    notes += [f"superseded by v{version['superseded_by']}"] * bool(version["superseded_by"])
    until = one.get("comment_until_utc")
    return notes + ([f"open for comment until {cells.day_in_words(until)}"] if until else [])
