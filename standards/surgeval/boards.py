"""A result's labels, and the order of a board, which is the tool's own."""

from collections.abc import Iterable, Sequence

from medledger.schemas.canonical import Document

NO_GATES = "no hard gates declared"
RANDOM_AGENT = "seldingermed/random@0+none"


def row_of(job: Document) -> Document:
    """What every surface shows of a job's payload. Its members are named as the tool names them."""
    headline, engine = job["metrics"][job["headline"]], job["world_engine"] or {}
    value = headline.get("rate", headline.get("mean"))
    is_stepped = job["interaction_mode"] == "closed-loop"
    labels = {
        "stub": engine.get("backend") == "synthetic-stub",
        "metrics-only": engine.get("metrics_only"),
        "unattested": not engine or (is_stepped and engine["backend"] == "unknown"),
    }
    is_attested = bool(job["gates"]) and not any(labels.values())
    labels |= {"wildcard-bound": job["is_wildcard"], "agent-authored": job["is_agent_authored"]}
    labels["files not all checked"] = bool(unchecked_in(job))
    return job | {
        "head": job["sha256"],
        "headline_kind": headline["kind"],
        "headline_direction": headline["direction"],
        "headline_value": None if value is None else float(value),
        "headline_rate": headline.get("rate"),
        **{f"headline_{name}": headline.get(name, 0) for name in ("true", "false", "unassessable")},
        "gate_specs": [{"gate_id": gate["gate_id"], "unit": gate["unit"]} for gate in job["gates"]],
        "gate_summary": _gate_summary(job),
        "safety_attested": is_attested,
        "labels": [label for label, holds in labels.items() if holds],
    }


def unchecked_in(job: Document) -> list[str]:
    """The built-in random agent has no files, and an agent may have no weights."""
    absent = {"agent_weights"} if job["agent_identity"].endswith("+none") else set()
    absent |= {"agent_package"} if job["agent_identity"] == RANDOM_AGENT else set()
    return [
        name for name, held in job["checks"].items() if held != "verified" and name not in absent
    ]


def in_order(rows: Iterable[Document]) -> list[Document]:
    """Fewest failed gates, then the headline, then the name. A barred row has no rank."""

    def place(row: Document) -> tuple[object, ...]:
        value, direction = row["headline_value"], row["headline_direction"]
        merit = -(value or 0) if direction == "maximize" else value or 0
        is_unrankable = value is None or direction == "neutral"
        return row["any_gate_failed"], is_unrankable, merit, row["agent_identity"]

    ordered = sorted(rows, key=lambda row: (bool(row["not_ranked_because"]), place(row)))
    return [
        {"rank": None if row["not_ranked_because"] else rank, **row}
        for rank, row in enumerate(ordered, 1)
    ]


def by_mean_rank(worlds: dict[str, Sequence[Document]]) -> tuple[list[Document], list[str]]:
    """Scores are never pooled. Returns the order, and the agents that some world lacks."""
    ranks: dict[str, dict[str, int]] = {}
    labels: dict[str, set[str]] = {}
    for world, rows in worlds.items():
        for row in (row for row in rows if row["rank"]):  # so an agent stands with its worst job
            ranks.setdefault(row["agent_identity"], {})[world] = row["rank"]
            labels.setdefault(row["agent_identity"], set()).update(row["labels"])
    order: list[Document] = [
        {"agent_identity": agent, "world_ranks": own, "labels": sorted(labels[agent])}
        | {"mean_world_rank": sum(own.values()) / len(own)}
        for agent, own in sorted(ranks.items())
        if len(own) == len(worlds)
    ]
    order.sort(key=lambda row: row["mean_world_rank"])
    return order, sorted(agent for agent, own in ranks.items() if len(own) < len(worlds))


def _gate_summary(job: Document) -> str:
    if not job["gates"]:
        return NO_GATES
    if job["any_gate_failed"]:
        return f"failed in {job['any_gate_failed']} of {job['n']}"
    return "passed" if job["gate_outcome"] == "passed" else "not assessable"
