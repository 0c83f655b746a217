"""A period as a query or a scope states it: from `since`, and up to but not including `until`."""

from medledger.schemas.canonical import Document
from medledger.standards.instants import require_instant


def period_in(stated: Document) -> Document:
    """Those of its two ends that are given, as instants."""
    ends = (name for name in ("since", "until") if stated.get(name) is not None)
    return {name: require_instant(stated[name], name) for name in ends}
