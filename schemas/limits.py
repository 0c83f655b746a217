"""How large and how deep a JSON body may be, checked piece by piece as it arrives."""

from itertools import accumulate

from medledger.schemas.refusals import InvalidError, TooLargeError

MAX_BODY_BYTES = 8 * 1024 * 1024
MAX_DOCUMENT_BYTES = 1024 * 1024
# Small enough that a payload can hold a line twice over, however it is escaped.
MAX_LINE_BYTES = 64 * 1024
MAX_HEAD_BYTES = 32 * 1024
MAX_DEPTH = 64
MAX_BATCH = 10_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def check_size(size: int, limit: int = MAX_BODY_BYTES) -> None:
    if size > limit:
        raise TooLargeError(f"a body may hold {limit:,} bytes at most")


def is_shallow(body: bytes) -> bool:
    """Whether it has too few brackets to be deep, wherever those stand."""
    return body.count(b"{") + body.count(b"[") <= MAX_DEPTH


class BodyGauge:
    """Refuses a body at the first piece that takes it past a limit, before any of it is parsed."""

    _size = _brackets = _depth = 0
    _in_string = False
    _ungauged = _open_escape = b""

    def weigh(self, piece: bytes, limit: int = MAX_BODY_BYTES) -> None:
        """Size alone, for a body that is not JSON."""
        self._size += len(piece)
        check_size(self._size, limit)

    def feed(self, piece: bytes) -> None:
        self.weigh(piece)
        self._ungauged += piece
        # Most bodies have too few brackets to be deep, wherever those stand.
        if self._brackets <= MAX_DEPTH:
            self._brackets += piece.count(b"{") + piece.count(b"[")
        if self._brackets > MAX_DEPTH or self._size > 4096:
            depths = list(accumulate(self._steps(self._ungauged), initial=self._depth))
            if max(depths) > MAX_DEPTH:
                raise InvalidError(f"JSON may be nested {MAX_DEPTH} levels deep at most")
            self._depth, self._ungauged = depths[-1], b""

    def _steps(self, piece: bytes) -> memoryview:
        """+1 or -1 for each bracket that stands outside a string."""
        piece = self._open_escape + piece
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
            self._open_escape = b"\\" if piece.endswith(b"\\") else b""
        stretches = piece.translate(_AS_STEPS, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        outside = b"".join(stretches[self._in_string :: 2])
        self._in_string ^= len(stretches) % 2 == 0
        return memoryview(outside).cast("b")
