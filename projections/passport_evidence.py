"""A passport against the ledger's own results: when it is recorded, and whenever those change."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, insert, select

from medledger.ledger.events import Event
from medledger.projections import heldout
from medledger.projections.documents import document
from medledger.projections.evaluations import Result, results
from medledger.projections.facts import latest
from medledger.projections.tables import evaluations, passport_checks, passport_grounds, passports
from medledger.projections.timeline import add_findings
from medledger.projections.view import Query, newest_row
from medledger.schemas.canonical import Document
from medledger.standards.findings import Finding, finding
from medledger.standards.instants import Instant, parse_instant
from medledger.standards.passport import validity
from medledger.standards.passport_rules import differences, differences_in

_MOST_SHOWN = 3


def compare(
    connection: Connection, size: int, passport: Document
) -> tuple[list[Document], list[Finding]]:
    """An outcome for each evaluation and held-out entry, and the findings among them."""
    computed, model_id = passport["computed"], passport["subject"]["model_id"]
    sources = {source["sha256"] for source in computed["sources"]}
    near = (evaluations.c.model_id == model_id) | evaluations.c.sha256.in_(sorted(sources)[:10_000])
    held = results(connection, size, near)
    compared = [
        _evaluation(connection, passport, item, held, sources) for item in computed["evaluations"]
    ]
    for entry in computed["heldout"]["entries"] if computed["heldout"] else ():
        if isinstance(entry, dict) and isinstance(name := entry.get("generation"), str):
            own = heldout.attempts(connection, size, generation=name, model_id=model_id)
            compared.append(_heldout(entry, own, validity(passport)[0]))
    compared += _hidden(passport, [one for one in held if one.sha256 in sources])
    if computed["cross_site"] is not None:
        compared.append(({"block": "cross_site", **_outcome(None, [])}, [], True))
    findings = []
    for check, differing, is_sound in compared:
        about = check.get("task") or f"generation {check.get('generation')}"
        about = f"{about} (entry {check['seq']})"
        if differing:
            findings.append(
                finding("evidence_mismatch", f"{about}: {'; '.join(differing[:_MOST_SHOWN])}")
            )
        if check["outcome"] == "erased":
            findings.append(finding("evidence_erased", f"{about} was erased"))
        if not is_sound:
            findings.append(finding("evidence_unsound", f"{about} has a finding of its own"))
        if retraction := check["sha256"] and latest(
            connection, size, "evaluation.retracted", check["sha256"]
        ):
            check["outcome"] = "retracted"
            findings.append(
                finding(
                    "evidence_retracted", f"{about} was retracted: {retraction.payload['reason']}"
                )
            )
    return [check for check, _, _ in compared], findings


def on_issued(connection: Connection, event: Event) -> None:
    payload = event.payload
    evidence, _ = compare(connection, event.seq, payload["passport"])
    checks = {"evidence": evidence, **{name: payload[name] for name in ("ledger_head", "findings")}}
    grounds = [
        ("key", payload["issuer_key_b64"]),
        *(("version", name) for name in payload["rests_on"]["spec_versions"]),
        *(("generation", name) for name in payload["rests_on"]["generations"]),
        # So that a result which comes later finds the passports that cite it.
        *(("source", source["sha256"]) for source in payload["passport"]["computed"]["sources"]),
    ]
    _keep(connection, event.seq, event, checks, grounds)


def recheck(connection: Connection, event: Event, model_id: str | None, digest: str) -> None:
    """A model's result has come, or one has changed. What is newly wrong is found on this event."""
    size = event.seq + 1
    cites = passports.c.seq.in_(resting_on(size, "source" if model_id else "result", digest))
    citing = cites | (passports.c.model_id == (model_id or ""))
    is_last = newest_row(passport_checks, passports.c.seq, size)
    query = select(passports, passport_checks.c.checks).join_from(
        passports, passport_checks, is_last
    )
    for row in connection.execute(query.where(citing).order_by(passports.c.seq)).all():
        evidence, found = compare(connection, size, document(connection, row.sha256))
        kept = [one for one in row.checks["findings"] if not one["code"].startswith("evidence_")]
        checks = row.checks | {"evidence": evidence, "findings": kept + found}
        if checks != row.checks:
            _keep(connection, row.seq, event, checks, [])
            about = f"passport {row.sha256[:12]} (entry {row.seq})"
            news = [one for one in found if one not in row.checks["findings"]]
            add_findings(
                connection, event.seq, [finding(f["code"], f"{about}: {f['detail']}") for f in news]
            )


