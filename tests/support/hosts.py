"""A host that writes its own lines, honestly or not."""

import base64
from hashlib import sha256

from nacl.signing import SigningKey

from medledger.schemas.canonical import canonical_json
from medledger.standards.hostlog import NO_HASH, SignedRun
from tests.support.ledgers import a_submission


class Host:
    def __init__(self, ledger, name="ward"):
        self.name, self.http = name, ledger.http(ledger.token("host", name))
        self.key, self.chain = SigningKey.generate(), "0123456789abcdef"
        self.lines, self.envelopes, self.shipped, self.previous_run = [], [], 0, NO_HASH
        public_key = base64.b64encode(bytes(self.key.verify_key)).decode()
        self.http.post("/v1/hosts/keys", json={"public_key_b64": public_key})

    def log(self, body, envelope=b"", spell=canonical_json):
        head = sha256(self.lines[-1]).hexdigest() if self.lines else NO_HASH
        self.lines.append(spell({"position": len(self.lines), "prev_hash": head} | body))
        self.envelopes.append(envelope)

    def decide(self, count=1, **options):
        for _ in range(count):
            body = a_submission()
            envelope = canonical_json(body.pop("envelope"))
            self.log({"event": "decision"} | body, envelope, **options)

    def run(self, first=None, stop=None):
        first = self.shipped if first is None else first
        about = {"host": self.name, "chain": self.chain, "first": first}
        about["previous_run"] = self.previous_run if first else NO_HASH
        return SignedRun.sign(self.key, about, self.lines[first:stop], self.envelopes[first:stop])

    def ship(self, *span):
        answer = self.http.post("/v1/hosts/runs", content=self.run(*span).encode())
        if answer.status_code == 201:
            self.shipped, self.previous_run = (
                answer.json()["position"],
                answer.json()["previous_run"],
            )
        return answer
