"""The built-in authority. It speaks real RFC 3161, with the operator's key and the ledger's clock.

So it proves nothing against the operator, and its certificate says that it is self-issued.
"""

import secrets
import uuid
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

from asn1crypto import cms, tsp
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from medledger.anchors.token import SELF_ISSUED, Certificate, read_roots
from medledger.ledger.clock import Clock
from medledger.ledger.disk import write_new
from medledger.standards.instants import Instant, to_datetime

_POLICY = f"2.25.{uuid.UUID('6c1f0d5e-8f0b-4f6e-9d57-3a1be6a0c7d2').int}"
_PEM = serialization.Encoding.PEM


def create(folder: Path, now: Instant) -> None:
    """Write `root.pem`, `signer.pem` and `signer.key`. The root's key is used and dropped."""
    root_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    label = secrets.token_hex(4)  # two ledgers' roots must not pass for each other by name
    root_name = _name(f"medledger self-issued root {label}")
    root = _certificate(root_name, root_name, root_key, now, is_root=True)
    signer = _certificate(_name(f"medledger self-issued signer {label}"), root_name, key, now)
    signer = signer.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING]), True)
    folder.mkdir()
    for name, unsigned in ("root.pem", root), ("signer.pem", signer):
        write_new(folder / name, unsigned.sign(root_key, hashes.SHA256()).public_bytes(_PEM))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    write_new(folder / "signer.key", key.private_bytes(_PEM, *plain), secret=True)


def answer(folder: Path, clock: Clock, request: bytes) -> bytes:
    """A TimeStampResp for a TimeStampReq (section 2.4)."""
    asked = tsp.TimeStampReq.load(request)
    info = tsp.TSTInfo(
        {
            "version": "v1",
            "policy": _POLICY,
            "message_imprint": asked["message_imprint"],
            "serial_number": secrets.randbits(120),
            "gen_time": to_datetime(clock.now()),
            "nonce": asked["nonce"],
        }
    )
    (certificate,) = read_roots(folder / "signer.pem")
    signed = {
        "version": "v3",
        "digest_algorithms": [{"algorithm": "sha256"}],
        "encap_content_info": {"content_type": "tst_info", "content": info},
        "certificates": [certificate],
        "signer_infos": [_signer_info(info.dump(), certificate, folder / "signer.key")],
    }
    token = {"content_type": "signed_data", "content": signed}
    reply = tsp.TimeStampResp({"status": {"status": "granted"}, "time_stamp_token": token})
    return bytes(reply.dump())


def _signer_info(content: bytes, certificate: Certificate, key_file: Path) -> cms.SignerInfo:
    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    signer_named = {"certs": [{"cert_hash": certificate.sha256}]}
    attributes = cms.CMSAttributes(
        [
            {"type": "content_type", "values": ["tst_info"]},
            {"type": "message_digest", "values": [sha256(content).digest()]},
            {"type": "signing_certificate_v2", "values": [signer_named]},
        ]
    )
    issued = {"issuer": certificate.issuer, "serial_number": certificate.serial_number}
    return cms.SignerInfo(
        {
            "version": "v1",
            "sid": {"issuer_and_serial_number": issued},
            "digest_algorithm": {"algorithm": "sha256"},
            "signed_attrs": attributes,
            "signature_algorithm": {"algorithm": "sha256_ecdsa"},
            "signature": key.sign(attributes.dump(), ec.ECDSA(hashes.SHA256())),
        }
    )


def _name(common_name: str) -> x509.Name:
    organization = x509.NameAttribute(NameOID.ORGANIZATION_NAME, SELF_ISSUED)
    return x509.Name([organization, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _certificate(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: Instant,
    *,
    is_root: bool = False,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_root,
        content_commitment=not is_root,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_root,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # Long before today, so that it still serves if the clock turns out to have been ahead.
        .not_valid_before(to_datetime(0))
        .not_valid_after(to_datetime(now) + timedelta(days=365 * 50))
        .add_extension(x509.BasicConstraints(ca=is_root, path_length=None), True)
        .add_extension(usage, True)
    )
