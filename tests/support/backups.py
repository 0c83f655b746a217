"""Backing a ledger's database up, and putting it back under the running service."""

import sqlite3
import subprocess
from contextlib import closing
from itertools import count
from pathlib import Path

from tests.support.postgres import program

_numbers = count()


def back_up(ledger):
    url, path = ledger.service.database.url, ledger.folder.path.parent / f"backup-{next(_numbers)}"
    if url.get_backend_name() == "sqlite":
        _copy(url.database, path)
    else:
        subprocess.run([program("pg_dump"), "--clean", "-f", path, _plain(url)], check=True)
    return path, ledger.folder.last_checkpoint.read_bytes()


def restore(ledger, backup, *, with_guard=False):
    """`with_guard`, the whole data folder goes back, and the ledger cannot know by itself."""
    url, (path, guard) = ledger.service.database.url, backup
    if url.get_backend_name() == "sqlite":
        _copy(path, url.database)
    else:
        load = [program("psql"), "-q", "-v", "ON_ERROR_STOP=1", "-f", path, _plain(url)]
        subprocess.run(load, check=True, capture_output=True)
    if with_guard:
        ledger.folder.last_checkpoint.write_bytes(guard)
        # As a restart would, but hosts keep their link to this service.
        ledger.service.restore_guard.__init__(
            ledger.folder.last_checkpoint, ledger.folder.shown_checkpoint
        )


def _copy(source, target):
    with closing(sqlite3.connect(Path(source))) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


def _plain(url):
    return url.set(drivername="postgresql").render_as_string(hide_password=False)
