"""A TCP relay on loopback that drops a connection at a chosen message."""

import socket
import threading
from contextlib import suppress
from enum import Enum
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Cut(Enum):
    BEFORE = "the message never arrives"
    AFTER = "it arrives and is answered, and the answer is lost"
    LATE = "its sender is cut off, and it arrives once `release` is set"


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.port = ("127.0.0.1", target_port), self.server_address[1]
        self.cuts, self.release = 0, threading.Event()
        self._plan, self._lock = None, threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()

    def cut(self, how, at=b"", skip=0):
        """Once: at a client's message that holds `at`, after `skip` such messages have passed."""
        self._plan = how, at, skip

    def mend(self):
        self._plan = None

    def fate_of(self, message):
        with self._lock:
            if self._plan is None or self._plan[1] not in message:
                return None
            how, at, skip = self._plan
            self._plan = (how, at, skip - 1) if skip else None
            self.cuts += not skip
            return None if skip else how


class _Connection(BaseRequestHandler):
    def handle(self):
        client, is_doomed = self.request, False
        with suppress(OSError), socket.create_connection(self.server.target) as target:
            for end in client, target:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while message := (sender := select([client, target], [], [])[0][0]).recv(1 << 20):
                if sender is target:
                    if is_doomed:
                        return
                    client.sendall(message)
                    continue
                fate = self.server.fate_of(message)
                if fate is Cut.BEFORE:
                    return
                if fate is Cut.LATE:
                    client.shutdown(socket.SHUT_RDWR)
                    self.server.release.wait()
                    target.sendall(message)
                    target.recv(1)  # to hang up first could undo it
                    return
                is_doomed |= fate is Cut.AFTER
                target.sendall(message)
