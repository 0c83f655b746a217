"""One recorded decision, explained leaf by leaf."""

import orjson

from medledger.projections.backtest import lacking_envelope
from medledger.projections.documents import document
from medledger.projections.passports import find_passport
from medledger.projections.policies import find_policies
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError
from medledger.service import reading
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.exporting import note_read
from medledger.standards.policy.explanation import explain
from medledger.standards.roles import Permission

_SIGNATURE = "runtime.signature_valid"


def explanation(service: Service, caller: Caller, view: View, seq: int, values: bool) -> Document:
    """What a leaf read from the envelope is withheld, unless `values` are asked for: an event."""
    found = reading.entry_in(view, caller, seq)
    if found["entry"]["type"] != "decision.recorded":
        raise NotFoundError(f"entry {seq} is not a decision")
    if values:
        caller.require(Permission.READ_ENVELOPES)
    payload = found["payload"] or found["kept"]
    named = payload["replay"] | payload
    published = find_policies(view.connection, sha256=named.get("policy_sha256") or "")
    policy_sha256 = next((one.sha256 for one in published if one.seq < view.size), None)
    passport = find_passport(view.connection, view.size, named.get("passport_sha256") or "")
    answer = view.answer(seq=seq, decision=payload["decision"], rules=[], lacking=[])
    answer |= {"policy_sha256": policy_sha256, "passport_sha256": passport and passport.sha256}
    if "erased" in payload or not policy_sha256:
        cause = "the decision was erased" if "erased" in payload else "its policy is not known"
        return answer | {"lacking": [cause]}
    known, lacking = _grounds(view, seq, named, answer["passport_sha256"])
    if values and known.get("inference"):
        note_read(service, caller, range(seq, seq + 1))
    said, policy = payload["decision"], document(view.connection, policy_sha256)
    unknown = () if "signature_valid" in payload else [_SIGNATURE]
    rules = explain(policy, known, said["ts"], payload.get("signature_valid"), unknown)
    for step in (step for rule in rules for step in rule["steps"]):
        step["withheld"] = [p for p in step["read"] if p.startswith("inference.") and not values]
        step["read"] = {p: value for p, value in step["read"].items() if p not in step["withheld"]}
    for at, rule in enumerate(rules):  # those after it were never tried, if the host is right
        if rule["rule_id"] == said["rule_id"] and rule["matches"] is None:
            rules = rules[: at + 1]
            break
    return answer | {"rules": rules, "default_action": policy["default_action"], "lacking": lacking}


def _grounds(
    view: View, seq: int, named: Document, passport: str | None
) -> tuple[Document, list[str]]:
    known: Document = {}
    said, lacking = named["decision"], []
    if passport:
        known["passport"] = document(view.connection, passport)
    elif named.get("passport_sha256") or said["passport_id"]:
        lacking.append("its passport is not known")
    else:
        known["passport"] = None
    if not said["envelope_hash"]:
        known["inference"] = None
    elif cause := lacking_envelope(named, kept := view.store.envelope(seq)):
        lacking.append(cause)
    else:
        known["inference"] = orjson.loads(kept)
    return known, lacking + ["it came without signature_valid"] * ("signature_valid" not in named)
