"""deploy/patroni.yml, as a pair with its etcd on loopback; and PgBouncer."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.support.needs import ROOT, need_program
from tests.support.postgres import free_port, private_folder, program
from tests.support.server import wait_until


class Pair:
    def __enter__(self):
        patroni, etcd, initdb = need_program("patroni"), need_program("etcd"), program("initdb")
        self._folder, self._user = private_folder()
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        urls = {"listen-client": client, "advertise-client": client}
        urls |= {"listen-peer": peer, "initial-advertise-peer": peer}
        options = [f"--{name}-urls={url}" for name, url in urls.items()]
        self._etcd = self.start("etcd", etcd, f"--initial-cluster=default={peer}", *options)
        self.nodes = [Node(self, name, patroni, client, initdb) for name in ("db1", "db2")]
        try:
            wait_until(lambda: _answers(f"{client}/health"))
            for node in self.nodes:
                node.start()
            self.await_standby()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
        self._etcd.kill()
        self._etcd.wait()
        shutil.rmtree(self._folder)

    @property
    def ports(self):
        return [node.port for node in self.nodes]

    @property
    def primary(self):
        return wait_until(lambda: [node for node in self.nodes if node.says("primary")])[0]

    def await_standby(self):
        wait_until(lambda: any(node.says("synchronous") for node in self.nodes), 120)

    def path(self, name):
        return self._folder / name

    def start(self, name, *command):
        passwords = {f"PATRONI_{role}_PASSWORD": "secret" for role in ("SUPERUSER", "REPLICATION")}
        # Debian 12's etcd refuses to run on Arm without this.
        environment = {"PATH": os.defpath, "ETCD_UNSUPPORTED_ARCH": "arm64", **passwords}
        with self.path(f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                command, cwd=self._folder, user=self._user, env=environment, stdout=log, stderr=log
            )


class Node:
    def __init__(self, pair, name, patroni, etcd, initdb):
        self._pair, self._name, self._patroni = pair, name, patroni
        self.port, self._api, self._process = free_port(), f"127.0.0.1:{free_port()}", None
        text = (ROOT / "deploy/patroni.yml").read_text().replace("10.0.0.0/24", "127.0.0.1/32")
        text = text.replace("10.0.0.11:8008", self._api)
        settings = yaml.safe_load(text.replace("10.0.0.11:5432", f"127.0.0.1:{self.port}"))
        settings |= {"name": name, "etcd3": {"hosts": etcd.removeprefix("http://")}}
        settings["watchdog"] = {"mode": "off"}
        settings["postgresql"] |= {
            "data_dir": str(pair.path(name)),
            "bin_dir": str(Path(initdb).parent),
            "pgpass": str(pair.path(f"{name}.pgpass")),
            "parameters": {"unix_socket_directories": str(pair.path(""))},
            "basebackup": {"checkpoint": "fast"},
        }
        pair.path(f"{name}.yml").write_text(yaml.safe_dump(settings))

    @property
    def url(self):
        return f"postgresql://postgres:secret@127.0.0.1:{self.port}/postgres"

    def start(self):
        self._process = self._pair.start(self._name, self._patroni, f"{self._name}.yml")

    def says(self, role):
        return _answers(f"http://{self._api}/{role}")

    def kill(self):
        """As a power cut would: Patroni first, so that it hands nothing over."""
        if self._process:
            self._process.kill()
            self._process.wait()
        with suppress(FileNotFoundError, ProcessLookupError):
            lock = self._pair.path(self._name) / "postmaster.pid"
            postmaster = int(lock.read_text().split()[0])
            os.kill(postmaster, signal.SIGSTOP)
            found = subprocess.run(["pgrep", "-P", str(postmaster)], capture_output=True)
            for pid in postmaster, *map(int, found.stdout.split()):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            lock.unlink()


@contextmanager
def pgbouncer(port):
    """Yields its port. With four servers for all clients, they are sure to be shared."""
    pooler, own = need_program("pgbouncer", "/usr/sbin"), free_port()
    folder, user = private_folder()
    (folder / "users").write_text('"medledger" "secret"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {own}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\n"
        "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
    )
    process = subprocess.Popen([pooler, "-q", "pgbouncer.ini"], cwd=folder, user=user)
    try:
        ask = [program("pg_isready"), "-qh", "127.0.0.1", "-p", str(own)]
        wait_until(lambda: subprocess.run(ask).returncode == 0)
        yield own
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, verify=False).is_success
    return False
