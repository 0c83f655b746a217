"""One passport. What was computed, what a vendor declared and what was observed never mix."""

from collections.abc import Iterator

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Block,
    Columns,
    Group,
    Held,
    Notice,
    Sheet,
    Table,
    facts,
    json_code,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell, Link
from medledger.api.console.visit import Digest, Visit
from medledger.projections import exposure, passports, qualifications
from medledger.schemas.canonical import Document
from medledger.standards.medeval.weights import RETENTIONS
from medledger.standards.passport import TRANSITIONS, VERBS
from medledger.standards.roles import Permission

_CHECKS = {
    "confirmed": "They agree with the ledger's own result.",
    "differs": "These figures DIFFER from the result that the ledger holds.",
    "retracted": "The result behind these figures was RETRACTED.",
    "erased": "The result behind these figures was erased.",
    "not_checked": "NOT CHECKED: the ledger holds no such result, so this is the issuer's word.",
}


@page("/passports/{sha256}", Permission.READ_PASSPORTS)
def passport(visit: Visit, sha256: Digest) -> Sheet:
    state = passports.passport_state(visit.view, sha256)
    signed, status = state["passport"], cells.state(state["status"])
    why = f"{status.text} since {cells.time_in_words(state['since_utc'])}: {state['reason']}."
    blocks: list[Block] = [
        Notice(why, status.tone.replace("plain", "warn")),
        *(Notice(f"Finding: {found['detail']}", "bad") for found in state["findings"]),
        *_qualification(visit, sha256),
        _timeline(visit, state),
        Group(
            list(_computed(visit, state)),
            "Computed",
            "Measured by the issuer's own evaluation. Only this part holds measurements.",
            "computed",
        ),
        Group(
            [_declared(signed)],
            "Declared by the vendor",
            "The vendor's own statements. Nobody has measured or checked them.",
            "declared",
        ),
        Group([_observed(signed)], "Observed", "How it has performed in clinical use.", "observed"),
    ]
    if visit.caller.may(Permission.READ_LOG):
        blocks.append(exposed(visit, exposure.of_passport(visit.view, sha256), sha256))
    links = [visit.proof(state["seq"])]
    for verb, event_type in VERBS.items():
        if state["status"] in TRANSITIONS[event_type][0]:
            links += visit.action(
                Permission.GOVERN, verb.capitalize(), f"/passports/{sha256}/{verb}"
            )
    title = f"Passport {state['passport_id']}"
    lead = f"Of {signed['subject']['model_name']}, issued by {state['issuer']}."
    return Sheet(
        title,
        [*blocks, _about(visit, state), json_code("The signed document", signed)],
        lead,
        links,
    )


def exposed(visit: Visit, answer: Document, sha256: str | None) -> Block:
    """Without one passport to name, the figures lead nowhere: each passport's own page has them."""

    def behind(count: int, **named: object) -> Cell:
        return (
            cells.count(count, visit.url("/decisions/list", **named))
            if sha256
            else cells.cell(count)
        )

    columns: Columns = {
        "Host": lambda h: h["host"],
        "Decisions": lambda h: behind(h["decisions"], host=h["host"], passport=sha256),
        "While withdrawn": lambda h: cells.count(h["after_withdrawal"], "#withdrawn"),
        "First": lambda h: cells.day(h["first_day"]),
        "Last": lambda h: cells.day(h["last_day"]),
    }
    if answer["by_id_only"]:
        named = {"passport": answer["passports"][0]["passport_id"], "by_id_only": True}
        columns["By its id only"] = lambda h: behind(h["by_id_only"], host=h["host"], **named)
    during: Columns = {
        "Host": lambda w: w["host"],
        "From": lambda w: cells.time(w["since_utc"]),
        "Until": lambda w: cells.time(w["until_utc"]),
        "Decisions": lambda w: cells.count(
            w["decisions"],
            visit.url(
                "/decisions/list",
                host=w["host"],
                passport=w["passport_sha256"],
                since=w["since_utc"],
                until=w["until_utc"],
            ),
        ),
    }
    hosts = Table(
        "exposure",
        "Exposure: who relied on it",
        Held(answer["hosts"]),
        columns,
        empty="No host has.",
    )
    withdrawn = Table("withdrawn", "Used while withdrawn", Held(answer["withdrawals"]), during)
    return Group([hosts, *[withdrawn] * bool(answer["withdrawals"])])


def _about(visit: Visit, state: Document) -> Table:
    subject = state["passport"]["subject"]
    stated = {
        "State": cells.state(state["status"]),
        "Model": visit.model(state["model_id"]),
        "Name": subject["model_name"],
        "Issuer": state["issuer"],
        "Issued": cells.time(state["issued_utc"], visit.entry_url(state["seq"])),
        "Expiry": cells.time(
            state["expiry_utc"], visit.url("/calendar", day=state["expiry_utc"][:10])
        ),
        "Standard": state["passport"]["spec_version"],
        "The ledger head that it cites": cells.state(state["ledger_head"]),
        "SHA-256": cells.literal(state["sha256"]),
    }
    return facts("about", "About it", stated)


