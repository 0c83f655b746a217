"""Etalon's qualifications: the state of each, who signed it, and the passports bound to it."""

from sqlalchemy import Connection

from medledger.projections import passports
from medledger.projections.facts import Fact, facts, latest, latest_each, page_of_facts
from medledger.projections.passports import Standing
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.etalon import SEVERITIES
from medledger.schemas.refusals import NotFoundError
from medledger.standards.etalon import triggers
from medledger.standards.etalon.bundles import NOT_A_FINDING
from medledger.standards.etalon.life import ENDED, State, state_of
from medledger.standards.instants import Instant
from medledger.standards.passport import Status

_LATER = "qualification.checked", "qualification.reviewed", "evaluation.retracted"
_LISTED = (
    *("seq", "sha256", "run_id", "pack", "completed_at", "status", "stated_status"),
    *("findings", "state", "signature", "signed_by"),
)


def require(connection: Connection, size: int, sha256: str) -> Document:
    return _fact(connection, size, sha256).payload


def later_events(connection: Connection, size: int, sha256: str) -> list[tuple[str, Document]]:
    return [(fact.type, fact.payload) for fact in facts(connection, size, *_LATER, about=sha256)]


def state(connection: Connection, size: int, sha256: str) -> State:
    return state_of(require(connection, size, sha256), later_events(connection, size, sha256))


def bindings(connection: Connection, size: int) -> dict[tuple[str, str], Fact]:
    """By lineage, so that a re-issue does not shake one off."""
    found = {}
    for fact in facts(connection, size, "passport.bound"):
        bound = passports.require_passport(connection, size, fact.about)
        found[bound.issuer, bound.passport_id] = fact
    return found


def binding_of(connection: Connection, size: int, passport: Standing) -> Fact | None:
    return bindings(connection, size).get((passport.issuer, passport.passport_id))


def ended_under(connection: Connection, size: int, passport: Standing) -> str | None:
    """The qualification that a passport is bound to, if that has ended."""
    binding = binding_of(connection, size, passport)
    sha256: str | None = binding.payload["qualification"] if binding else None
    return sha256 if sha256 and state(connection, size, sha256) in ENDED else None


def suspensions_due(connection: Connection, size: int, now: Instant) -> list[tuple[Standing, str]]:
    """Each active passport whose qualification has ended, with that qualification."""
    return [
        (one, fact.payload["qualification"])
        for lineage, fact in bindings(connection, size).items()
        if state(connection, size, fact.payload["qualification"]) in ENDED
        for one in passports.of_lineage(connection, size, *lineage)
        if one.status(now) is Status.ACTIVE
    ]


def list_qualifications(view: View, page: Page) -> Document:
    def describe(fact: Fact) -> Document:
        return _listed(_describe(view, fact))

    each = latest_each(view.connection, view.size, "qualification.recorded").values()
    found = sorted((fact for fact in each if fact.seq > page.cursor), key=lambda fact: fact.seq)
    return view.page_of("qualifications", found, page, describe) | {"note": NOT_A_FINDING}


def qualification_state(view: View, sha256: str) -> Document:
    described = _look_up(view, sha256)
    history = [fact.describe() for fact in facts(view.connection, view.size, *_LATER, about=sha256)]
    bound = [
        one.describe(view.time)
        for lineage, fact in bindings(view.connection, view.size).items()
        if fact.payload["qualification"] == sha256
        for one in passports.of_lineage(view.connection, view.size, *lineage)
    ]
    return view.answer(**described, history=history, passports=bound, note=NOT_A_FINDING)


def of_passport(view: View, sha256: str) -> Document | None:
    passport = passports.require_passport(view.connection, view.size, sha256)
    if binding := binding_of(view.connection, view.size, passport):
        return _listed(_look_up(view, binding.payload["qualification"])) | {"note": NOT_A_FINDING}
    return None


def compare(view: View, left_sha256: str, right_sha256: str) -> Document:
    """Differences of the fingerprints have the severities that the left one declares."""
    left, right = _look_up(view, left_sha256), _look_up(view, right_sha256)

    def side_by_side(one: object, other: object) -> Document:
        return {"left": one, "right": other, "changed": one != other}

    def estimate(of: Document, name: str) -> Document | None:
        metric = of["metrics"].get(name)
        return {key: metric[key] for key in ("point_estimate", "interval")} if metric else None

    metrics = [
        {"id": name, **side_by_side(estimate(left, name), estimate(right, name))}
        for name in sorted(left["metrics"].keys() | right["metrics"].keys())
    ]
    figures = {
        "status": side_by_side(left["status"], right["status"]),
        "critical_events": side_by_side(
            *(q["critical_failures"]["observed_count"] for q in (left, right))
        ),
        "realised_coverage": side_by_side(left["realised_coverage"], right["realised_coverage"]),
    }
    differing = triggers.differences(left["triggers"], left["fingerprint"], right["fingerprint"])
    return view.answer(
        left=_listed(left),
        right=_listed(right),
        **figures,
        metrics=metrics,
        judge=side_by_side(left["judge"], right["judge"]),
        qualification_evidence_changed=any(one["changed"] for one in [*figures.values(), *metrics]),
        fingerprint_differences=differing,
        trigger_classes={
            level: [one["name"] for one in differing if one["severity"] == level]
            for level in SEVERITIES
        },
        note=NOT_A_FINDING,
    )


def list_qualifiers(view: View, page: Page) -> Document:
    return page_of_facts(view, page, "keys", "qualifier.registered")


def _fact(connection: Connection, size: int, sha256: str) -> Fact:
    if found := latest(connection, size, "qualification.recorded", sha256):
        return found
    raise NotFoundError(f"the ledger holds no qualification {sha256}")


def _look_up(view: View, sha256: str) -> Document:
    return _describe(view, _fact(view.connection, view.size, sha256))


def _listed(described: Document) -> Document:
    return {name: described[name] for name in _LISTED}


def _describe(view: View, fact: Fact) -> Document:
    """A key that is registered later names its earlier bundles too."""
    key = fact.payload["public_key"]
    signer = latest(view.connection, view.size, "qualifier.registered", key) if key else None
    return fact.describe() | {
        "state": state_of(fact.payload, later_events(view.connection, view.size, fact.about)),
        "signature": "registered key" if signer else "unregistered key" if key else "unsigned",
        "signed_by": signer.payload["name"] if signer else None,
    }
