"""Erasing what was pasted by mistake, retention, and legal holds."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
import zstandard

from medledger.projections import decision_queries, passports, rebuild
from medledger.projections.kinds import DecisionFilter
from medledger.projections.view import EVERYTHING
from medledger.schemas.canonical import canonical_json
from medledger.schemas.refusals import (
    ConflictError,
    ForbiddenError,
    GoneError,
    InvalidError,
)
from medledger.service import erasure, reading
from medledger.service.callers import SCHEDULER
from medledger.service.scrub import scrub
from medledger.standards.instants import DAY
from tests.support import samples
from tests.support.hosts import Host
from tests.support.ledgers import ADMIN, ISSUER_KEY, START, a_record, a_submission
from tests.support.results import boards, codes
from tests.support.second_verifier import second_verdict

MARKER = "PATIENT-7f3a9c1e"
ZSTD_MAGIC = re.escape(b"\x28\xb5\x2f\xfd")


def holds_marker(data):
    """As it is, or inside any zstd frame, whole or cut off by a page's end."""
    for frame in re.finditer(ZSTD_MAGIC, data):
        with suppress(zstandard.ZstdError):
            rest = data[frame.start() : frame.start() + (1 << 20)]
            if MARKER.encode() in zstandard.ZstdDecompressor().decompressobj().decompress(rest):
                return True
    return MARKER.encode() in data


def places(ledger):
    """The files of the database and its log, every row as it is read, and both kinds of export."""
    database, found = ledger.service.database, set()
    if database.url.get_backend_name() == "postgresql":
        with database.write() as connection:
            connection.exec_driver_sql("ANALYZE")  # as it does by itself, sampling the values
    with database.read() as connection:
        run = connection.exec_driver_sql
        files = [*ledger.folder.path.glob("ledger.db*")]
        if connection.dialect.name == "postgresql":
            run("CHECKPOINT")
            own = "SELECT oid FROM pg_database WHERE datname = current_database()"
            top = Path(run("SHOW data_directory").scalar(), "base", str(run(own).scalar()))
            files = [*top.iterdir()]
        for name in connection.dialect.get_table_names(connection):
            for value in (value for row in run(f"SELECT * FROM {name}") for value in row):
                if holds_marker(value if isinstance(value, bytes) else str(value).encode()):
                    found.add(name)
    found |= {"files" for file in files if holds_marker(file.read_bytes())}
    with zipfile.ZipFile(ledger.export(f"{len(ledger.events())}.zip", attachments=True)) as bundle:
        found |= {"export" for name in bundle.namelist() if holds_marker(bundle.read(name))}
    return found


def with_marker_in_envelope():
    made = a_submission()
    return made | {"envelope": made["envelope"] | {"site_profile": MARKER}}


def is_sound(ledger):
    ledger.anchor()
    bundle = ledger.export(attachments=True)
    verdicts = ledger.audit(bundle)["verdict"], second_verdict(bundle, ledger.trust())
    equal, damage = rebuild.check(ledger.service.database)["equal"], scrub(ledger.service)["damage"]
    return (*verdicts, equal, damage) == ("verified", "verified", True, [])


def test_a_marker_in_a_shipped_decision_is_found_then_erased_and_found_nowhere(ledger):
    ledger.issue()
    host = Host(ledger)
    host.decide(2)
    pasted = a_submission(rule_id=MARKER, because=MARKER, passport_id=MARKER)
    envelope = canonical_json(pasted.pop("envelope") | {"site_profile": MARKER})
    host.log({"event": "decision"} | pasted, envelope)
    host.decide(2)
    seq = host.ship().json()["seq"] + 3
    assert places(ledger) == {"files", "export", "payloads", "envelopes", "decision_kinds"}
    assert ledger.erase("payload", seq)["purged"]
    assert places(ledger) == set()
    assert host.ship(0).json()["outcome"] == "held"
    host.decide()
    assert (host.ship().status_code, is_sound(ledger), places(ledger)) == (201, True, set())


def test_a_marker_in_a_result_is_found_then_erased_and_found_nowhere(ledger):
    ledger.register()
    record = a_record() | {"model_name": MARKER, "split_origin": MARKER}
    issued = ledger.issue(samples.passport([a_record()], ISSUER_KEY, START, START + DAY))
    seq = ledger.evaluate(record)["seq"]
    assert places(ledger) >= {"files", "export", "payloads", "documents", "findings"}
    ledger.erase("payload", seq)
    assert (places(ledger), is_sound(ledger)) == (set(), True)
    for as_of in seq, None:
        (row,) = boards(ledger, as_of)[0]["rows"]
        assert (row["model_id"], row["rank"], codes(row["erased"])) == (
            "m",
            None,
            ["split_mismatch"],
        )
    assert "evidence_erased" in codes(ledger.ask(passports.passport_state, issued["sha256"]))
    with pytest.raises(GoneError):
        ledger.evaluate(record)


