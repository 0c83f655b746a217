"""Public authorities that can be named in place of a URL.

A preset pins its root by SHA-256 fingerprint, each confirmed at two or more independent sources.
The certificate itself comes from certifi where that carries it, and otherwise from the operator.
"""

from pathlib import Path
from typing import NamedTuple

import certifi

from medledger.anchors.token import Certificate, read_roots


class Preset(NamedTuple):
    url: str
    root_name: str
    root_sha256: str

    def root_among(self, certificates: list[Certificate]) -> Certificate | None:
        return next((c for c in certificates if c.sha256.hex() == self.root_sha256), None)

    def known_root(self) -> Certificate | None:
        return self.root_among(read_roots(Path(certifi.where())))


PRESETS = {
    "digicert": Preset(
        "http://timestamp.digicert.com",
        "DigiCert Trusted Root G4",
        "552f7bdcf1a7af9e6ce672017f4f12abf77240c78e761ac203d1d9d20ac89988",
    ),
    "sectigo": Preset(
        "http://timestamp.sectigo.com",
        "USERTrust RSA Certification Authority",
        "e793c9b02fd8aa13e21c31228accb08119643b749c898964b1746d46c3d4cbd2",
    ),
    "freetsa": Preset(
        "https://freetsa.org/tsr",
        "www.freetsa.org",
        "a6379e7cecc05faa3cbf076013d745e327bbbaa38c0b9af22469d4701d18aabc",
    ),
    "sigstore": Preset(
        "https://timestamp.sigstore.dev/api/v1/timestamp",
        "sigstore-tsa-selfsigned",
        "2aca8fea5d3ce48b01cc77076293c280e6c23ffe44034757ee7833ca9f45d633",
    ),
}
