"""A throw-away PostgreSQL cluster on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.needs import ROOT, need_program


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    return need_program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


def private_folder():
    """A folder, and the user to run PostgreSQL as, since it refuses to run as root."""
    folder = Path(tempfile.mkdtemp(prefix="medledger-postgres-"))
    user = "postgres" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    return folder, user


def make_roles(url):
    """As the runbook has it. Both passwords are `secret`."""
    passwords = {"OWNER_PASSWORD": "secret", "SERVICE_PASSWORD": "secret"}
    load = [program("psql"), "-qv", "ON_ERROR_STOP=1", "-f", ROOT / "deploy/roles.sql", url]
    subprocess.run(load, env=os.environ | passwords, check=True, capture_output=True)


def as_role(role, *ports):
    servers = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://{role}:secret@{servers}/medledger"


class Cluster:
    def __init__(self, standby_of=None):
        self._primary = standby_of

    def __enter__(self):
        initdb = program("initdb")
        self.port, self._names = free_port(), itertools.count()
        self._folder, self._user = private_folder()
        if self._primary:
            copy = ["-d", self._primary.url(), "-RN", "-c", "fast"]
            self._run(program("pg_basebackup"), "-D", "db", *copy)
        else:
            self._run(initdb, "-D", "db", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N")
        self.control("start")
        return self

    def __exit__(self, *_):
        if (self._folder / "db/postmaster.pid").exists():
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
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def set(self, name, value):
        self.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.execute("SELECT pg_reload_conf()")
        while self.execute(f"SHOW {name}") != [(value,)]:
            time.sleep(0.02)

    def new_database(self):
        name = f"ledger{next(self._names)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, *command):
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, capture_output=True)