def test_a_marker_in_an_attachment_is_erased_and_its_payload_stays(ledger):
    seq = ledger.decide([a_submission(), with_marker_in_envelope()])["seq"] + 1
    assert places(ledger) == {"files", "export", "envelopes"}
    ledger.erase("attachment", seq)
    assert (places(ledger), is_sound(ledger)) == (set(), True)
    assert reading.envelope(ledger.service, ADMIN, seq - 1)
    with pytest.raises(GoneError):
        reading.envelope(ledger.service, ADMIN, seq)
    assert reading.entry(ledger.service, ADMIN, seq, None)["payload"]["decision"]


def test_an_erased_decision_keeps_its_action_and_findings_and_its_retry_gets_410(lite):
    body, http = a_submission(effective_action="reject"), lite.http(lite.token("host"))
    send = {"json": body, "headers": {"Idempotency-Key": MARKER}}
    seq = http.post("/v1/decisions", **send).json()["seq"]
    lite.erase("payload", seq)
    (row,) = lite.ask(decision_queries.list_decisions, EVERYTHING, DecisionFilter(), as_of=seq)[
        "decisions"
    ]
    assert (row["decision"]["effective_action"], codes(row)) == (
        "reject",
        ["effective_action_mismatch"],
    )
    assert (http.post("/v1/decisions", **send).status_code, places(lite)) == (410, set())


def test_it_takes_two_board_members_and_a_decision_or_an_evaluation(lite):
    seq, chair = lite.decide()["seq"], lite.caller("board", "chair")
    asked = {"part": "payload", "spans": [[seq, seq]], "reason": "pasted"}
    with pytest.raises(ForbiddenError, match="two board members"):
        lite.state("erasure.requested", asked)
    with pytest.raises(InvalidError, match=r"entry 0 is a ledger\.created"):
        lite.state("erasure.requested", asked | {"spans": [[0, seq]]}, chair)
    request = {"request": lite.state("erasure.requested", asked, chair)["seq"]}
    for approver in ADMIN, chair, lite.caller("board", "chair"):
        with pytest.raises(ForbiddenError):
            erasure.approve(lite.service, approver, request)
    assert lite.receipt(seq)["payload_line"] != "-"


def test_a_legal_hold_stops_an_erasure_until_it_is_released(lite):
    seq = lite.decide(2)["seq"]
    lite.state("hold.placed", {"hold": "inquest", "reason": "a claim", "spans": [[seq, seq]]})
    with pytest.raises(ConflictError, match="legal hold inquest"):
        lite.erase("attachment", [seq, seq + 1])
    lite.erase("payload", seq + 1)
    lite.state("hold.released", {"hold": "inquest", "reason": "settled"})
    lite.erase("payload", seq)
    assert is_sound(lite)


def test_a_retention_period_erases_old_attachments_but_not_those_on_hold(ledger):
    old = ledger.decide([with_marker_in_envelope(), a_submission()])["seq"]
    ledger.state("hold.placed", {"hold": "h", "reason": "a claim", "spans": [[old + 1, old + 1]]})
    ledger.erase("retention", days=2)
    for days in range(4):
        ledger.anchor()
        erased = erasure.enforce_retention(ledger.service, SCHEDULER)["erased"]
        assert bool(erased) == (days == 3)
        ledger.clock.sleep(DAY)
    recent = ledger.decide()["seq"]
    assert all(reading.envelope(ledger.service, ADMIN, seq) for seq in (old + 1, recent))
    # PostgreSQL keeps dead rows until it reuses their space, and only the board's erasure compacts.
    left = {"files"} if ledger.service.database.url.get_backend_name() == "postgresql" else set()
    assert (places(ledger) - left, is_sound(ledger)) == (set(), True)


def test_exports_and_reads_of_attachments_are_events(lite):
    seq, auditor = lite.decide()["seq"], lite.http(lite.token("auditor"))
    auditor.get(f"/v1/decisions/{seq}/envelope")
    auditor.get(f"/attachments/envelopes/000.p/{seq + 1}")
    auditor.post("/v1/exports", json={"attachments": True})
    auditor.get(f"/attachments/envelopes/000.p/{seq + 1}")
    told = [(e.type, e.payload) for e in lite.events() if e.type.startswith(("attachment", "log"))]
    assert told == [
        ("attachment.read", {"spans": [[seq, seq]]}),
        ("attachment.read", {"spans": [[0, seq]]}),
        ("log.exported", {"attachments": True}),
    ]
