"""Verifying a job's files: its head, its two packages and its trials. None of them is run."""

import re
from collections.abc import Iterator
from hashlib import sha256
from posixpath import normpath
from typing import Any

from medledger.schemas import surgeval
from medledger.schemas.archives import Files, is_litter
from medledger.schemas.canonical import Document
from medledger.schemas.foreign import jcs_digest, read
from medledger.schemas.refusals import InvalidError
from medledger.standards.findings import Finding, finding
from medledger.standards.surgeval.boards import RANDOM_AGENT
from medledger.standards.surgeval.vectors import summarise, vector_findings

RESULT = "result.json"

_CACHES = {"__pycache__", ".pytest_cache", ".ruff_cache", ".mypy_cache", ".git"}
_COPIED = (
    *("task_id", "task_version", "task_digest", "agent_identity", "agent_digest"),
    *("world_pin", "interaction_mode", "headline"),
)
_ENGINE = tuple(surgeval.ENGINE["properties"])


def read_job(files: Files) -> Document:
    """What cannot be checked for want of a file is `not_checked`. What is wrong is refused."""
    result = read(files, RESULT, surgeval.RESULT)
    if head_of(result) != result["head"]:
        raise InvalidError("was changed: its head is not the digest of its content", field=RESULT)
    config = _read_config(files, result)
    task_files, task = _package(files, config.get("task_dir"), "task")
    agent_files, agent = _package(files, config.get("agent_dir"), "agent")
    checks = {
        "head": True,
        "config": bool(config),
        "task_package": _check_tree(task_files, _named_by_task(task), result, config, "task"),
        "agent_weights": _check_weights(agent_files, agent, result, config),
        "agent_package": _check_tree(agent_files, _named_by_agent(agent), result, config, "agent"),
        "trials": _check_trials(files, result),
    }
    derived, engine = summarise(result, task), result.get("world_engine")
    findings = [*vector_findings(result, task, derived), *_world_findings(result, task, derived)]
    return {
        "sha256": result["head"],
        **{name: result[name] for name in _COPIED},
        **derived,
        "world_engine": engine and {name: engine[name] for name in _ENGINE if name in engine},
        "is_wildcard": config.get("binding_mode") == "wildcard" or _has_wildcard(result, agent),
        "is_agent_authored": _is_agent_authored(result, task, task_files),
        "is_projected": bool(result.get("projection_identity")),
        "checks": {name: "verified" if held else "not_checked" for name, held in checks.items()},
        "findings": findings,
    }


def head_of(result: Document) -> str:
    """Over the JSON as it is stored: an older release lacks members, and none is filled in."""
    return jcs_digest({name: value for name, value in result.items() if name != "head"})


def tree_digest(hashes: dict[str, str]) -> str:
    """Paths are ordered by their components, so `data/z` comes before `data-x/a`."""
    paths = sorted(filter(is_hashed, hashes), key=lambda path: path.split("/"))
    return jcs_digest([{"path": path, "sha256": hashes[path]} for path in paths])


def is_hashed(path: str) -> bool:
    return _CACHES.isdisjoint(path.split("/")) and not path.endswith((".pyc", ".pyo"))


def _read_config(files: Files, result: Document) -> Document:
    config = read(files, "config.json", surgeval.CONFIG) if "config.json" in files else {}
    bundle = read(files, "bundle.json", surgeval.BUNDLE) if "bundle.json" in files else {}
    for name in "task_id", "world_pin", "interaction_mode":
        if config.get(name, result[name]) != result[name]:
            raise InvalidError(f"was changed: its {name} is not the result's", field="config.json")
    for kind in "task", "agent":
        due = result[name := f"{kind}_digest"]
        stated = {
            "config.json": config.get(name),
            "bundle.json": bundle.get(kind, {}).get("digest"),
        }
        for path in (path for path, digest in stated.items() if digest not in (None, due)):
            raise InvalidError(f"was changed: its {kind} digest is not the result's", field=path)
        if normpath(config.get(f"{kind}_dir") or "bundle").startswith(("/", ".")):
            raise InvalidError(f"its {kind}_dir is not inside the job", field="config.json")
    return config


def _package(files: Files, folder: str | None, kind: str) -> tuple[Files, Document | None]:
    """Its files, and its description if that is among them."""
    prefix = f"{normpath(folder)}/" if folder else "\0"
    own = {path.removeprefix(prefix): files[path] for path in files if path.startswith(prefix)}
    schema, path = surgeval.TASK if kind == "task" else surgeval.AGENT, f"{prefix}{kind}.toml"
    return own, read(files, path, schema) if path in files else None


