"""Questions about history."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import orjson
from typer import Argument, Option

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, Json, Reason, Url
from medledger.api.cli.output import emit, show, show_json
from medledger.api.meanings import FINDINGS
from medledger.schemas.decision import ACTIONS
from medledger.schemas.refusals import InvalidError, RefusedError, UnavailableError

After = Annotated[int | None, Option(metavar="SEQ", help="Begin after this entry.")]


def decisions(
    by: Annotated[str, Option(help="What to count by, separated by commas.")] = "host,action",
    each: Annotated[bool, Option("--list", help="List them, in place of counting.")] = False,
    fhir: Annotated[bool, Option("--fhir", help="Write them all as FHIR R4 AuditEvents.")] = False,
    host: Annotated[str | None, Option(help="Only this host's.")] = None,
    passport: Annotated[str | None, Option(help="A passport's id or SHA-256.")] = None,
    policy: Annotated[str | None, Option(help="A policy's name or SHA-256.")] = None,
    rule: Annotated[
        str | None, Option(help="Only those that the rule with this id decided.")
    ] = None,
    action: Annotated[
        str | None, Option(help="allow, defer_to_human, route_to_fallback, reject or log_only.")
    ] = None,
    replay: Annotated[str | None, Option(help="confirmed, diverged or not_replayable.")] = None,
    finding: Annotated[str | None, Option(help="A finding's code, or `any`.")] = None,
    since: Annotated[
        str | None, Option(help="Only those from this time, by their own clock.")
    ] = None,
    until: Annotated[str | None, Option(help="Only those before this time.")] = None,
    envelope_hash: Annotated[str | None, Option(help="Implies --list.")] = None,
    after: After = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Count or list runtime decisions.

    --by takes host, actor, day, signed, replay, action, effective_action, mode, rule_id, policy,
    policy_version, policy_sha256, passport_id, passport_sha256, finding and unresolved. One
    decision can count under several of the last two.
    """
    if action and action not in ACTIONS:
        raise InvalidError(f"must be one of {', '.join(ACTIONS)}", field="--action")
    wanted = {
        "host": host,
        "passport": passport,
        "policy": policy,
        "rule_id": rule,
        "replay": replay,
    }
    wanted |= {"action": action, "finding": finding, "since": since, "until": until, "as_of": as_of}
    with connect(data, url) as client:
        if fhir:
            sys.stdout.buffer.writelines(
                client.stream("/v1/decisions/fhir", wanted | {"envelope_hash": envelope_hash})
            )
        elif each or envelope_hash:
            found = client.get("/v1/decisions", cursor=after, envelope_hash=envelope_hash, **wanted)
            emit(found, as_json, views.decisions)
        else:
            emit(client.get("/v1/decisions/counts", by=by, **wanted), as_json, views.counts)


def findings(
    codes: Annotated[bool, Option("--codes", help="Only say what each code means.")] = False,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """What the ledger has found wrong.

    Findings on decisions are counted by host, and `decisions --list --finding CODE` lists them.
    """
    if codes:
        emit(FINDINGS, as_json, views.finding_codes)
        return
    with connect(data, url) as client:
        answer = client.get_all("/v1/findings", "entries", as_of=as_of)
        flawed = {"finding": "any", "as_of": as_of or answer["as_of"]["seq"]}
        answer["on_decisions"] = client.get("/v1/decisions/counts", by="host,finding", **flawed)[
            "groups"
        ]
    emit(answer, as_json, views.findings)


def acknowledge(
    seq: Annotated[int, Argument(help="For a decision, it covers its host's earlier ones too.")],
    code: Annotated[str, Argument(help="The finding's code.")],
    reason: Reason,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Record that the board has seen a finding."""
    with connect(data, url) as client:
        answer = client.state("/v1/findings/acknowledge", target=seq, code=code, reason=reason)
        views.emit_recorded(answer, as_json, f"Acknowledged {code}")


def log(
    event_type: Annotated[str | None, Option("--type", help="Such as passport.revoked.")] = None,
    after: After = None,
    follow: Annotated[
        bool, Option("--follow", help="Print each new one as a line of JSON.")
    ] = False,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """The log's entries, a page at a time."""
    if follow and as_of:
        raise InvalidError("cannot go with --as-of", field="--follow")
    with connect(data, url) as client:
        if follow:
            _follow(client.lines("/v1/events", type=event_type, after=after))
        answer = client.get("/v1/entries", type=event_type, cursor=after, as_of=as_of)
    emit(answer, as_json, views.entries)


def _follow(lines: Iterator[bytes]) -> None:
    last = ""
    for name, _, value in (line.decode().partition(": ") for line in lines):
        last = value if name == "id" else last
        if name == "data" and "seq" not in (sent := orjson.loads(value)):
            raise RefusedError(sent)
        if name == "data":
            print(json.dumps(sent), flush=True)  # in ASCII, which cannot steer a terminal
    raise UnavailableError(f"the server has stopped: go on with --after {last}")


def entry(
    seq: Annotated[int, Argument(help="Its position. Put `--` before a negative one.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = True,
) -> None:
    """One entry, with its payload and its receipt. It is JSON that `verify` takes."""
    with connect(data, url) as client:
        show_json(client.get(f"/v1/entries/{seq}"))


def status(data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """The ledger's health. Its key, clock and authorities, and what waits for an anchor."""
    with connect(data, url) as client:
        emit(client.get("/healthz"), as_json, views.health)


def schema(
    name: Annotated[
        str | None, Argument(help="Such as result-record. Without one, the names are listed.")
    ] = None,
) -> None:
    """Print a document's or an event's JSON Schema."""
    from medledger.schemas.catalogue import SCHEMAS, schema_named

    if name:
        show_json(schema_named(name).document)
        return
    for known in SCHEMAS:
        show(known)
