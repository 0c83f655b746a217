"""Qualifications as text for people. Each view ends by saying what they are not."""

from collections.abc import Iterator

from medledger.api import labels
from medledger.api.cli import views
from medledger.api.cli.output import show, table
from medledger.schemas.canonical import Document

_AFTER_A_CHECK = {
    "review_required": "The board can accept the change with `medledger qualification review`.",
    "requalify": "Only a new bundle clears that. The expiry job suspends its bound passports.",
}


def listing(answer: Document) -> None:
    rows = (
        [
            q["sha256"][:12],
            q["run_id"],
            q["pack"],
            q["status"],
            _state(q),
            labels.signer(q),
            _codes(q),
        ]
        for q in answer["qualifications"]
    )
    headings = ["SHA-256", "Run", "Pack", "Status", "State", "Signed", "Findings"]
    table(f"Qualifications {views.as_of(answer)}", headings, rows, [answer["note"]])


def one(answer: Document) -> None:
    show(f"{answer['run_id']} is {answer['status']}, and {_state(answer)}, {views.as_of(answer)}")
    show(f"SHA-256 {answer['sha256']}; {labels.signer(answer)}")
    rows = (
        [
            one["metric"] + " (optional)" * (not one["mandatory"]),
            f"{one['operator']} {one['threshold']}",
            labels.estimate(metric := answer["metrics"].get(one["metric"])),
            metric and metric["n"],
            one["verdict"],
        ]
        for one in answer["requirements"]
    )
    headings = ["Requirement", "Bound", "Estimate (95% interval)", "Cases", "Verdict"]
    table(
        f"Under {answer['pack']}",
        headings,
        rows,
        [*labels.qualification_facts(answer), *_history(answer), answer["note"]],
    )


def check(answer: Document) -> None:
    def kind(row: Document) -> str | None:
        kinds = {
            "ambiguous": row["ambiguous"],
            "fired": row["fired"],
            "not re-observed": row["state"] == "not_observed" and not row["unverified"],
            "unverified gap": row["unverified"],
        }
        return next((name for name, holds in kinds.items() if holds), None)

    rows = (
        [kind(row), row["name"], row["severity"].replace("_", " "), row["stored"], row["live"]]
        for row in answer["rows"]
        if kind(row)
    )
    title = f"{answer['run_id']}: exit {answer['exit_code']}, recorded as entry {answer['seq']}"
    notes = [
        f"It is {answer['status']}, and {_state(answer)}. {_AFTER_A_CHECK.get(answer['state'], '')}"
    ]
    table(
        title, ["Outcome", "Trigger", "Severity", "Stored", "Live"], rows, [*notes, answer["note"]]
    )


def compare(answer: Document) -> None:
    sides = "left", "right"
    rows = [
        ["Status", *(answer["status"][side] for side in sides)],
        ["State", *(_state(answer[side]) for side in sides)],
        ["Signed", *(labels.signer(answer[side]) for side in sides)],
        *([m["id"], *(labels.estimate(m[side]) for side in sides)] for m in answer["metrics"]),
        ["Critical events", *(answer["critical_events"][side] for side in sides)],
        ["Coverage", *(answer["realised_coverage"][side] for side in sides)],
        [
            "Judge",
            *(answer["judge"][side] and labels.judge(answer["judge"][side]) for side in sides),
        ],
        *(
            [f"{one['name']} ({one['severity'].replace('_', ' ')})", one["left"], one["right"]]
            for one in answer["fingerprint_differences"]
        ),
    ]
    title = f"The evidence has {'' if answer['qualification_evidence_changed'] else 'not '}changed"
    notes = [f"Coverage is {labels.COVERAGE}.", answer["note"]]
    table(title, ["", *(answer[side]["run_id"] for side in sides)], rows, notes)


def _history(answer: Document) -> Iterator[str]:
    for event in answer["history"]:
        verb = event["event"].partition(".")[2]
        yield f"Entry {event['seq']}, {verb} by {event['actor_name']}: {labels.later_event(event)}"
    yield from (
        f"Bound: {one['passport_id']}, which is {one['status']}" for one in answer["passports"]
    )
    yield "Its files are the attachments of entries {} to {}".format(*answer["spans"][0])


def _state(qualification: Document) -> str:
    state = str(qualification["state"])
    return {"requalify": "must be requalified"}.get(state, state.replace("_", " "))


def _codes(qualification: Document) -> str:
    return ", ".join(dict.fromkeys(found["code"] for found in qualification["findings"]))
