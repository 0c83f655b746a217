"""Every answer equals a plain scan of the log, and every row equals a rebuild."""

from collections import Counter
from random import Random

import pytest
from sqlalchemy import text

from medledger.projections import rebuild, totals
from medledger.projections.decision_queries import count_decisions, list_decisions
from medledger.projections.entries import EntryFilter, list_entries
from medledger.projections.kinds import DecisionFilter
from medledger.projections.tables import PROJECTIONS
from medledger.projections.view import Page
from medledger.schemas.events import EVENTS
from medledger.schemas.refusals import DamagedError, InvalidError
from medledger.service.expiry import expire
from medledger.standards.instants import DAY, HOUR, format_instant, parse_instant
from tests.support.ledgers import ADMIN, START, a_record, a_submission
from tests.support.results import boards
from tests.support.samples import CHEST, SKIN


@pytest.fixture
def busy(ledger, monkeypatch):
    """A random history, with blocks so small that it fills many."""
    monkeypatch.setattr(totals, "BLOCK_SIZE", 32)
    rng = Random(11)
    ledger.register()
    ledger.hosts = {name: ledger.caller("host", name) for name in ("north", "south")}
    for step in range(45):
        ledger.clock.sleep(rng.randrange(8 * HOUR))
        made = [
            a_submission(
                ledger.clock.now() - rng.randrange(2 * DAY),
                policy=rng.choice("pq"),
                unresolved=rng.sample(["a", "b"], rng.randrange(3)),
                mode=rng.choice(["log_only"] * 9 + ["enforce"]),
                effective_action=rng.choice(["log_only"] * 5 + ["reject"]),
            )
            for _ in range(rng.randrange(1, 20))
        ]
        ledger.decide(made, caller=rng.choice(list(ledger.hosts.values())))
        if step % 5 == 0:
            ledger.evaluate(a_record(rng.choice("abc"), rng.choice([CHEST, SKIN])))
            issued = ledger.issue(model=rng.choice("abc"), days=rng.randrange(1, 4))
            if issued["status"] == "active" and step % 2:
                ledger.govern("suspended", issued["sha256"])
            expire(ledger.service, ADMIN)
            ledger.anchor()
    while not 0 < ledger.decide(caller=ledger.hosts["north"])["seq"] % 32 < 20:
        pass  # until the last block holds a retry key
    return ledger


def scan(ledger, events, wanted, as_of):
    names = {caller.actor: name for name, caller in ledger.hosts.items()}
    for event in events:
        said, codes = event.payload["decision"], [f["code"] for f in event.payload["findings"]]
        if (
            event.seq <= as_of
            and wanted.host in (None, names[event.actor])
            and all(
                getattr(wanted, n) in (None, said[n])
                for n in ("policy", "action", "rule_id", "mode")
            )
            and wanted.unresolved in (None, *said["unresolved"])
            and wanted.by_default in (None, said["rule_id"] is None)
            and wanted.would_stop
            in (None, said["mode"] == "log_only" and said["action"] != "allow")
            and (wanted.after is None or event.seq > wanted.after)
            and wanted.envelope_hash in (None, said["envelope_hash"])
            and (wanted.finding in (None, *codes) or (wanted.finding == "any" and codes))
            and wanted.since <= parse_instant(said["ts"]) < wanted.until
        ):
            yield event.seq, (names[event.actor], said["ts"][:10]), bool(codes)


