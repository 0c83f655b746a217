"""Shelves, and the equivalence artefact without which no two worlds are ranked together."""

from collections.abc import Iterator, Sequence

from medledger.schemas.canonical import Document
from medledger.schemas.foreign import jcs_digest
from medledger.schemas.refusals import InvalidError
from medledger.schemas.surgeval import EQUIVALENCE, SHELF, WORLD

_CORRELATION_ERROR = 1e-9


def read_equivalence(artefact: Document) -> Document:
    """Refuses it with every reason that it is not valid."""
    EQUIVALENCE.check(artefact)
    worlds, published = artefact["world_pair"], artefact["published_as"]
    faults = [
        *_scope_faults(artefact),
        *_gate_faults(artefact["gate_equivalence"], worlds),
        *_referent_faults(artefact["external_referent"], worlds),
    ]
    if published["digest"] != digest_of_artefact(artefact):
        faults.append("published_as.digest is not the digest of its content")
    if faults:
        raise InvalidError(f"the equivalence is not valid: {'; '.join(faults):.2000}")
    return {
        "sha256": published["digest"],
        "artifact_id": published["artifact_id"],
        **{name: artefact[name] for name in ("shelf_id", "task_family", "world_pair")},
        "gates": [
            {"gate_id": g["gate_id"], "unit": g["unit"]} for g in artefact["gate_equivalence"]
        ],
        "findings": [],
    }


def digest_of_artefact(artefact: Document) -> str:
    blank = {"published_as": artefact["published_as"] | {"digest": ""}}
    return jcs_digest(
        artefact | blank | {"scenario_alignment": {"strata": []} | artefact["scenario_alignment"]}
    )


def read_shelf(stated: Document) -> Document:
    """Its definition, alone or inside the tool's shelf.json. The rows there are not read."""
    shelf = stated.get("shelf", stated)
    for world in shelf.get("worlds", ()) if isinstance(shelf, dict) else ():
        if isinstance(world, dict):
            world.setdefault("world_pin", "")
    SHELF.check(shelf)
    definition = {
        "shelf_id": shelf["id"],
        "worlds": [{name: world[name] for name in WORLD} for world in shelf["worlds"]],
        "benches": [bench["task_id"] for bench in shelf.get("benches", ())],
        "require_bench": shelf.get("require_bench", True),
    }
    if len({world["world_id"] for world in shelf["worlds"]}) < len(shelf["worlds"]):
        raise InvalidError("two of them have one id", field="worlds")
    return {"sha256": jcs_digest(definition), **definition, "findings": []}


def uncovered(artefact: Document, world: str, rows: Sequence[Document]) -> str | None:
    """Why an artefact does not cover a world's gates exactly, by id and unit."""

    def listed(gates: Sequence[Document]) -> str:
        return ", ".join(sorted(f"{gate['gate_id']} [{gate['unit']}]" for gate in gates)) or "none"

    for row in rows:
        if any(gate["unit"] is None for gate in row["gate_specs"]):
            return f"entry {row['seq']} on {world} lacks its task, so its gates' units are unknown"
        if (own := listed(row["gate_specs"])) != (covered := listed(artefact["gates"])):
            return f"the artefact covers {covered}, and {world} declares {own}"
    return None


def _scope_faults(artefact: Document) -> Iterator[str]:
    if len(set(artefact["world_pair"])) < 2:
        yield "it names one world twice"
    for name, claim in artefact["task_equivalence"].items():
        if not claim["matched"]:
            yield f"its {name} is not matched"
    alignment = artefact["scenario_alignment"]
    if bool(alignment.get("strata")) != (alignment["mode"] == "stratified"):
        yield "strata go with a stratified alignment, and only with that"


def _gate_faults(gates: list[Document], worlds: list[str]) -> Iterator[str]:
    if not gates or len({gate["gate_id"] for gate in gates}) < len(gates):
        yield "it must name one gate at least, and each once"
    for gate in gates:
        if sorted(one["world_id"] for one in gate["calibration"]) != sorted(worlds):
            yield f"{gate['gate_id']} needs one calibration for each of the two worlds"
        for one in gate["calibration"]:
            where = f"{gate['gate_id']} on {one['world_id']}"
            for name in (name for name in ("unit", "physical_quantity") if one[name] != gate[name]):
                yield f"the {name} of {where} is {one[name]!r}, and the gate's is {gate[name]!r}"
            if not one["bites_at_declared_event"]:
                yield f"{where} does not bite at the declared event"


def _referent_faults(referent: Document, worlds: list[str]) -> Iterator[str]:
    subjects, rankings = referent["referent_ranking"], referent["world_rankings"]
    if set(rankings) != set(worlds):
        yield "the referent needs a ranking for each of the two worlds, and no other"
    elif not 2 <= len(set(subjects)) == len(subjects) or any(
        sorted(ranking) != sorted(subjects) for ranking in rankings.values()
    ):
        yield "each ranking must order the referent's own subjects, of which there are two at least"
    else:
        lowest = min(_spearman(ranking, subjects) for ranking in rankings.values())
        if lowest < (least := referent["min_rank_correlation"]):
            yield f"its rank correlation with the referent, {lowest:g}, is below {least:g}"
        if abs(lowest - (stated := referent["rank_correlation"])) > _CORRELATION_ERROR:
            yield f"its rank correlation is stated as {stated:g}, and is {lowest:g}"


def _spearman(ranking: list[str], referent: list[str]) -> float:
    place, n = {subject: at for at, subject in enumerate(referent)}, len(referent)
    squares = sum((at - place[subject]) ** 2 for at, subject in enumerate(ranking))
    return 1 - 6 * squares / (n * (n * n - 1))
