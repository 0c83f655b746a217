"""What the board does. Each page says what will happen, and asks to confirm with a reason."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from medledger.api.console import cells
from medledger.api.console.blocks import Block, Field, Form, Held, Notice, Sheet, facts
from medledger.api.console.catalogue import Submit, page
from medledger.api.console.pages import log, passport, passports
from medledger.api.console.pages.entry import RETRACTABLE
from medledger.api.console.visit import ROOT, Digest, Position, Visit
from medledger.projections import erasures, exposure
from medledger.projections.access import actor_names
from medledger.projections.decision_queries import positions_of
from medledger.projections.findings import on_entry
from medledger.projections.kinds import DecisionFilter
from medledger.projections.passports import passport_state
from medledger.projections.tally import Tally
from medledger.projections.view import Page
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, NotFoundError, UnavailableError
from medledger.service import erasure, evidence, reading
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.standards.erasure import parse_spans, request_in_words, spans_of
from medledger.standards.passport import VERBS
from medledger.standards.roles import Permission

_Given = Mapping[str, str]

_REASON = Field(
    "reason",
    "Your reason",
    "textarea",
    hint="It stays on the log for good, under your name. Keep patient data out of it.",
    is_required=True,
)
_ENTRIES = "Entry numbers, such as 12,40-55."
_EFFECTS = {
    "suspend": "Hosts will treat it as withdrawn until the board reinstates it.",
    "reinstate": "Hosts will treat it as valid again.",
    "revoke": (
        "This cannot be undone. Hosts will treat it as withdrawn, and a re-issue starts suspended."
    ),
}


def _confirmed(act: Callable[[Service, Caller, _Given], Document]) -> Submit:
    def submit(service: Service, caller: Caller, given: _Given) -> str:
        if given.get("confirmed") != "yes":
            raise InvalidError("tick the box to confirm")
        answer = act(service, caller, given)
        return f"{ROOT}/entries/{answer['seq']}?recorded={'yes' if answer['new'] else 'before'}"

    return submit


def _stating(event_type: str, members: Callable[[_Given], Document]) -> Submit:
    def act(service: Service, caller: Caller, given: _Given) -> Document:
        return service.record(caller, evidence.state(event_type, members(given) | _reason(given)))

    return _confirmed(act)


def _reason(given: _Given) -> Document:
    if not (reason := given.get("reason", "").replace("\r\n", "\n").strip()):
        raise InvalidError("give a reason")
    return {"reason": reason}


def _position(given: _Given, name: str) -> int:
    return parse_spans(str(given.get(name, "")))[0][0]


def _sheet(
    visit: Visit,
    title: str,
    effect: str,
    about: Sequence[Block],
    fields: Sequence[Field] = (_REASON,),
) -> Sheet:
    if visit.is_past:
        return Sheet(title, [Notice("The board acts only on the present.")])
    verb = title if len(title) < 24 else title.partition(" ")[0]
    confirmation = Field(
        "confirmed", "I have read what this does, and confirm it.", "checkbox", is_required=True
    )
    return Sheet(
        title, [Notice(effect, "warn"), *about, Form([*fields, confirmation], verb, records=True)]
    )


def _change(service: Service, caller: Caller, given: _Given) -> Document:
    if given["verb"] not in VERBS:
        raise NotFoundError("the console has no such page")
    work = evidence.state_of(VERBS[given["verb"]], given["sha256"], _reason(given))
    return service.record(caller, work)


@page("/passports/{sha256}/{verb}", Permission.GOVERN, _confirmed(_change))
def change(visit: Visit, sha256: Digest, verb: Literal["suspend", "reinstate", "revoke"]) -> Sheet:
    state = passport_state(visit.view, sha256)
    about = [
        passports.listing(visit, "passport", "The passport", Held([state])),
        passport.exposed(visit, exposure.of_passport(visit.view, sha256), sha256),
    ]
    return _sheet(
        visit, f"{verb.capitalize()} passport {state['passport_id']}", _EFFECTS[verb], about
    )


def _result_at(found: Document) -> Document:
    if found["entry"]["type"] not in RETRACTABLE:
        raise NotFoundError(f"entry {found['entry']['seq']} is not a result")
    return dict(found["payload"] or found["kept"])


def _retract(service: Service, caller: Caller, given: _Given) -> Document:
    result = _result_at(reading.entry(service, caller, _position(given, "seq"), None))
    return service.record(
        caller, evidence.state_of("evaluation.retracted", result["sha256"], _reason(given))
    )


@page("/entries/{seq:position}/retract", Permission.REGISTER_TASKS, _confirmed(_retract))
def retract(visit: Visit, seq: Position) -> Sheet:
    found = reading.entry_in(visit.view, visit.caller, seq)
    result = _result_at(found)
    named = result.get("record") or result.get("result") or result
    shown = "model_id", "task", "generation", "agent_identity", "task_id", "run_id"
    stated = {"Entry": visit.entry(seq), "Event": cells.coded(found["entry"]["type"])}
    stated |= {cells.in_words(name): named[name] for name in shown if name in named}
    effect = (
        "This cannot be undone. It leaves every board and stays in history. A passport that cites"
        " it gets a finding."
    )
    return _sheet(visit, f"Retract result #{seq}", effect, [facts("result", "The result", stated)])


@page(
    "/heldout/retire",
    Permission.GOVERN,
    _stating("generation.retired", lambda g: {"generation": g.get("generation")}),
)
def retire(visit: Visit, generation: str) -> Sheet:
    body = {"generation": generation, "reason": "to see what it would affect"}
    affected = evidence.end_ground(visit.service, visit.caller, "generation.retired", body, True)[
        "affected"
    ]
    about = [
        passports.listing(
            visit, "passports", "Passports that would expire", Held(affected["passports"])
        ),
        passport.exposed(visit, affected, None),
    ]
    effect = "This cannot be undone. Every passport that rests on it expires at once."
    return _sheet(visit, f"Retire generation {generation}", effect, about)


def _acknowledge(service: Service, caller: Caller, given: _Given) -> Document:
    body = {"target": _position(given, "target"), "code": given.get("code"), **_reason(given)}
    return service.record(caller, evidence.acknowledge(body))


@page("/findings/acknowledge", Permission.GOVERN, _confirmed(_acknowledge))
def acknowledge(visit: Visit, code: str, target: Position | None = None, actor: str = "") -> Sheet:
    """For a host, its newest such decision is fixed here, so that later ones stay open."""
    view = visit.view
    if target is None:
        newest = positions_of(
            view, DecisionFilter(actor=actor, finding=code), view.positions, 1, backwards=True
        )
        if (target := next(newest, None)) is None:
            raise NotFoundError("this host has no such finding")
    found = reading.entry_in(view, visit.caller, target)
    entry, noted = (
        found["entry"],
        on_entry(view, target) or (found["payload"] or found["kept"]).get("findings", []),
    )
    stated: Document = {"Finding": cells.coded(code), "On entry": visit.entry(target)}
    stated["Recorded by"] = actor_names(view.connection).get(entry["actor"])
    stated["Detail"] = [one["detail"] for one in noted if one["code"] == code]
    if entry["type"] == "decision.recorded":
        tally = Tally.of(view, DecisionFilter(actor=entry["actor"], finding=code))
        behind = visit.url("/decisions/list", actor=entry["actor"], finding=code, as_of=target)
        stated["Its host's decisions that this covers"] = cells.count(
            tally.total - tally.after(target).total, behind
        )
    effect = (
        "This records that the board has seen it. The finding stays on the log, and is no"
        " longer open."
    )
    fields = [_REASON, Field("target", "", "hidden", target)]
    return _sheet(
        visit, "Acknowledge a finding", effect, [facts("finding", "The finding", stated)], fields
    )


def _erasure(given: _Given) -> Document:
    return {"part": given.get("part"), "spans": parse_spans(given.get("entries", ""))}


@page("/erasures/request", Permission.GOVERN, _stating("erasure.requested", _erasure))
def request(visit: Visit, entries: str = "") -> Sheet:
    parts = {"attachment": "Only their envelopes or files", "payload": "Their content too"}
    fields = [
        Field("entries", "Which entries", value=entries, hint=_ENTRIES, is_required=True),
        Field("part", "What to erase", "select", None, parts),
        _REASON,
    ]
    effect = "Nothing is erased until a second board member approves. Then it cannot be undone."
    return _sheet(visit, "Request an erasure", effect, [], fields)


def _approve(service: Service, caller: Caller, given: _Given) -> Document:
    answer = erasure.approve(service, caller, {"request": _position(given, "request")})
    if not answer["purged"]:
        raise UnavailableError(
            "it is erased, but a long read keeps old copies on disk: approve it again shortly"
        )
    return answer


@page("/erasures/approve", Permission.GOVERN, _confirmed(_approve))
def approve(visit: Visit, request: Position) -> Sheet:
    found = erasures.list_requests(visit.view, Page(request - 1, 1))["erasures"]
    if not found or (asked := found[0])["seq"] != request:
        raise NotFoundError(f"entry {request} is not a request for an erasure")
    stated = {
        "Request": cells.cell(request_in_words(asked).capitalize(), visit.entry_url(request)),
        "Asked by": asked["actor_name"],
        "The reason that you approve": asked["reason"],
    }
    about = [facts("request", "The request", stated)]
    if spans := spans_of(asked) if "spans" in asked else []:
        title = f"What it covers: {sum(map(len, spans)):,} in all"
        about.append(replace(log.listing(visit, "entries", title, spans), limit=10))
    effect = "This erases at once, and cannot be undone. You must not be who asked for it."
    return _sheet(visit, "Approve an erasure", effect, about, [])


def _hold(given: _Given) -> Document:
    spans = {"spans": parse_spans(given["entries"])} if given.get("entries", "").strip() else {}
    return {"hold": given.get("hold"), **spans}


@page("/erasures/hold", Permission.GOVERN, _stating("hold.placed", _hold))
def hold(visit: Visit, entries: str = "") -> Sheet:
    fields = [
        Field("hold", "A name for the hold", is_required=True),
        Field(
            "entries",
            "Which entries",
            value=entries,
            hint=f"{_ENTRIES} Leave it empty to hold all.",
        ),
        _REASON,
    ]
    return _sheet(
        visit,
        "Place a legal hold",
        "Nothing that it covers can be erased until it is released.",
        [],
        fields,
    )


@page(
    "/erasures/release",
    Permission.GOVERN,
    _stating("hold.released", lambda g: {"hold": g.get("hold")}),
)
def release(visit: Visit, hold: str) -> Sheet:
    effect = "What it covers can be erased again, and at once if it is past the retention period."
    return _sheet(visit, f"Release the hold {hold}", effect, [])
