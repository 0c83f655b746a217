"""A zip as attachments: each is a part of it, in base64, as a JSON string."""

import base64
from collections.abc import Iterable

from medledger.schemas.archives import MAX_ARCHIVE_BYTES

# So that a whole tile of them is within what an auditor holds in memory by default.
_PART_BYTES = 90_000
MOST_PARTS = -(-MAX_ARCHIVE_BYTES // _PART_BYTES)


def split(packed: bytes) -> list[bytes]:
    starts = range(0, len(packed), _PART_BYTES)
    return [b'"%s"' % base64.b64encode(packed[at : at + _PART_BYTES]) for at in starts]


def join(parts: Iterable[bytes]) -> bytes:
    return b"".join(base64.b64decode(part[1:-1], validate=True) for part in parts)
