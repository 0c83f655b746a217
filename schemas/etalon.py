"""What the ledger reads of an Etalon 0.0.2 bundle, and what is stated of a qualification."""

from medledger.schemas.canonical import Document
from medledger.schemas.shapes import (
    FLAG,
    FRACTION,
    NAME,
    NATURAL,
    NUMBER,
    OBJECT,
    REASON,
    SHA256,
    TEXT,
    closed_object,
    hex_digits,
    list_of,
    map_of,
    one_of,
    open_object,
    or_null,
    some_of,
)
from medledger.schemas.validation import Schema

HASHED = (
    *("manifest.json", "fingerprint.json", "inputs.jsonl", "outputs.jsonl", "results.jsonl"),
    *("metrics.json", "coverage.json", "failures.json", "decision.json", "triggers.json"),
    *("pack_summary.json", "report.json", "report.html"),
)
STATUS = one_of("QUALIFIED", "NOT_QUALIFIED", "INDETERMINATE")
# By what each adds to the exit status of a check.
SEVERITIES = ("no_material_impact", "review_required", "always_requalify")


_DIGEST: Document = {"type": "string", "pattern": "^sha256:[0-9a-f]{64}$"}
_BOUND = {"metric": NAME, "operator": one_of("gte", "gt", "lte", "lt", "eq"), "threshold": NUMBER}
_CRITICAL = open_object({"metric": NAME, "maximum": NUMBER})
_CASE = {"case_id": TEXT, "corpus": TEXT, "run_index": NATURAL}

HASHES = Schema(
    "hashes.json", open_object({"algorithm": one_of("sha256"), "files": map_of(_DIGEST)})
)
SIGNATURE = Schema(
    "signature.json",
    closed_object(
        {"algorithm": one_of("ed25519"), "version": one_of(1), "payload": one_of("hashes.json")}
        | {"payload_sha256": _DIGEST, "public_key": hex_digits(64), "signature": hex_digits(128)}
    ),
)
MANIFEST = Schema(
    "manifest.json",
    open_object(
        dict.fromkeys(["run_id", "pack", "runner", "completed_at"], NAME)
        | {"decision": open_object({"status": STATUS})},
        {"complete": FLAG},
    ),
)
DECISION = Schema(
    "decision.json",
    open_object(
        {
            "status": STATUS,
            "requirements": some_of(open_object({**_BOUND, "mandatory": FLAG})),
            "critical_failures": _CRITICAL,
            "indeterminate_conditions": some_of(open_object({"condition": NAME})),
        },
        {
            "evaluator_errors": list_of({"type": ["object", "string"]}),
            "challenge_gate": open_object({"mode": NAME})
            | {"if": {"properties": {"mode": one_of("critical_gate")}}, "then": _CRITICAL},
            "judge": or_null(
                open_object({}, {"uncertainty_maximum": or_null(NUMBER), "model": or_null(NAME)})
            ),
        },
    ),
)
METRICS = Schema(
    "metrics.json",
    open_object(
        {"qualification": some_of(open_object({"id": NAME}))},
        {
            "variance_subset": open_object({"case_ids": list_of(TEXT)}),
            "judge": or_null(
                open_object(
                    {},
                    dict.fromkeys(["calibration_agreed", "calibration_n"], or_null(NATURAL))
                    | dict.fromkeys(["declared_agreement", "uncertainty_maximum"], or_null(NUMBER)),
                )
            ),
        },
    ),
)
PACK = Schema(
    "pack_summary.json",
    open_object(
        {
            "metric_definitions": some_of(
                open_object(
                    {"id": NAME, "test": TEXT, "minimum_sample_size": NATURAL}
                    | {"aggregation": one_of("pass_rate", "failure_rate")}
                    | {"population": one_of("all", "applicable")}
                )
            ),
            "thresholds": some_of(open_object(_BOUND)),
            "coverage": open_object(
                {"dimensions": map_of(list_of(TEXT)), "minimum_realised": FRACTION}
            ),
            "reproducibility": open_object(
                {"max_metric_variance": NUMBER, "repeat_runs": NATURAL | {"maximum": 1000}}
            ),
        }
    ),
)
COVERAGE = Schema(
    "coverage.json", open_object({"dimensions": map_of(open_object({"counts": map_of(NATURAL)}))})
)
TRIGGERS = Schema(
    "triggers.json",
    open_object({"declared": closed_object({}, dict.fromkeys(SEVERITIES, some_of(NAME)))}),
)
FINGERPRINT = Schema("fingerprint.json", OBJECT)
RESULT = Schema(
    "results.jsonl",
    open_object({**_CASE, "test_id": TEXT, "passed": or_null(FLAG)}, {"evidence": or_null(OBJECT)}),
)
OUTPUT = Schema("outputs.jsonl", open_object(_CASE))

QUALIFIER = Schema(
    "Key of an Etalon operator", closed_object({"name": NAME, "public_key": hex_digits(64)})
)
REVIEW = Schema("Review of a qualification", closed_object({"sha256": SHA256, "reason": REASON}))
BINDING = Schema(
    "Binding of a passport to a qualification",
    closed_object({"sha256": SHA256, "qualification": SHA256}),
)
