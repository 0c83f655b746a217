import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from medledger.ledger.clock import Clock
from tests.support.authority import OpenSslAuthority
from tests.support.cli import Cli
from tests.support.ledgers import Ledger
from tests.support.needs import need_program
from tests.support.postgres import Cluster
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in os.environ:
        if name.startswith("MEDLEDGER_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    if request.param == "sqlite":
        return "sqlite:///ledger.db"
    return request.getfixturevalue("cluster").new_database()


@pytest.fixture
def ledger(tmp_path, database):
    """A new ledger on a simulated clock, once on each database."""
    with closing(Ledger.create(tmp_path / "data", database=database)) as made:
        yield made


@pytest.fixture
def lite(tmp_path):
    """The same on SQLite alone, for what no database has a part in."""
    with closing(Ledger.create(tmp_path / "data")) as made:
        yield made


@pytest.fixture
def live(tmp_path, database):
    """On the real clock, so that a server can open it."""
    with closing(Ledger.create(tmp_path / "data", Clock(), database=database)) as made:
        yield made


@pytest.fixture
def tsa(tmp_path):
    need_program("openssl")
    with OpenSslAuthority(tmp_path / "tsa") as running:
        yield running


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


@pytest.fixture(params=["local", "remote"])
def run(request, cli, monkeypatch):
    """The command line on a new ledger, once through its folder and once through a server."""
    cli("init")
    if request.param == "local":
        yield cli
        return
    monkeypatch.setenv("MEDLEDGER_TOKEN", cli("token", "create", "me", "--role", "admin").out)
    with Server(Path("medledger-data").absolute()) as server:
        yield lambda *given, **more: cli(*given, "--url", server.url, **more)
