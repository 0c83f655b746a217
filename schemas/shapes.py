"""The small vocabulary in which the schemas are written. Every value is plain JSON Schema."""

from collections.abc import Mapping
from typing import Any

from medledger.schemas.canonical import Document

Members = Mapping[str, Document]

# Names go into database indexes, which PostgreSQL caps at about 2,700 bytes.
MAX_NAME_LENGTH = 256

ANYTHING: Document = {}
NULL: Document = {"type": "null"}
FLAG: Document = {"type": "boolean"}
INTEGER: Document = {"type": "integer"}
NATURAL: Document = {"type": "integer", "minimum": 0}
NUMBER: Document = {"type": "number"}
FRACTION: Document = {"type": "number", "minimum": 0, "maximum": 1}
OBJECT: Document = {"type": "object"}
TEXT: Document = {"type": "string"}
FILLED: Document = {"type": "string", "minLength": 1}
NAME: Document = FILLED | {"maxLength": MAX_NAME_LENGTH}
REASON: Document = FILLED | {"maxLength": 4000, "pattern": r"\S"}
DATE_TIME: Document = {"type": "string", "format": "date-time"}


def hex_digits(count: int) -> Document:
    return {"type": "string", "pattern": f"^[0-9a-f]{{{count}}}$"}


SHA256 = hex_digits(64)


def one_of(*values: Any) -> Document:
    return {"enum": list(values)}


def or_null(shape: Document) -> Document:
    if "enum" in shape:
        return shape | {"enum": [*shape["enum"], None]}
    return shape | {"type": [shape["type"], "null"]}


def list_of(item: Document, *, at_least: int = 0) -> Document:
    return {"type": "array", "items": item} | ({"minItems": at_least} if at_least else {})


def some_of(item: Document, at_least: int = 0) -> Document:
    """A list in another tool's file, which a payload may repeat."""
    return list_of(item, at_least=at_least) | {"maxItems": 500}


def map_of(value: Document) -> Document:
    return {"type": "object", "additionalProperties": value}


def open_object(required: Members, optional: Members | None = None) -> Document:
    """An object that may hold further members."""
    properties = {**required, **(optional or {})}
    return {"type": "object", "required": list(required), "properties": properties}


def closed_object(required: Members, optional: Members | None = None) -> Document:
    return open_object(required, optional) | {"additionalProperties": False}


FINDINGS = list_of(closed_object({"code": NAME, "detail": TEXT}))