def test_decision_filters_pages_and_counts_equal_a_scan(busy):
    rng, events, matched = Random(5), busy.events("decision.recorded"), 0
    choices = {
        "host": ["north", "south", "nobody"],
        "policy": ["p", "q"],
        "action": ["allow", "defer_to_human"],
        "rule_id": ["low-confidence"],
        "mode": ["log_only"],
        "unresolved": ["a", "b"],
        "by_default": [True, False],
        "would_stop": [True, False],
        "after": [rng.randrange(busy.size) for _ in range(9)] + [31, 32],
        "finding": ["any", "effective_action_mismatch", "effective"],
        "since": [START + rng.randrange(5 * DAY) for _ in range(9)],
        "until": [START + rng.randrange(3 * DAY, 9 * DAY) for _ in range(9)],
    }
    for _ in range(80):
        wanted = DecisionFilter(
            **{k: rng.choice(v) for k, v in choices.items() if rng.random() < 0.2}
        )
        as_of = rng.choice([busy.size - 1, 63, 64, rng.randrange(busy.size)])
        due = list(scan(busy, events, wanted, as_of))
        for backwards in False, True:
            listed, cursor = [], Page().cursor
            while cursor is not None:
                page = busy.ask(list_decisions, Page(cursor, 37, backwards), wanted, as_of=as_of)
                listed += [item["seq"] for item in page["decisions"]]
                cursor = page["next_cursor"]
            assert listed == sorted((seq for seq, _, _ in due), reverse=backwards)
        paths = busy.ask(count_decisions, wanted, ["unresolved"], as_of=as_of)["groups"]
        assert {g["unresolved"]: g["count"] for g in paths} == Counter(
            path
            for event in events
            if event.seq in listed
            for path in event.payload["decision"]["unresolved"] or [None]
        )
        counted = busy.ask(count_decisions, wanted, ["host", "day"], as_of=as_of)
        groups = {(g["host"], g["day"]): g["count"] for g in counted["groups"]}
        assert groups == Counter(group for _, group, _ in due)
        assert counted["sound"] == sum(not flawed for _, _, flawed in due)
        matched += len(due)
    assert matched > 1000
    for event in rng.sample(events, 10):
        wanted = DecisionFilter(envelope_hash=event.payload["decision"]["envelope_hash"])
        assert [d["seq"] for d in busy.ask(list_decisions, Page(), wanted)["decisions"]] == [
            event.seq
        ]


def test_as_of_a_time_is_the_last_entry_recorded_by_then(busy):
    events = busy.events()
    for event in events[::23]:
        for time in event.recorded - 1, event.recorded:
            answer = busy.ask(list_entries, Page(), EntryFilter(), as_of=format_instant(time))
            assert answer["as_of"]["seq"] == max(
                (e.seq for e in events if e.recorded <= time), default=None
            )
    by_date = busy.ask(list_entries, Page(), EntryFilter(), as_of="2026-03-02")
    assert by_date["as_of"]["time"] == "2026-03-02T23:59:59.999999Z"
    for bad in busy.size, "yesterday", -1:
        with pytest.raises(InvalidError, match="as_of"):
            busy.ask(list_entries, Page(), EntryFilter(), as_of=bad)


def test_every_payload_satisfies_its_types_schema(busy):
    for event in busy.events():
        EVENTS[event.type].check(event.payload)


def test_check_finds_a_doctored_row_in_any_table_and_rebuild_mends_it(busy):
    database = busy.service.database
    assert rebuild.check(database) == {"entries": busy.size, "equal": True, "differences": []}
    with database.read() as connection:
        filled = [
            n for n, t in PROJECTIONS.tables.items() if connection.execute(t.select()).first()
        ]
    assert len(filled) > 12
    with database.write() as connection:
        for name in filled:
            column = {
                "decision_totals": "day",
                "decision_kinds": "id",
                "envelope_tags": "block",
            }.get(name, "seq")
            last = f"(SELECT max({column}) FROM {name})"
            connection.execute(
                text(f"UPDATE {name} SET {column} = {column} + 1 WHERE {column} = {last}")
            )
    for _ in range(2):  # so it wrote nothing
        differences = rebuild.check(database)["differences"]
        assert sorted(found.partition(":")[0] for found in differences) == sorted(filled)
    rebuild.rebuild(database)
    assert rebuild.check(database)["equal"]


def test_export_and_rebuild_work_with_every_projection_destroyed(busy):
    before = boards(busy)
    with busy.service.database.write() as connection:
        PROJECTIONS.drop_all(connection)
    assert busy.audit()["steps"][0]["outcome"] == "verified"
    assert not rebuild.check(busy.service.database)["equal"]
    rebuild.rebuild(busy.service.database)
    assert boards(busy) == before
    assert busy.decide(caller=busy.hosts["north"])["new"]


def test_a_rebuild_refuses_a_doctored_log_and_keeps_the_old_rows(lite):
    import zstandard

    seq = lite.evaluate(a_record("honest"))["seq"]
    with lite.service.database.write() as connection:
        connection.execute(text("DROP TRIGGER payloads_no_update"))
        chunk = connection.scalar(text(f"SELECT lines FROM payloads WHERE first_seq = {seq}"))
        forged = zstandard.compress(zstandard.decompress(chunk).replace(b"honest", b"forged"))
        connection.execute(
            text(f"UPDATE payloads SET lines = :x WHERE first_seq = {seq}"), {"x": forged}
        )
    with pytest.raises(DamagedError, match=f"payload of entry {seq}"):
        rebuild.rebuild(lite.service.database)
    assert boards(lite)[0]["rows"][0]["model_id"] == "honest"
    assert [problem["first_seq"] for problem in lite.audit()["problems"]] == [seq]
