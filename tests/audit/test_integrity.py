"""Step 1: whoever changes a bundle without the key is caught, and the place is named."""

import shutil
import subprocess
import zipfile
from contextlib import closing, contextmanager
from random import Random

import pytest

from medledger.ledger.proofs import tiles
from medledger.ledger.proofs.note import Signer
from medledger.ledger.proofs.tree import leaf_hash
from tests.support.forger import Forger
from tests.support.ledgers import START, Ledger, a_record
from tests.support.needs import need_program
from tests.support.second_verifier import second_verdict


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    with closing(Ledger.create(tmp_path_factory.mktemp("grown") / "data")) as ledger:
        ledger.evaluate(a_record())
        ledger.issue()
        ledger.anchor()
        ledger.decide(600)
        ledger.anchor()
        ledger.pristine = ledger.export(attachments=True)
        yield ledger


@pytest.fixture
def bundle(grown, tmp_path):
    return shutil.copytree(grown.pristine, tmp_path / "bundle")


@contextmanager
def editing(path):
    is_entries = "entries" in path.parts
    items = (
        tiles.unpack_entries(path.read_bytes()) if is_entries else path.read_bytes().splitlines()
    )
    yield items
    path.write_bytes((tiles.pack_entries if is_entries else tiles.pack_lines)(items))


def damage(ledger, bundle):
    report = ledger.audit(bundle)
    assert report["verdict"] == "failed" == second_verdict(bundle, ledger.trust())
    return [(p["first_seq"], p["last_seq"], p["detail"]) for p in report["problems"]]


def test_an_honest_bundle_verifies_as_a_folder_and_as_a_zip(grown, tmp_path):
    by_hand = shutil.make_archive(
        tmp_path / "hand", "zip", grown.pristine.parent, grown.pristine.name
    )
    for source in grown.pristine, grown.export("own.zip", attachments=True), tmp_path / by_hand:
        report = grown.audit(source, complete=True)
        assert (report["verdict"], report["size"]) == ("verified", grown.size)
        assert second_verdict(source, grown.trust()) == "verified"


def test_envelopes_stay_out_unless_asked_for_and_the_verdict_counts_them(grown):
    plain = grown.export()
    assert not any(b"simulated-scanner" in p.read_bytes() for p in plain.rglob("*") if p.is_file())
    report = grown.audit(plain)
    assert (report["verdict"], report["checks_lacking_input"]) == ("verified", 600)
    assert grown.audit(plain, complete=True)["verdict"] == "could not establish"


def test_a_changed_byte_in_any_file_fails_and_the_file_is_named(grown, bundle):
    rng, files = Random(2), sorted(path for path in bundle.rglob("*") if path.is_file())
    assert len(files) == 18
    for path in files:
        whole, name = path.read_bytes(), path.relative_to(bundle).as_posix()
        for at in {0, 1, len(whole) - 2, len(whole) - 1, *rng.choices(range(len(whole)), k=25)}:
            path.write_bytes(
                whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
            )
            report = grown.audit(bundle)
            assert report["verdict"] == "failed", (name, at)
            assert name in [problem["file"] for problem in report["problems"]], (name, at, report)
        assert second_verdict(bundle, grown.trust()) == "failed", name
        path.write_bytes(whole)


def test_a_missing_cut_emptied_or_lengthened_file_fails_and_is_named(grown, bundle):
    for path in sorted(path for path in bundle.rglob("*") if path.is_file()):
        whole, name = path.read_bytes(), path.relative_to(bundle).as_posix()
        for changed in None, b"", whole[:-1], whole + b"\n", whole + b"\0", whole * 2:
            path.unlink() if changed is None else path.write_bytes(changed)
            report = grown.audit(bundle)
            assert report["verdict"] == "failed", name
            assert name in [problem["file"] for problem in report["problems"]], (name, report)
        path.write_bytes(whole)


def test_a_changed_entry_is_named_alone(grown, bundle):
    with editing(bundle / "tile/entries/001") as entries:
        entries[44] = entries[44].replace(b'"seq":300', b'"seq":900')
    assert damage(grown, bundle) == [(300, 300, "changed")]


def test_every_removed_run_is_named_exactly(grown, bundle):
    last = grown.size - 1
    for number, run in (
        ("000", slice(0, 2)),
        ("001", slice(10, 15)),
        (f"002.p/{grown.size - 512}", slice(-3, None)),
    ):
        for folder in "tile/entries", "payloads":
            with editing(bundle / folder / number) as items:
                del items[run]
    assert damage(grown, bundle) == [
        (0, 1, "removed"),
        (266, 270, "removed"),
        (last - 2, last, "removed"),
    ]


