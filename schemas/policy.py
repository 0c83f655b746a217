"""A Trust Runtime policy. Each version differs from the last only in the operators that it adds."""

from medledger.schemas.canonical import Document
from medledger.schemas.decision import ACTION, MODE
from medledger.schemas.shapes import (
    ANYTHING,
    FILLED,
    FLAG,
    OBJECT,
    TEXT,
    closed_object,
    list_of,
    one_of,
)
from medledger.schemas.validation import Schema

ORDERINGS = ("<", "<=", ">", ">=")
COMPARISONS = (*ORDERINGS, "==", "!=", "in", "not_in")
AGES = ("older_than", "newer_than")
VERDICTS = ("within", "outside", "warn", "warn:marginal", "warn:unresolved_at_n", "warn:incomplete")
DURATION = (
    "^P(?!$)(?:([0-9]+)W)?(?:([0-9]+)D)?(?:T(?!$)(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([0-9]+)S)?)?$"
)

_PATH = {"type": "string", "pattern": r"^(?:passport|inference|runtime)(?:\.[A-Za-z0-9_-]+)+$"}
_CONDITION = {"$ref": "#/$defs/condition"}
_OPERANDS = {"value": ANYTHING, "ref": _PATH, "as": one_of("timestamp")}


def _leaf(required: Document, optional: Document) -> Document:
    return closed_object({"path": _PATH, "op": TEXT, **required}, optional)


def _by_member(member: str, present: Document, absent: Document) -> Document:
    """Unlike `oneOf`, this lets a refusal name the fault inside the form that was meant."""
    return {"if": {"required": [member]}, "then": present, "else": absent}


_COMPARISON = _by_member(
    "ref",
    _leaf({"ref": _PATH}, {"as": _OPERANDS["as"]}),
    _leaf({"value": ANYTHING}, {"as": _OPERANDS["as"]}),
)
_ADDED_IN: dict[str, dict[tuple[str, ...], Document]] = {
    "0.1": {COMPARISONS: _COMPARISON},
    "0.2": {
        ("exists",): _leaf({}, {"value": FLAG}),
        AGES: _leaf({"value": {"type": "string", "pattern": DURATION}}, {}),
    },
    "0.3": {("within_envelope",): _leaf({"ref": _PATH}, {"value": one_of(*VERDICTS)})},
}


def _policy(version: str) -> Schema:
    forms = {
        ops: f for since, new in _ADDED_IN.items() if since <= version for ops, f in new.items()
    }
    operators = one_of(*(op for ops in forms for op in ops))
    condition = closed_object({"path": _PATH, "op": operators}, _OPERANDS) | {
        "allOf": [
            {"if": {"properties": {"op": one_of(*ops)}}, "then": form}
            for ops, form in forms.items()
        ]
    }
    many = list_of(_CONDITION)
    for joiner, inner in {"not": _CONDITION, "any": many, "all": many}.items():
        condition = _by_member(joiner, closed_object({joiner: inner}), condition)
    rule = closed_object({"id": FILLED, "when": _CONDITION, "then": ACTION}, {"because": TEXT})
    shape = closed_object(
        {
            "schema_version": one_of(f"nakedsignal-policy-{version}"),
            **dict.fromkeys(["policy", "policy_version", "author"], FILLED),
            "example": FLAG,
            "default_action": ACTION,
            "rules": list_of(rule),
        },
        {"description": TEXT, "binding_time": one_of("inference", "procurement"), "mode": MODE},
    )
    return Schema(f"Policy v{version}", shape | {"$defs": {"condition": OBJECT | condition}})


POLICIES = {f"nakedsignal-policy-{version}": _policy(version) for version in _ADDED_IN}
