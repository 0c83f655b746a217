"""Each storage write fails both ways; the disk fills; connections drop. Nothing is lost."""

import re
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

import httpx
import pytest

from medledger.ledger.clock import Clock
from medledger.ledger.database import MOVED
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs.receipt import check_receipt
from medledger.schemas.refusals import ConflictError, HaltedError, UnavailableError
from medledger.service import backups, copying, recovery
from medledger.service.folder import Folder
from medledger.service.health import health
from tests.support import story as scenes
from tests.support.backups import back_up, restore
from tests.support.faults import STORED, Faults
from tests.support.ledgers import ADMIN, Ledger, a_record, a_submission
from tests.support.needs import ROOT
from tests.support.postgres import as_role
from tests.support.relay import Cut, Relay
from tests.support.server import Server, wait_until
from tests.support.story import ACTS, Story, lost

COPYING = "service/copying.py", "service/migrating.py"
COMMIT = b"COMMIT\0"


@pytest.fixture
def faults(monkeypatch):
    return Faults(monkeypatch)


@pytest.mark.parametrize("act", ACTS)
def test_each_write_fails_both_ways_and_nothing_is_lost(ledger, faults, act, record_property):
    with Story(ledger, faults.watching) as story:
        for play in ACTS[act]:
            for _ in faults.each():
                play(story)
        story.assert_nothing_lost()
    record_property("writes failed", faults.failed)


def transactions_in(*patterns):
    found = {
        (path.resolve(), number)
        for pattern in patterns
        for path in ROOT.glob(pattern)
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if re.search(r"\.write\((at_leisure=True|wait=wait)?\)", line)
    }
    assert found
    return found


def test_the_scenes_reach_every_transaction_in_the_source(tmp_path, cluster, faults):
    with faults.watching():
        ledger = Ledger.create(tmp_path / "data", database=cluster.new_database())
    with closing(ledger), Story(ledger, faults.watching) as story:
        for play in chain(*ACTS.values()):
            play(story)
        story.assert_nothing_lost()
    folders = "anchors", "api", "ledger", "projections", "service"
    in_source = transactions_in(*(f"{folder}/**/*.py" for folder in folders))
    assert in_source - faults.sites == transactions_in(
        *COPYING, "service/doctor.py"
    )  # it only looks


def test_a_backup_or_a_restore_that_fails_at_any_write_can_be_run_again(lite, faults, tmp_path):
    lite.decide(3)
    for number, _ in enumerate(faults.each()):
        out = tmp_path / f"backup-{number}"
        with suppress(UnavailableError, OSError), faults.watching():
            backups.back_up(lite.service, out)
        assert out.exists() == (faults.culprit is None)
    for number, _ in enumerate(faults.each()):
        restoring = partial(backups.restore, out, Folder(tmp_path / str(number)), None, None, None)
        with suppress(UnavailableError, OSError), faults.watching():
            restoring()
        assert restoring()["checkpoint"] == lite.checkpoint


def test_a_move_that_fails_at_any_write_can_be_run_again(tmp_path, with_roles, cluster, faults):
    url, owner = (as_role(role, with_roles.port) for role in ("medledger", "medledger_owner"))
    for number, _ in enumerate(faults.each()):
        with_roles.execute("DROP OWNED BY medledger_owner", "medledger")
        with closing(Ledger.create(tmp_path / str(number))) as ledger:
            receipt = ledger.decide()["receipt"]
            with suppress(UnavailableError, OSError), faults.watching():
                copying.move(ledger.folder, url, owner)
            is_closed = ledger.service.database.revision() == MOVED
            assert is_closed or url not in ledger.folder.settings.read_text()
            if not is_closed:
                ledger.restart()
            elif url not in ledger.folder.settings.read_text():
                with pytest.raises(ConflictError, match="does not hold that copy"):
                    copying.move(ledger.folder, cluster.new_database(), None)
            copying.move(ledger.folder, url, owner)
            with pytest.raises(UnavailableError, match="was moved"):
                ledger.decide()
            ledger.restart()
            assert not ledger.service.database.is_sqlite
            assert ledger.receipt(check_receipt(receipt, ledger.service.key)[0].seq) == receipt
            assert ledger.decide()["new"]
    assert transactions_in(*COPYING) <= faults.sites


def test_an_init_that_fails_at_any_write_leaves_nothing_in_its_retrys_way(tmp_path, faults):
    for number, _ in enumerate(faults.each()):
        folder = tmp_path / str(number) / "data"
        with suppress(UnavailableError, OSError), faults.watching():
            ledger = Ledger.create(folder)
        if faults.culprit not in (None, "pwrite"):  # the guard's file may lag
            assert list(folder.iterdir()) == [], faults.writes
            ledger = Ledger.create(folder)
        with closing(ledger):
            assert ledger.anchor()[0]["outcome"] == "anchored"


