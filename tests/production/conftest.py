from contextlib import closing

import pytest

from medledger.ledger.clock import Clock
from tests.support.ledgers import Ledger
from tests.support.postgres import Cluster, make_roles


@pytest.fixture
def real(tmp_path):
    """A ledger on SQLite and the real clock."""
    with closing(Ledger.create(tmp_path / "data", Clock())) as ledger:
        yield ledger


@pytest.fixture
def shared(tmp_path, cluster):
    """A ledger on PostgreSQL and the real clock, for replicas to share."""
    with closing(
        Ledger.create(tmp_path / "data", Clock(), database=cluster.new_database())
    ) as made:
        yield made


@pytest.fixture
def with_roles():
    """A cluster with the runbook's two roles and their empty database."""
    with Cluster() as running:
        make_roles(running.url())
        yield running
