"""Faults that other ledgers shipped, and that no other test here would catch."""

import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import permutations
from pathlib import Path

import pytest
from asn1crypto import tsp
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from medledger.anchors import builtin
from medledger.anchors.authority import Question
from medledger.anchors.token import TokenError, read_roots, verify_reply
from medledger.audit.held import Held, held_in
from medledger.audit.trust import Trust
from medledger.audit.verify import verify
from medledger.ledger import tables
from medledger.ledger.clock import Clock, SimulatedClock
from medledger.ledger.events import Drafts
from medledger.ledger.proofs import ProofError, decode_b64
from medledger.ledger.proofs.note import Checkpoint, VerifierKey
from medledger.ledger.proofs.receipt import check_receipt
from medledger.ledger.proofs.tree import check_consistency
from medledger.ledger.store import Store
from medledger.projections import rebuild, totals
from medledger.projections.tables import PROJECTIONS
from medledger.schemas.events import EVENTS, RULES_VERSION
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.service import access, handover, reading
from medledger.service.authorities import choose
from medledger.service.core import Service
from medledger.service.demo.samples import generation, heldout_result
from medledger.service.folder import Folder
from medledger.service.scrub import scrub
from medledger.standards.instants import DAY, to_datetime
from tests.support import story as scenes
from tests.support.authority import OpenSslAuthority
from tests.support.doctoring import doctored, rows_of, stored_tables
from tests.support.forger import Forger
from tests.support.ledgers import ADMIN, START, Ledger, a_record
from tests.support.needs import ROOT
from tests.support.postgres import Cluster
from tests.support.results import boards
from tests.support.second_verifier import second_verdict
from tests.support.server import Server, wait_until
from tests.support.story import ACTS, Story

FROZEN = ROOT / "tests/frozen"
TILE = 256 << 6 | 8  # the id of the hash over the first 256 entries


def served(ledger):
    """All that the ledger hands out as evidence: a bundle, and receipts from all over the tree."""
    bundle = ledger.export(attachments=True)
    files = {p.relative_to(bundle): p.read_bytes() for p in bundle.rglob("*") if p.is_file()}
    return files, [ledger.receipt(seq) for seq in range(0, ledger.size, 15)]


def outcome_of(ledger, trust, honest):
    """The ranges that the verifier names; or else what became of the evidence."""
    try:
        report = verify(ledger.export(attachments=True), trust).document()
        if report["verdict"] == "failed":
            return [(one["first_seq"], one["last_seq"]) for one in report["problems"]]
        files, receipts = served(ledger)
        for receipt in receipts:
            check_receipt(receipt, trust.key)
    except (RefusalError, ProofError):
        return "refused"
    return "harmless" if (files, receipts) == honest else "unnoticed"


@pytest.mark.parametrize(
    "names", [sorted({*tables.LOG.tables} - {"head"}), ["head"]], ids=["body", "head"]
)
def test_each_column_of_the_log_changed_in_turn_is_caught_or_changes_no_evidence(ledger, names):
    """Some only keep the books, such as a count of erasures, and no answer rests on them."""
    database, trust = ledger.service.database, ledger.trust()
    handover.rotate(ledger.service, ADMIN)
    ledger.decide(260)
    seq = ledger.decide()["seq"]
    ledger.anchor()
    honest, stored = served(ledger), stored_tables(database)
    if database.is_sqlite:  # which has no failover, and so no row there
        names = [name for name in names if name != "timelines"]
    for column in (column for name in names for column in stored[name].columns):
        rows = rows_of(database, column.table)
        (row,) = [
            one for one in rows if one.get("first_seq", seq) == seq and one.get("id", TILE) == TILE
        ]
        with doctored(database, [(column, row)]):
            found = outcome_of(ledger, trust, honest)
        assert found != "unnoticed", column
        if column.name in ("first_seq", "lines"):
            # A changed entry shows as a broken link between itself and the next.
            assert {(seq, seq), (seq, seq + 1)} & set(found), (column, found)
        elif column.name in ("id", "hash", "base", "checkpoint", "rotations"):
            assert found != "harmless", column
    assert outcome_of(ledger, trust, honest) == "harmless"


