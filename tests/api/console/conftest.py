from contextlib import closing

import pytest

from medledger.projections import totals
from tests.support.console import tell
from tests.support.ledgers import Ledger


@pytest.fixture
def told(ledger, monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_SIZE", 32)
    ledger.at = tell(ledger)
    return ledger


@pytest.fixture
def story(tmp_path):
    """The same on SQLite alone."""
    with closing(Ledger.create(tmp_path / "data")) as ledger:
        ledger.at = tell(ledger)
        yield ledger
