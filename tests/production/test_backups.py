"""`backup`, `restore` and `migrate-store`."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from medledger.ledger import rows
from medledger.ledger.clock import Clock
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import rebuild
from medledger.schemas.refusals import HaltedError, UnavailableError
from medledger.service import handover, recovery, webhooks
from medledger.service.folder import Folder
from tests.support import backups
from tests.support.ledgers import ADMIN, Ledger, a_record, a_submission
from tests.support.load import Hosts
from tests.support.postgres import as_role
from tests.support.server import Server, certificate


def opened(path):
    return closing(Ledger.open(Path(path)))


def files_of(ledger):
    bundle = ledger.export(attachments=True)
    return {p.relative_to(bundle): p.read_bytes() for p in bundle.rglob("*") if p.is_file()}


def fill(ledger):
    """With all that a copy could get wrong: an erasure, a rotation, and a log before this one."""
    ledger.decide(300)
    ledger.erase("payload", ledger.evaluate(a_record())["seq"])
    handover.rotate(ledger.service, ADMIN)
    ledger.anchor()
    before = backups.back_up(ledger)
    ledger.decide()
    backups.restore(ledger, before)
    recovery.recover(ledger.service, ADMIN, None, "a restore", None)
    ledger.restart()
    ledger.do(webhooks.add({"name": "pager", "url": "http://127.0.0.1:1/"}))
    ledger.decide(body := a_submission(), "kept")
    ledger.anchor()
    return body


def assert_same(copy, files, body):
    assert files_of(copy) == files
    assert rebuild.check(copy.service.database)["equal"]
    assert not copy.decide(body, "kept")["new"]
    assert copy.decide()["new"]
    with copy.service.read() as store:
        assert [hook["name"] for hook in webhooks.listed(store.connection)] == ["pager"]


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_a_backup_of_either_database_restores_into_either(live, cli, request, target):
    body = fill(live)
    files = files_of(live)
    assert cli("backup", "saved", "--data", live.folder.path, "--json").json["entries"] == len(
        live.events()
    )
    assert Path("saved").stat().st_mode & 0o077 == 0
    options = []
    if target == "postgresql":
        port = request.getfixturevalue("with_roles").port
        options = [
            "--database",
            as_role("medledger", port),
            "--owner",
            as_role("medledger_owner", port),
        ]
    assert cli("restore", "saved", "--data", "again", *options, "--json").json["halted"] is None
    with opened("again") as copy:
        assert copy.service.database.url.get_backend_name() == target
        assert_same(copy, files, body)
    assert "holds a ledger already" in cli("restore", "saved", "--data", "again", status=1).err


def test_a_backup_under_load_holds_all_before_it_and_its_restore_cannot_fork(live, cli):
    with (
        Server(live.folder.path) as server,
        closing(Hosts([server] * 3, live.token("host"))) as hosts,
    ):
        hosts.wait_for_more(50)
        before = list(hosts.receipts.values())
        cli("backup", "saved", "--data", live.folder.path)
        hosts.wait_for_more(20)
    assert "signs nothing" in cli("restore", "saved", "--data", "drill").err
    with opened("drill") as copy, copy.service.read() as store:
        for entry, _ in (check_receipt(receipt, live.service.key) for receipt in before):
            assert store.entry(entry.seq) == entry
        with pytest.raises(HaltedError):
            copy.decide()
    shutil.move(live.folder.last_checkpoint, "noted.json")  # as if that machine were gone
    Path("receipt.json").write_text(json.dumps([*hosts.receipts.values()][-1]))
    for held in "noted.json", "receipt.json":
        assert (
            "signs nothing" in cli("restore", "saved", "--data", held[:3], "--checkpoint", held).err
        )
    assert "No later checkpoint is known" in cli("restore", "saved", "--data", "far").err


def test_a_restore_into_the_ledgers_own_folder_keeps_its_guard_and_its_newer_key(cli):
    cli("init")
    cli("backup", "saved")
    cli("key", "rotate")
    for path in Path("medledger-data").glob("ledger.db*"):
        path.unlink()
    assert "signs nothing" in cli("restore", "saved").err
    cli("recover", "--reason", "a disk failed")
    cli("token", "create", "ward", "--role", "host")
    cli("init", "--data", "another")
    assert "neither empty" in cli("restore", "saved", "--data", "another", status=1).err


def test_a_damaged_backup_is_refused_and_nothing_is_left(cli):
    cli("init")
    cli("backup", "saved")
    assert "exists already" in cli("backup", "saved", status=1).err
    assert "is no backup" in cli("restore", "medledger-data", "--data", "new", status=1).err
    for path in [path for path in Path("saved").rglob("*") if path.is_file()]:
        sound = path.read_bytes()
        path.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
        assert path.name in cli("restore", "saved", "--data", "new", status=1).err
        path.write_bytes(sound)
    assert Folder(Path("new")).is_empty()
    cli("restore", "saved", "--data", "new")


@pytest.mark.parametrize("table", ["entries", "payloads", "envelopes", "tree_nodes"])
def test_a_copy_that_was_written_wrongly_is_found(tmp_path, cluster, cli, monkeypatch, table):
    with closing(Ledger.create(tmp_path / "medledger-data", Clock())) as ledger:
        ledger.decide(600)
    cli("backup", "sound")
    put = rows.put

    def faulty(connection, to, lot):
        spoiled = (
            [(row[0], bytes(len(row[1])), *row[2:]) for row in lot] if to.name == table else lot
        )
        put(connection, to, spoiled)

    monkeypatch.setattr(rows, "put", faulty)
    cli("backup", "saved", status=1)
    cli("restore", "sound", "--data", "new", status=1)
    cli("migrate-store", cluster.new_database(), status=1)
    assert not Path("saved").exists()
    assert Folder(Path("new")).is_empty()
    assert "sqlite" in Path("medledger-data/medledger.toml").read_text()
    cli("token", "create", "ward", "--role", "host")


def test_a_ledger_moves_to_postgresql_with_every_hash_unchanged(tmp_path, with_roles, cli):
    url, owner = (as_role(role, with_roles.port) for role in ("medledger", "medledger_owner"))
    with closing(Ledger.create(tmp_path / "medledger-data", Clock())) as ledger:
        body = fill(ledger)
        with Server(ledger.folder.path):
            assert "stop `medledger serve`" in cli("migrate-store", url, status=1).err
        files = files_of(ledger)
        moved = cli("migrate-store", url, "--owner", owner)
        assert "secret" not in moved.out
        with pytest.raises(UnavailableError, match="was moved"):
            ledger.decide()  # a process that had the old file open
    with opened("medledger-data") as copy:
        assert not copy.service.database.is_sqlite
        assert_same(copy, files, body)
    assert "delete it" in cli("doctor", status=None).out
    assert "Moved and verified" in cli("migrate-store", url).out


def test_a_restore_that_cannot_be_guarded_leaves_no_ledger(cli):
    cli("init")
    cli("backup", "saved")
    cli("init", "--data", "another")
    held = ["--checkpoint", "another/last-checkpoint.json"]
    cli("restore", "saved", "--data", "new", *held, status=1)
    assert Folder(Path("new")).is_empty()


def test_a_restore_goes_only_where_it_was_told_and_leaves_a_live_folder_alone(cli, monkeypatch):
    cli("init")
    cli("backup", "saved")
    settings, other = Path("medledger-data/medledger.toml"), ["--database", "sqlite:///other.db"]
    before = settings.read_bytes()
    assert "is still in" in cli("restore", "saved", *other, status=1).err
    assert settings.read_bytes() == before
    monkeypatch.setenv("MEDLEDGER_DATABASE", "sqlite:///third.db")
    for command in ["restore", "saved"], ["init"]:
        assert "MEDLEDGER_DATABASE" in cli(*command, *other, "--data", "new", status=1).err


def test_a_restored_ledger_has_its_certificate(cli):
    cli("init")
    certificate(data := Path("medledger-data"))
    settings = data / "medledger.toml"
    settings.write_text(settings.read_text().replace("# tls_", "tls_"))
    cli("backup", "saved")
    cli("restore", "saved", "--data", "drill")
    assert "cert.pem is valid until" in cli("doctor", "--data", "drill").out
