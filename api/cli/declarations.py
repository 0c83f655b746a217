"""A vendor's declaration, from JSON or YAML. Nothing is ever filled in for the vendor."""

from pathlib import Path
from typing import Any

import yaml

from medledger.schemas.canonical import Document, canonical_json, parse_json
from medledger.schemas.limits import MAX_DOCUMENT_BYTES
from medledger.schemas.passport import DECLARATION
from medledger.schemas.refusals import InvalidError, MalformedError, RefusalError, TooLargeError


def read_declaration(path: Path) -> Document:
    with path.open("rb") as file:
        data = file.read(MAX_DOCUMENT_BYTES + 1)
    try:
        if len(data) > MAX_DOCUMENT_BYTES:
            raise TooLargeError(f"it may hold {MAX_DOCUMENT_BYTES:,} bytes at most")
        declared: Document = (
            parse_json(data) if path.suffix.lower() == ".json" else _parse_yaml(data)
        )
        if not declared:
            raise InvalidError("it is empty")
        canonical_json(declared)
        DECLARATION.check(declared)
    except RefusalError as error:
        raise InvalidError(str(error), field=str(path)) from None
    return declared


def _parse_yaml(data: bytes) -> Any:
    try:
        return _as_written(yaml.compose(data, yaml.SafeLoader), set())
    except (yaml.YAMLError, RecursionError) as error:
        raise MalformedError(f"not YAML: {' '.join(str(error).split())}") from None


def _as_written(node: yaml.Node | None, seen: set[int]) -> Any:
    """Every scalar but null stays text, or `no` would be false and a clearance 0123 be 83."""
    if node is None or node.tag == "tag:yaml.org,2002:null":
        return None
    if isinstance(node, yaml.ScalarNode):
        return node.value
    line = f"line {node.start_mark.line + 1}"
    if id(node) in seen:  # a few of them can stand for gigabytes
        raise InvalidError("write a list or a block out, in place of an alias to it", field=line)
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [_as_written(item, seen) for item in node.value]
    members = {str(_as_written(key, seen)): _as_written(value, seen) for key, value in node.value}
    if len(members) != len(node.value):
        raise InvalidError("a key appears twice in this block", field=line)
    return members
