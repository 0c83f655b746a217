"""Steps 4 and 5 for the rare events: each is admitted again, by the server's own rules."""

import base64
from collections.abc import Callable, Iterator
from typing import Any

import orjson
from sqlalchemy import Connection, exc, func, select

from medledger.audit.attached import stated_by_files
from medledger.audit.logs import Log, Logs
from medledger.audit.report import Report, only
from medledger.audit.trust import Progress, Trust
from medledger.ledger.events import Event
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.entry import ERASED, payload_of
from medledger.ledger.store import FAR
from medledger.projections import access, hosts, passports, policies, tables, timeline
from medledger.projections.admission.present import Present
from medledger.projections.admission.table import ADMISSIONS
from medledger.projections.projector import project
from medledger.projections.qualifications import suspensions_due
from medledger.projections.replay import shifted
from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.events import EVENTS
from medledger.schemas.refusals import ConflictError, ForbiddenError, RefusalError
from medledger.schemas.tool_events import FROM_FILES
from medledger.standards.findings import compare_findings
from medledger.standards.hostlog import endorsement_text
from medledger.standards.instants import format_span, parse_instant
from medledger.standards.passport import is_signed_by
from medledger.standards.policy.validation import validate_policy

# No rule rests on these, and there can be very many.
UNPROJECTED = {"host.forked", "host.missed", "attachment.read", "attachment.stored", "log.exported"}
UNPROJECTED |= {"backtest.requested", "webhook.added", "webhook.removed"}

_OF_AUTHORITY = ("token.", "operator.", "host.", "erasure.", "payload.", "attachment.")
# What a well-signed payload of the wrong shape can raise.
MISFITS = exc.StatementError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError


def check_history(
    connection: Connection, logs: Logs, log: Log, report: Report, progress: Progress
) -> None:
    """Leaves the projections as the server's stood at the end of `log`, but for hosts' lines."""
    for earlier in logs.each[: logs.each.index(log)] if not log.found.size else ():
        for event in _events(logs, earlier):
            zero = earlier.zero - log.zero
            moved = shifted(event.type, event.payload, zero)
            _project(connection, event._replace(seq=zero + event.seq, payload=moved))
    judge = _Judge(connection, logs, log, report)
    for done, event in enumerate(_events(logs, log), 1):
        step = 4 if event.type.startswith(_OF_AUTHORITY) else 5
        try:
            if objection := judge.objection_to(event):
                report.fail(step, objection, only(event.seq))
        except RefusalError as refusal:
            is_key = refusal.field in ("signature", "issuer.public_key_b64")
            step = 4 if is_key or isinstance(refusal, ForbiddenError) else step
            report.fail(step, f"the ledger should have refused it: {refusal}", only(event.seq))
        except MISFITS as error:
            report.fail(step, f"it fits no rule: {type(error).__name__}", only(event.seq))
        if not _project(connection, event):
            report.fail(step, "it contradicts the entries before it", only(event.seq))
        progress("Applying the rules", done, len(log.rare))


def check_expiries(connection: Connection, log: Log, trust: Trust, report: Report) -> None:
    """By the log's own last entry, since an old bundle cannot know what has expired since."""
    deadline = log.reader.entry(log.size - 1).recorded - trust.grace
    for one in passports.expiries_due(connection, log.size, deadline):
        if one.effective <= deadline:
            since, grace = one.describe(deadline)["since_utc"], format_span(trust.grace)
            detail = f"this passport expired at {since}, and {grace} later no entry said so"
            report.fail(5, detail, only(one.seq))
    # Those that were due already when the grace began, and still are.
    older = select(func.max(tables.events.c.seq)).where(tables.events.c.recorded <= deadline)
    last = connection.scalar(older)
    earlier = {
        one.seq
        for one, _ in suspensions_due(connection, -FAR if last is None else last + 1, deadline)
    }
    for one, ended in suspensions_due(connection, log.size, deadline + trust.grace):
        if one.seq in earlier:
            detail = f"this passport's qualification {ended[:12]} ended, and no entry suspended it"
            report.fail(5, detail, only(one.seq))


def _events(logs: Logs, log: Log) -> Iterator[Event]:
    """A payload that does not fit its schema is named when all entries are swept."""
    for seq in log.rare:
        entry, line = log.reader.entry(seq), log.reader.line(seq)
        if entry.type not in UNPROJECTED:
            try:
                payload = logs.stand_ins[log.zero + seq] if line == ERASED else payload_of(line)
            except ProofError:
                continue
            if line == ERASED or EVENTS[entry.type].accepts(payload):
                yield Event(seq, entry.type, entry.actor, entry.recorded, payload)


def _project(connection: Connection, event: Event) -> bool:
    try:
        timeline.on_any_event(connection, event)
        project(connection, event)
    except (RefusalError, exc.InvalidRequestError, *MISFITS):
        return False
    return True


