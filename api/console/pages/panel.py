"""The runtime panel (Trust Runtime section 9): a policy's decision on a made-up inference.

The server's one evaluator decides, on the whole signed passport, and nothing is recorded.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import orjson

from medledger.api.console.blocks import Block, Custom, Field, Form, Group, Notice, Sheet
from medledger.api.console.catalogue import page
from medledger.api.console.pages import decision
from medledger.api.console.pages.policies import offered
from medledger.api.console.visit import Digest, Visit
from medledger.projections import passports, policies
from medledger.projections.view import Page
from medledger.schemas.canonical import Document, parse_json
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.limits import BodyGauge
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.standards.instants import format_instant, require_instant
from medledger.standards.policy.bands import is_number
from medledger.standards.policy.conditions import leaves, reader
from medledger.standards.policy.evaluator import evaluate
from medledger.standards.policy.explanation import explain
from medledger.standards.roles import Permission

_MOST_OFFERED, _MOST_CONTROLS, _MOST_TRIES = 200, 40, 200
_SIGNATURES = {"true": "Valid", "false": "Invalid, or withdrawn", "null": "Not known"}
_LEAD = "Change a control, and see what the policy decides. Nothing is recorded."
_PROTOTYPE = (
    "PROTOTYPE. It shows what a policy says of a made-up case, and gates no real inference."
)


@page("/panel", Permission.READ_PASSPORTS)
def panel(
    visit: Visit,
    policy: Digest | None = None,
    passport: Digest | None = None,
    signature: Literal["true", "false", "null"] | None = None,
    now: str | None = None,
    set_for: str | None = None,
    **given: str,
) -> Sheet:
    """`set_for` names the policy and passport that the controls were set for."""
    of_policies, of_passports = offered(visit), _passports(visit)
    if not (of_policies and of_passports):
        return Sheet(
            "Runtime panel", [Notice("It needs a published policy and a passport.")], _LEAD
        )
    policy, passport = policy or next(iter(of_policies)), passport or next(iter(of_passports))
    rules = policies.policy_state(visit.view, policy)["policy"]
    state = passports.passport_state(visit.view, passport)
    controls, chosen = _Controls(rules, state["passport"]), f"{policy[:8]}{passport[:8]}"
    if set_for not in (None, chosen):
        given, signature = {}, None
    if unknown := sorted(given.keys() - controls.hints.keys()):
        raise InvalidError("is not a control of this policy", field=unknown[0])
    signature = signature or ("false" if state["withdrawn"] else "true")
    now, valid = now or format_instant(visit.view.time)[:16], orjson.loads(signature)
    texts = given if given or set_for == chosen else controls.opening(now, valid)
    choice = [
        Field("policy", "Policy", "select", policy, of_policies),
        Field(
            "passport",
            "Passport",
            "select",
            passport,
            {passport: state["passport_id"]} | of_passports,
        ),
    ]
    fields = [
        *(controls.field(path, texts.get(path)) for path in controls.hints),
        Field("signature", "The passport's signature", "select", signature, _SIGNATURES),
        Field("now", "The time, in UTC", "datetime-local", now),
        Field("set_for", "", "hidden", chosen),
    ]
    live = Form(
        fields, "Decide", "A made-up case", "Empty a control to leave its value out.", style="live"
    )
    outcome = Group(list(controls.outcome(texts, now, valid)), style="outcome")
    beside = Group([outcome, Custom("tab_log.html", {})])
    blocks = [
        Notice(_PROTOTYPE, "warn"),
        Form(choice, "Load"),
        Group([live, beside], style="panel"),
    ]
    return Sheet("Runtime panel", blocks, _LEAD)


class _Controls:
    """One for each part of the envelope that the policy reads. `hints` holds what it compares."""

    def __init__(self, policy: Document, passport: Document) -> None:
        self._policy, self._passport = policy, passport
        self._has_envelope = policy.get("binding_time") != "procurement"
        model = [passport["subject"]["model_id"]]
        hints: dict[str, list[Any]] = {"inference.model_id": model} if self._has_envelope else {}
        for leaf in leaves([rule["when"] for rule in policy["rules"]]):
            value = (
                reader(leaf["ref"])({"passport": passport}) if "ref" in leaf else leaf.get("value")
            )
            is_plain = leaf["op"] not in ("exists", "older_than", "newer_than", "within_envelope")
            values = (value if isinstance(value, list) else [value]) if is_plain else []
            for path in (leaf.get(side, "") for side in ("path", "ref")):
                if path.startswith("inference."):
                    hints.setdefault(path, []).extend(v for v in values if v is not None)
        self.hints = dict(islice(hints.items(), _MOST_CONTROLS))

    def field(self, path: str, text: str | None) -> Field:
        shape, hints = _shape_of(path), self.hints[path]
        label = path.removeprefix("inference.").replace("_", " ").capitalize().replace("Ood", "OOD")
        if shape.get("maximum") == 1:
            return Field(path, label, "fraction", text)
        if hints and all(map(is_number, hints)):
            return Field(path, label, "number", text)
        options = {_spelled(one): "" for one in hints}
        return Field(path, label, "text" if shape or hints else "json", text, options)

    def opening(self, now: str, valid: bool | None) -> dict[str, str]:
        """A case that is deferred to a human, if one is near; or else one that is stopped."""
        near = {path: _near(path, hints) for path, hints in self.hints.items()}
        first = {path: values[0] for path, values in near.items() if values}
        cases = [first, *(first | {path: v} for path, values in near.items() for v in values[1:])]
        best, tried = (2, first), 0
        for case in cases:  # it grows, so that two controls are changed where one is not enough
            with suppress(RefusalError):
                action = self._decide(case, now, valid)[1]["action"]
                best = min(
                    best,
                    ({"defer_to_human": 0, "allow": 2}.get(action, 1), case),
                    key=lambda b: b[0],
                )
            if best[0] == 0 or (tried := tried + 1) > _MOST_TRIES:
                break
            cases += [
                case | {p: v} for p, values in near.items() for v in values[1:] if case != first
            ]
        return best[1]

    def outcome(self, texts: dict[str, str], now: str, valid: bool | None) -> Iterator[Block]:
        try:
            envelope, decided = self._decide(texts, now, valid)
        except RefusalError as refusal:
            yield Notice(f"A gate would not decide this case: {refusal}.", "bad")
            return
        known = {"passport": self._passport, "inference": envelope}
        yield decision.verdict(decided, is_made_up=True)
        explained = explain(self._policy, known, decided["ts"], valid)
        yield decision.leaves(explained, self._policy["default_action"])

    def _decide(self, texts: dict[str, str], now: str, valid: bool | None) -> tuple[Any, Document]:
        envelope: Any = {} if self._has_envelope else None
        for path, text in sorted(texts.items()):
            (_, *parents, name), place = path.split("."), envelope
            for parent in parents:
                place = place.setdefault(parent, {})
                if not isinstance(place, dict):
                    raise InvalidError(f"{parent} is not an object", field=path)
            place[name] = self._value(path, text)
        if self._has_envelope:
            INFERENCE_ENVELOPE.check(envelope)
        time = format_instant(require_instant(now, "now"))
        decided = evaluate(self._passport, envelope, self._policy, now=time, signature_valid=valid)
        return envelope, dict(decided)

    def _value(self, path: str, text: str) -> Any:
        """Text, where the schema or the policy expects text. Or else JSON, if it reads so."""
        hints = self.hints[path]
        if _shape_of(path).get("type") == "string" or (
            hints and all(isinstance(h, str) for h in hints)
        ):
            return text
        BodyGauge().feed(text.encode())
        with suppress(RefusalError):
            return parse_json(("0" * text.startswith(".") + text).encode())
        return text


def _shape_of(path: str) -> Document:
    return dict(INFERENCE_ENVELOPE.shape["properties"].get(path.removeprefix("inference."), {}))


def _near(path: str, hints: list[Any]) -> list[str]:
    """Values on each side of the policy's own, beginning with an ordinary one."""
    ordinary = {"inference.confidence": [0.95], "inference.ood_score": [0.05]}.get(path, [])
    sides = [
        v
        for h in hints
        for v in ([round(h - 0.05, 4), round(h + 0.05, 4)] if is_number(h) else [h])
    ]
    return list(dict.fromkeys(map(_spelled, [*ordinary, *sides])))[:8]


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _passports(visit: Visit) -> dict[str, str]:
    """The newest, with the active ones first."""
    page = Page(limit=_MOST_OFFERED, backwards=True)
    found = passports.list_passports(visit.view, page, passports.PassportFilter())["passports"]
    found.sort(key=lambda one: one["status"] != "active")
    return {one["sha256"]: f"{one['passport_id']} ({one['status']})" for one in found}
