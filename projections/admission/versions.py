"""A version is proposed, stays open for comment, is published, and is superseded (MedEval-1 7)."""

from medledger.projections import governance
from medledger.projections.admission.present import Admitted, Present, stated_members
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.standards.instants import format_instant, require_instant
from medledger.standards.medeval.weights import (
    Weighting,
    check_rankable,
    numbers_of,
    publication_findings,
    require_version,
)


def proposal(present: Present, stated: Document) -> Admitted:
    version = _current_version(present, stated, "version")
    until = require_instant(stated["comment_until_utc"], "comment_until_utc")
    payload = stated | {"version": version, "comment_until_utc": format_instant(until)}
    earlier = governance.open_proposal(present.connection, present.size, version)
    if earlier and earlier.payload == payload:
        return earlier.seq
    check_rankable(stated["weights"], "weights")
    if until <= present.now:
        raise InvalidError(
            "must be in the future: it ends the comment period", field="comment_until_utc"
        )
    if (
        earlier
        and (promised := earlier.payload["comment_until_utc"]) > payload["comment_until_utc"]
    ):
        reason = f"v{version} is open for comment until {promised}, which cannot be cut short"
        raise ConflictError(reason, field="comment_until_utc")
    return payload


def publication(present: Present, stated: Document) -> Admitted:
    """The weights are those that were open for comment. To change them, propose again."""
    version = _current_version(present, stated, "version")
    proposed = governance.open_proposal(present.connection, present.size, version)
    published = governance.publications(present.connection, present.size)
    own = [one for one in published.values() if one["version"] == version]
    weights = stated.get("weights") or (
        proposed.payload if proposed else own[-1] if own else {}
    ).get("weights")
    for same in (one for one in own if one["weights"] == weights):
        if not same["seq"]:
            raise ConflictError(f"v{version} is built in, with these weights")
        return int(same["seq"])
    if proposed is None or proposed.payload["weights"] != weights:
        raise ConflictError(
            f"v{version} has not been proposed with these weights: see `medledger spec propose`"
        )
    if (until := proposed.payload["comment_until_utc"]) > format_instant(present.now):
        raise ConflictError(f"v{version} is open for comment until {until}")
    suffix = f"-{digest_of(weights)[:6]}" if own else ""
    name = stated.get("weighting") or f"medeval-1-v{version}{suffix}"
    if name in published:
        raise ConflictError(f"{name} is published, and its weights are frozen", field="weighting")
    effective = require_instant(
        stated.get("effective_utc", format_instant(present.now)), "effective_utc"
    )
    earlier = governance.weightings(present.connection, present.size)
    return {
        **stated_members(stated, "note", "simulated"),
        **stated_members(proposed.payload, "simulated", "weights"),
        "version": version,
        "weighting": name,
        "effective_utc": format_instant(effective),
        "proposal": proposed.seq,
        "findings": list(
            publication_findings(Weighting(name, version, proposed.payload["weights"]), earlier)
        ),
    }


def supersession(present: Present, stated: Document) -> Admitted:
    version = require_version(stated["version"], "version")
    payload = stated | {"version": version, "by": require_version(stated["by"], "by")}
    if (earlier := present.latest("spec.superseded", version)) and earlier.payload == payload:
        return earlier.seq
    published = {one.version for one in governance.weightings(present.connection, present.size)}
    for field in "version", "by":
        if _current_version(present, stated, field) not in published:
            raise ConflictError(f"v{payload[field]} is not published", field=field)
    if numbers_of(payload["by"]) <= numbers_of(version):
        raise InvalidError(f"must be a later version than v{version}", field="by")
    return payload


def interest(present: Present, stated: Document) -> Admitted:
    earlier = present.facts("interest.declared", stated["party"])
    return next((fact.seq for fact in earlier if fact.payload == stated), stated)


def _current_version(present: Present, stated: Document, field: str) -> str:
    version = require_version(stated[field], field)
    if ended := present.latest("spec.superseded", version):
        raise ConflictError(f"v{version} was superseded at entry {ended.seq}", field=field)
    return version
