"""Versions of the standard and their weights, declared interests, and tasks."""

from collections import defaultdict
from collections.abc import Callable

from sqlalchemy import Connection

from medledger.projections.facts import Fact, facts, latest_each, page_of_facts
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.standards.instants import format_instant
from medledger.standards.medeval.weights import V0_1, V0_1_DATED, Weighting, numbers_of

# The specification's own weights stand on every ledger from entry 0.
_SHIPPED: Document = {
    "weighting": V0_1.name,
    "version": V0_1.version,
    "weights": V0_1.weights,
    "effective_utc": V0_1_DATED,
    "recorded_utc": None,
    "seq": None,
    "findings": [],
}


def publications(connection: Connection, size: int) -> dict[str, Document]:
    """By the name of their weighting."""
    published = [_SHIPPED, *(fact.describe() for fact in facts(connection, size, "spec.published"))]
    return {one["weighting"]: one for one in published}


def weightings(connection: Connection, size: int) -> list[Weighting]:
    found = publications(connection, size).items()
    return [Weighting(name, one["version"], one["weights"]) for name, one in found]


def open_proposal(connection: Connection, size: int, version: str) -> Fact | None:
    """The last proposal of a version, unless a publication has used it up."""
    found = facts(connection, size, "spec.proposed", "spec.published", about=version)
    return found[-1] if found and found[-1].type == "spec.proposed" else None


def list_versions(view: View) -> Document:
    steps = facts(view.connection, view.size, "spec.proposed", "spec.published", "spec.superseded")
    published = publications(view.connection, view.size).values()

    def describe(version: str) -> Document:
        own = [step for step in steps if step.about == version]
        weighted = [one for one in published if one["version"] == version]
        ended = next((step for step in own if step.type == "spec.superseded"), None)
        proposal = None if ended else open_proposal(view.connection, view.size, version)
        is_open = proposal and proposal.payload["comment_until_utc"] > format_instant(view.time)
        unpublished = "open for comment" if is_open else "awaiting publication"
        return {
            "version": version,
            "status": "superseded" if ended else "published" if weighted else unpublished,
            "superseded_by": ended and ended.payload["by"],
            "proposal": proposal and proposal.describe(),
            "weightings": weighted,
            "history": [step.describe() for step in own],
        }

    versions = sorted({V0_1.version, *(step.about for step in steps)}, key=numbers_of)
    return view.answer(versions=list(map(describe, versions)))


def interest_labels(view: View) -> Callable[[str], Document]:
    """What stands beside a model on every board. A declaration is never taken back."""
    declared = defaultdict(list)
    for fact in facts(view.connection, view.size, "interest.declared"):
        for model_id in fact.payload.get("models", ()):
            declared[model_id].append(fact.payload)
    labels = {
        model_id: {
            "operators_own": any(one.get("is_operator", False) for one in each),
            "interests": sorted({one["party"] for one in each}),
        }
        for model_id, each in declared.items()
    }
    return lambda model_id: labels.get(model_id) or {"operators_own": False, "interests": []}


def list_interests(view: View, page: Page) -> Document:
    return page_of_facts(view, page, "interests", "interest.declared")


def tasks(view: View) -> dict[str, Document]:
    found = latest_each(view.connection, view.size, "task.registered")
    return {name: fact.payload for name, fact in found.items()}


def list_tasks(view: View, page: Page) -> Document:
    """Each as it was last amended, under the position of its registration."""
    histories = defaultdict(list)
    for fact in facts(view.connection, view.size, "task.registered"):
        histories[fact.about].append(fact)

    def describe(history: list[Fact]) -> Document:
        amendments = [fact.describe() for fact in history[1:]]
        return history[0].describe() | history[-1].payload | {"amendments": amendments}

    found = [history for history in histories.values() if history[0].seq > page.cursor]
    return view.page_of("tasks", found, page, describe)
