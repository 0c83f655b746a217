"""Answers: JSON, and RFC 9457 problem documents for everything that goes wrong."""

from http import HTTPStatus
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, RefusalError

PROBLEM = "application/problem+json"

_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def as_json(document: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(document), status, media_type="application/json")


def as_recorded(document: Document) -> Response:
    return as_json(document, status_of(document))


def status_of(recorded: Document) -> int:
    return 201 if recorded["new"] else 200


def as_problem(error: Exception) -> Response:
    headers = None
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        error = InvalidError(fault["msg"], field=".".join(map(str, fault["loc"][1:])))
    if isinstance(error, RefusalError):
        problem = error.problem()
    elif isinstance(error, HTTPException):
        title, headers = HTTPStatus(error.status_code).phrase, error.headers
        problem = {"title": title, "status": error.status_code, "detail": error.detail}
    else:
        detail = "the server's log has the cause; to retry is safe"
        problem = {"title": "Internal error", "status": 500, "detail": detail}
    body = orjson.dumps({"type": "about:blank", **problem})
    status = problem["status"]
    return Response(body, status, headers or _HEADERS_BY_STATUS.get(status), PROBLEM)


async def handle(_: Request, error: Exception) -> Response:
    return as_problem(error)
