"""A finding: something that happened and is wrong. It is recorded, and never counted as sound."""

from collections.abc import Sequence
from typing import TypedDict


class Finding(TypedDict):
    code: str
    detail: str


def finding(code: str, detail: str) -> Finding:
    return {"code": code, "detail": detail}


def compare_findings(due: Sequence[Finding], recorded: Sequence[Finding]) -> str | None:
    """By their codes alone, since another release may word them otherwise."""
    for found in (one for one in due if all(one["code"] != other["code"] for other in recorded)):
        return f"it should have been found: {found['code']} ({found['detail']})"
    for found in (one for one in recorded if all(one["code"] != other["code"] for other in due)):
        return f"the rules do not give its finding {found['code']}"
    return None
