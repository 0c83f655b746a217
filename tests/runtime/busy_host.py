"""A host that decides until it is told to stop, and writes down each decision that it was given."""

import os
import signal
import sys
import time
from random import Random

from medledger.runtime import Gate, Ledger
from medledger.service.demo.samples import POLICY

url, key, passport, log_dir, witness = sys.argv[1:]
stops, rng = [], Random()
# Not an Event: the handler could interrupt its `wait` with the lock held, and hang.
signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
told = os.open(witness, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
terms = {"ledger": Ledger(url, key=key), "status_max_age": "1m", "share_envelopes": True}
gate = Gate(passport, POLICY, log_dir=log_dir, **terms)
while not stops:
    time.sleep(0.004)
    decision = gate.decide({"model_id": "m", "confidence": rng.random()})
    os.write(told, f"{decision['envelope_hash']}\n".encode())
sys.exit(0 if gate.close(timeout=90) and not gate.failures else 1)
