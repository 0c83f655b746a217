"""For each type of event that is admitted this way: what is stated, and who judges it."""

from functools import partial
from typing import NamedTuple

from medledger.projections.admission import erasure, findings, passports, results, tools, versions
from medledger.projections.admission.present import Admit
from medledger.schemas import governance
from medledger.schemas.erasure import APPROVAL, HOLD, RELEASE, REQUEST
from medledger.schemas.evaluation import RESULT_RECORD
from medledger.schemas.events import EVENTS
from medledger.schemas.passport import PASSPORT
from medledger.schemas.validation import Schema


class Admission(NamedTuple):
    """A document is stated whole, and stands in its payload `under` one name."""

    schema: Schema
    admit: Admit
    under: str | None = None


ADMISSIONS = {
    "spec.proposed": Admission(governance.PROPOSAL, versions.proposal),
    "spec.published": Admission(governance.PUBLICATION, versions.publication),
    "spec.superseded": Admission(governance.SUPERSESSION, versions.supersession),
    "interest.declared": Admission(governance.INTEREST, versions.interest),
    "task.registered": Admission(governance.TASK, results.task),
    "evaluation.recorded": Admission(RESULT_RECORD, results.evaluation, "record"),
    "evaluation.retracted": Admission(governance.WITHDRAWAL, results.retraction),
    "generation.sealed": Admission(governance.GENERATION, results.sealing),
    "generation.retired": Admission(governance.RETIREMENT, results.retirement),
    "heldout.scored": Admission(governance.HELDOUT_RESULT, results.heldout_result, "result"),
    "erasure.requested": Admission(REQUEST, erasure.request),
    "erasure.approved": Admission(APPROVAL, erasure.approval),
    "payload.erased": Admission(EVENTS["payload.erased"], erasure.payload_erasure),
    "attachment.erased": Admission(EVENTS["attachment.erased"], erasure.attachment_erasure),
    "finding.acknowledged": Admission(governance.ACKNOWLEDGEMENT, findings.acknowledgement),
    "hold.placed": Admission(HOLD, erasure.hold),
    "hold.released": Admission(RELEASE, erasure.release),
    **{name: Admission(EVENTS[name], admit) for name, admit in tools.ADMITS.items()},
    "passport.issued": Admission(PASSPORT, passports.passport, "passport"),
    **{
        name: Admission(governance.WITHDRAWAL, partial(passports.change, name))
        for name in ("passport.suspended", "passport.reinstated", "passport.revoked")
    },
    **{
        name: Admission(governance.KEY_ENDING, partial(passports.key_ending, name))
        for name in ("issuer.retired", "issuer.compromised")
    },
}
