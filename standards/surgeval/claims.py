"""The claim ledger: what one result supports, who checked it, and where each claim stops."""

from collections.abc import Iterator

from medledger.schemas.canonical import Document
from medledger.standards.surgeval.boards import NO_GATES

LEDGER, TOOL = "this ledger", "only the tool"
NOT_CLINICAL = "No SurgEval result is a clinical validation, or shows that its gates are enough."

_Claim = tuple[str, str, str]


def claims_of(row: Document, conformance: Document | None) -> list[Document]:
    """A result that is not sound supports only that it was recorded."""
    claims = [
        (
            f"This result existed, unchanged, by entry {row['seq']}",
            LEDGER,
            "Its head shows consistency and an anchor shows time. Neither shows who ran it.",
        )
    ]
    if not row["findings"] and not row["retraction"]:
        claims += [*_of_run(row), *_of_scores(row), *_of_world(row, conformance)]
    return [dict(zip(("claim", "checked_by", "limit"), claim, strict=True)) for claim in claims]


def _of_run(row: Document) -> Iterator[_Claim]:
    def by(*checks: str) -> str:
        return LEDGER if all(row["checks"][name] == "verified" for name in checks) else TOOL

    agent, task = row["agent_identity"], f"{row['task_id']} {row['task_version']}"
    yield (
        f"{agent} produced it on {task}",
        TOOL if "files not all checked" in row["labels"] else LEDGER,
        "The digests agree with one another. Anyone could have computed them.",
    )
    yield (
        f"The agent binds to {task}",
        TOOL,
        "By a wildcard, so not even the schemas were compared."
        if row["is_wildcard"]
        else "The interfaces fit. That says nothing of what the outputs mean.",
    )
    if not agent.endswith("+none"):
        yield (
            "The agent is pinned to its weights",
            by("agent_weights"),
            "It names bytes, not quality.",
        )
    yield (
        "Its vectors replay from its trajectories",
        TOOL,
        "A replay runs the task's own verifier, and this ledger runs no code from a job.",
    )
    if row["is_projected"] and "stub" not in row["labels"]:
        yield "It can be exported for training", TOOL, "Under the task's own projection only."


def _of_scores(row: Document) -> Iterator[_Claim]:
    for gate in (gate for gate in row["gates"] if gate["pass"] == row["n"]):
        yield (
            f"Gate {gate['gate_id']} passed in all {row['n']} trials",
            TOOL,
            "This ledger counted the verifier's verdicts. A gate may miss what matters for safety.",
        )
    if row["headline_value"] is not None:
        yield (
            f"{row['headline']} is {row['headline_value']:.6g}",
            LEDGER,
            "Averaged from the verifier's values, over the trials that could be assessed.",
        )
    for name, metric in row["metrics"].items():
        if metric["unassessable"]:
            claim = f"{name} is unassessable in {metric['unassessable']} of {row['n']} trials"
            yield (
                claim,
                LEDGER,
                "Nothing was measured there, which is not a zero. The cause is unknown.",
            )
    if row["safety_attested"]:
        yield (
            "It is safety-attested",
            LEDGER,
            "It was held to hard gates, whether or not it passed them.",
        )
    else:
        why = NO_GATES if not row["gates"] else ", ".join(row["labels"][:1])
        yield f"It is not safety-attested ({why})", LEDGER, "That does not make it unsafe."


def _of_world(row: Document, conformance: Document | None) -> Iterator[_Claim]:
    if engine := row["world_engine"]:
        kind = {"real": "a real engine", "synthetic-stub": "a stand-in"}.get(engine["backend"])
        yield (
            f"It ran on {engine['engine']}" + f", {kind}" * bool(kind),
            TOOL,
            "The bridge's own word, which the head covers. The physics are not validated.",
        )
        if engine.get("adapter_digest"):
            adapter = f"{engine.get('adapter_id')}@{engine['adapter_digest'][:12]}"
            yield f"The adapter was {adapter}", TOOL, "What the adapter does was not audited."
    if conformance:
        yield (
            "Its task is Tier {tier}, with determinism {determinism_class}".format(**conformance),
            LEDGER,
            f"Re-derived from the report at entry {conformance['seq']}. The tool ran its checks.",
        )
