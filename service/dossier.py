"""The evidence for a new passport, with proofs, for an issuer who need not take it on trust."""

from collections.abc import Sequence

from medledger.ledger.proofs.entry import ERASED
from medledger.projections.admission.passports import issuer_of
from medledger.projections.report_cards import report_card
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError, NotFoundError
from medledger.service.core import Service


def dossier(
    service: Service, model_id: str, key: str, tasks: Sequence[str], weighting: str | None
) -> Document:
    """A model's standing results, less those whose version or generation has ended."""
    with service.view() as view:
        issuer = issuer_of(view.connection, view.size, key, "key")
        card = report_card(view, model_id)
        rows = _chosen(card["tasks"], tasks, weighting)
        heldout = [
            row for row in card["heldout"] if row["status"] == "sealed" and not row["retracted"]
        ]
        for row in (row for row in heldout if row["findings"]):
            reason = f"{row['findings'][0]['detail']}: retract it, or record another attempt"
            raise ConflictError(f"its result on {row['generation']} is not sound: {reason}")
        # The issuer needs the last entry's hash, and may not read every payload.
        head = view.store.receipt(view.size - 1) | {"payload_line": ERASED.decode()}
        return {
            "issuer": issuer,
            "verifier_key": str(service.key),
            "head": head,
            "recoveries": [view.store.receipt(zero) for zero, _ in view.store.logs()[:0:-1]],
            "left_out": sorted({r["task"] for r in card["tasks"]} - {r["task"] for r in rows}),
            "results": [
                {
                    "receipt": view.store.receipt(r["seq"]),
                    "row": {name: r[name] for name in ("contamination_status", "index")},
                    "rederived": bool(r["rederived"]) and not r["stated_only"],
                }
                for r in rows
            ],
            "heldout": [
                {"receipt": view.store.receipt(r["seq"]), "attempts": r["attempts"]}
                for r in heldout
            ],
        }


def _chosen(cards: list[Document], tasks: Sequence[str], weighting: str | None) -> list[Document]:
    rows = [
        row
        for row in cards
        if (not tasks or row["task"] in tasks or row["error"])  # a failure is never left out
        and weighting in (None, row["board"]["weighting"])
        and not row["board"]["superseded_by"]
        and row["runs_retracted"] < row["runs"]
    ]
    if absent := sorted(set(tasks) - {row["task"] for row in rows}):
        raise NotFoundError(f"the model has no current result on {absent[0]}", field="task")
    if not rows:
        raise NotFoundError("each of the model's results is retracted, or of a superseded version")
    if len(names := sorted({row["weighting"] for row in rows} - {None})) > 1:
        raise ConflictError(
            f"its results are under {' and '.join(names)}: name one", field="weighting"
        )
    for row in (row for row in rows if row["not_ranked_because"] and not row["error"]):
        reason = f"{row['not_ranked_because'][0]}. Mend that, or name the other tasks"
        raise ConflictError(f"its result on {row['task']} is not ranked: {reason}")
    return sorted({row["seq"]: row for row in rows}.values(), key=lambda row: row["task"])
