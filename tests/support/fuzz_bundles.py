"""Fuzz targets for `verify`. It always gives a report, and verifies only what was signed."""

import io
import json
import shutil
import zipfile
from contextlib import closing
from hashlib import sha256
from posixpath import normpath

from medledger.audit.report import Verdict
from medledger.audit.verify import verify
from medledger.ledger.proofs import tiles
from medledger.ledger.proofs.entry import ERASED, Entry, chain_entries
from medledger.ledger.proofs.note import text_of
from medledger.ledger.proofs.receipt import checkpoint_in
from medledger.schemas.archives import pack
from medledger.service import backtests, disclosure, evidence, expiry, handover, tool_evidence
from medledger.service.demo import samples, tool_samples
from tests.support.forger import Forger
from tests.support.fuzz_mutator import Target
from tests.support.hosts import Host
from tests.support.ledgers import ADMIN, PASSPORT, START, Ledger, a_record
from tests.support.results import NINE, publish
from tests.support.samples import CHEST


def _small_ledger(folder, stack):
    ledger = stack.enter_context(closing(Ledger.create(folder / "data", origin="example.org/log")))
    handover.rotate(ledger.service, ADMIN)
    ledger.decision = ledger.decide(2)["seq"]
    ledger.anchor()
    return ledger


def _files_in(folder):
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def _verifies(source, trust):
    report = verify(source, trust)
    json.dumps(report.document(), allow_nan=False)
    return report.verdict() is Verdict.VERIFIED


def receipts(folder, stack):
    ledger = _small_ledger(folder, stack)
    dated = json.loads(json.dumps(ledger.ask(disclosure.dated, ledger.decision, {})))
    answer = ledger.http(ledger.token("auditor")).get(f"/v1/entries/{ledger.decision}").json()
    honest = {"dated": dated, "answer": answer}
    trust, path = ledger.trust(), folder / "receipt.json"

    def accepts(name, data):
        path.write_bytes(data)
        if not _verifies(path, trust):
            return False
        given, due = (one.get("receipt", one) for one in (json.loads(data), honest[name]))
        assert given["entry"] == due["entry"]
        assert given["payload_line"] in (due["payload_line"], ERASED.decode())
        assert text_of(checkpoint_in(given)) == text_of(checkpoint_in(due))
        return True

    return Target({name: json.dumps(one).encode() for name, one in honest.items()}, accepts)


def bundle_files(folder, stack):
    ledger = _small_ledger(folder, stack)
    bundle, trust = ledger.export("bundle", attachments=True), ledger.trust()
    seeds = _files_in(bundle)

    def accepts(name, data):
        (bundle / name).write_bytes(data)
        try:
            is_verified = _verifies(bundle, trust)
        finally:
            (bundle / name).write_bytes(seeds[name])
        assert not is_verified or _is_as_signed(name, data, seeds[name])
        return is_verified

    return Target(seeds, accepts)


def _is_as_signed(name, data, honest):
    """Others may add their signatures to a checkpoint."""
    if name == "checkpoint":
        return text_of(data.decode(errors="replace")) == text_of(honest.decode())
    return data == honest


def bundle_zips(folder, stack):
    ledger = _small_ledger(folder, stack)
    files, trust = _files_in(ledger.export("bundle")), ledger.trust(last_step=1)
    seeds, path = {}, folder / "bundle.zip"
    for name, method in {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}.items():
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for member, data in files.items():
                archive.writestr(zipfile.ZipInfo(member), data, method)
        seeds[name] = packed.getvalue()

    def accepts(_, data):
        path.write_bytes(data)
        if not _verifies(path, trust):
            return False
        with zipfile.ZipFile(path) as archive:
            held = {normpath(name): name for name in archive.namelist()}
            assert all(_is_as_signed(n, archive.read(held[n]), files[n]) for n in files)
        return True

    return Target(seeds, accepts)


