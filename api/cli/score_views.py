"""Result records that were just made, for a terminal."""

from collections.abc import Iterator

from medledger.api.cli.output import show, table
from medledger.schemas.canonical import Document


def results(records: list[Document]) -> None:
    for at, record in enumerate(records):
        title = f"{record['model_id']} on {record['task']}"
        if at:
            show()
        if record.get("error"):
            show(f"{title} failed: {record['error']}")
            continue
        whole = "index {index:.1f} at coverage {coverage:.0%}".format(**record["composite"])
        rows = [
            (name, None if raw["score"] is None else f"{raw['score']:.1f}", _figures(raw))
            for name, raw in record["dimensions"].items()
        ]
        table(f"{title}: {whole}", ["Dimension", "Score", "From"], rows, _notes(record))


def _figures(raw: Document) -> str:
    shown = [
        f"{name.replace('_', ' ')} {value:.3f}"
        for name, value in raw.items()
        if isinstance(value, float) and name != "score"
    ]
    if "ci95" in raw:
        shown[0] += " ({:.3f} to {:.3f})".format(*raw["ci95"])
    return ", ".join(shown) or "not measurable"


def _notes(record: Document) -> Iterator[str]:
    limits = record["limitations"]
    yield f"{record['n_test']:,} test cases. Split: {record['split_origin']}"
    yield f"Subgroups: {limits['subgroup_basis']}"
    if record["protocol"]:
        yield f"Cross-site protocol {record['protocol']}"
    if limits["notes"]:
        yield f"Limits: {limits['notes']}"
    if record.get("own_labels"):
        yield "The table brought its own labels, so this is not ranked"
