"""Checking a value against a schema: jsonschema-rs decides, and jsonschema explains a refusal."""

from collections.abc import Iterable
from functools import cached_property, reduce
from typing import Any

import jsonschema_rs

from medledger.schemas.canonical import Document, join_field
from medledger.schemas.refusals import InvalidError

UNKNOWN_FIELD = "is not a known field"

_LONGEST_MESSAGE = 240


class Schema:
    def __init__(self, title: str, shape: Document) -> None:
        self.shape = shape
        self.document = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": title,
            **shape,
        }

    @cached_property
    def _validator(self) -> jsonschema_rs.Draft202012Validator:
        return jsonschema_rs.Draft202012Validator(self.document, validate_formats=True)

    def accepts(self, value: Any) -> bool:
        return self._validator.is_valid(value)

    def check(self, value: Any, field: str = "") -> None:
        """Raise InvalidError naming the member at fault, under `field`."""
        if not self._validator.is_valid(value):
            path, reason = self._explain(value)
            raise InvalidError(_shorten(reason), field=reduce(join_field, path, field))

    def _explain(self, value: Any) -> tuple[Iterable[str | int], str]:
        import jsonschema  # slow to import, and most processes never refuse anything

        errors = jsonschema.Draft202012Validator(self.document).iter_errors(value)
        first = next(errors, None)  # not all of them: a hostile body can hold a million
        if first is None:  # jsonschema skips date-time, and lets `$` match before a line feed
            fault = next(iter(self._validator.iter_errors(value)))
            return fault.instance_path, fault.message
        error = jsonschema.exceptions.best_match([first])
        path = list(error.absolute_path)
        if error.validator == "required":
            absent = next(name for name in error.validator_value if name not in error.instance)
            return [*path, absent], "is required"
        if error.validator == "additionalProperties":
            extra = next(name for name in error.instance if name not in error.schema["properties"])
            return [*path, extra], UNKNOWN_FIELD
        return path, error.message


def _shorten(message: str) -> str:
    """Messages quote the offending value, which can be megabytes long, and end with the rule."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} … {message[-half:]}"
