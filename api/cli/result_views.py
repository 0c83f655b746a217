"""Boards, report cards and the standard's registers as text for people."""

from collections.abc import Iterator

from medledger.api import labels
from medledger.api.cli.output import show, table
from medledger.api.cli.views import as_of, listing, time
from medledger.schemas.canonical import Document

_MOST_PERTURBATIONS = 5


def leaderboards(answer: Document) -> None:
    if not answer["leaderboards"]:
        show(f"No results {as_of(answer)}.")
    headings = ["Rank", "Model", "Index", "Coverage", "Protocol", "Contamination", "Entry", "Note"]
    for at, board in enumerate(answer["leaderboards"]):
        if at:
            show()
        label = " (simulated)" if any(row["simulated"] for row in board["rows"]) else ""
        title = f"{labels.board_subject(board)}{label}, {labels.weighted(board)}, {as_of(answer)}"
        table(title, headings, map(_board_row, board["rows"]), labels.board_notes(board))


def changes(answer: Document) -> None:
    def side(row: Document | None) -> list[object]:
        return [row and (row["rank"] or "unranked"), row and labels.number(row["index"])]

    span = f"from {time(answer['since']['time'])} to {time(answer['as_of']['time'])}"
    show(
        f"{'Changes' if answer['leaderboards'] else 'No changes'} {span}"
        + " (UNOFFICIAL weights)" * (not answer["official"])
    )
    for board in answer["leaderboards"]:
        show()
        table(
            f"{labels.board_subject(board)}, weighted {board['weighting'] or 'unknown'}",
            ["Model", "Rank then", "Index then", "Rank now", "Index now", "Note"],
            (
                [
                    one["model_id"],
                    *side(one["before"]),
                    *side(one["after"]),
                    "; ".join(labels.row_notes(one | (one["after"] or {}))),
                ]
                for one in board["changes"]
            ),
        )


def report_card(card: Document) -> None:
    label = (
        " (simulated)" if any(row["simulated"] for row in card["tasks"] + card["heldout"]) else ""
    )
    show("; ".join([f"{card['model_id']}{label} {as_of(card)}", *labels.row_notes(card)]))
    for task in card["tasks"]:
        show()
        rows = (_dimension_row(task, name, raw) for name, raw in task["dimensions"].items())
        table(
            _card_title(task),
            ["Dimension", "Score", "Basis", "Beside it"],
            rows,
            [*labels.row_notes(task), *_failures(task)],
        )
    for row in card["heldout"]:
        show()
        score = "; ".join(
            [
                f"{labels.micro(row)} at attempt {row['attempt']} of {row['attempts']}",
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
            labels.number(run["index"]),
            run["status"],
            "; ".join([*retraction, *labels.row_notes(run)]),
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
                    labels.micro(r),
                    r["attempts"],
                    r["sha256"][:12],
                    "; ".join(labels.row_notes(r)),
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
            yield [f"v{version['version']}", status, one["weighting"], *dates, labels.weights(one)]
        if one := version["proposal"]:
            status = f"proposed, for comment until {time(one['comment_until_utc'])}"
            yield [
                f"v{version['version']}",
                status,
                None,
                None,
                one["recorded_utc"][:10],
                labels.weights(one),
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
        parts.append(
            f"index {labels.number(task['index'])} at coverage {labels.number(task['coverage'])}"
        )
    parts += [task["protocol"] and f"protocol {task['protocol']}", task["contamination_status"]]
    weighting = task["board"]["weighting"] or "unknown weights"
    return f"{task['task']} ({weighting}): {', '.join(filter(None, parts))}"


def _board_row(row: Document) -> list[object]:
    figures = [labels.number(row["index"]), labels.number(row["coverage"])]
    beside = [row["protocol"], row["contamination_status"], row.get("seq")]
    return [row["rank"], row["model_id"], *figures, *beside, "; ".join(labels.row_notes(row))]


def _dimension_row(task: Document, name: str, raw: Document | None) -> list[object]:
    if raw is None or raw["score"] is None:
        return [name, "not measured", None, None]
    return [
        name,
        labels.number(raw["score"]),
        "re-derived" if raw["rederived"] else "only stated",
        labels.beside_score(task, name),
    ]


def _failures(task: Document) -> Iterator[str]:
    profile = task["failure_profile"]
    for one in profile["perturbations"][:_MOST_PERTURBATIONS]:
        severity = "" if one["severity"] is None else f" at severity {one['severity']}"
        left = (
            f"retention {labels.number(one['retention'])}, robust skill"
            f" {labels.number(one['robust_skill'])}"
        )
        yield f"Weakest under {one['name']}{severity} ({one['dimension']}): {left}"
    for group in profile["groups"][:1]:
        yield "Worst group: {name}, {balanced_accuracy:.3f} on {n:,} cases".format(**group)
