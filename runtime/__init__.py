"""The host's side: the evaluator, and a gate that logs each decision and ships it to a ledger."""

from medledger.runtime.gate import Gate, GateError
from medledger.runtime.link import Ledger
from medledger.schemas.refusals import RefusalError
from medledger.standards.policy.evaluator import Decision, evaluate
from medledger.standards.policy.validation import validate_policy

__all__ = ["Decision", "Gate", "GateError", "Ledger", "RefusalError", "evaluate", "validate_policy"]
