"""The service's database role, beside the one that owns the tables."""

import subprocess
from contextlib import closing

import psycopg
import pytest

from medledger.ledger.database import parse_url
from medledger.projections import rebuild
from medledger.schemas.refusals import InvalidError
from medledger.service import handover
from tests.support.ledgers import ADMIN, Ledger, a_record
from tests.support.postgres import as_role
from tests.support.server import MEDLEDGER

LOG = ("entries", "payloads", "envelopes", "tree_nodes", "head")
REFUSED = "append-only|permission denied|must be owner|violates check"
CHANGES = [
    *(f"{verb} {table}" for verb in ("DELETE FROM", "TRUNCATE", "DROP TABLE") for table in LOG),
    *(f"ALTER TABLE {table} DISABLE TRIGGER USER" for table in LOG),
    "UPDATE entries SET lines = ''",
    "UPDATE tree_nodes SET hash = ''",
    "UPDATE payloads SET lines = ''",
    "UPDATE payloads SET lines = '', erasures = erasures + 1",
    "UPDATE envelopes SET lines = '', erasures = erasures + 1",
    # A chunk that begins inside another would be read in its place.
    *(f"INSERT INTO {table} SELECT max(first_seq) + 1, '', 1 FROM {table}" for table in LOG[:3]),
    "CREATE TEMP TABLE entries (first_seq int, count int); INSERT INTO payloads VALUES (5, '', 0)",
    "UPDATE head SET checkpoint = E'origin\\n2\\n'",
    "INSERT INTO entries SELECT max(first_seq + count), '', -10 FROM entries",
    "UPDATE head SET checkpoint = checkpoint || 'as large, and another'",
    "INSERT INTO head VALUES (1, '', '[]', NULL, 0)",
    "UPDATE alembic_version SET version_num = '0000'",
    "SET session_replication_role = replica",
    "SET ROLE medledger_owner",
    "DROP FUNCTION refuse_change CASCADE",
    "DROP SCHEMA public CASCADE",
]


@pytest.fixture
def urls(with_roles):
    return {"database": as_role("medledger", with_roles.port)} | {
        "owner": as_role("medledger_owner", with_roles.port)
    }


def test_the_services_role_cannot_alter_history(tmp_path, urls):
    with closing(Ledger.create(tmp_path / "data", **urls)) as ledger:
        ledger.decide(40)
        for change in CHANGES:
            with (
                pytest.raises(
                    psycopg.Error,
                    match=REFUSED,
                ),
                psycopg.connect(urls["database"]) as connection,
            ):
                connection.execute(change)
        ledger.anchor()
        assert ledger.audit()["verdict"] == "verified"
        assert "medledger_owner" not in ledger.folder.settings.read_text()


def test_it_can_still_erase_purge_rotate_and_rebuild(tmp_path, urls, with_roles):
    def file():
        return with_roles.execute("SELECT pg_relation_filenode('payloads')", "medledger")

    with closing(Ledger.create(tmp_path / "data", **urls)) as ledger:
        seq, before = ledger.evaluate(a_record())["seq"], file()
        assert ledger.erase("payload", seq)["purged"]
        assert file() != before
        handover.rotate(ledger.service, ADMIN)
        with_roles.execute("DELETE FROM tokens", "medledger")
        assert rebuild.rebuild(ledger.service.database)["mended"] == ["tokens"]
        ledger.anchor()
        assert ledger.audit()["verdict"] == "verified"


def test_only_the_owner_makes_tables(cli, urls, with_roles):
    service, owner = ["--database", urls["database"]], ["--owner", urls["owner"]]
    assert "new ledger needs --owner" in cli("init", *service, status=1).err
    for wrong, cause in (
        (urls["owner"], "owns the database"),
        (with_roles.url("medledger"), "superuser"),
    ):
        assert cause in cli("init", "--database", wrong, *owner, status=1).err
    assert "same database" in cli("init", *service, "--owner", with_roles.url(), status=1).err
    assert "only PostgreSQL" in cli("init", *owner, status=1).err
    cli("init", *service, *owner)
    assert "cannot alter history" in cli("doctor").out
    with_roles.execute("DROP TABLE passports", "medledger")
    assert "medledger migrate --owner" in cli("rebuild", status=1).err
    cli("migrate", *owner)
    cli("rebuild", "--check")


def test_a_ledger_with_one_role_is_warned_of_and_can_be_given_two(cli, urls, monkeypatch):
    cli("init", "--database", urls["owner"])
    assert "could alter history" in cli("doctor").out
    monkeypatch.setenv("MEDLEDGER_DATABASE", urls["database"])
    assert "medledger migrate --owner" in cli("status", status=1).err
    cli("migrate", "--owner", urls["owner"])
    cli("token", "create", "ward", "--role", "host")
    assert "cannot alter history" in cli("doctor").out


def test_a_process_that_has_imported_nothing_else_grants_every_table(tmp_path, urls, with_roles):
    for command in (
        ["init", "--database", urls["database"], "--owner", urls["owner"]],
        ["backup", "saved"],
    ):
        subprocess.run([MEDLEDGER, *command], cwd=tmp_path, check=True)
    own = "relnamespace = 'public'::regnamespace"
    unread = "NOT has_table_privilege('medledger', oid, 'SELECT')"
    query = f"SELECT relname FROM pg_class WHERE relkind = 'r' AND {own} AND {unread}"
    assert with_roles.execute(query, "medledger") == []


@pytest.mark.parametrize("hosts", ["db1", "db1,db2:5433"])
def test_a_password_is_read_whole_or_refused_and_never_shown(hosts):
    assert parse_url(f"postgresql://m:ab,cd%40@{hosts}/name").password == "ab,cd@"
    with pytest.raises(InvalidError, match="%40") as refusal:
        parse_url(f"postgresql://m:very@secret@{hosts}/name")
    assert "secret" not in str(refusal.value)
