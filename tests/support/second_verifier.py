"""Running examples/verify_bundle.py on the terms that the main verifier was given."""

import subprocess
import sys

from asn1crypto import pem

from medledger.standards.instants import SECOND, format_instant
from tests.support.needs import ROOT, need_program

SCRIPT = ROOT / "examples/verify_bundle.py"
VERDICTS = "verified", "failed", "could not establish"


def second_verdict(bundle, trust):
    need_program("openssl")
    roots = bundle.with_name(f"{bundle.name}.roots.pem")
    roots.write_bytes(b"".join(pem.armor("CERTIFICATE", root.dump()) for root in trust.roots))
    options = [f"--key={trust.key}", f"--at={format_instant(trust.at)}"]
    options += [
        f"--tolerance={trust.tolerance / SECOND}",
        *[f"--tsa-root={roots}"] * bool(trust.roots),
    ]
    options += [f"--max-delay={trust.max_delay / SECOND}"] if trust.max_delay else []
    # With no site-packages, so that it can lean on nothing but the standard library.
    command = [sys.executable, "-I", "-S", SCRIPT, bundle, *options]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.stderr, ran.stdout.partition(":")[0].lower()) == ("", VERDICTS[ran.returncode])
    return VERDICTS[ran.returncode]
