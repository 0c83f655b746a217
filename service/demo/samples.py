"""The demo's policies, held-out results and inference envelopes. Each says that it is simulated."""

from random import Random

from medledger.schemas.canonical import Document, digest_of
from medledger.standards.instants import Instant, format_instant

ISSUER = "Simulated evaluation lab"

POLICY: Document = {
    "schema_version": "nakedsignal-policy-0.3",
    "policy": "simulated-policy",
    "policy_version": "1",
    "author": "EXAMPLE for a simulation, not a recommendation",
    "example": True,
    "default_action": "allow",
    "rules": [
        {
            "id": "passport-not-good",
            "when": {"path": "runtime.signature_valid", "op": "not_in", "value": [True]},
            "then": "reject",
            "because": "the passport is withdrawn, or cannot be vouched for",
        },
        {
            "id": "low-confidence",
            "when": {"not": {"path": "inference.confidence", "op": ">=", "value": 0.75}},
            "then": "defer_to_human",
            "because": "the model is not confident",
        },
    ],
}
# Its next version, which asks for a score that one scanner sometimes leaves out.
REVISED_POLICY: Document = POLICY | {
    "policy_version": "2",
    "rules": [
        *POLICY["rules"],
        {
            "id": "unusual-input",
            "when": {
                "any": [
                    {"path": "inference.ood_score", "op": "exists", "value": False},
                    {"path": "inference.ood_score", "op": ">", "value": 0.3},
                ]
            },
            "then": "route_to_fallback",
            "because": "the input is unlike those that the model was fitted on",
        },
    ],
}
DECLARATION: Document = {
    "vendor": "Simulated vendor",
    "training_cutoff": "simulated: a year before its evaluation",
    "approved_uses": ["simulated: triage of adults"],
    "not_approved_uses": ["simulated: children", "simulated: diagnosis without a clinician"],
    "regulatory": [{"authority": "Simulated agency", "type": "clearance", "id": "0", "url": None}],
    "attestation": {"signed_by": "nobody: it is simulated", "role": "vendor", "date": "undated"},
}


def generation(name: str) -> Document:
    shape = {"n_classes": 2, "class_counts": [1500, 500]}
    return {"generation": name, "sha256": digest_of(name), **shape, "simulated": True}


def heldout_result(model: str, name: str, skill: float, when: Instant) -> Document:
    total = generation(name)["class_counts"]
    counts = {"correct": [round(n * (1 + skill) / 2) for n in total], "total": total}
    return {
        "generation": name,
        "model_id": model,
        "timestamp": format_instant(when),
        **counts,
        "simulated": True,
    }


def inference_envelope(model: str, when: Instant, rng: Random) -> Document:
    return {
        "model_id": model,
        "confidence": round(rng.betavariate(12, 1.5), 4),
        "ood_score": round(rng.betavariate(1.5, 12), 4),
        "site_profile": rng.choice(["simulated-scanner-a", "simulated-scanner-b"]),
        "subgroup": rng.choice(["adult", "adult", "elderly", "paediatric"]),
        "ts": format_instant(when),
    }
