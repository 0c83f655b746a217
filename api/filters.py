"""The parameters that choose decisions, over HTTP and in the console alike."""

from pydantic import BaseModel, ConfigDict, Field

from medledger.ledger.store import FAR
from medledger.projections.kinds import DecisionFilter
from medledger.schemas.decision import ACTIONS, REPLAY_OUTCOMES
from medledger.service import reading
from medledger.service.callers import Caller
from medledger.standards.periods import period_in


class DecisionQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    host: str | None = None
    actor: str | None = Field(default=None, description="A host's id on the log")
    passport: str | None = Field(default=None, description="A passport's id or SHA-256")
    by_id_only: bool | None = Field(default=None, description="Its passport's SHA-256 is not known")
    policy: str | None = Field(default=None, description="A policy's name or SHA-256")
    policy_version: str | None = None
    rule_id: str | None = None
    by_default: bool | None = Field(default=None, description="No rule matched")
    action: str | None = Field(default=None, pattern=f"^({'|'.join(ACTIONS)})$")
    mode: str | None = Field(default=None, pattern="^(log_only|enforce)$")
    would_stop: bool | None = Field(
        default=None, description="Only logged, where `enforce` would stop it"
    )
    unresolved: str | None = Field(default=None, description="A path that could not be read")
    signed: bool | None = None
    erased: bool | None = None
    replay: str | None = Field(default=None, pattern=f"^({'|'.join(REPLAY_OUTCOMES)})$")
    finding: str | None = Field(default=None, pattern="^[a-z_]+$", description="A code, or `any`")
    since: str | None = Field(default=None, description="By the decision's own `ts`; included")
    until: str | None = Field(default=None, description="Not included")
    after: int | None = Field(default=None, ge=-FAR, le=FAR, description="A position")

    def wanted(self, caller: Caller) -> DecisionFilter:
        named = self.model_dump(include=set(DecisionFilter.__annotations__), exclude_none=True)
        return reading.visible_to(caller, DecisionFilter(**named | period_in(named)))
