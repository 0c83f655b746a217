"""A finding: something that happened and is wrong. It is recorded, and never counted as sound."""

from typing import TypedDict


class Finding(TypedDict):
    code: str
    detail: str


def finding(code: str, detail: str) -> Finding:
    return {"code": code, "detail": detail}
