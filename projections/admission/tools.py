"""SurgEval's and Etalon's evidence, checks of qualifications, and the passports bound to them."""

from functools import partial

from medledger.projections import passports, qualifications
from medledger.projections.admission.present import Admit, Admitted, Present
from medledger.projections.facts import Fact
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError
from medledger.schemas.tool_events import FROM_FILES
from medledger.standards.etalon import triggers
from medledger.standards.etalon.life import State, state_of
from medledger.standards.findings import finding
from medledger.standards.instants import format_instant
from medledger.standards.passport import LIVE, Status


def once(event_type: str, present: Present, stated: Document) -> Admitted:
    earlier = present.latest(event_type, stated["sha256"])
    return earlier.seq if earlier else stated


def job(present: Present, stated: Document) -> Admitted:
    """A job is recorded again only if more of it is known, and loses no label that may be true."""
    if (earlier := present.latest("surgeval.recorded", stated["sha256"])) is None:
        return stated
    held = earlier.payload
    now, then = _known(stated), _known(held)
    # No digest covers config.json, so even a whole job cannot disprove a wildcard.
    lasting = ["is_wildcard", *["is_agent_authored"] * ("task_package" not in now)]
    gains_label = any(stated[name] > held[name] for name in lasting)
    is_mended = held["findings"] and not stated["findings"]
    if now > then or (now == then and (gains_label or is_mended)):
        return stated | {name: stated[name] or held[name] for name in lasting}
    if now == then and any(stated[name] != held[name] for name in ("gates", "metrics")):
        raise ConflictError(
            f"entry {earlier.seq} holds this job with another task.toml, and neither can be"
            " verified: import the job with all its files"
        )
    return earlier.seq


def _known(job: Document) -> set[str]:
    verified = {name for name, held in job["checks"].items() if held == "verified"}
    return verified | {"units" for gate in job["gates"] if gate["unit"] is not None}


def qualification(present: Present, stated: Document) -> Admitted:
    """A bundle is recorded again only under a better signature, and keeps its state."""

    def worth(bundle: Document) -> int:
        key = bundle["public_key"]
        return (key is not None) + bool(key and present.latest("qualifier.registered", key))

    def bars(other: Fact) -> bool:
        """Or an edit to its report would make a new bundle of one that must be requalified."""
        later = qualifications.later_events(present.connection, present.size, other.about)
        checks = [event for event in later if event[0] != "evaluation.retracted"]
        has_moved = state_of(other.payload, checks) in (State.REVIEW_REQUIRED, State.REQUALIFY)
        return has_moved or worth(other.payload) >= worth(stated)

    own = [found for found in stated["findings"] if found["code"] != "run_repeated"]
    if earlier := present.latest("qualification.recorded", stated["sha256"]):
        if worth(stated) <= worth(earlier.payload):
            return earlier.seq
        if earlier.payload["findings"] == own:
            return stated | {"findings": own}
    for other in present.facts("qualification.recorded"):
        is_same_run = other.payload["run_sha256"] == stated["run_sha256"]
        if is_same_run and other.about != stated["sha256"] and bars(other):
            detail = f"it is the run of entry {other.seq}, in another bundle"
            return stated | {"findings": [*own, finding("run_repeated", detail)]}
    return stated | {"findings": own}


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
    earlier = qualifications.binding_of(connection, size, passport)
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
