"""Every published schema, by the name under which it is served."""

from medledger.schemas.decision import DECISION, DECISION_SUBMISSION, INFERENCE_ENVELOPE
from medledger.schemas.evaluation import RESULT_RECORD
from medledger.schemas.events import EVENTS
from medledger.schemas.governance import GENERATION, HELDOUT_RESULT, TASK, TASK_FILE
from medledger.schemas.hosts import LINES, RUN_STATEMENT
from medledger.schemas.passport import DECLARATION, PASSPORT, PASSPORT_V1
from medledger.schemas.policy import POLICIES
from medledger.schemas.refusals import NotFoundError
from medledger.schemas.validation import Schema

SCHEMAS = {
    "result-record": RESULT_RECORD,
    "task": TASK,
    "task-file": TASK_FILE,
    "generation": GENERATION,
    "heldout-result": HELDOUT_RESULT,
    "declaration": DECLARATION,
    "passport-v0.1": PASSPORT_V1,
    "passport-v0.2": PASSPORT,
    "decision": DECISION,
    "decision-submission": DECISION_SUBMISSION,
    "envelope-v0.1": INFERENCE_ENVELOPE,
    **{f"policy-v{version[-3:]}": schema for version, schema in POLICIES.items()},
    **{f"line-{event}": schema for event, schema in LINES.items()},
    "run-statement": RUN_STATEMENT,
    **EVENTS,
}


def schema_named(name: str) -> Schema:
    if name not in SCHEMAS:
        raise NotFoundError(f"the schemas are {', '.join(SCHEMAS)}")
    return SCHEMAS[name]
