"""A throw-away PostgreSQL cluster on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.needs import need_program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    return need_program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


class Cluster:
    def __enter__(self):
        initdb = program("initdb")
        self.port, self._names = free_port(), itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="medledger-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(initdb, "-D", "db", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.control("start")
        return self

    def __exit__(self, *_):
        self.control("stop")
        shutil.rmtree(self._folder)

    def control(self, action):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -N 600"
        self._run(
            program("pg_ctl"), action, "-wD", "db", "-m", "immediate", "-l", "log", "-o", options
        )

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def execute(self, statement, name="postgres"):
        import psycopg

        with psycopg.connect(self.url(name), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"ledger{next(self._names)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, *command):
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, capture_output=True)
