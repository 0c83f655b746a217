"""Fuzz targets for what a host writes: its log on disk, its runs, and the lines that it signs."""

import itertools
from contextlib import closing

from medledger.projections import rebuild
from medledger.runtime.verify import read_chain
from medledger.schemas.canonical import digest_of
from medledger.schemas.refusals import RefusalError
from medledger.service import evidence
from medledger.service.demo import samples
from medledger.service.runs import Shipment
from medledger.standards.hostlog import NO_HASH, SignedRun, body_of, seal_line
from medledger.standards.passport import signature_of
from tests.support.fuzz_mutator import Target
from tests.support.hosts import Host
from tests.support.ledgers import PASSPORT, Ledger

_HONESTLY_FOUND = {"decisions_unlogged", "invalid_envelope"}
_GAP = {"count": 2, "first_ts": "then", "last_ts": "now", "cause": "a full disk"}


def host_logs(folder, _):
    bodies, sealed, previous = [], [], NO_HASH
    for position, body in enumerate([{"event": "gap", **_GAP}, {"event": "closed", "clean": True}]):
        bodies.append(body | {"position": position, "prev_hash": previous})
        line, previous = seal_line(bodies[-1])
        sealed.append(line)
    path = folder / "log.jsonl"

    def accepts(name, data):
        if name == "line":
            assert body_of(data) is None or data == sealed[0]
            return body_of(data) is not None
        path.write_bytes(data)
        try:
            read = list(read_chain([path]))
        except RefusalError:
            return False
        assert list(map(digest_of, read)) == list(map(digest_of, bodies[: len(read)]))
        return True

    return Target({"line": sealed[0], "log": b"".join(sealed)}, accepts)


class _Shipping:
    """When it closes, whatever was recorded must pass an audit."""

    def __init__(self, folder, stack):
        self.ledger = ledger = stack.enter_context(closing(Ledger.create(folder / "data")))
        ledger.issue(PASSPORT)
        ledger.do(evidence.publish_policy(samples.POLICY))
        self.host = host = Host(ledger)
        self._caller = ledger.caller("host", host.name)
        host.log({"event": "opened", "chain": host.chain, "previous_chain": None})
        host.decide(2)
        host.log({"event": "gap", **_GAP})
        host.log({"event": "invalid_envelope", "ts": "now", "field": "confidence"})
        host.log({"event": "closed", "clean": True})
        stack.enter_context(closing(self))

    def ship(self, data):
        return self.ledger.do(Shipment(self.ledger.service.memory, data), self._caller)

    def close(self):
        self.ledger.anchor()
        problems = self.ledger.audit(self.ledger.export(attachments=True))["problems"]
        assert not problems, problems[:3]
        assert rebuild.check(self.ledger.service.database)["equal"]


def runs(folder, stack):
    """Envelopes are not signed themselves, so they alone may differ."""
    shipping = _Shipping(folder, stack)
    honest = shipping.host.run()

    def accepts(name, data):
        if name == "statement to sign":
            signature = signature_of(data, shipping.host.key)
            data = b"\n".join([data, signature.encode(), honest.encode().split(b"\n", 2)[2]])
        try:
            answer = shipping.ship(data)
        except RefusalError:
            return False
        run = SignedRun.decode(data)
        assert run.lines == honest.lines
        assert name != "run" or run.text == honest.text
        return answer["outcome"] in ("recorded", "held")

    return Target({"run": honest.encode(), "statement to sign": honest.text}, accepts)


def signed_lines(folder, stack):
    """A signed line is never refused. It counts as accepted if it brings no new finding."""
    shipping, chains = _Shipping(folder, stack), itertools.count()
    host = shipping.host
    seeds = {f"line {at}": line for at, line in enumerate(host.lines)}
    seeds["envelope 2"] = host.envelopes[2]

    def accepts(name, data):
        rows = {"line": list(host.lines), "envelope": list(host.envelopes)}
        kind, at = name.split()
        rows[kind][int(at)] = data.replace(b"\n", b" ")
        about = {"host": host.name, "chain": f"{next(chains):016x}"}
        about |= {"first": 0, "previous_run": NO_HASH}
        data = SignedRun.sign(host.key, about, *rows.values()).encode()
        answer = shipping.ship(data)
        assert (answer["outcome"], answer["position"]) == ("recorded", len(host.lines))
        assert shipping.ship(data)["outcome"] == "held"
        return {found["code"] for found in answer["findings"]} <= _HONESTLY_FOUND

    return Target(seeds, accepts)
