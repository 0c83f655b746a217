"""Telling what a document is meant to be, even if it is not a valid one."""

from typing import Any

# Members of which any one gives a kind away.
_TELLING = {
    "passport": {"passport_version", "computed", "subject"},
    "policy": {"schema_version", "rules", "default_action"},
    "decision": {"decision", "action", "effective_action"},
    "generation": {"class_counts"},
    "held-out result": {"generation"},
    "task": {"licence", "modality_class", "source", "access"},
    "evaluation": {"task", "dimensions", "composite"},
}
# Each may rest on those before it, so an import records them in this order.
IN_ORDER = ("task", "generation", "evaluation", "held-out result", "policy", "passport", "decision")


def kind_of(document: Any) -> str | None:
    members = document if isinstance(document, dict) else {}
    return next(
        (kind for kind, telling in _TELLING.items() if not telling.isdisjoint(members)), None
    )
