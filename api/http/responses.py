"""Answers: JSON, and RFC 9457 problem documents for everything that goes wrong."""

import traceback
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from itertools import islice
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, RefusalError

PROBLEM = "application/problem+json"
FHIR_LINES = "application/fhir+ndjson"

_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}} | {
    status: {"Retry-After": "1"} for status in (429, 503)
}


def as_json(document: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(document), status, media_type="application/json")


def as_lines(
    documents: Iterable[Any], media_type: str = "application/jsonl", at_once: int = 1000
) -> Response:
    lines = (orjson.dumps(one, option=orjson.OPT_APPEND_NEWLINE) for one in documents)
    return as_stream(lines, media_type, at_once)


def as_stream(pieces: Iterator[bytes], media_type: str, at_once: int = 1000) -> Response:
    """Each chunk costs a change of thread, so pieces leave together."""
    chunks = iter(lambda: b"".join(islice(pieces, at_once)), b"")
    return StreamingResponse(chunks, headers={"X-Accel-Buffering": "no"}, media_type=media_type)


def as_recorded(document: Document) -> Response:
    return as_json(document, status_of(document))


def status_of(recorded: Document) -> int:
    return 201 if recorded["new"] else 200


def as_problem(error: Exception) -> Response:
    problem = problem_of(error)
    # Its frames hold all that was sent, in a cycle that the collector may not visit for long.
    traceback.clear_frames(error.__traceback__)
    headers = error.headers if isinstance(error, HTTPException) else None
    body, status = orjson.dumps({"type": "about:blank", **problem}), problem["status"]
    return Response(body, status, headers or _HEADERS_BY_STATUS.get(status), PROBLEM)


def problem_of(error: Exception) -> Document:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        error = InvalidError(fault["msg"], field=".".join(map(str, fault["loc"][1:])))
    if isinstance(error, RefusalError):
        return error.problem()
    if isinstance(error, HTTPException):
        title = HTTPStatus(error.status_code).phrase
        return {"title": title, "status": error.status_code, "detail": error.detail}
    detail = "the server's log has the cause; to retry is safe"
    return {"title": "Internal error", "status": 500, "detail": detail}


async def handle(_: Request, error: Exception) -> Response:
    return as_problem(error)