def test_an_export_that_fails_at_any_file_appears_whole_or_not_at_all(lite, faults, tmp_path):
    lite.decide()
    lite.anchor()
    for name in "write_bytes", "rename":
        faults.wrap(Path, name)
    for number, way in enumerate(faults.each()):
        out = tmp_path / f"exports-{number}" / "bundle"
        with suppress(OSError), faults.watching():
            lite.export(out)
        is_whole = faults.culprit is None or (faults.culprit, way) == ("rename", STORED)
        assert list(out.parent.iterdir()) == [out] * is_whole
        assert lite.audit(out if is_whole else lite.export(out))["verdict"] == "verified"


def test_the_restore_guard_knows_a_commit_that_only_its_retry_acknowledged(lite, faults):
    lite.decide()
    backup, body = back_up(lite), a_submission()
    faults.plan(0, STORED)
    with pytest.raises(UnavailableError), faults.watching():
        lite.decide(body, "key")
    assert not lite.decide(body, "key")["new"]
    restore(lite, backup)
    with pytest.raises(HaltedError):
        lite.decide()


def test_the_retry_of_a_recovery_that_was_stored_drops_the_old_key(lite, faults):
    for _ in faults.each():
        shown = lost(lite)
        with suppress(UnavailableError, OSError), faults.watching():
            recovery.recover(lite.service, ADMIN, None, "a restore", shown)
        with suppress(ConflictError):
            recovery.recover(lite.service, ADMIN, None, "a restore", shown)
        held = [str(signer.verifier) for signer in KeyFile(lite.folder.key).signers]
        assert held == [health(lite.service)["verifier_key"]], faults.writes


class Client:
    """A host that keeps each request until it is acknowledged, as the reference tells it to."""

    def __init__(self, post):
        self._post, self.waiting, self.receipts = post, {}, {}

    def append(self):
        """Whether it was acknowledged."""
        key = str(len(self.waiting) + len(self.receipts))
        self.waiting[key] = [a_submission(), a_submission()]
        return self._send(key)

    def retry(self):
        return all(self._send(key) for key in list(self.waiting))

    def _send(self, key):
        headers = {"Idempotency-Key": key}
        try:
            answer = self._post("/v1/decisions", json=self.waiting[key], headers=headers)
        except httpx.TransportError:
            return False
        assert answer.status_code in (200, 201, 503), answer.text
        if answer.is_success:
            self.receipts[key], self.status = answer.json()["receipt"], answer.status_code
            del self.waiting[key]
        return answer.is_success

    def assert_nothing_lost(self, ledger):
        payloads = [event.payload for event in ledger.events("decision.recorded")]
        keys = [payload["retry"]["key"] for payload in payloads if "retry" in payload]
        assert (sorted(keys), len(payloads)) == (sorted(self.receipts), 2 * len(self.receipts))
        with Story(ledger, nullcontext) as story:
            story.receipts += self.receipts.values()
            story.assert_nothing_lost()


@pytest.fixture
def served(tmp_path):
    """A real server on SQLite, with an admin's token."""
    with closing(Ledger.create(tmp_path / "data", Clock())) as ledger:
        token = ledger.token("admin")
        with Server(ledger.folder.path) as server, server.client(token) as http:
            wait_until(lambda: ledger.events("anchor.recorded"))
            yield ledger, server, http


@contextmanager
def files_limited(server, size):
    """The kernel refuses this process any write beyond `size`, and cuts short one across it."""
    _, most = before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, most))
    try:
        yield
    finally:
        if server.process.returncode is None:
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


def test_a_full_disk_under_sqlite_answers_503_until_space_returns(served):
    ledger, server, http = served
    client, wal = Client(http.post), ledger.folder.path / "ledger.db-wal"
    for room in 0, 1, 5_000, 30_000, 200_000:  # so that it fills at several points of a commit
        with files_limited(server, wal.stat().st_size + room):
            assert not all(client.append() for _ in range(200))
            assert http.get("/v1/decisions").is_success
        assert client.retry()
    with files_limited(server, 0):
        assert http.post("/v1/evaluations", json=a_record()).status_code == 503
        assert not client.append()
        server.kill()
    with server:
        assert client.retry() or client.retry()  # the first may find its connection dead
    client.assert_nothing_lost(ledger)


