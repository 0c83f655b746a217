"""Boards, report cards and the standard's registers as text for people."""

from collections.abc import Iterator

from medledger.api.cli.output import show, table
from medledger.api.cli.views import as_of, listing, time
from medledger.schemas.canonical import Document

_MOST_PERTURBATIONS = 5
_LABELS = {
    "operators_own": "the operator's own model",
    "train_capped": "training set capped",
    "less_coverage": "scored on less than others here",
    "recorded_before_weights": "recorded before its weights",
    "attested": "attested by the data's holder",
}


def leaderboards(answer: Document) -> None:
    if not answer["leaderboards"]:
        show(f"No results {as_of(answer)}.")
    headings = ["Rank", "Model", "Index", "Coverage", "Protocol", "Contamination", "Entry", "Note"]
    for at, board in enumerate(answer["leaderboards"]):
        if at:
            show()
        label = " (simulated)" if any(row["simulated"] for row in board["rows"]) else ""
        title = f"{_subject(board)}{label}, {_weighted(board)}, {as_of(answer)}"
        table(title, headings, map(_board_row, board["rows"]), _board_notes(board))


def changes(answer: Document) -> None:
    def side(row: Document | None) -> list[object]:
        return [row and (row["rank"] or "unranked"), row and _number(row["index"])]

    span = f"from {time(answer['since']['time'])} to {time(answer['as_of']['time'])}"
    show(
        f"{'Changes' if answer['leaderboards'] else 'No changes'} {span}"
        + " (UNOFFICIAL weights)" * (not answer["official"])
    )
    for board in answer["leaderboards"]:
        show()
        table(
            f"{_subject(board)}, weighted {board['weighting'] or 'unknown'}",
            ["Model", "Rank then", "Index then", "Rank now", "Index now", "Note"],
            (
                [
                    one["model_id"],
                    *side(one["before"]),
                    *side(one["after"]),
                    "; ".join(_notes(one | (one["after"] or {}))),
                ]
                for one in board["changes"]
            ),
        )


def report_card(card: Document) -> None:
    label = (
        " (simulated)" if any(row["simulated"] for row in card["tasks"] + card["heldout"]) else ""
    )
    show("; ".join([f"{card['model_id']}{label} {as_of(card)}", *_notes(card)]))
    for task in card["tasks"]:
        show()
        rows = (_dimension_row(task, name, raw) for name, raw in task["dimensions"].items())
        table(
            _card_title(task),
            ["Dimension", "Score", "Basis", "Beside it"],
            rows,
            [*_notes(task), *_failures(task)],
        )
    for row in card["heldout"]:
        show()
        score = "; ".join(
            [
                f"{_micro(row)} at attempt {row['attempt']} of {row['attempts']}",
                *row["not_ranked_because"],
            ]
        )
        show(f"Held-out {row['generation']} ({row['status']}): {score}")


def evaluations(answer: Document) -> None:
    def row(run: Document) -> list[object]:
        retraction = [run["retraction"]["reason"]] if run["retraction"] else []
        named = [run["sha256"][:12], run["seq"], run["task"], run["model_id"]]
        return [
            *named,
            _number(run["index"]),
            run["status"],
            "; ".join([*retraction, *_notes(run)]),
        ]

    headings = ["SHA-256", "Entry", "Task", "Model", "Index", "Status", "Note"]
    table(f"Results {as_of(answer)}", headings, map(row, answer["evaluations"]))


def generations(answer: Document) -> None:
    if not answer["generations"]:
        show(f"No generations {as_of(answer)}.")
    for at, board in enumerate(answer["generations"]):
        if at:
            show()
        label = " (simulated)" if board.get("simulated") else ""
        shape = f"{sum(board['class_counts']):,} cases in {board['n_classes']} classes"
        table(
            f"{board['generation']}{label}: {board['status']}, {shape}, {as_of(answer)}",
            ["Rank", "Model", "Score", "Attempts", "SHA-256", "Note"],
            (
                [
                    r["rank"],
                    r["model_id"],
                    _micro(r),
                    r["attempts"],
                    r["sha256"][:12],
                    "; ".join(_notes(r)),
                ]
                for r in board["rows"]
            ),
        )


