import os
from contextlib import closing

import pytest
from hypothesis import settings

from tests.support.authority import OpenSslAuthority
from tests.support.cli import Cli
from tests.support.ledgers import Ledger
from tests.support.needs import need_program
from tests.support.postgres import Cluster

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
def tsa(tmp_path):
    need_program("openssl")
    with OpenSslAuthority(tmp_path / "tsa") as running:
        yield running


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)