def _named_by_task(task: Document | None) -> list[Any]:
    if task is None:
        return ["task.toml"]
    paths = [value for name, value in task.get("environment", {}).items() if name.endswith("_path")]
    return ["instruction.md", task["verifier"].get("entrypoint", "verifier.py"), *paths]


def _named_by_agent(agent: Document | None) -> list[Any]:
    if agent is None:
        return ["agent.toml"]
    return [agent.get("weights_path"), agent.get("runtime", {}).get("entrypoint")]


def _check_tree(
    own: Files, named: list[Any], result: Document, config: Document, kind: str
) -> bool:
    """One digest covers the tree, so only a file that the package names is known to be absent."""
    hashes = {path: sha256(data).hexdigest() for path, data in own.items()}
    tidy = {path: digest for path, digest in hashes.items() if not is_litter(path)}
    if result[f"{kind}_digest"] in (tree_digest(hashes), tree_digest(tidy)):
        return True
    paths = [normpath(str(path).partition(":")[0]) for path in named if path]
    if any(path not in own for path in paths):
        return False
    reason = (
        f"a file in it was changed, added or removed: its digest is not the result's {kind}_digest"
    )
    raise InvalidError(reason, field=config[f"{kind}_dir"])


def _check_weights(own: Files, agent: Document | None, result: Document, config: Document) -> bool:
    if not agent or (path := normpath(agent.get("weights_path") or ".")) not in own:
        return False
    if sha256(own[path]).hexdigest() != result["agent_identity"].rpartition("+")[2]:
        reason = "was changed: it is not the weights that the result's agent is named for"
        raise InvalidError(reason, field=f"{config['agent_dir']}/{path}")
    return True


def _check_trials(files: Files, result: Document) -> bool:
    """The head covers the result's own copy of each."""
    is_whole = True
    for trial in result["trials"]:
        folder = f"trial-{result['task_id']}-{trial['seed']}"
        for name, due in ("result", trial["vector"]), ("trajectory", trial.get("trajectory")):
            if (path := f"{folder}/{name}.json") not in files:
                is_whole = False
            elif _comparable(read(files, path)) != _comparable(due):
                raise InvalidError("was changed: it is not the result's copy of it", field=path)
    return is_whole


def _comparable(value: Any) -> Any:
    """A trial's own file drops nulls, and has a shorter name for the observation."""
    if isinstance(value, dict):
        members = ((name, member) for name, member in value.items() if member is not None)
        return {"obs" if n == "observation" else n: _comparable(member) for n, member in members}
    return list(map(_comparable, value)) if isinstance(value, list) else value


def _has_wildcard(result: Document, agent: Document | None) -> bool:
    """The head does not cover config.json, but does cover these."""
    if result["agent_identity"] == RANDOM_AGENT:
        return True
    capabilities = (agent or {}).get("capabilities")
    each = capabilities if isinstance(capabilities, list) else []
    return bool(each) and all(isinstance(one, dict) and one.get("schema_wildcard") for one in each)


def _is_agent_authored(result: Document, task: Document | None, own: Files) -> bool:
    """Its provenance says so, or the marks that an adaptation leaves do."""
    scenarios = (task or {}).get("scenarios", ())
    return (
        "provenance.json" in own
        or bool(re.search(r"-adapted[0-9]+$", result["task_version"]))
        or any(one["id"].endswith(f"-seed{one.get('seed')}") for one in scenarios)
    )


def _world_findings(
    result: Document, task: Document | None, derived: Document
) -> Iterator[Finding]:
    engine, world = result.get("world_engine") or {}, (task or {}).get("environment", {})
    if result["interaction_mode"] == "closed-loop" and not engine:
        yield finding("provenance_missing", "it stepped a world, and does not say in which engine")
    if engine.get("metrics_only") and derived["gates"]:
        yield finding("label_mismatch", "it is metrics-only, and yet has gates")
    if engine and world.get("metrics_only") and not engine.get("metrics_only"):
        yield finding("label_mismatch", "its task is metrics-only, and its result does not say so")
    if engine.get("world_pin") and result["world_pin"] not in ("", engine["world_pin"]):
        yield finding("world_mismatch", "its engine ran another revision than its task pins")
    if task:
        said = task.get("id"), task.get("task_version"), world.get("world_pin", "")
        if said != (result["task_id"], result["task_version"], result["world_pin"]):
            yield finding("world_mismatch", "its package is of another task, version or world")
