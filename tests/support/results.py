"""Small result records, and made-up weights to publish."""

from medledger.projections import leaderboards
from medledger.projections.leaderboards import BoardFilter
from medledger.projections.view import EVERYTHING
from medledger.standards.instants import DAY, format_instant
from medledger.standards.medeval.weights import V0_1
from tests.support.ledgers import START, a_record
from tests.support.samples import CHEST

# The specification gives seven of these. Those of the last two dimensions are made up.
NINE = V0_1.weights | {"accuracy": 0.22, "acquisition": 0.17, "calibration": 0.13}
NINE |= {"limited_data": 0.08, "corruption": 0.14, "spec_sensitivity": 0.06, "cost": 0.05}


def scoring(model, scores, when=START, task=CHEST, weights=V0_1.weights, **changes):
    """A record that only states its scores. A bare number is its accuracy."""
    scores = scores if isinstance(scores, dict) else {"accuracy": scores}
    used = {name: weights[name] for name, score in scores.items() if score is not None}
    index = sum(scores[name] * used[name] for name in used) / sum(used.values())
    coverage = round(sum(used.values()) / sum(weights.values()), 4)
    composite = {"index": round(index, 4), "coverage": coverage, "dimensions_scored": list(used)}
    dimensions = {name: {"score": score} for name, score in scores.items()}
    made = a_record(model, task, when=when) | {"dimensions": dimensions, "composite": composite}
    return made | changes


def failure(model, when=START, task=CHEST):
    named = {"model_id": model, "task": task.id, "spec_version": "MedEval-1 v0.1"}
    return named | {"timestamp": format_instant(when), "error": "out of memory"}


def propose(ledger, version, weights, days=1):
    until = format_instant(ledger.clock.now() + days * DAY)
    proposal = {"version": version, "weights": weights, "comment_until_utc": until}
    return ledger.state("spec.proposed", proposal | {"simulated": True})


def publish(ledger, version, weights, **terms):
    propose(ledger, version, weights)
    ledger.clock.sleep(DAY)
    return ledger.state("spec.published", {"version": version, **terms})


def boards(ledger, as_of=None, **wanted):
    found = ledger.ask(leaderboards.leaderboards, EVERYTHING, BoardFilter(**wanted), as_of=as_of)
    return found["leaderboards"]


def ranks(board):
    return [(row["rank"], row["model_id"], row["index"]) for row in board["rows"]]


def codes(found):
    return [one["code"] for one in found["findings"]]
