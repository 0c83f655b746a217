"""Whether the ledger is keeping its promises. It holds nothing that needs a token."""

from medledger.anchors.attempts import last_attempt
from medledger.anchors.authority import Authority
from medledger.anchors.cosignatures import last_word
from medledger.ledger.proofs.note import Checkpoint, VerifierKey
from medledger.ledger.store import Store
from medledger.ledger.turn import Head
from medledger.projections import passports, timeline
from medledger.projections.timeline import Backlog
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import HaltedError
from medledger.service import webhooks
from medledger.service.charter import newest_key, promised_delay
from medledger.service.core import Service
from medledger.service.scrub import last_scrub
from medledger.standards.instants import Instant, format_instant, format_span


def health(service: Service) -> Document:
    halted = halt(service)
    with service.read() as store:
        scrubbed = last_scrub(store)
        if not halted:
            Head.load(store, service.keys)
        created = store.payload(0)
        now, objection = service.read_clock(store)
        backlogs = backlogs_of(service, store)
        authorities = [_authority(store, *pair) for pair in backlogs]
        witnesses = [_witness(store, one.key) for one in service.witnesses]
        problems = [halted] if halted else []
        problems += [f"appends are held: {objection}"] if objection else []
        problems += [f"damage: {found}" for found in list(scrubbed.get("damage", {}).values())[:20]]
        problems += [f"{a['name']}: {a['error']}" for a in authorities + witnesses if a["error"]]
        hooks = webhooks.listed(store.connection)
        problems += [f"the webhook {hook['name']} is failing" for hook in hooks if hook["error"]]
        waiting = oldest_unanchored(store, backlogs)
        if waiting and now - waiting > promised_delay(store) // 2:
            problems.append(f"entries have waited {format_span(now - waiting)} for an anchor")
        return {
            "status": "halted" if halted else "degraded" if problems else "ok",
            "problems": problems,
            "origin": created["origin"],
            "verifier_key": str(newest_key(store, store.rotations)),
            "size": store.size,
            "simulated": created.get("simulated", False),
            "authorities": authorities,
            "witnesses": witnesses,
            "last_scrub_utc": scrubbed.get("completed_utc"),
            "expiries_due": len(passports.expiries_due(store.connection, store.size, now)),
        }


def halt(service: Service) -> str | None:
    try:
        service.check_signing()
    except HaltedError as error:
        return str(error)
    return None


def _witness(store: Store, key: VerifierKey) -> Document:
    note, error = last_word(store.connection, key)
    return {"name": key.name, "size": note and Checkpoint.unverified(note).size, "error": error}


def _authority(store: Store, authority: Authority, backlog: Backlog) -> Document:
    attempt = last_attempt(store.connection, authority.name)
    last = backlog.last_anchored
    return {
        "name": authority.name,
        "self_issued": authority.self_issued,
        "last_anchor_utc": None if last is None else format_instant(last),
        "entries_waiting": backlog.news,
        "failures": attempt.failures if attempt.error else 0,
        "error": attempt.error,
    }


def backlogs_of(service: Service, store: Store) -> list[tuple[Authority, Backlog]]:
    connection, size = store.connection, store.size
    return [(one, timeline.backlog(connection, size, one.name)) for one in service.authorities]


def oldest_unanchored(store: Store, backlogs: list[tuple[Authority, Backlog]]) -> Instant | None:
    """By the authorities that an auditor would trust: the independent ones, if there are any."""
    independent = [backlog for authority, backlog in backlogs if not authority.self_issued]
    counted = independent or [backlog for _, backlog in backlogs]
    seq = min(counted, key=lambda backlog: backlog.news).oldest_news
    return None if seq is None else store.entry(seq).recorded
