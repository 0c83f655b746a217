"""The words that go beside results, so that the console and the command line say the same."""

from collections.abc import Iterator

from medledger.schemas.canonical import Document

COVERAGE = "value-presence, not combinations of values"
BACKTEST_FIGURES = {
    "decisions": "Decisions",
    "replayed": "Replayed",
    "changed": "Would change",
    "newly_stopped": "Newly stopped",
    "newly_let_through": "Newly let through",
    "not_replayable": "Not replayed",
}
_LABELS = {
    "operators_own": "the operator's own model",
    "train_capped": "training set capped",
    "less_coverage": "scored on less than others here",
    "recorded_before_weights": "recorded before its weights",
    "attested": "attested by the data's holder",
}


def board_subject(board: Document) -> str:
    return str(board["task"] or f"Class {board['modality_class']}")


def weighted(board: Document) -> str:
    official = f"weighted {board['weighting'] or 'unknown'}"
    return official if board["official"] else f"UNOFFICIAL what-if on the results {official}"


def weights(one: Document) -> str:
    text = ", ".join(f"{name} {weight:g}" for name, weight in one["weights"].items())
    return f"{text} (made up)" if one.get("simulated") else text


def board_notes(board: Document) -> Iterator[str]:
    if "tasks" in board:
        yield f"The mean over {', '.join(board['tasks'])}"
    if board["weights_recorded_utc"]:
        effective, recorded = (
            board[f"weights_{when}_utc"][:10] for when in ("effective", "recorded")
        )
        label = " (made up)" if board["weights_simulated"] else ""
        yield f"The weights{label} are dated {effective}, and were recorded on {recorded}"
    if board["superseded_by"]:
        yield f"v{board['version']} is superseded by v{board['superseded_by']}"
    if not board["official"]:
        yield f"Under {weights(board)}"
        for row in board["rows"]:
            for name in (name for name in row["robustness"] if name in board["weights"]):
                yield f"{row['model_id']}, {name}: {beside_retention(row['robustness'][name])}"
    yield from (f"Finding: {found['detail']}" for found in board["findings"])


def row_notes(row: Document) -> Iterator[str]:
    yield from row.get("not_ranked_because", ())
    yield from (label for name, label in _LABELS.items() if row.get(name))
    if row.get("interests") and not row["operators_own"]:
        yield f"an interest is declared by {', '.join(row['interests'])}"
    if row.get("stated_only"):
        yield (
            f"only stated: {', '.join(row['stated_only'])}"
            if row["rederived"]
            else "its scores are only stated"
        )
    if 0 < row.get("runs_retracted", 0) < row.get("runs", 0):
        yield f"{row['runs_retracted']} of its {row['runs']} runs retracted"
    elif row.get("runs", 0) > 1:
        yield f"the latest of {row['runs']} runs"
    if 0 < row.get("attempts_retracted", 0) < row.get("attempts", 0):
        yield f"{row['attempts_retracted']} of its attempts retracted"
    if row.get("measured_not_scored"):
        yield f"measured but not scored: {', '.join(row['measured_not_scored'])}"


def beside_score(task: Document, name: str) -> str | None:
    if robust := task["robustness"].get(name):
        return beside_retention(robust)
    if name == "accuracy" and (interval := (task["dimensions"][name] or {}).get("ci95")):
        return "balanced accuracy, 95% interval {:.3f} to {:.3f}".format(*interval)
    return task["failure_profile"]["subgroup_basis"] if name == "subgroup" else None


def beside_retention(robust: Document) -> str:
    skill, accuracy = (number(robust[name]) or "unknown" for name in ("robust_skill", "accuracy"))
    return f"robust skill {skill}, accuracy {accuracy}"


def micro(row: Document) -> str | None:
    score = row["score_micro"]
    return None if score is None else "{}.{:06}".format(*divmod(score, 10**6))


def number(number: float | None) -> str | None:
    return None if number is None else f"{number:.2f}"


def headline(row: Document) -> str:
    lacking = "categorical" if row["headline_kind"] == "categorical" else "unassessable"
    value = row["headline_value"]
    return f"{row['headline']} {lacking if value is None else format(value, '.4g')}"


def trials(row: Document) -> str:
    unassessable = row["headline_unassessable"]
    return f"{row['n']}" + f" ({unassessable} unassessable)" * bool(unassessable)


def job_notes(row: Document) -> list[str]:
    notes = [*row["not_ranked_because"], *row["labels"]]
    notes += [] if row["safety_attested"] else ["not safety-attested"]
    return notes + ["the operator's own model"] * bool(row["operators_own"])


def agent(row: Document) -> str:
    name, plus, weights = row["agent_identity"].rpartition("+")
    return f"{name}+{weights[:8]}" if plus else str(weights)


def job_task(row: Document) -> str:
    return f"{row['task_id']} {row['task_version']}" + f" on {row['world_pin']}" * bool(
        row["world_pin"]
    )


def conformance_notes(report: Document) -> str:
    notes = [found["detail"] for found in report["findings"]] or report["short_of_tier_1"]
    return "; ".join(["retracted"] * report["retracted"] + notes)


def qualification_facts(answer: Document) -> Iterator[str]:
    for gate in filter(None, [answer["critical_failures"], answer["challenge_gate"]]):
        yield "Critical events in {metric}: {observed_count} of {n} ({verdict})".format(**gate)
    coverage = "Coverage {realised_coverage:g}, of {minimum_coverage:g} at least".format(**answer)
    yield f"{coverage} ({COVERAGE})"
    if answer["judge"]:
        yield f"Judge: {judge(answer['judge'])}"
    yield from (f"Condition: {name.replace('_', ' ')}" for name in answer["conditions"])
    yield from (f"Finding: {found['detail']}" for found in answer["findings"])


def later_event(event: Document) -> str:
    fired = f"fired: {', '.join(event.get('fired') or ['none'])}"
    return event.get("reason") or f"exit {event['exit_code']}, {fired}"


def estimate(metric: Document | None) -> str:
    if not metric or metric["interval"] is None:
        return "not scored"
    return "{:.3f} ({:.3f} to {:.3f})".format(metric["point_estimate"], *metric["interval"])


def judge(judge: Document) -> str:
    calibration = "valid" if judge["calibration_valid"] else "NOT valid"
    return f"{judge['model']}, uncertain on {judge['uncertain_cases']}, calibration {calibration}"


def signer(qualification: Document) -> str:
    if qualification["signed_by"]:
        return f"signed by {qualification['signed_by']}"
    return "UNSIGNED" if qualification["signature"] == "unsigned" else "UNREGISTERED KEY"
