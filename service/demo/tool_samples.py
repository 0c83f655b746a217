"""A simulated SurgEval job and a simulated Etalon bundle. Neither tool wrote them."""

from hashlib import sha256
from typing import Any

import orjson
from nacl.signing import SigningKey

from medledger.schemas.canonical import Document
from medledger.schemas.etalon import HASHED
from medledger.standards.etalon.decision import verdict_of, wilson
from medledger.standards.etalon.differences import VALID_UNTIL
from medledger.standards.surgeval.jobs import head_of, tree_digest

_TASK = b"""\
id = "sim-needle-pass"
task_version = "1"

[environment]
kind = "gym"
world_pin = "sim-world@1"

[verifier]
entrypoint = "verifier.py:load_verifier"
gates = [{ id = "tissue_force", unit = "N" }]
metrics = [{ id = "placement_error" }]
"""
_TASK_FILES = {
    "task.toml": _TASK,
    "instruction.md": b"Simulated: no robot, world or verifier is behind this task.\n",
    "verifier.py": b"# Simulated, and never run.\n",
}
_THRESHOLD = 0.85


def job(agent: str, errors: list[float | str], failures: int = 0) -> dict[str, bytes]:
    """One trial for each error in millimetres. The first `failures` of them fail the gate."""
    weights = f"simulated weights of {agent}".encode()
    own = {"agent.toml": b'weights_path = "weights.bin"\n', "weights.bin": weights}
    packages = {"task": _TASK_FILES, "agent": own}
    digests = {f"{kind}_digest": tree_digest(_hashes(files)) for kind, files in packages.items()}
    named = {"task_id": "sim-needle-pass", "task_version": "1"}
    named["agent_identity"] = f"sim/{agent}@1+{sha256(weights).hexdigest()}"
    metric = {"id": "placement_error", "kind": "continuous", "unit": "mm", "direction": "minimize"}
    trials: list[Document] = [
        {
            "seed": seed,
            "trajectory": [{"simulated": True}],
            "vector": named
            | {"seed": seed, "metrics": [metric | {"headline": True, "value": error}]}
            | {"gates": [{"id": "tissue_force", "status": "fail" if seed < failures else "pass"}]},
        }
        for seed, error in enumerate(errors)
    ]
    result: Document = {
        "format_version": "3",
        **named,
        **digests,
        "n": len(trials),
        "trials": trials,
    }
    result |= {
        "world_pin": "sim-world@1",
        "interaction_mode": "closed-loop",
        "headline": metric["id"],
    }
    result["world_engine"] = {"engine": "gym", "backend": "synthetic-stub"}
    documents: Document = {"result.json": result | {"head": head_of(result)}}
    documents["config.json"] = digests | {f"{kind}_dir": f"bundle/{kind}" for kind in packages}
    for trial in trials:
        folder = f"trial-{named['task_id']}-{trial['seed']}"
        documents |= {
            f"{folder}/result.json": trial["vector"],
            f"{folder}/trajectory.json": trial["trajectory"],
        }
    files = {
        f"bundle/{kind}/{name}": data
        for kind, own in packages.items()
        for name, data in own.items()
    }
    return files | {path: orjson.dumps(document) for path, document in documents.items()}


def fingerprint(weights: str, engine: str = "1.0") -> Document:
    known = {"state": "known", "source": "simulated"}
    return {
        "model": {"weights": known | {"value": weights}},
        "serving": {"engine_version": known | {"value": engine}},
    }


def bundle(run_id: str, correct: int, cases: int, key: SigningKey | None) -> dict[str, bytes]:
    """Its one requirement is on accuracy. Its weights are named after its run."""
    interval, scored = wilson(correct, cases), {"corpus": "qualification", "run_index": 0}
    verdict = verdict_of("gte", _THRESHOLD, interval)
    bound = {"metric": "accuracy", "operator": "gte", "threshold": _THRESHOLD}
    figures: Document = {"n": cases, "point_estimate": round(correct / cases, 6)}
    figures["confidence_interval"] = dict(zip(("lower", "upper"), interval, strict=True))
    status = {"met": "QUALIFIED", "missed": "NOT_QUALIFIED"}.get(verdict, "INDETERMINATE")
    outcome: Document = {"status": status, "realised_coverage": 1, "valid_until": VALID_UNTIL}
    outcome |= {f"requirements_{name}": int(verdict == name) for name in ("met", "missed")}
    critical = {"metric": "accuracy", "maximum": 1, "observed_count": cases - correct, "n": cases}
    definition = {
        "id": "accuracy",
        "test": "label",
        "aggregation": "pass_rate",
        "population": "all",
    }
    documents: dict[str, Any] = dict.fromkeys(HASHED, "simulated") | {
        "manifest.json": {"run_id": run_id, "pack": "sim.triage@1", "runner": "simulated"}
        | {"completed_at": "never: it is simulated", "decision": outcome},
        "decision.json": outcome
        | {"requirements": [bound | figures | {"mandatory": True, "verdict": verdict}]}
        | {"critical_failures": critical | {"verdict": "none"}, "minimum_coverage": 1}
        | {"indeterminate_conditions": []},
        "metrics.json": {"qualification": [figures | {"id": "accuracy", "events": correct}]},
        "pack_summary.json": {"metric_definitions": [definition | {"minimum_sample_size": 30}]}
        | {"thresholds": [bound], "reproducibility": {"max_metric_variance": 0, "repeat_runs": 1}}
        | {"coverage": {"dimensions": {"urgency": ["any"]}, "minimum_realised": 1}},
        "coverage.json": {"realised": 1, "dimensions": {"urgency": {"counts": {"any": cases}}}},
        "fingerprint.json": fingerprint(run_id),
        "triggers.json": {
            "declared": {
                "always_requalify": ["model_weights"],
                "review_required": ["inference_engine_version"],
            }
        },
    }
    files = {name: orjson.dumps(document) for name, document in documents.items()}
    rows = [
        scored | {"case_id": str(n), "test_id": "label", "passed": n < correct}
        for n in range(cases)
    ]
    files |= dict.fromkeys(["results.jsonl", "outputs.jsonl"], b"\n".join(map(orjson.dumps, rows)))
    return sealed(files, key)


def sealed(files: dict[str, bytes], key: SigningKey | None) -> dict[str, bytes]:
    """A bundle's files with new hashes, and a new signature or none."""
    hashed = {name: files[name] for name in HASHED}
    listed = {name: f"sha256:{digest}" for name, digest in _hashes(hashed).items()}
    hashed["hashes.json"] = text = orjson.dumps({"algorithm": "sha256", "files": listed})
    if key:
        signed = {"algorithm": "ed25519", "version": 1, "payload": "hashes.json"}
        signed |= {
            "payload_sha256": f"sha256:{sha256(text).hexdigest()}",
            "public_key": bytes(key.verify_key).hex(),
        }
        hashed["signature.json"] = orjson.dumps(
            signed | {"signature": key.sign(text).signature.hex()}
        )
    return hashed


def _hashes(files: dict[str, bytes]) -> dict[str, str]:
    return {name: sha256(data).hexdigest() for name, data in files.items()}
