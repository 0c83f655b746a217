"""Every fuzz target, by name."""

from contextlib import ExitStack, contextmanager

from tests.support import fuzz_bundles, fuzz_hosts, fuzz_policies, fuzz_proofs

TARGETS = {
    "notes": fuzz_proofs.notes,
    "proofs": fuzz_proofs.proofs,
    "tiles": fuzz_proofs.tile_files,
    "receipts": fuzz_bundles.receipts,
    "bundle_files": fuzz_bundles.bundle_files,
    "bundle_zips": fuzz_bundles.bundle_zips,
    "forged_payloads": fuzz_bundles.forged_payloads,
    "host_logs": fuzz_hosts.host_logs,
    "runs": fuzz_hosts.runs,
    "signed_lines": fuzz_hosts.signed_lines,
    "policies": fuzz_policies.policies,
}


@contextmanager
def opened(name, folder):
    with ExitStack() as stack:
        yield TARGETS[name](folder, stack)
