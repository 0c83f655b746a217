"""Mending the projections of a ledger that serves, and exporting without them."""

import multiprocessing
import pickle
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import Pool, event

from medledger.api.cli.client import connect
from medledger.ledger import rows, tables
from medledger.ledger.excerpt import Excerpt
from medledger.ledger.store import Store
from medledger.projections import rebuild, replay, totals
from medledger.projections.tables import PROJECTIONS
from medledger.schemas.refusals import DamagedError, UnavailableError
from medledger.service import export, recovery
from medledger.service.core import Service
from medledger.service.reading import LocalFiles
from medledger.service.writer import Recorded
from tests.support.backups import back_up, restore
from tests.support.ledgers import ADMIN, a_record, a_submission
from tests.support.load import Hosts, assert_nothing_lost
from tests.support.server import Server


def doctor(ledger, *statements):
    with ledger.service.database.write() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def meanwhile(monkeypatch, name, *acts):
    """One act after each of the rebuild's calls of a function. It must not hold the write lock."""
    own, due = getattr(rebuild, name), list(acts)

    def interrupted(*arguments):
        own(*arguments)
        if due:
            due.pop(0)()

    monkeypatch.setattr(rebuild, name, interrupted)
    return due


def test_a_rebuild_mends_a_ledger_that_serves_under_load(live):
    host, admin = live.token("host"), live.token("admin")
    with Server(live.folder.path) as server, closing(Hosts([server] * 3, host)) as hosts:
        hosts.wait_for_more(100)
        doctor(live, "DELETE FROM decision_kinds", "UPDATE decisions SET ts = 1 WHERE seq < 50")
        answer = server.client(admin).post("/v1/jobs/rebuild", json={}).json()
        assert {"decisions", "decision_kinds"} <= set(answer["mended"])
        hosts.wait_for_more(50)
    assert_nothing_lost(live, hosts)


