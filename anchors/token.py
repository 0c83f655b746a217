"""Checking an RFC 3161 reply, offline and against given roots only.

pyHanko checks the signature and the certificate path, as they stood at the token's own time. The
other rules of sections 2.3 and 2.4.2 are checked here, because it leaves them to its caller.
"""

import asyncio
import logging
import warnings
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

from asn1crypto import cms, core, pem, tsp, x509

from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import MINUTE, Instant, from_datetime

# How far a ledger's clock and an authority's may differ, unless the auditor says otherwise.
CLOCK_TOLERANCE = 5 * MINUTE
MAX_REPLY_BYTES = 64 * 1024
SELF_ISSUED = "medledger built-in authority (self-issued)"

Certificate: TypeAlias = x509.Certificate


class TokenError(Exception):
    """The reply is not a valid timestamp of the digest."""


class UntrustedTokenError(TokenError):
    """The reply may be sound, but it does not lead to any of the given roots."""


class Stamp(NamedTuple):
    time: Instant
    signer: str
    root: str
    self_issued: bool


class _Reply(core.Sequence):  # type: ignore[misc]
    """asn1crypto's own insists on a token, which a refusal does not have."""

    _fields: ClassVar = [
        ("status", tsp.PKIStatusInfo),
        ("token", cms.ContentInfo, {"optional": True}),
    ]


def read_roots(path: Path) -> list[Certificate]:
    """Every certificate in a PEM file, or the one in a DER file."""
    data = path.read_bytes()
    start = data.find(b"-----BEGIN")
    with suppress(ValueError, TypeError, KeyError):
        blocks = [der for *_, der in pem.unarmor(data[start:], True)] if start >= 0 else [data]
        certificates = [Certificate.load(der) for der in blocks]
        if all(certificate.subject.native is not None for certificate in certificates):
            return certificates
    raise InvalidError("does not hold certificates, in PEM or DER", field=str(path))


def imprint_of(reply: bytes) -> bytes:
    """The digest that a reply claims to stamp. Nothing is verified."""
    return bytes(_open(reply)[1]["message_imprint"]["hashed_message"].native)


def verify_reply(
    reply: bytes,
    digest: bytes,
    roots: Sequence[Certificate],
    *,
    nonce: int | None = None,
    untrusted: Sequence[Certificate] = (),
) -> Stamp:
    """`untrusted` holds certificates that the token leaves out; they are given no trust."""
    signed, info = _open(reply)
    try:
        _check_claims(info, digest, nonce)
        path = _validate(signed, info, digest, roots, untrusted)
        _check_signer(signed, path.leaf, info)
    except TokenError:
        raise
    except Exception as error:  # noqa: BLE001 - on mangled bytes, the libraries raise anything
        raise TokenError(f"the token is malformed: {error}") from None
    signer = path.leaf.subject
    return Stamp(
        time=from_datetime(info["gen_time"].native),
        signer=_short_name(signer),
        root=_short_name(path.trust_anchor.authority.name),
        self_issued=signer.native.get("organization_name") == SELF_ISSUED,
    )


def _open(reply: bytes) -> tuple[Any, Any]:
    """The token's SignedData, and the TSTInfo inside it."""
    if len(reply) > MAX_REPLY_BYTES:
        raise TokenError(f"a reply may hold {MAX_REPLY_BYTES:,} bytes at most")
    try:
        parsed = _Reply.load(reply, strict=True)
        status = parsed["status"].native
        if status["status"] not in ("granted", "granted_with_mods"):
            reasons = [*(status["fail_info"] or ()), *(status["status_string"] or ())]
            said = ", ".join(map(str, [status["status"], *reasons]))
            raise TokenError(f"the authority refused: {said[:200]}")
        signed = parsed["token"]["content"]
        info = signed["encap_content_info"]["content"].parsed
        if isinstance(info, tsp.TSTInfo) and info.native:
            return signed, info
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise TokenError("it is not an RFC 3161 reply")


def _check_claims(info: Any, digest: bytes, nonce: int | None) -> None:
    imprint = info["message_imprint"].native
    algorithm = imprint["hash_algorithm"]["algorithm"]
    if algorithm != {32: "sha256", 48: "sha384", 64: "sha512"}.get(len(digest)):
        raise TokenError(f"it stamps a {algorithm} digest, which the given one is not")
    if imprint["hashed_message"] != digest:
        raise TokenError(f"it stamps another digest: {imprint['hashed_message'].hex()}")
    if nonce is not None and info["nonce"].native != nonce:
        raise TokenError("it answers another request: the nonce differs")
    if not info["gen_time"].contents.endswith(b"Z"):
        raise TokenError("its time is not in UTC")


def _validate(
    signed: Any,
    info: Any,
    digest: bytes,
    roots: Sequence[Certificate],
    untrusted: Sequence[Certificate],
) -> Any:
    """The certificate path, from one of the roots to the signer."""
    with warnings.catch_warnings(action="ignore"):  # slow to import, and noisy about DSA
        from pyhanko.sign.ades.report import AdESIndeterminate
        from pyhanko.sign.validation.errors import SignatureValidationError
        from pyhanko.sign.validation.generic_cms import validate_tst_signed_data
        from pyhanko.sign.validation.status import TimestampSignatureStatus
        from pyhanko_certvalidator import ValidationContext
    logging.getLogger("pyhanko").setLevel(logging.CRITICAL)  # it logs what it also reports

    if untrusted:
        embedded = [choice.chosen for choice in signed["certificates"] or ()]
        signed["certificates"] = [*embedded, *untrusted]
    moment = info["gen_time"].native
    context = ValidationContext(list(roots), moment=moment, allow_fetching=False)
    try:
        found = _result_of(validate_tst_signed_data(signed, context, lambda _: digest))
    except SignatureValidationError as error:
        if error.ades_subindication == AdESIndeterminate.NO_SIGNING_CERTIFICATE_FOUND:
            raise UntrustedTokenError(f"its signer is unknown: {error.failure_message}") from None
        raise TokenError(error.failure_message) from None
    status = TimestampSignatureStatus(**found)
    if not (status.intact and status.valid):
        raise TokenError("its signature does not verify")
    if not status.trusted:
        signer = _short_name(status.signing_cert.subject)
        raise UntrustedTokenError(f"no given root vouches for {signer} as an authority then")
    return status.validation_path


def _result_of(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """A thread runs one event loop at most, and the caller's may be running one already."""
    if not _is_in_a_loop():
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _check_signer(signed: Any, signer: Certificate, info: Any) -> None:
    attributes = {item["type"].native for item in signed["signer_infos"][0]["signed_attrs"]}
    if not attributes & {"signing_certificate", "signing_certificate_v2"}:
        raise TokenError("it does not name its signer's certificate (ESSCertID)")
    purposes = signer.extended_key_usage_value
    sole = purposes is not None and purposes.native == ["time_stamping"]
    if not sole or "extended_key_usage" not in signer.critical_extensions:
        raise TokenError("timeStamping is not its signer's sole and critical purpose")
    if not signer.not_valid_before <= info["gen_time"].native <= signer.not_valid_after:
        raise TokenError("its signer's certificate was not valid at its time")


def _short_name(name: Any) -> str:
    return str(name.native.get("common_name") or name.human_friendly)