def test_a_full_disk_answers_503_where_a_file_is_written_too(served):
    ledger, server, http = served
    key = ledger.folder.key.read_bytes()
    with files_limited(server, 0):
        refused = http.post("/v1/key/rotate")
    assert ledger.folder.key.read_bytes() == key
    assert refused.status_code == 503


def test_a_simulated_full_disk_under_postgresql_answers_503_until_space_returns(tmp_path, cluster):
    """A trigger raises the server's own error for it: at each table in turn, and at the commit."""
    url = cluster.new_database()
    name, fill = url.rpartition("/")[2], "FOR EACH ROW EXECUTE FUNCTION fill()"
    raises = "BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END"
    cluster.execute(
        f"CREATE FUNCTION fill() RETURNS trigger AS $${raises}$$ LANGUAGE plpgsql", name
    )
    with closing(Ledger.create(tmp_path / "data", database=url)) as ledger:
        http = ledger.http(ledger.token("admin"))
        client = Client(http.post)
        for table in "entries", "payloads", "envelopes", "decisions", "head":
            for when in "IMMEDIATE", "DEFERRED":
                trigger = f"CONSTRAINT TRIGGER filled AFTER INSERT OR UPDATE ON {table}"
                cluster.execute(f"CREATE {trigger} DEFERRABLE INITIALLY {when} {fill}", name)
                assert not client.append()
                assert http.get("/v1/decisions").is_success
                cluster.execute(f"DROP TRIGGER filled ON {table}", name)
                assert (client.retry(), client.status) == (True, 201)
        client.assert_nothing_lost(ledger)


@pytest.fixture
def relayed(tmp_path, cluster):
    """A ledger that reaches PostgreSQL through a relay."""
    with Relay(cluster.port) as relay:
        url = cluster.new_database().replace(f":{cluster.port}/", f":{relay.port}/")
        with closing(Ledger.create(tmp_path / "data", database=url)) as ledger:
            yield ledger, relay


@pytest.mark.parametrize("how", [Cut.BEFORE, Cut.AFTER], ids=lambda how: how.name.lower())
def test_postgresql_is_cut_off_at_the_commit_and_at_each_message_before_it(relayed, how):
    ledger, relay = relayed
    client = Client(ledger.http(ledger.token("host")).post)
    relay.cut(how, COMMIT)
    assert not client.append()
    assert (client.retry(), client.status) == (True, 201 if how is Cut.BEFORE else 200)
    for skip in count():
        cuts = relay.cuts
        relay.cut(how, skip=skip)
        client.append()
        relay.mend()
        assert client.retry()
        if relay.cuts == cuts:
            break
    assert relay.cuts > 8
    client.assert_nothing_lost(ledger)


def test_other_writes_survive_a_commit_whose_answer_the_network_loses(relayed):
    ledger, relay = relayed

    @contextmanager
    def cut_at_the_commit():
        relay.cut(Cut.AFTER, COMMIT)
        try:
            yield
        finally:
            relay.mend()

    plays = [*ACTS["evidence"], scenes.a_key_rotation]
    with Story(ledger, cut_at_the_commit) as story:
        for play in plays:
            play(story)
        assert relay.cuts == len(plays)
        story.assert_nothing_lost()


def test_a_commit_that_lands_after_its_retry_began_is_not_doubled(relayed):
    ledger, relay = relayed
    client = Client(ledger.http(ledger.token("host")).post)

    def is_waiting():
        with ledger.service.database.read() as connection:
            return connection.exec_driver_sql("SELECT 1 FROM pg_locks WHERE NOT granted").first()

    relay.cut(Cut.LATE, COMMIT)
    assert not client.append()
    with ThreadPoolExecutor(1) as pool:
        retry = pool.submit(client.retry)
        try:
            wait_until(lambda: retry.done() or is_waiting())
        finally:
            relay.release.set()
    assert (retry.result(), client.status) == (True, 200)
    client.assert_nothing_lost(ledger)


def test_a_client_is_cut_off_from_a_real_server_both_ways(served):
    ledger, server, direct = served
    with (
        Relay(server.port) as relay,
        httpx.Client(
            base_url=f"http://127.0.0.1:{relay.port}", headers=direct.headers, timeout=60
        ) as http,
    ):
        client = Client(http.post)
        for at in b"POST /", b'"decision"':  # in its head, and in its body
            for how, status in (Cut.BEFORE, 201), (Cut.AFTER, 200):
                relay.cut(how, at)
                assert not client.append()
                assert (client.retry(), client.status) == (True, status)
    client.assert_nothing_lost(ledger)
    assert "Traceback" not in server.log.read_text()
