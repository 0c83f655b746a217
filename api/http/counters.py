"""The folder in which a server's processes keep their metrics."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from medledger.ledger import disk

_PREFIX = "medledger-metrics-"


@contextmanager
def counters_folder() -> Iterator[str]:
    """A server that is killed cannot remove its own, so the next to start does."""
    for left in Path(gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # another server is removing it
            is_ours = left.lstat().st_uid == os.getuid() and (left / "in-use").is_file()
            if is_ours and (free := disk.lock(left / "in-use")):
                free.close()
                shutil.rmtree(left)
    with TemporaryDirectory(prefix=_PREFIX) as folder, disk.locked(lock := Path(folder, "lock")):
        lock.rename(lock.with_name("in-use"))  # only once it is held, or it would look abandoned
        yield folder
