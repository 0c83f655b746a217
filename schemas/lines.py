"""Cutting bytes into lines, which every tile, chunk and run needs."""

from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from operator import itemgetter

_less_its_end = itemgetter(slice(-1))


def split_lines(data: bytes, most: int | None = None) -> list[bytes]:
    """As `data.split(b"\\n", most)`, which takes twice as long over lines as long as ours."""
    stream = BytesIO(data)
    ended = list(islice(stream, most))
    rest = ended.pop() if ended and not ended[-1].endswith(b"\n") else stream.read()
    lines = list(map(_less_its_end, ended))
    lines.append(rest)
    return lines


def ended_lines(data: bytes, most: int) -> Iterator[bytes]:
    """Of data that ends with a line's end. It is quicker if they are not kept."""
    return map(_less_its_end, islice(BytesIO(data), most))


def lines_within(data: bytes, start: int, stop: int) -> list[bytes]:
    """As `data.split(b"\\n")[start:stop]`, without keeping the others."""
    return list(map(_less_its_end, islice(BytesIO(data + b"\n"), start, max(start, stop))))
