"""`openssl ts -reply` behind a loopback server, which a test can make misbehave."""

import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CONFIG = """
[tsa]
default_tsa = only
[only]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
[req]
distinguished_name = none
[none]
[root]
basicConstraints = critical,CA:true
keyUsage = critical,keyCertSign
[signer]
keyUsage = critical,digitalSignature
extendedKeyUsage = critical,timeStamping
"""


class OpenSslAuthority:
    def __init__(self, folder):
        self._folder, self.root = folder, folder / "root.pem"
        self._lock = threading.Lock()
        self.requests = []
        self.behave = lambda handler, request: handler.answer(self.reply_to(request))
        folder.mkdir()
        (folder / "tsa.cnf").write_text(_CONFIG)
        new = "req -x509 -config tsa.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 9"
        self._openssl(f"{new} -extensions root -subj /CN=test-root -keyout root.key -out root.pem")
        self._openssl(
            f"{new} -extensions signer -subj /CN=test-signer -keyout signer.key -out signer.pem"
            " -CA root.pem -CAkey root.key"
        )

    def reply_to(self, request):
        with self._lock:
            return self._openssl("ts -reply -config tsa.cnf -queryfile /dev/stdin", request)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.authority = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/stamp"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _openssl(self, arguments, given=b""):
        command = ["openssl", *arguments.split()]
        return subprocess.run(
            command, cwd=self._folder, input=given, capture_output=True, check=True
        ).stdout


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.authority.requests.append(request)
        with suppress(ConnectionError):
            self.server.authority.behave(self, request)

    def answer(self, body, status=200, pause=0, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [body[at : at + 1] for at in range(len(body))] if pause else [body]:
            self.wfile.write(piece)
            time.sleep(pause)

    def log_message(self, *_):
        pass
