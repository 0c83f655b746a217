"""All that the projections keep of some decisions. It takes no database to work out."""

from collections.abc import Sequence
from itertools import count, repeat
from typing import Any, NamedTuple, Self, TypeAlias

from medledger.ledger.events import Run
from medledger.projections.retries import Retry, body_key, retry_key
from medledger.schemas.canonical import Document
from medledger.standards.decision import envelope_tag
from medledger.standards.instants import Instant, parse_instants
from medledger.standards.moulds import Castings

Kind: TypeAlias = tuple[Any, ...]


class Outline(NamedTuple):
    """`kinds` holds where each first stands, and `alike` that position for each decision."""

    positions: range
    kinds: dict[Kind, int]
    alike: list[int]
    times: list[Instant]
    tags: Sequence[int]
    retries: list[Retry]

    @classmethod
    def of(cls, run: Run) -> Self:
        actor, payloads = run.actor, run.payloads
        kinds: dict[Kind, int] = {}
        if isinstance(payloads, Castings):
            moulds, times, tags = payloads.moulds, payloads.times, payloads.tags
            firsts = {
                one: kinds.setdefault(kind_of(actor, one.payload), run.first + moulds.index(one))
                for one in dict.fromkeys(moulds)
            }
            alike = list(map(firsts.__getitem__, moulds))
            retries = list(map(_retry, repeat(actor), run.positions, payloads.retries))
        else:
            alike, tags, stamps, retries = [], [], [], []
            for seq, payload in zip(count(run.first), payloads):
                alike.append(kinds.setdefault(kind_of(actor, payload), seq))
                tags.append(envelope_tag(payload["decision"]["envelope_hash"]))
                stamps.append(payload["decision"]["ts"])
                if "retry" in payload:
                    retries.append(_retry(actor, seq, payload["retry"]))
            times = parse_instants(stamps)
        times = [ts if ts and ts > 0 else run.recorded for ts in times]
        return cls(run.positions, kinds, alike, times, tags, retries)


def outlined(run: Run | Outline) -> Run | Outline:
    return Outline.of(run) if isinstance(run, Run) and run.type == "decision.recorded" else run


def kind_of(actor: str, payload: Document) -> Kind:
    decision, replay, findings = payload["decision"], payload["replay"], payload["findings"]
    paths = decision.get("unresolved")
    return (
        decision["passport_id"],
        payload.get("passport_sha256") or replay.get("passport_sha256"),
        actor,
        decision["policy"],
        decision["policy_version"],
        payload.get("policy_sha256") or replay.get("policy_sha256"),
        decision["rule_id"],
        decision["action"],
        decision["effective_action"],
        decision["mode"],
        replay["outcome"],
        "position" in payload,
        tuple(sorted(set(paths))) if paths else (),
        tuple({found["code"]: None for found in findings}) if findings else (),
    )


def _retry(actor: str, seq: int, stated: Document) -> Retry:
    """An erasure keeps only the key's digest."""
    is_whole = "key" in stated
    key = retry_key(actor, stated["key"]) if is_whole else bytes.fromhex(stated["key_digest"])
    return key, seq, stated["count"], body_key(stated["sha256"])
