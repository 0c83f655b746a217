"""Closed-loop HTTP clients on loopback, lean enough to leave the cores to the server."""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

import httptools
import uvloop


class Load(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float


def request(method: str, path: str, headers: dict[str, str], body: bytes = b"") -> bytes:
    fields = {"Host": "localhost", "Content-Type": "application/json", **headers}
    lines = [f"{name}: {value}\r\n" for name, value in fields.items()]
    head = f"{method} {path} HTTP/1.1\r\n{''.join(lines)}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def drive(port: int, requests: Iterator[bytes], clients: int, seconds: float) -> Load:
    """Each client sends its next request when the last is answered. Any failure stops the run."""
    return uvloop.run(_drive(port, requests, clients, seconds))


async def _drive(port: int, requests: Iterator[bytes], clients: int, seconds: float) -> Load:
    loop = asyncio.get_running_loop()
    latencies: list[float] = []
    pool = [_Client(requests, latencies) for _ in range(clients)]
    for client in pool:
        await loop.create_connection(lambda client=client: client, "127.0.0.1", port)
    start = time.perf_counter()
    for client in pool:
        client.begin(start + seconds)
    await asyncio.wait_for(asyncio.gather(*[client.done for client in pool]), seconds + 120)
    elapsed = time.perf_counter() - start
    latencies.sort()
    p50, p99 = (1000 * latencies[int(share * len(latencies))] for share in (0.5, 0.99))
    return Load(len(latencies) / elapsed, p50, p99)


class _Client(asyncio.Protocol):
    def __init__(self, requests: Iterator[bytes], latencies: list[float]) -> None:
        self._requests = requests
        self._latencies = latencies
        self._parser = httptools.HttpResponseParser(self)
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def begin(self, deadline: float) -> None:
        self._deadline = deadline
        self._send()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(error or RuntimeError("the server closed a connection"))

    def on_message_complete(self) -> None:
        self._latencies.append(time.perf_counter() - self._sent)
        if (status := self._parser.get_status_code()) >= 300:
            self.done.set_exception(RuntimeError(f"the server answered {status}"))
        else:
            self._send()

    def _send(self) -> None:
        self._sent = time.perf_counter()
        if self._sent < self._deadline and (data := next(self._requests, None)):
            self._transport.write(data)
        else:
            self._transport.close()
            self.done.set_result(None)