def _timeline(visit: Visit, state: Document) -> Table:
    columns: Columns = {
        "Entry": lambda c: visit.entry(c["seq"])._replace(
            href=visit.readable_url(c["seq"], c["event"])
        ),
        "From": lambda c: cells.day(c["effective_utc"]),
        "Event": lambda c: cells.coded(c["event"]),
        "State": lambda c: cells.state(c["status"]),
        "By": lambda c: c["by"],
        "Why": lambda c: c["reason"],
    }
    return Table("timeline", "Timeline", Held(state["history"]), columns)


def _qualification(visit: Visit, sha256: str) -> Iterator[Block]:
    if bound := qualifications.of_passport(visit.view, sha256):
        state = cells.state(bound["state"])
        text = f"It is bound to the Etalon qualification {bound['run_id']}: {state.text.lower()}."
        link = Link("See it", visit.url(f"/qualifications/{bound['sha256']}"))
        may_read = visit.caller.may(Permission.READ_EVALUATIONS)
        yield Notice(f"{text} {bound['note']}", state.tone, link if may_read else None)


def _computed(visit: Visit, state: Document) -> Iterator[Block]:
    signed, checks = state["passport"], state["evidence"]
    computed, count = signed["computed"], len(signed["computed"]["evaluations"])
    pairs = enumerate(zip(computed["evaluations"], checks[:count], strict=True), 1)
    yield Group([_evaluation(visit, at, *pair) for at, pair in pairs], style="pair")
    others = {"Held-out score": cells.measure(None)} if not computed["heldout"] else {}
    heldout = [check for check in checks if "generation" in check]
    for entry in computed["heldout"]["entries"] if computed["heldout"] else ():
        if isinstance(entry, dict) and isinstance(entry.get("generation"), str):
            check, micro = heldout.pop(0), entry.get("score_micro")
            label = (
                f"Held-out score on {entry['generation']}"
                f" ({cells.in_words(check['outcome']).lower()})"
            )
            score = micro / 10**6 if isinstance(micro, int) else None
            others[label] = cells.measure(
                score, visit.readable_url(check["seq"], "evaluation.recorded")
            )
    across, own = computed["cross_site"] or {}, visit.entry_url(state["seq"])
    for name in "mean_retention", "worst_retention":
        label = f"Across sites, {name.replace('_', ' ')}" + " (not checked)" * bool(across)
        others[label] = cells.measure(across.get(name), own)
    envelope = signed.get("envelope")
    others["Acquisition envelope"] = (
        cells.literal(envelope["envelope_id"], own) if envelope else cells.measure(None)
    )
    yield facts("other_evidence", "Other evidence", others)
    if envelope:
        columns: Columns = {"Band": lambda b: b["name"], "Unit": lambda b: b["unit"]}
        columns |= {
            "Point": lambda b: b["point"],
            "From": lambda b: b["ci_low"],
            "To": lambda b: b["ci_high"],
        }
        note = " ".join(
            ["The issuer's fit, which the ledger cannot check.", *envelope.get("caveats", ())]
        )
        yield Table("bands", "Acquisition envelope", Held(envelope["parameters"]), columns, note)


def _evaluation(visit: Visit, at: int, item: Document, check: Document) -> Table:
    href = visit.readable_url(check["seq"], "evaluation.recorded")
    rows = [
        ("Index", cells.measure(item["composite"]["index"], href, most=100)),
        (
            "Coverage, out of 1",
            cells.measure(item["composite"]["coverage"], href, most=1),
        ),
        *(
            (
                cells.in_words(name) + " (retention)" * (name in RETENTIONS),
                cells.measure(raw and raw["score"], href, most=100),
            )
            for name, raw in item["dimensions"].items()
        ),
    ]
    columns: Columns = {"Measure": lambda row: row[0], "Score": lambda row: row[1]}
    capped = " Its training set was capped." * item["limitations"]["train_capped"]
    note = f"{item['n_test']:,} test cases.{capped} {_CHECKS[check['outcome']]}"
    return Table(f"computed_{at}", item["task_name"] or item["task"], Held(rows), columns, note)


def _declared(signed: Document) -> Block:
    if (declared := signed["declared"]) is None:
        note = signed.get("declared_note")
        return Notice("Nothing is declared." + f" The issuer notes: {note}." * bool(note))
    stated = {
        "Vendor": declared["vendor"],
        "Claims to be approved for": declared["approved_uses"],
        "Says it is not approved for": declared["not_approved_uses"],
        "Claims these clearances": [
            "{authority} {type} {id}".format_map(one) for one in declared["regulatory"]
        ]
        or "none",
        "Says training data end": declared["training_cutoff"],
        "Attested by": "{signed_by}, {role}, {date}".format_map(declared["attestation"]),
    }
    return facts("declared", "What the vendor says", stated)


def _observed(signed: Document) -> Block:
    stated = {"Performance in use": cells.measure(signed["observed"])}
    return facts("observed", "In the field", stated, signed.get("observed_note", ""))
