"""A real `medledger serve` process on loopback."""

import os
import signal
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.needs import need_program
from tests.support.postgres import free_port

MEDLEDGER = str(Path(sys.executable).with_name("medledger"))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, data, *options, trusted=None, **environment):
        """With a certificate that is `trusted`, it is expected to speak HTTPS."""
        self.port = free_port()
        self.url = f"http{'s' * bool(trusted)}://127.0.0.1:{self.port}"
        self._trust = ssl.create_default_context(cafile=trusted) if trusted else False
        self.log = Path(data).parent / f"server-{self.port}.log"
        self._command = [MEDLEDGER, "serve", "--data", data, "--port", str(self.port), *options]
        self._environment = os.environ | environment

    def __enter__(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stderr=log, start_new_session=True
            )
        try:
            wait_until(self._is_up)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=self._trust)

    def is_ready(self):
        with self.client() as client:
            return client.get("/readyz").is_success

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/livez", verify=self._trust).is_success
        return False


def certificate(folder):
    """For 127.0.0.1, signed by itself."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=ledger"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command = [need_program("openssl"), *new.split(), *files.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"
