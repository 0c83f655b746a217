"""Published policies, and the passports that a procurement policy allows."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from sqlalchemy import Connection, insert, select

from medledger.ledger.events import Event
from medledger.projections import passports
from medledger.projections.documents import document, keep_document
from medledger.projections.tables import events, policies
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.refusals import InvalidError, NotFoundError
from medledger.standards.decision import KnownPolicy
from medledger.standards.findings import finding
from medledger.standards.instants import format_instant, require_instant
from medledger.standards.passport import is_withdrawn
from medledger.standards.policy.evaluator import Rules, evaluate


def admit(connection: Connection, policy: Document) -> Document | int:
    """The payload that publishes a valid policy, or the position at which it is published."""
    sha256 = digest_of(policy)
    twins = find_policies(connection, name=policy["policy"], version=policy["policy_version"])
    for same in (twin for twin in twins if twin.sha256 == sha256):
        return int(same.seq)
    findings = [
        finding(
            "policy_version_reused", f"this name and version were published before as {twin.sha256}"
        )
        for twin in twins[:1]
    ]
    return {"sha256": sha256, "policy": policy, "findings": findings}


def on_policy_published(connection: Connection, event: Event) -> None:
    policy = event.payload["policy"]
    summary = {
        "author": policy["author"],
        "example": policy["example"],
        "mode": policy.get("mode", "log_only"),
        "binding_time": policy.get("binding_time", "inference"),
        "findings": event.payload["findings"],
    }
    row = {"seq": event.seq, "sha256": event.payload["sha256"], "summary": summary}
    row |= {"name": policy["policy"], "version": policy["policy_version"]}
    connection.execute(insert(policies), row)
    keep_document(connection, event, policy)


def find_policies(connection: Connection, **named: str) -> list[Any]:
    """By `sha256`, or by `name` and `version`."""
    query = select(policies, events.c.recorded).join_from(
        policies, events, events.c.seq == policies.c.seq
    )
    wanted = [policies.c[column] == value for column, value in named.items()]
    return list(connection.execute(query.where(*wanted).order_by(policies.c.seq)))


def known_policies(connection: Connection, size: int, **named: str) -> list[KnownPolicy]:
    return [
        KnownPolicy(
            row.sha256,
            Rules(document(connection, row.sha256)),
            row.summary["example"],
            row.recorded,
        )
        for row in find_policies(connection, **named)
        if row.seq < size
    ]


def describe(row: Any) -> Document:
    named = {"sha256": row.sha256, "name": row.name, "version": row.version}
    return {**named, **row.summary, "seq": row.seq}


def list_policies(view: View, page: Page, name: str | None) -> Document:
    query = select(policies) if name is None else select(policies).filter_by(name=name)
    return view.page_of("policies", view.page_rows(query, policies.c.seq, page), page, describe)


def policy_state(view: View, sha256: str) -> Document:
    for row in find_policies(view.connection, sha256=sha256):
        if row.seq < view.size:
            return view.answer(**describe(row), policy=document(view.connection, sha256))
    raise NotFoundError(f"the ledger holds no policy {sha256}: publish it with `medledger import`")


def procurable(view: View, page: Page, wanted: passports.PassportFilter, sha256: str) -> Document:
    """The passports that a policy allows at the view's time. The policy may be newer than that."""
    present = View(view.store, view.store.size, view.time)
    published = policy_state(present, sha256)
    if published["binding_time"] != "procurement":
        raise InvalidError("its binding_time is not procurement", field="policy")
    allowed = _allowed(view, page.cursor, wanted, published["policy"])
    return view.page_of("passports", list(islice(allowed, page.limit + 1)), page, dict)


def _allowed(
    view: View, cursor: int | None, wanted: passports.PassportFilter, policy: Document
) -> Iterator[Document]:
    connection, now = view.connection, format_instant(view.time)
    while cursor is not None:
        listed = passports.list_passports(view, Page(cursor), wanted)
        for found in listed["passports"]:
            changes = passports.changes_of(connection, found["seq"], view.size)
            valid = not is_withdrawn(changes, require_instant(found["expiry_utc"], "expiry_utc"))
            passport = document(connection, found["sha256"])
            decision = evaluate(passport, None, policy, now=now, signature_valid=valid)
            if decision["action"] == "allow":
                yield found | {"decision": decision}
        cursor = listed["next_cursor"]