def test_an_inserted_entry_is_named(grown, bundle):
    with editing(bundle / f"tile/entries/002.p/{grown.size - 512}") as entries:
        entries.insert(5, entries[0].replace(b"512", b"517"))
    assert damage(grown, bundle) == [(517, 517, "preceded by an inserted entry")]


def test_reordered_entries_and_payloads_are_named(grown, bundle):
    for path in "tile/entries/001", "payloads/000":
        with editing(bundle / path) as items:
            items[20], items[21] = items[21], items[20]
    assert sorted(damage(grown, bundle)) == [
        (20, 21, "payload lines were added or reordered"),
        (276, 277, "out of order"),
    ]


def test_an_entry_changed_along_with_its_tile_is_named_by_the_chain(grown, bundle):
    with editing(bundle / "tile/entries/001") as entries:
        entries[44] = entries[44].replace(b'"actor":"', b'"actor":"x')
    (bundle / "tile/0/001").write_bytes(b"".join(map(leaf_hash, entries)))
    assert (300, 301, "the later does not link to the earlier") in damage(grown, bundle)


@pytest.mark.parametrize(
    "path", ["anchors/99.tsr", "tile/0/003", "tile/entries/000.p/3", "payloads/x"]
)
def test_a_planted_file_is_named(grown, bundle, path):
    (bundle / "tile/.DS_Store").write_bytes(b"litter")
    (bundle / "cover letter.txt").write_text("not part of the log")
    if not (bundle / path).parent.exists():
        (bundle / path).parent.mkdir()
    (bundle / path).write_bytes(b"planted")
    assert [problem["file"] for problem in grown.audit(bundle)["problems"]] == [path]


def test_a_byte_changed_inside_a_zip_fails(grown):
    archive = grown.export("damaged.zip")
    with zipfile.ZipFile(archive) as opened:
        at = opened.getinfo("payloads/001").header_offset + 500
    whole = bytearray(archive.read_bytes())
    whole[at] ^= 1
    archive.write_bytes(whole)
    assert [found[:2] for found in damage(grown, archive)] == [(256, 511)]


def test_trust_comes_from_the_auditor_alone(grown, bundle, tmp_path):
    impostor = Signer(grown.service.key.name, bytes(32)).verifier
    assert grown.audit(bundle, key=impostor)["verdict"] == "failed"
    assert grown.audit(bundle, key=None)["verdict"] == "could not establish"
    assert grown.audit(bundle, roots=[])["verdict"] == "could not establish"
    with closing(Ledger.create(tmp_path / "other")) as other:
        assert grown.audit(bundle, roots=other.trust().roots)["verdict"] == "could not establish"


def test_what_is_no_bundle_is_unreadable_and_not_wrong(grown, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.zip").write_text("hello")
    (tmp_path / "list.json").write_text("[]")
    for name in "absent", "empty", "text.zip", "list.json":
        assert grown.audit(tmp_path / name)["verdict"] == "could not establish"


def test_a_false_size_is_refused_at_once(grown, bundle):
    note = (bundle / "checkpoint").read_text().replace(f"\n{grown.size}\n", f"\n{10**18}\n")
    (bundle / "checkpoint").write_text(note)
    assert "which the bundle does not hold" in damage(grown, bundle)[0][2]


def test_openssl_accepts_the_exported_anchors(grown):
    replies = sorted(grown.pristine.glob("anchors/*.tsr"))
    assert len(replies) == 2
    for reply in replies:
        command = [need_program("openssl"), "ts", "-verify", "-in", reply]
        command += ["-data", reply.with_suffix(".checkpoint"), "-CAfile", grown.folder.builtin_root]
        assert subprocess.run(command, capture_output=True).stdout.strip() == b"Verification: OK"


def test_three_levels_of_tiles_verify_and_each_is_checked(lite, tmp_path):
    forger = Forger(lite)
    forger.copy(lite.events())
    for _ in range(66_000):
        forger.add("decision.recorded", {}, START)
    forger.anchor(START)
    bundle = forger.bundle(tmp_path / "tall")
    assert lite.audit(bundle, last_step=2)["verdict"] == "verified"
    assert second_verdict(bundle, lite.trust()) == "verified"
    for name, span in ("tile/2/000.p/1", (0, 65_535)), ("tile/1/000", (0, 255)):
        whole = (bundle / name).read_bytes()
        (bundle / name).write_bytes(bytes(32) + whole[32:])
        assert [found[:2] for found in damage(lite, bundle)] == [span]
        (bundle / name).write_bytes(whole)