def forged_payloads(folder, stack):
    """The operator signs the changed payload, so that it gets as far as steps 4 and 5."""
    ledger = _small_ledger(folder, stack)
    _live_on(ledger)
    honest, trust = _files_in(ledger.export("honest", attachments=True)), ledger.trust()
    entries, payloads, envelopes = (
        honest[tiles.Tile(kind, 0, ledger.size).path]
        for kind in (tiles.ENTRIES, tiles.PAYLOADS, tiles.ENVELOPES)
    )
    entries, lines = [*map(Entry.parse, tiles.unpack_entries(entries))], payloads.splitlines()
    # The first and the last of each type.
    kept = [one for one in entries if lines[one.seq] != ERASED]
    chosen = {*{o.type: o for o in kept}.values(), *{o.type: o for o in kept[::-1]}.values()}
    seeds = {f"{one.seq} {one.type}": lines[one.seq][33:] for one in sorted(chosen, key=_seq)}
    forger, out = Forger(ledger), folder / "forged"
    forger.envelopes = envelopes.split(b"\n")[:-1]

    def accepts(name, data):
        at = int(name.split()[0])
        forger.entries, forger.lines = [], list(lines)
        forger.lines[at] = lines[at][:33] + data.replace(b"\n", b" ")
        for one in entries:
            digest = sha256(forger.lines[at]).hexdigest() if one.seq == at else one.payload_hash
            place = one.seq, one.type, one.actor, one.recorded_utc
            forger.entries += chain_entries(*place, [digest.encode()], forger.last_hash)[0]
        shutil.rmtree(out, ignore_errors=True)
        for path, content in honest.items():
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            (out / path).write_bytes(forger._read(path) if tiles.Tile.parse(path) else content)
        (out / "checkpoint").write_text(forger.checkpoint(), "utf-8")
        is_verified = _verifies(out, trust)
        assert not is_verified or data == seeds[name], "the last anchor is of another history"
        return is_verified

    return Target(seeds, accepts)


def _seq(entry):
    return entry.seq


def _live_on(ledger):
    """Most types of event, in under 256 entries."""
    ledger.register(CHEST)
    ledger.do(evidence.publish_policy(samples.POLICY))
    ledger.state("generation.sealed", samples.generation("g"))
    ledger.state("heldout.scored", samples.heldout_result("m", "g", 0.7, START))
    ledger.state("interest.declared", {"party": "p", "statement": "s", "models": ["m"]})
    result = ledger.evaluate(a_record())["sha256"]
    passport = ledger.issue(PASSPORT)["sha256"]
    ledger.issue(model="brief", days=0.5)
    host = Host(ledger)
    host.log({"event": "opened", "chain": host.chain, "previous_chain": None})
    host.decide(2)
    host.log({"event": "unheard of"})
    host.ship()
    host.lines[-1] += b" "
    host.ship(0)
    ledger.do(tool_evidence.record_files(pack(tool_samples.job("steady", [1.4]))))
    bundle = pack(tool_samples.bundle("triage", 194, 200, None))
    qualification = ledger.do(tool_evidence.record_files(bundle))["sha256"]
    ledger.do(tool_evidence.check_qualification(qualification, tool_samples.fingerprint("other")))
    ledger.do(backtests.request({"policy": samples.POLICY}))
    for verb in "suspended", "reinstated":
        ledger.govern(verb, passport)
    ledger.erase("payload", ledger.decision)
    ledger.erase("attachment", ledger.decision + 1)
    ledger.state("hold.placed", {"hold": "h", "reason": "r", "spans": [[1, 2]]})
    ledger.state("hold.released", {"hold": "h", "reason": "r"})
    publish(ledger, "MedEval-1 v0.2", NINE)
    ledger.state("evaluation.retracted", {"sha256": result, "reason": "r"})
    ledger.state("generation.retired", {"generation": "g", "reason": "r"})
    expiry.expire(ledger.service, ADMIN)
    ledger.anchor()