def test_appends_go_on_between_its_steps_and_across_blocks(ledger, monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_SIZE", 64)
    monkeypatch.setattr(rebuild, "_ROWS_PER_PAGE", 7)
    monkeypatch.setattr(rebuild, "_LEFT_FOR_THE_LOCK", 30)
    ledger.decide(body := a_submission(), "first")
    for _ in range(30):
        ledger.decide(5)
    doctor(
        ledger,
        "DELETE FROM retries",
        "DELETE FROM decisions WHERE seq BETWEEN 100 AND 140",
        "INSERT INTO decisions VALUES (-5, 1, 1, 1)",
        "UPDATE decision_totals SET latest = 0",
    )
    early = meanwhile(monkeypatch, "project_all", lambda: ledger.decide(100))
    late = meanwhile(
        monkeypatch, "project_from", lambda: ledger.decide(20), lambda: ledger.decide(70)
    )
    answer = rebuild.rebuild(ledger.service.database)
    assert (early, late, answer["entries"]) == ([], [], ledger.size)
    assert rebuild.check(ledger.service.database)["equal"]
    assert not ledger.decide(body, "first")["new"]
    assert rebuild.rebuild(ledger.service.database)["mended"] == []


def test_an_erasure_during_a_rebuild_is_not_undone_by_it(lite, monkeypatch):
    seqs = lite.decide(a_submission(policy="MARKER"))["seq"], lite.evaluate(a_record())["seq"]
    monkeypatch.setattr(
        lite.service.database, "purge", lambda _: True
    )  # it would wait for the read
    meanwhile(monkeypatch, "project_all", lambda: lite.erase("payload", *seqs))
    assert rebuild.rebuild(lite.service.database)["mended"] == []
    assert rebuild.check(lite.service.database)["equal"]


@pytest.mark.parametrize("verb", ["DROP TABLE", "DELETE FROM"])
def test_export_works_with_every_projection_destroyed_and_nothing_is_appended(live, cli, verb):
    live.decide(5)
    live.anchor()
    here, size = ["--data", live.folder.path], live.size
    doctor(live, *(f"{verb} {name}" for name in PROJECTIONS.tables))
    cli("export", "out", *here)
    cli("verify", "out", "--key", live.folder.verifier_key, "--tsa-root", live.folder.builtin_root)
    assert (
        "medledger rebuild" in cli("token", "create", "ward", "--role", "host", *here, status=1).err
    )
    assert live.size == size
    cli("backup", "saved", *here)
    cli("rebuild", *here)
    assert live.decide()["new"]
    cli("rebuild", "--check", *here)


def test_a_rebuild_of_emptied_projections_lets_no_append_through_until_it_ends(lite, monkeypatch):
    lite.decide(body := a_submission(), "first")
    doctor(lite, *(f"DELETE FROM {name}" for name in PROJECTIONS.tables))
    copy = rows.copy

    def cut_off(table, *rest):
        if table.name == "tokens":
            raise KeyboardInterrupt
        copy(table, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(rows, "copy", cut_off)
        rebuild.rebuild(lite.service.database)
    lite.restart()
    with pytest.raises(UnavailableError, match="medledger rebuild"):
        lite.decide(body, "first")
    rebuild.rebuild(lite.service.database)
    assert not lite.decide(body, "first")["new"]


def test_the_work_of_a_rebuild_grows_no_faster_than_the_log(lite, monkeypatch):
    """Counted in the steps of SQLite's machine, and not in time."""
    monkeypatch.setattr(rebuild, "_ROWS_PER_PAGE", 20)
    steps, counted = [], []

    def count(driver, *_):
        driver.set_progress_handler(lambda: steps.append(1), 100)

    event.listen(Pool, "checkout", count)
    try:
        for more in 1000, 3000:
            lite.decide([a_submission()] * more)
            steps.clear()
            rebuild.rebuild(lite.service.database)
            counted.append(len(steps))
    finally:
        event.remove(Pool, "checkout", count)
    assert counted[1] < 5 * counted[0]


@pytest.fixture
def in_workers(monkeypatch):
    for module in replay, export:
        monkeypatch.setattr(module, "WORTH_WORKERS", 1)
        monkeypatch.setattr(module, "_TILES_PER_TASK", 2)


def test_workers_rebuild_what_one_process_projected_and_find_damage(ledger, in_workers):
    erased = ledger.decide(700)["seq"] + 300
    ledger.erase("payload", erased)
    ledger.decide(a_submission(), "single")
    doctor(ledger, "DELETE FROM decisions WHERE seq / 50 = 12", "DELETE FROM recent_retries")
    assert rebuild.rebuild(ledger.service.database)["mended"] == ["decisions", "recent_retries"]

    def erase_unrecorded(writer):
        writer.turn.store.erase(tables.payloads, range(650, 651))
        return Recorded(writer.record("log.exported", {"attachments": False}))

    ledger.do(erase_unrecorded)
    with pytest.raises(DamagedError, match="entry 650 is gone"):
        rebuild.check(ledger.service.database)


def test_workers_export_the_files_that_one_process_puts_in_a_zip(live, cli, in_workers):
    live.decide(700)
    admin, here = live.token("admin"), ["--data", live.folder.path]
    trust = ["--key", live.folder.verifier_key, "--tsa-root", live.folder.builtin_root]
    cli("export", "one.zip", "--attachments", *here)
    cli("export", "local", "--attachments", *here)
    with Server(live.folder.path) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDLEDGER_TOKEN", admin)
        cli("export", "remote", "--attachments", "--url", server.url)
    for bundle in "local", "remote":
        cli("verify", bundle, "--complete", *trust)
        for path in "tile/entries/001", "payloads/001", "attachments/envelopes/001":
            assert Path(bundle, path).read_bytes() == zipfile.Path("one.zip", path).read_bytes()


def lose_an_entry_and_recover(ledger):
    backup = back_up(ledger)
    ledger.decide()
    restore(ledger, backup)
    return recovery.recover(ledger.service, ADMIN, None, "a restore", None)["surviving"]


def test_workers_recover_rebuild_and_export_a_recovered_ledger(lite, monkeypatch, request):
    """Three logs, none a whole number of tiles. The second erases a payload of the first."""
    batch, database = [a_submission()] * 520, lite.service.database
    lite.erase("payload", first := lite.decide(batch)["seq"])
    lite.erase("payload", first + 1 - lose_an_entry_and_recover(lite))
    lite.decide(batch)
    lite.anchor()
    request.getfixturevalue("in_workers")
    lose_an_entry_and_recover(lite)
    lite.decide(5)

    own, left_to_parent = replay._runs_in, []

    def noted(log, zero, number, *rest):
        left_to_parent.extend([] if isinstance(log, Excerpt) else [number])
        return own(log, zero, number, *rest)

    monkeypatch.setattr(replay, "_runs_in", noted)
    assert (rebuild.check(database)["equal"], left_to_parent) == (True, [0])
    shared = lite.folder.path.with_name("shared")
    export.write_bundle(shared, lite.checkpoint, LocalFiles(lite.service), attachments=True)
    monkeypatch.undo()
    assert rebuild.check(database)["equal"]
    assert files_in(shared) == files_in(lite.export(attachments=True))
    assert "predecessor/predecessor/payloads/001" in files_in(shared)


def files_in(bundle):
    return {str(p.relative_to(bundle)): p.read_bytes() for p in bundle.rglob("*") if p.is_file()}


def test_an_export_opens_the_ledger_once_in_each_process(real, cli, monkeypatch):
    opened, own = [], Service.open
    monkeypatch.setattr(Service, "open", lambda folder: opened.append(folder) or own(folder))
    monkeypatch.setattr(export, "_TILES_PER_TASK", 1)
    real.decide([a_submission()] * 300)
    cli("export", "out", "--data", real.folder.path)
    assert len(opened) == 1
    in_a_worker = pickle.loads(pickle.dumps(LocalFiles(real.service)))
    for path in "payloads/000", "tile/entries/000":
        with in_a_worker() as read:
            assert read(path) == Path("out", path).read_bytes()
    in_a_worker._service.close()
    assert len(opened) == 2


def test_workers_need_no_lock_of_the_database_that_they_rebuild(ledger, in_workers):
    """An erasure holds these while it waits for the rebuild's snapshot to end."""
    ledger.decide(700)
    database = ledger.service.database
    with database.write(at_leisure=True) as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql("LOCK TABLE payloads")
        tiles = list(replay.replay_outlined(Store(connection)))
    assert sum(len(run.positions) for runs in tiles for run in runs) == ledger.size


def test_an_export_that_is_cut_off_leaves_nothing_behind(lite, tmp_path, in_workers):
    def interrupt(*_):
        raise KeyboardInterrupt

    lite.decide([a_submission()] * 3000)
    with connect(lite.folder.path, None) as client, pytest.raises(KeyboardInterrupt):
        export.write_bundle(tmp_path / "out/bundle", lite.checkpoint, client.files, interrupt)
    assert (multiprocessing.active_children(), list((tmp_path / "out").iterdir())) == ([], [])
    with pytest.raises(FileNotFoundError):
        export._put(tmp_path / "out/gone", iter([("payloads/000", b"late")]))
