"""Writes a new folder of frozen files: `python -m tests.frozen.freeze tests/frozen/NAME`.

Run it when a release changes a stored format. A folder that was released is never written again.
The ledger is the demo's, and so simulated. Its keys sign for nothing else.
"""

import gzip
import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from medledger.api.http.inprocess import InProcess
from medledger.ledger.clock import Clock, SimulatedClock
from medledger.service import backups, copying, handover, recovery, webhooks
from medledger.service.demo import history
from medledger.service.folder import Folder
from medledger.standards.instants import format_instant
from tests.support import backups as dumps
from tests.support.ledgers import ADMIN, Ledger, a_record, a_submission
from tests.support.postgres import Cluster, program

QUESTIONS = (
    "/v1/leaderboards",
    "/v1/passports",
    "/v1/decisions/counts?by=host,action,replay",
    "/v1/surgeval/leaderboards",
    "/v1/qualifications",
    "/v1/erasures",
    "/v1/hosts",
    "/v1/webhooks",
)


def go_on(ledger):
    """What the demo lacks: an erasure, a rotation, a recovery, a webhook and a retry key."""
    ledger.erase("payload", ledger.evaluate(a_record(when=ledger.clock.now()))["seq"])
    handover.rotate(ledger.service, ADMIN)
    ledger.anchor()
    first_key, before = str(ledger.service.key), dumps.back_up(ledger)
    ledger.decide()
    dumps.restore(ledger, before)
    recovery.recover(ledger.service, ADMIN, None, "a simulated restore", None)
    ledger.do(webhooks.add({"name": "pager", "url": "http://127.0.0.1:1/"}))
    token, body = ledger.token("admin", "frozen"), a_submission(ledger.clock.now(), policy="é\0😀")
    receipt = ledger.decide(body, "frozen", ledger.service.authenticate(token))["receipt"]
    ledger.anchor()
    return {"key": first_key, "token": token, "body": body, "receipt": receipt}


def freeze(out, scratch):
    out.mkdir()
    history.build(Folder(scratch / "data"), 40, lambda *_: None, InProcess)
    with closing(Ledger.open(scratch / "data", SimulatedClock(Clock().now()))) as ledger:
        kept = go_on(ledger) | {"at": format_instant(ledger.clock.now())}
        kept["answers"] = {path: ledger.http(kept["token"]).get(path).json() for path in QUESTIONS}
        (out / "kept.json").write_text(json.dumps(kept, sort_keys=True) + "\n")
        shutil.move(ledger.export("bundle.zip", attachments=True), out)
        shutil.copy(ledger.folder.builtin_root, out)
        backups.back_up(ledger.service, scratch / "backup")
        manifest = scratch / "backup/backup.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"source": "/frozen"}))
        ledger.restart()
        shutil.make_archive(out / "backup", "xztar", scratch / "backup")
        shutil.make_archive(out / "sqlite", "xztar", scratch / "data")
        with Cluster() as cluster:
            copying.move(ledger.folder, cluster.url(), None)
            dump = subprocess.check_output([program("pg_dump"), "--no-owner", cluster.url()])
        # An older psql does not know these lines.
        dump = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)
        (out / "postgresql.sql.gz").write_bytes(gzip.compress(dump))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        freeze(Path(sys.argv[1]).absolute(), Path(folder))
