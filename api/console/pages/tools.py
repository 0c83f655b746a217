"""SurgEval's boards and Etalon's qualifications, never without their labels and limits."""

from medledger.api import labels
from medledger.api.console import cells
from medledger.api.console.blocks import Asked, Block, Columns, Held, Notice, Sheet, Table, facts
from medledger.api.console.catalogue import page
from medledger.api.console.pages import passports
from medledger.api.console.pages.results import retract
from medledger.api.console.visit import Digest, Visit
from medledger.projections import qualifications, surgeval
from medledger.projections.view import EVERYTHING
from medledger.standards.etalon.bundles import NOT_A_FINDING
from medledger.standards.roles import Permission
from medledger.standards.surgeval.claims import NOT_CLINICAL

_BOUNDS = {"gte": "at least", "lte": "at most", "gt": "above", "lt": "below"}


@page("/surgeval", Permission.READ_EVALUATIONS)
def surgeval_boards(visit: Visit) -> Sheet:
    ranked: Columns = {"Rank": lambda r: r["rank"], **_job(visit)}
    found = surgeval.list_boards(visit.view, EVERYTHING)["leaderboards"]
    blocks: list[Block] = [
        Table(f"board_{b['seq']}", labels.job_task(b), Held(b["rows"]), ranked) for b in found
    ]
    others = [row for row in surgeval.results(visit.view) if row["is_agent_authored"]]
    if others:
        columns: Columns = {"Task": labels.job_task, **_job(visit)}
        blocks.append(Table("unranked", "Kept off the boards", Held(others), columns))
    if reports := surgeval.list_conformance(visit.view, EVERYTHING)["reports"]:
        columns = {
            "Entry": lambda r: visit.entry(r["seq"]),
            "Task": lambda r: r["task_id"],
            "Tier": lambda r: r["tier"],
            "Determinism": lambda r: r["determinism_class"],
            "Backend": lambda r: r["backend"],
            "Notes": labels.conformance_notes,
        }
        blocks.append(Table("conformance", "Conformance of tasks", Held(reports), columns))
    return Sheet(
        "SurgEval",
        [Notice(NOT_CLINICAL, "warn"), *(blocks or [Notice("No SurgEval result is recorded.")])],
        "Surgical agents, with a board for each task, version and simulated world.",
    )


@page("/surgeval/{sha256}", Permission.READ_EVALUATIONS)
def surgeval_result(visit: Visit, sha256: Digest) -> Sheet:
    row = surgeval.result_state(visit.view, sha256)
    stated = {"Task": labels.job_task(row)} | {
        name: make(row) for name, make in _job(visit).items()
    }
    stated |= {
        f"Check of its {n.replace('_', ' ')}": cells.state(o) for n, o in row["checks"].items()
    }
    columns: Columns = {
        "Claim": lambda c: c["claim"],
        "Checked by": lambda c: c["checked_by"],
        "Limit": lambda c: c["limit"],
    }
    claims = Table("claims", "What may be claimed, and no more", Held(row["claims"]), columns)
    links = [visit.proof(row["last_seq"])]
    links += [] if row["retraction"] else retract(visit, row["seq"])
    blocks = [Notice(row["note"], "warn"), claims, facts("result", "The result", stated)]
    return Sheet(f"SurgEval result of {labels.agent(row)}", blocks, links=links)


@page("/qualifications", Permission.READ_EVALUATIONS)
def qualifications_listed(visit: Visit) -> Sheet:
    columns: Columns = {
        "Run": lambda q: cells.cell(q["run_id"], visit.url(f"/qualifications/{q['sha256']}")),
        **_qualification(visit),
        "Findings": lambda q: [found["detail"] for found in q["findings"]],
    }
    source = Asked("qualifications", qualifications.list_qualifications)
    table = Table("qualifications", "Qualifications", source, columns, empty="None is recorded.")
    lead = "Whether a deployed system met a pack's requirements, and whether that still holds."
    return Sheet("Etalon", [Notice(NOT_A_FINDING, "warn"), table], lead)


@page("/qualifications/{sha256}", Permission.READ_EVALUATIONS)
def qualification(visit: Visit, sha256: Digest) -> Sheet:
    found = qualifications.qualification_state(visit.view, sha256)
    href, metrics = visit.entry_url(found["seq"]), found["metrics"]
    stated = {name: make(found) for name, make in _qualification(visit).items()}
    stated["Its limits"] = list(labels.qualification_facts(found))
    required: Columns = {
        "Requirement": lambda r: r["metric"] + " (optional)" * (not r["mandatory"]),
        "Bound": lambda r: f"{_BOUNDS.get(r['operator'], r['operator'])} {r['threshold']}",
        "Estimate (95% interval)": lambda r: cells.cell(
            labels.estimate(metrics.get(r["metric"])), href
        ),
        "Cases": lambda r: cells.cell(metrics.get(r["metric"], {}).get("n"), href),
        "Verdict": lambda r: cells.state(r["verdict"]),
    }
    later: Columns = {
        "Entry": lambda e: visit.entry(e["seq"]),
        "Recorded": lambda e: cells.time(e["recorded_utc"]),
        "Event": lambda e: cells.coded(e["event"]),
        "By": lambda e: e["actor_name"],
        "Outcome": labels.later_event,
    }
    blocks = [
        Notice(found["note"], "warn"),
        facts("about", "About it", stated),
        Table("requirements", "Requirements", Held(found["requirements"]), required),
        Table("history", "Checks and reviews since", Held(found["history"]), later),
        passports.listing(visit, "passports", "Passports bound to it", Held(found["passports"])),
    ]
    links = [visit.proof(found["seq"])]
    links += [] if found["state"] == "retracted" else retract(visit, found["seq"])
    return Sheet(f"Qualification {found['run_id']}", blocks, links=links)


def _job(visit: Visit) -> Columns:
    return {
        "Agent": lambda r: cells.cell(labels.agent(r), visit.url(f"/surgeval/{r['head']}")),
        "Safety gates": lambda r: cells.state(r["gate_outcome"])._replace(
            value=r["gate_summary"], text=r["gate_summary"]
        ),
        "Headline": lambda r: cells.cell(labels.headline(r), visit.entry_url(r["last_seq"])),
        "Trials": lambda r: cells.cell(labels.trials(r), visit.entry_url(r["last_seq"])),
        "Labels": labels.job_notes,
    }


def _qualification(visit: Visit) -> Columns:
    return {
        "Pack": lambda q: q["pack"],
        "Status": lambda q: cells.state(q["status"]),
        "State": lambda q: cells.state(q["state"]),
        "Signature": labels.signer,
        "Entry": lambda q: visit.entry(q["seq"]),
    }