def versions(answer: Document) -> None:
    def rows(version: Document) -> Iterator[list[object]]:
        status = (
            f"superseded by v{version['superseded_by']}"
            if version["superseded_by"]
            else "published"
        )
        for one in version["weightings"]:
            dates = [one["effective_utc"][:10], (one["recorded_utc"] or "built in")[:10]]
            yield [f"v{version['version']}", status, one["weighting"], *dates, _weights(one)]
        if one := version["proposal"]:
            status = f"proposed, for comment until {time(one['comment_until_utc'])}"
            yield [
                f"v{version['version']}",
                status,
                None,
                None,
                one["recorded_utc"][:10],
                _weights(one),
            ]

    headings = ["Version", "Status", "Weighting", "Effective", "Recorded", "Weights"]
    table(
        f"Versions {as_of(answer)}",
        headings,
        (row for one in answer["versions"] for row in rows(one)),
    )


def interests(answer: Document) -> None:
    rows = (
        [
            one["seq"],
            one["party"] + " (the operator)" * one.get("is_operator", False),
            ", ".join(one.get("models", ())),
            one["statement"],
        ]
        for one in answer["interests"]
    )
    table(f"Interests {as_of(answer)}", ["Entry", "Party", "Models", "Statement"], rows)


def tasks(answer: Document) -> None:
    columns = {
        "task": "Task",
        "modality_class": "Class",
        "n_classes": "Classes",
        "split_origin": "Split",
    }
    columns |= {"access": "Access", "contamination_status": "Contamination"}
    listing(answer, "tasks", columns | {"licence": "Licence", "source": "Source"})


def _card_title(task: Document) -> str:
    parts = [f"rank {task['rank']} of {task['ranked_models']}" if task["rank"] else "not ranked"]
    if task["index"] is not None:
        parts.append(f"index {_number(task['index'])} at coverage {_number(task['coverage'])}")
    parts += [task["protocol"] and f"protocol {task['protocol']}", task["contamination_status"]]
    weighting = task["board"]["weighting"] or "unknown weights"
    return f"{task['task']} ({weighting}): {', '.join(filter(None, parts))}"


def _subject(board: Document) -> str:
    return str(board["task"] or f"Class {board['modality_class']}")


def _weighted(board: Document) -> str:
    official = f"weighted {board['weighting'] or 'unknown'}"
    return official if board["official"] else f"UNOFFICIAL what-if on the results {official}"


def _weights(one: Document) -> str:
    text = ", ".join(f"{name} {weight:g}" for name, weight in one["weights"].items())
    return f"{text} (made up)" if one.get("simulated") else text


def _board_notes(board: Document) -> Iterator[str]:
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
        yield f"Under {_weights(board)}"
        for row in board["rows"]:
            for name in (name for name in row["robustness"] if name in board["weights"]):
                yield f"{row['model_id']}, {name}: {_beside_retention(row['robustness'][name])}"
    yield from (f"Finding: {found['detail']}" for found in board["findings"])


def _board_row(row: Document) -> list[object]:
    figures = [_number(row["index"]), _number(row["coverage"])]
    labels = [row["protocol"], row["contamination_status"], row.get("seq")]
    return [row["rank"], row["model_id"], *figures, *labels, "; ".join(_notes(row))]


def _notes(row: Document) -> Iterator[str]:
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


def _dimension_row(task: Document, name: str, raw: Document | None) -> list[object]:
    if raw is None or raw["score"] is None:
        return [name, "not measured", None, None]
    beside = None
    if robust := task["robustness"].get(name):
        beside = _beside_retention(robust)
    elif name == "accuracy" and raw.get("ci95"):
        beside = "balanced accuracy, 95% interval {:.3f} to {:.3f}".format(*raw["ci95"])
    return [
        name,
        _number(raw["score"]),
        "re-derived" if raw["rederived"] else "only stated",
        beside,
    ]


def _beside_retention(robust: Document) -> str:
    skill, accuracy = (_number(robust[name]) or "unknown" for name in ("robust_skill", "accuracy"))
    return f"robust skill {skill}, accuracy {accuracy}"


def _failures(task: Document) -> Iterator[str]:
    profile = task["failure_profile"]
    for one in profile["perturbations"][:_MOST_PERTURBATIONS]:
        severity = "" if one["severity"] is None else f" at severity {one['severity']}"
        left = f"retention {_number(one['retention'])}, robust skill {_number(one['robust_skill'])}"
        yield f"Weakest under {one['name']}{severity} ({one['dimension']}): {left}"
    for group in profile["groups"][:1]:
        yield "Worst group: {name}, {balanced_accuracy:.3f} on {n:,} cases".format(**group)


def _micro(row: Document) -> str | None:
    score = row["score_micro"]
    return None if score is None else "{}.{:06}".format(*divmod(score, 10**6))


def _number(number: float | None) -> str | None:
    return None if number is None else f"{number:.2f}"