class _Judge:
    def __init__(self, connection: Connection, logs: Logs, log: Log, report: Report) -> None:
        self._connection, self._logs, self._log, self._report = connection, logs, log, report
        self._others: dict[str, Callable[[Event], str | None]] = {
            "policy.published": self._policy,
            "passport.expired": self._expiry,
            "token.granted": self._grant,
            "host.registered": self._host_key,
            "host.rotated": self._host_key,
        }

    def objection_to(self, event: Event) -> str | None:
        if "erased" in event.payload:
            return None
        if event.type not in ADMISSIONS:
            return self._others.get(event.type, lambda _: None)(event)
        logs, zero, under = self._logs, self._log.zero, ADMISSIONS[event.type].under
        present = Present(
            *(self._connection, event.seq, event.recorded, event.actor, self._role(event)),
            entry_bytes=lambda seq: logs.entry_bytes(zero + seq),
            start=logs.positions.start - zero,
        )
        stated = {under: event.payload[under]} if under else event.payload
        if event.type in FROM_FILES:
            stated = stated_by_files(self._log, event, self._report)
        return self._difference(event, ADMISSIONS[event.type].admit(present, stated))

    def _role(self, event: Event) -> str:
        """An operator is enrolled only after its first events."""
        role = self._connection.scalar(select(tables.actors.c.role).filter_by(id=event.actor))
        return str(role or "admin")

    def _difference(self, event: Event, admitted: Document | int) -> str | None:
        if isinstance(admitted, int):
            return f"it repeats entry {self._log.zero + admitted}"
        due, said = orjson.loads(canonical_json(admitted)), dict(event.payload)
        findings = [due.pop("findings", []), said.pop("findings", [])]
        if event.type == "passport.issued" and self._rests_on_erased(said["passport"]):
            self._report.lacking["erased payloads"] += 1
            findings = [[f for f in o if not f["code"].startswith("evidence_")] for o in findings]
        differing = first_difference(said, due, "")
        return compare_findings(*findings) or (differing and f"{differing} by the rules")

    def _rests_on_erased(self, passport: Document) -> bool:
        cited = {source["sha256"] for source in passport["computed"]["sources"]}
        return any(
            kept.get("sha256") in cited
            or kept.get("record", {}).get("model_id") == passport["subject"]["model_id"]
            for kept in self._logs.stand_ins.values()
        )

    def _policy(self, event: Event) -> str | None:
        validate_policy(event.payload["policy"])
        return self._difference(event, policies.admit(self._connection, event.payload["policy"]))

    def _expiry(self, event: Event) -> str | None:
        said, own = event.payload, tables.passports.c.sha256 == event.payload["sha256"]
        for one in passports.expiries_due(self._connection, event.seq, event.recorded, own):
            due = one.expiry_event(event.recorded)["effective_utc"]
            is_right = parse_instant(said["effective_utc"]) == parse_instant(due)
            return None if is_right else f"the passport expired at {due}, and not as it states"
        return "the passport was not due to expire"

    def _grant(self, event: Event) -> str | None:
        grant = event.payload
        known = access.find_actor(self._connection, grant["name"], grant["role"], False)
        return None if known in (None, grant["actor"]) else "its name and role are another actor's"

    def _host_key(self, event: Event) -> str | None:
        said = event.payload
        _, current = hosts.current_key(self._connection, said["host"])
        if event.type == "host.rotated":
            name = access.actor_names(self._connection).get(said["host"], "")
            text = endorsement_text(name, said["public_key_b64"])
            is_endorsed = is_signed_by(text, said["endorsement"], base64.b64decode(current or ""))
            return None if is_endorsed else "the host's old key did not endorse this one"
        is_own_first = current is None and said["host"] == event.actor
        if not is_own_first and (self._role(event) != "admin" or "reason" not in said):
            raise ConflictError("only an admin, with a reason, may replace a host's key")
        return None


def first_difference(said: Any, due: Any, field: str) -> str | None:
    """Reads `x is 1, and is 2`."""
    if isinstance(said, dict) and isinstance(due, dict):
        pairs = [(f"{field}.{n}".lstrip("."), said.get(n), due.get(n)) for n in due | said]
    elif isinstance(said, list) and isinstance(due, list) and len(said) == len(due):
        pairs = [(f"{field}[{n}]", *pair) for n, pair in enumerate(zip(said, due, strict=True))]
    elif isinstance(said, list) and isinstance(due, list):
        return f"{field} has {len(said)} items, and has {len(due)}"
    else:
        return None if said == due else f"{field} is {said!r:.100}, and is {due!r:.100}"
    return next(filter(None, (first_difference(a, b, at) for at, a, b in pairs if a != b)), None)
