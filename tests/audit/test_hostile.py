"""A bundle from someone who means harm gets a refusal, and costs little memory."""

import os
import re
import shutil
import stat
import subprocess
import sys
import zipfile

import pytest

from tests.support.second_verifier import second_verdict


@pytest.fixture
def bundle(lite):
    lite.decide(256)
    lite.anchor()
    return lite.export()


def zipped(bundle, *extra):
    archive = shutil.make_archive(bundle, "zip", bundle)
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as opened:
        for name, data, *method in extra:
            opened.writestr(name, data, *method)
    return bundle.with_suffix(".zip")


def refusal(ledger, source):
    report = ledger.audit(source)
    assert report["verdict"] == "could not establish"
    return report["problems"][0]["detail"]


@pytest.mark.parametrize("name", ["../outside", "tile/../../outside", "/outside", "..\\outside"])
def test_a_path_that_climbs_out_is_refused(lite, bundle, name):
    archive = zipped(bundle, (name, b"x"))
    assert "climbs out" in refusal(lite, archive)
    assert second_verdict(archive, lite.trust()) == "could not establish"


@pytest.mark.parametrize("name", ["checkpoint", "payloads"])
def test_a_link_is_refused_even_if_it_leads_to_the_right_bytes(lite, bundle, tmp_path, name):
    (bundle / name).symlink_to((bundle / name).rename(tmp_path / "moved"))
    assert "is a link" in refusal(lite, bundle)
    assert second_verdict(bundle, lite.trust()) == "could not establish"


def test_a_link_in_a_zip_a_pipe_and_a_twin_are_refused(lite, bundle):
    link = zipfile.ZipInfo("note")
    link.external_attr = stat.S_IFLNK << 16
    assert "holds a link" in refusal(lite, zipped(bundle, (link, b"checkpoint")))
    assert "another method" in refusal(lite, zipped(bundle, ("note", b"x", zipfile.ZIP_BZIP2)))
    with pytest.warns(UserWarning, match="Duplicate"):
        assert "two files" in refusal(lite, zipped(bundle, ("checkpoint", b"x")))
    for twin in "./checkpoint", "tile//entries/000", "Checkpoint":
        assert "two files" in refusal(lite, zipped(bundle, (twin, b"x")))
    assert lite.audit(zipped(bundle, ("./anchors/9.tsr", b"x")))["verdict"] == "failed"
    os.mkfifo(bundle / "pipe")
    assert "not a plain file" in refusal(lite, bundle)


def test_a_zip_of_countless_files_is_refused_before_they_are_listed(lite, bundle):
    names = ((f"{number}/{'x' * 60_000}", b"") for number in range(300))
    assert "too many files" in refusal(lite, zipped(bundle, *names))


@pytest.mark.parametrize(("padding", "cause"), [(0, "times its size"), (3 << 20, "over 32 MiB")])
def test_a_zip_bomb_is_refused_in_little_memory(lite, bundle, padding, cause):
    (bundle / "payloads/000").unlink()
    archive = zipped(bundle, ("payloads/000", bytes(250 << 20)), ("pad", os.urandom(padding)))
    script = (
        "import atexit, sys; from medledger.api.cli.main import main;"
        "status = lambda: print(open('/proc/self/status').read(), file=sys.stderr);"
        "sys.platform == 'linux' and atexit.register(status); main()"
    )
    command = [sys.executable, "-c", script, "verify", archive, "--key", lite.folder.verifier_key]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, cause in ran.stdout) == (2, True)
    assert sys.platform != "linux" or int(re.search(r"VmHWM:\s*(\d+)", ran.stderr)[1]) < 200_000
