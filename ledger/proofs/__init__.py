"""The byte formats of the log and the proofs over them. Pure: bytes and keys in, no I/O."""

import base64
from binascii import b2a_base64


class ProofError(Exception):
    """The evidence is wrong."""


def encode_b64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()


def decode_b64(text: str) -> bytes:
    """Accepts one spelling only, so that no byte of a signed file can change unnoticed."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise ProofError("bad base64") from None
    if encode_b64(data) != text:
        raise ProofError("bad base64")
    return data