def test_each_column_of_each_projection_changed_in_turn_is_named(ledger, monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_SIZE", 16)
    database = ledger.service.database
    fill_every_projection(ledger)
    stored = [table for name, table in stored_tables(database).items() if name in PROJECTIONS]
    last = {table: rows_of(database, table)[-1:] for table in stored}
    assert [table.name for table in stored if not last[table]] == []
    for nth in range(max(len(table.columns) for table in stored)):  # one of every table at once
        cells = [(one.columns[nth], *last[one]) for one in stored if nth < len(one.columns)]
        with doctored(database, cells):
            named = [found.partition(":")[0] for found in rebuild.check(database)["differences"]]
        assert sorted(named) == sorted(column.table.name for column, _ in cells)
    assert rebuild.check(database)["equal"]


def fill_every_projection(ledger):
    ledger.register()
    ledger.state("generation.sealed", generation("g"))
    ledger.state("heldout.scored", heldout_result("m", "g", 0.5, START))
    with Story(ledger, nullcontext) as story:
        for play in *ACTS["evidence"], scenes.an_anchor, scenes.an_erasure, scenes.a_recovery:
            play(story)
    ledger.do(access.confirm_tokens({"name_or_id": "ward"}))
    ledger.do(access.revoke_tokens({"name_or_id": "ward"}))
    ledger.decide(48 - ledger.size % 16)  # to the end of a block, where retry keys are indexed
    ledger.decide()
    ledger.evaluate(a_record() | {"split_origin": "not the task's"})  # a finding


def test_the_scrub_finds_a_flipped_bit_in_any_stored_hash(lite):
    """Each of them goes into receipts, though only some go into a bundle."""
    lite.decide(300)
    database, missed = lite.service.database, []
    nodes = stored_tables(database)["tree_nodes"]
    for row in rows_of(database, nodes):
        with doctored(database, [(nodes.c.hash, row)]):
            missed += [] if scrub(lite.service)["damage"] else [row["id"]]
    assert missed == []
    assert scrub(lite.service)["damage"] == []


def test_a_server_scrubs_by_itself_and_reports_a_flipped_bit(tmp_path):
    with (
        closing(Ledger.create(tmp_path / "data", Clock())) as ledger,
        Server(ledger.folder.path, MEDLEDGER_SCRUB__INTERVAL="0.2s") as server,
        server.client() as client,
    ):
        seq, database = ledger.decide()["seq"], ledger.service.database
        wait_until(lambda: client.get("/healthz").json()["last_scrub_utc"])
        payloads = stored_tables(database)["payloads"]
        (row,) = [one for one in rows_of(database, payloads) if one["first_seq"] == seq]
        with doctored(database, [(payloads.c.lines, row)]):
            (problem,) = wait_until(lambda: client.get("/healthz").json()["problems"])
    assert f"entry {seq} " in problem


def test_a_first_look_says_that_it_had_no_earlier_checkpoint(lite):
    def says_so(**trust):
        report = lite.audit(**trust)
        assert report["verdict"] == "verified"
        said = any("no earlier checkpoint" in limit for limit in report["not_established"])
        return said, report["steps"][2]["outcome"]

    kept = Held("kept", lite.checkpoint)
    lite.anchor()
    assert says_so() == (True, "not run")
    assert says_so(since=[kept]) == (False, "verified")
    with pytest.raises(InvalidError, match="from"):
        reading.consistency(lite.service, 0)


def test_proofs_hold_though_a_commit_lands_between_any_two_of_their_reads(ledger):
    """The race is forced: a real one would seldom fall just there."""
    key, seq, landed = ledger.service.key, ledger.decide(40)["seq"], []
    old, reader = Checkpoint.open(ledger.checkpoint, key), threading.current_thread()
    ledger.decide(40)

    def after_an_append(read):
        def raced(*arguments, **options):
            if threading.current_thread() is reader:
                landed.append(ledger.decide(17))
            return read(*arguments, **options)

        return raced

    with pytest.MonkeyPatch.context() as patch:
        for name in "lines", "nodes":
            patch.setattr(Store, name, after_an_append(getattr(Store, name)))
        receipt = reading.entry(ledger.service, ADMIN, seq, None)["receipt"]
        answer = reading.consistency(ledger.service, old.size)
    assert len(landed) > 4
    assert check_receipt(receipt, key)[0].seq == seq
    new, proof = Checkpoint.open(answer["checkpoint"], key), list(map(decode_b64, answer["proof"]))
    check_consistency(old.size, old.root, new.size, new.root, proof)


@pytest.mark.parametrize("frozen", sorted(FROZEN.glob("bundle-*")), ids=lambda path: path.name)
def test_a_frozen_bundle_still_verifies_by_both_verifiers(frozen, cli, tmp_path):
    """Add a folder for each release, and never make an old one anew."""
    bundle = Path(shutil.copy(frozen / "bundle.zip", tmp_path))
    trust = ["--key", frozen / "log.vkey", "--tsa-root", frozen / "root.pem"]
    report = cli("verify", bundle, *trust, "--since", frozen / "receipt.json", "--json").json
    assert (report["verdict"], report["problems"]) == ("verified", [])
    cli("verify", frozen / "receipt.json", *trust)
    key = VerifierKey.parse((frozen / "log.vkey").read_text().strip())
    terms = Trust(key=key, roots=read_roots(frozen / "root.pem"), at=Clock().now())
    assert second_verdict(bundle, terms) == "verified"


@contextmanager
def pausing(ledger, monkeypatch):
    """Its next transaction does all its work, and then waits short of the commit."""
    write, paused, go_on = ledger.service.database.write, threading.Event(), threading.Event()

    @contextmanager
    def slow(**how):
        with write(**how) as connection:
            yield connection
            paused.set()
            go_on.wait()

    monkeypatch.setattr(ledger.service.database, "write", slow)
    try:
        yield paused
    finally:
        go_on.set()


def test_no_writer_overtakes_one_that_is_paused_before_its_commit(ledger, monkeypatch):
    ledger.register()
    size = ledger.size
    with closing(ledger.another_process()) as other, ThreadPoolExecutor(2) as pool:
        with pausing(ledger, monkeypatch) as paused:
            slow = pool.submit(ledger.evaluate, a_record("slow"))
            wait_until(paused.is_set)
            quick = pool.submit(other.evaluate, a_record("quick"))
            wait([quick], 0.3)  # its chance to overtake; a slow machine can only deny it that
            assert (quick.done(), other.size, boards(other)) == (False, size, [])
            assert rebuild.check(other.service.database)["equal"]
        assert [slow.result()["seq"], quick.result()["seq"]] == [size, size + 1]
    assert {row["model_id"] for row in boards(ledger)[0]["rows"]} == {"slow", "quick"}
    assert rebuild.check(ledger.service.database)["equal"]


def test_rollbacks_an_idle_transaction_and_a_restart_leave_no_gap_and_stall_nothing(ledger):
    def rolled_back(writer):
        writer.record("log.exported", {"attachments": False})
        writer.turn.seal()  # so that its rows are in the database when it is undone
        raise RuntimeError("undone")

    seqs, size = [], ledger.size
    with closing(ledger.another_process()) as other, other.service.read() as idle:
        assert idle.size == size
        for turn in range(6):
            with pytest.raises(RuntimeError, match="undone"):
                (ledger, other)[turn % 2].do(rolled_back)
            if turn == 3:
                ledger.restart()
            seqs.append(ledger.evaluate(a_record(f"m{turn}"))["seq"])
            assert len(boards(ledger)[0]["rows"]) == len(seqs)
    assert seqs == list(range(size, size + 6))
    assert [event.seq for event in ledger.events()] == list(range(size + 6))
    assert rebuild.check(ledger.service.database)["equal"]


def test_the_scheduler_resumes_after_postgresql_was_down_and_health_shows_the_lag(tmp_path, tsa):
    settings = {"MEDLEDGER_EXPIRY__INTERVAL": "0.2s", "MEDLEDGER_ANCHORING__URGENT": "0.4s"}
    answer, lets_through = tsa.behave, threading.Event()
    tsa.behave = lambda out, asked: lets_through.wait() and answer(out, asked)
    with Cluster() as cluster:
        plan = {"database": cluster.url(), "authorities": choose([tsa.url], [tsa.root])}
        Ledger.create(tmp_path / "data", Clock(), **plan).close()
        settings["MEDLEDGER_ANCHORING__DEADLINE"] = "5m"
        with Server(tmp_path / "data", **settings) as server, server.client() as client:

            def waiting():
                found = client.get("/healthz")
                return found.json()["authorities"][0]["entries_waiting"] if found.is_success else -1

            try:
                wait_until(lambda: tsa.requests)
                cluster.control("stop")
                try:
                    assert client.get("/healthz").status_code == 503
                    wait_until(lambda: "a job must wait" in server.log.read_text())
                finally:
                    cluster.control("start")
                wait_until(lambda: waiting() > 0)
            finally:
                lets_through.set()
            with closing(Ledger(Service.open(Folder(tmp_path / "data")))) as ledger:
                ledger.issue(days=1 / 86_400)
                wait_until(lambda: ledger.events("passport.expired"))
                wait_until(lambda: waiting() == 0)
                assert ledger.audit()["verdict"] == "verified"


def test_an_event_of_an_unknown_type_stops_a_rebuild_by_name_and_keeps_the_old_rows(lite, cli):
    lite.evaluate(a_record())
    with pytest.MonkeyPatch.context() as later_release:
        later_release.setitem(EVENTS, "thing.invented", EVENTS["log.exported"])
        invented = Drafts("thing.invented", [{}])
        seq = lite.service.run(ADMIN, lambda writer: writer.turn.append(writer.actor, invented))
    for options in [], ["--check"]:
        said = cli("rebuild", "--data", lite.folder.path, *options, status=1).err
        assert f"entry {seq} is a thing.invented" in said
    assert boards(lite)[0]["rows"]
    lite.anchor()
    report = lite.audit()
    assert report["verdict"] == "could not establish"
    assert [(p["first_seq"], p["detail"]) for p in report["problems"]] == [
        (seq, "thing.invented is newer than this verifier")
    ]


def test_a_newer_format_is_named_by_the_verifier_and_is_no_failure(lite, tmp_path):
    (forger := Forger(lite)).copy(lite.events())
    forger.add("log.exported", {"attachments": False}, START, v=2)
    forger.anchor(START)
    report = lite.audit(forger.bundle(tmp_path / "newer"))
    assert report["verdict"] == "could not establish"
    assert [(p["first_seq"], p["detail"]) for p in report["problems"]] == [
        (lite.size, "the format is newer than this verifier")
    ]


@pytest.fixture
def under_newer_rules(tmp_path):
    with pytest.MonkeyPatch.context() as later_release:
        for name, module in list(sys.modules.items()):
            if name.startswith("medledger.") and "RULES_VERSION" in vars(module):
                later_release.setattr(module, "RULES_VERSION", RULES_VERSION + 1)
        ledger = Ledger.create(tmp_path / "data")
        ledger.anchor()
    with closing(ledger):
        yield ledger


def test_newer_rules_are_named_by_the_verifier_and_are_no_failure(under_newer_rules):
    report = under_newer_rules.audit()
    assert report["verdict"] == "could not establish"
    assert f"rules version {RULES_VERSION + 1}" in report["problems"][0]["detail"]


def test_newer_rules_stop_a_rebuild_by_name(under_newer_rules):
    with pytest.raises(RefusalError, match=f"rules version {RULES_VERSION + 1}"):
        rebuild.rebuild(under_newer_rules.service.database)


def test_logs_that_end_just_before_at_and_just_after_a_rotation_verify(lite):
    first, bundles, heads = lite.service.key, [], []
    for step in lite.anchor, partial(handover.rotate, lite.service, ADMIN), lite.decide:
        step()
        bundles.append(lite.export())
        heads.append(held_in("receipt", lite.receipt(lite.size - 1)))
    (rotation,) = lite.events("key.rotated")
    assert lite.size == rotation.seq + 2
    for count, bundle in enumerate(bundles, 1):
        assert lite.audit(bundle, key=first, since=heads[:count])["verdict"] == "verified"
        assert second_verdict(bundle, lite.trust(key=first)) == "verified"


def _reissue(folder, start, end):
    """The authority's two certificates, valid for that time instead."""
    key = serialization.load_pem_private_key((folder / "root.key").read_bytes(), None)
    for path in folder / "root.pem", folder / "signer.pem":
        old = x509.load_pem_x509_certificate(path.read_bytes())
        named = old.issuer, old.subject, old.public_key(), old.serial_number
        new = x509.CertificateBuilder(*named, start, end, list(old.extensions))
        pem = new.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        path.write_bytes(pem)


def test_anchors_verify_ten_years_after_their_authoritys_certificates_expired(tmp_path, tsa, cli):
    """The ledger is put in the past, so that no library's own look at the clock goes unseen."""
    then, folder = Clock().now() - 3660 * DAY, tsa.root.parent
    _reissue(folder, to_datetime(then - DAY), to_datetime(then + DAY))
    clock, plan = SimulatedClock(then), {"authorities": choose([tsa.url], [tsa.root])}
    tsa.behave = lambda out, asked: out.answer(builtin.answer(folder, clock, asked))
    with closing(Ledger.create(tmp_path / "data", clock, **plan)) as ledger:
        ledger.decide()
        assert ledger.anchor()[0]["outcome"] == "anchored"
        bundle, trust = ledger.export(), ["--key", ledger.folder.verifier_key]
        report = cli("verify", bundle, *trust, "--tsa-root", tsa.root, "--json").json
        assert (report["verdict"], report["anchors"]["trusted"]) == ("verified", 1)
        assert second_verdict(bundle, ledger.trust(at=Clock().now())) == "verified"
        clock.sleep(2 * DAY)  # but what it stamps once they have expired does not count
        assert ledger.anchor()[0]["outcome"] == "failed"


def _with_certificates(reply, certificates):
    """In just this order, though DER would sort them. No signature covers them."""
    parsed = tsp.TimeStampResp.load(reply)
    parsed["time_stamp_token"]["content"]["certificates"] = certificates
    whole, each = parsed.dump(), [one.dump() for one in certificates]
    start = min(map(whole.index, each))
    return whole[:start] + b"".join(each) + whole[start + sum(map(len, each)) :]


def test_the_signer_is_found_among_reordered_extra_and_foreign_certificates(tsa, tmp_path):
    question, stranger = Question.about("text"), OpenSslAuthority(tmp_path / "stranger")
    (root, signer), (foreign_root, namesake) = (
        [*read_roots(one.root), *read_roots(one.root.with_name("signer.pem"))]
        for one in (tsa, stranger)
    )
    own, foreign = tsa.reply_to(question.encode()), stranger.reply_to(question.encode())
    honest = verify_reply(own, question.digest, [root])
    for order in permutations([signer, root, namesake, foreign_root]):
        assert verify_reply(_with_certificates(own, order), question.digest, [root]) == honest
        with pytest.raises(TokenError, match="no given root vouches"):
            verify_reply(_with_certificates(foreign, order), question.digest, [root])
    with pytest.raises(TokenError, match="signer is unknown"):
        verify_reply(_with_certificates(own, [namesake, root]), question.digest, [root])
