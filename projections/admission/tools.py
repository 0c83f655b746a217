"""SurgEval's and Etalon's evidence, checks of qualifications, and the passports bound to them."""

from functools import partial

from medledger.projections import passports, qualifications
from medledger.projections.admission.present import Admit, Admitted, Present
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError
from medledger.schemas.tool_events import FROM_FILES
from medledger.standards.etalon import triggers
from medledger.standards.etalon.life import State, state_of
from medledger.standards.findings import finding
from medledger.standards.instants import format_instant
from medledger.standards.passport import LIVE, Status

_LASTING = "is_wildcard", "is_agent_authored"


def once(event_type: str, present: Present, stated: Document) -> Admitted:
    earlier = present.latest(event_type, stated["sha256"])
    return earlier.seq if earlier else stated


def job(present: Present, stated: Document) -> Admitted:
    """A job is recorded again only if more of it is checked, and never loses a label by that."""
    if (earlier := present.latest("surgeval.recorded", stated["sha256"])) is None:
        return stated
    now, then = (
        {name for name, held in one["checks"].items() if held == "verified"}
        for one in (stated, earlier.payload)
    )
    gains_label = any(stated[name] > earlier.payload[name] for name in _LASTING)
    if not (now > then or (now == then and gains_label)):
        return earlier.seq
    return stated | {name: stated[name] or earlier.payload[name] for name in _LASTING}


def qualification(present: Present, stated: Document) -> Admitted:
    """A bundle is recorded again only under a better signature, and keeps its state."""

    def worth(key: str | None) -> int:
        return (key is not None) + bool(key and present.latest("qualifier.registered", key))

    for earlier in present.facts("qualification.recorded", stated["sha256"])[-1:]:
        if worth(stated["public_key"]) <= worth(earlier.payload["public_key"]):
            return earlier.seq
    others = [
        fact
        for fact in present.facts("qualification.recorded")
        if fact.payload["run_sha256"] == stated["run_sha256"]
    ]
    # Or an edit to its report would make a new bundle of one that must be requalified.
    is_repeated = others and others[0].about != stated["sha256"]
    repeated = (
        [finding("run_repeated", f"it is the run of entry {others[0].seq}, in another bundle")]
        if is_repeated
        else []
    )
    own = [found for found in stated["findings"] if found["code"] != "run_repeated"]
    return stated | {"findings": own + repeated}


def qualifier(present: Present, stated: Document) -> Admitted:
    earlier = present.latest("qualifier.registered", stated["public_key"])
    if earlier and earlier.payload != stated:
        raise ConflictError(
            f"is registered to {earlier.payload['name']} already", field="public_key"
        )
    return earlier.seq if earlier else stated


def check(present: Present, stated: Document) -> Admitted:
    sha256, observed = stated["sha256"], stated["observed"]
    held = qualifications.require(present.connection, present.size, sha256)
    outcome = triggers.check(held["triggers"], held["fingerprint"], observed)
    del outcome["rows"]
    payload = {"sha256": sha256, "observed": observed, **outcome}
    later = qualifications.later_events(present.connection, present.size, sha256)
    return payload | {"state": state_of(held, [*later, ("qualification.checked", payload)]).value}


def review(present: Present, stated: Document) -> Admitted:
    state = qualifications.state(present.connection, present.size, stated["sha256"])
    earlier = present.latest("qualification.reviewed", stated["sha256"])
    if state is State.CURRENT and earlier and earlier.payload == stated:
        return earlier.seq
    if state is not State.REVIEW_REQUIRED:
        advice = ": only a new bundle clears that" * (state is State.REQUALIFY)
        raise ConflictError(f"its state is {state}, so there is nothing to review{advice}")
    return stated


def binding(present: Present, stated: Document) -> Admitted:
    connection, size = present.connection, present.size
    passport = passports.require_passport(connection, size, stated["sha256"])
    earlier = qualifications.bindings(connection, size).get((passport.issuer, passport.passport_id))
    if earlier and earlier.payload == stated:
        return earlier.seq
    if (status := passport.status(present.now)) not in LIVE:
        raise ConflictError(f"the passport is {status}, so it cannot be bound")
    if (
        state := qualifications.state(connection, size, stated["qualification"])
    ) is not State.CURRENT:
        raise ConflictError(f"its state is {state}, and must be current", field="qualification")
    return stated


def disqualification(present: Present, stated: Document) -> Admitted:
    passport = passports.require_passport(present.connection, present.size, stated["sha256"])
    ended = qualifications.ended_under(present.connection, present.size, passport)
    if not ended or passport.status(present.now) is not Status.ACTIVE:
        raise ConflictError("the passport is not active, or its qualification has not ended")
    return stated | {"effective_utc": format_instant(present.now)}


ADMITS: dict[str, Admit] = {
    **{name: partial(once, name) for name in FROM_FILES},
    "surgeval.recorded": job,
    "qualification.recorded": qualification,
    "qualifier.registered": qualifier,
    "qualification.checked": check,
    "qualification.reviewed": review,
    "passport.bound": binding,
    "passport.disqualified": disqualification,
}