def resting_on(size: int, kind: str, name: str) -> Query:
    """The positions of the passports that rest on a `key`, `version`, `generation` or `result`."""
    query = select(passport_grounds.c.passport).filter_by(ground=_ground(kind, name))
    return query.where(passport_grounds.c.seq < size)


def _evaluation(
    connection: Connection,
    passport: Document,
    item: Document,
    held: list[Result],
    sources: set[str],
) -> tuple[Document, list[str], bool]:
    """Its result is the one that the passport cites by digest, or else the model's of that time."""
    on_task = [one for one in held if one.task == item["task"]]
    when = parse_instant(item["timestamp"])
    cited = [one for one in on_task if one.sha256 in sources]
    candidates = cited or [one for one in on_task if parse_instant(one.labels["timestamp"]) == when]
    tried = [
        (differences(passport, item, document(connection, one.sha256)), one) for one in candidates
    ]
    if not tried:
        return {"task": item["task"], **_outcome(None, [])}, [], True
    for erased in (one for one in candidates if one.labels["erased"]):
        return {"task": item["task"], **_outcome(erased, []), "outcome": "erased"}, [], True
    differing, result = min(tried, key=lambda pair: len(pair[0]))
    return (
        {"task": item["task"], **_outcome(result, differing)}
        | {"ranked": not result.assessment["not_ranked_because"]},
        differing,
        not result.assessment["findings"],
    )


def _hidden(passport: Document, cited: list[Result]) -> list[tuple[Document, list[str], bool]]:
    listed = {item["task"] for item in passport["computed"]["evaluations"]}
    differing = ["its sources cite this result, and its evaluations leave it out"]
    return [
        ({"task": one.task, **_outcome(one, differing)}, differing, True)
        for one in cited
        if one.model_id == passport["subject"]["model_id"]
        and not (one.task in listed or one.labels["error"])
    ]


def _heldout(entry: Document, own: list[Any], issued: Instant) -> tuple[Document, list[str], bool]:
    cited = [attempt for attempt in own if attempt.sha256 == entry.get("sha256")]
    alike = [
        attempt for attempt in own if attempt.payload["score_micro"] == entry.get("score_micro")
    ]
    if not own or "score_micro" not in entry or ("sha256" in entry and not cited):
        return {"generation": entry["generation"], **_outcome(None, [])}, [], True
    attempt = (cited or alike or own)[-1]
    made = sum(one.recorded < issued for one in own)
    # An attempt may come between the issuer's reading and its signature, so a count can lag by one.
    count = entry.get("attempts")
    is_fair = isinstance(count, int) and max(made - 1, attempt.payload["attempt"]) <= count
    held = {name: attempt.payload[name] for name in ("score_micro", "attempt")}
    held["attempts"] = count if is_fair else max(made, attempt.payload["attempt"])
    stated = {name: value for name, value in entry.items() if cited or name in held}
    differing = list(differences_in(stated, held, ""))
    check = {"generation": entry["generation"], **_outcome(attempt, differing)}
    return check, differing, not attempt.payload["findings"]


def _outcome(result: Any, differing: list[str]) -> Document:
    if result is None:
        return {"outcome": "not_checked", "seq": None, "sha256": None}
    return {
        "outcome": "differs" if differing else "confirmed",
        "seq": result.seq,
        "sha256": result.sha256,
    }


def _keep(
    connection: Connection,
    passport: int,
    event: Event,
    checks: Document,
    grounds: Iterable[tuple[str, str]],
) -> None:
    own = {"passport": passport, "seq": event.seq}
    # One event can change several of a passport's results.
    connection.execute(passport_checks.delete().filter_by(**own))
    connection.execute(insert(passport_checks), own | {"checks": checks})
    cited = [("result", check["sha256"]) for check in checks["evidence"] if check["sha256"]]
    fresh = {_ground(*ground) for ground in [*grounds, *cited]}
    held = select(passport_grounds.c.ground).filter_by(passport=passport)
    if passport != event.seq:
        fresh -= set(connection.scalars(held.where(passport_grounds.c.ground.in_(fresh))))
    if fresh:
        connection.execute(
            insert(passport_grounds), [own | {"ground": one} for one in sorted(fresh)]
        )


def _ground(kind: str, name: str) -> str:
    return sha256(f"{kind} {name}".encode()).hexdigest()
