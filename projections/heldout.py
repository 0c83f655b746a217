"""The held-out track: its generations, and every attempt at each."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, insert, select

from medledger.ledger.events import Event
from medledger.projections.evaluations import retractions
from medledger.projections.facts import Fact, facts, latest_each
from medledger.projections.governance import interest_labels
from medledger.projections.tables import events, heldout_results
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.standards.instants import format_instant, require_instant
from medledger.standards.medeval.boards import ranked


def on_scored(connection: Connection, event: Event) -> None:
    row = {name: event.payload["result"][name] for name in ("generation", "model_id")}
    row |= {"seq": event.seq, "sha256": event.payload["sha256"], "payload": event.payload}
    connection.execute(insert(heldout_results), row)


def attempts(connection: Connection, size: int, **named: str) -> list[Any]:
    """By `sha256`, `generation` or `model_id`, in the order of the log."""
    query = select(heldout_results, events.c.recorded).filter_by(**named)
    query = query.join(events, events.c.seq == heldout_results.c.seq).where(events.c.seq < size)
    return list(connection.execute(query.order_by(heldout_results.c.seq)))


def list_generations(view: View, page: Page, generation: str | None = None) -> Document:
    """Each with its board. A model stands with its latest attempt, never its best."""
    retired = latest_each(view.connection, view.size, "generation.retired")
    retracted, interests = retractions(view), interest_labels(view)

    def describe(sealed: Fact) -> Document:
        by_model = defaultdict(list)
        for attempt in attempts(view.connection, view.size, generation=sealed.about):
            by_model[attempt.model_id].append(attempt)
        rows = (_row(own, retracted) | interests(model_id) for model_id, own in by_model.items())
        ended = retired.get(sealed.about)
        return sealed.describe() | {
            "status": "retired" if ended else "sealed",
            "retirement": ended and ended.describe(),
            "rows": ranked(rows, "score_micro"),
        }

    sealed = facts(view.connection, view.size, "generation.sealed", about=generation)
    return view.page_of("generations", [f for f in sealed if f.seq > page.cursor], page, describe)


def _row(own: list[Any], retracted: dict[str, Fact]) -> Document:
    history = [_attempt(attempt, retracted.get(attempt.sha256)) for attempt in own]
    latest = max(history, key=lambda one: (not one["retracted"], one["run_utc"], one["seq"]))
    counts = {"attempts": len(history), "attempts_retracted": sum(h["retracted"] for h in history)}
    return {"model_id": own[0].model_id, **latest, **counts, "history": history}


def _attempt(attempt: Any, retraction: Fact | None) -> Document:
    payload, result = attempt.payload, attempt.payload["result"]
    bars = [f"retracted: {retraction.payload['reason']}"] if retraction else []
    bars += [f"failed: {result['error']}"] if "error" in result else []
    return {
        **{name: payload[name] for name in ("score_micro", "attempt", "findings", "sha256")},
        "seq": attempt.seq,
        # Capped, or an attempt dated in the future could never be replaced.
        "run_utc": format_instant(min(require_instant(result["timestamp"], ""), attempt.recorded)),
        "retracted": retraction is not None,
        "simulated": result.get("simulated", False),
        "not_ranked_because": bars + [found["detail"] for found in payload["findings"]],
    }
