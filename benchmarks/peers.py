"""The two peers that install from the registries, each with durable commits."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import psycopg

from tests.support.postgres import Cluster, free_port, program
from tests.support.server import wait_until

_AUDIT_TABLE = """
CREATE TABLE audit (seq bigint PRIMARY KEY, body text NOT NULL, hash bytea NOT NULL);
CREATE FUNCTION chain() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE last audit;
BEGIN
  PERFORM pg_advisory_xact_lock(1);
  SELECT * INTO last FROM audit ORDER BY seq DESC LIMIT 1;
  NEW.seq := coalesce(last.seq, 0) + 1;
  NEW.hash := sha256(coalesce(last.hash, '') || convert_to(NEW.body, 'UTF8'));
  RETURN NEW;
END $$;
CREATE TRIGGER chain BEFORE INSERT ON audit FOR EACH ROW EXECUTE FUNCTION chain();
"""
_CHECK = """
SELECT count(*), bool_and(hash = sha256(previous || convert_to(body, 'UTF8')))
FROM (SELECT *, lag(hash, 1, ''::bytea) OVER (ORDER BY seq) AS previous FROM audit) AS chained
"""


class Trigger:
    """The usual home-made audit table: a PostgreSQL hash chain, driven by pgbench with no HTTP."""

    def __init__(self, cluster: Cluster, body: bytes) -> None:
        self._url = cluster.new_database()
        self._body = body.decode()
        with psycopg.connect(self._url) as connection:
            connection.execute(_AUDIT_TABLE)

    def appends(self, clients: int, batch: int, seconds: float) -> float:
        script = f"INSERT INTO audit (body) SELECT :body FROM generate_series(1, {batch});"
        seconds += clients / 50  # pgbench's clock runs while it connects, though its rate is net
        options = ["-n", "-M", "prepared", "-c", str(clients), "-T", str(round(seconds)), "-f", "-"]
        command = [program("pgbench"), *options, "-D", f"body={self._body}", self._url]
        ran = subprocess.run(command, input=script, capture_output=True, text=True, check=True)
        return batch * float(re.findall(r"tps = ([0-9.]+)", ran.stdout)[0])

    def fill(self, rows: int) -> None:
        insert = "INSERT INTO audit (body) SELECT %s FROM generate_series(1, %s)"
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(insert, [self._body, rows])
            connection.execute("VACUUM ANALYZE audit")

    def verified_per_second(self) -> float:
        with psycopg.connect(self._url) as connection:
            start = time.perf_counter()
            count, holds = connection.execute(_CHECK).fetchone()
            assert holds
            return count / (time.perf_counter() - start)


def eventsourcing(folder: Path) -> AbstractContextManager[int]:
    settings = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": f"{folder}/peer.db"}
    return under_uvicorn("benchmarks.eventsourcing_app:app", **settings)


@contextmanager
def under_uvicorn(app: str, **settings: str) -> Iterator[int]:
    """Yields its port. It has the options that `medledger serve` uses."""
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", app]
    command += ["--port", str(port), "--log-level", "warning", "--no-access-log"]
    command += ["--no-proxy-headers", "--no-server-header"]
    with subprocess.Popen(command, env=os.environ | settings) as process:
        try:
            wait_until(lambda: _listens(port))
            yield port
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
