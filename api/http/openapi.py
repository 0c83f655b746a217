"""What the OpenAPI document says of bodies and answers, from the schemas that check them."""

from typing import Any

from medledger.api.http.responses import PROBLEM
from medledger.schemas.canonical import Document
from medledger.schemas.events import RECEIPT
from medledger.schemas.shapes import FLAG, INTEGER, NATURAL, TEXT, open_object

_JSON = "application/json"
_PROBLEM = open_object({"title": TEXT, "status": INTEGER, "detail": TEXT}, {"field": TEXT})
_RECORDED = open_object({"seq": NATURAL, "count": NATURAL, "new": FLAG, "receipt": RECEIPT.shape})

PROBLEMS: dict[int | str, Document] = {
    status: {"description": description, "content": {PROBLEM: {"schema": _PROBLEM}}}
    for status, description in {
        "4XX": "Refused, and nothing was written",
        "5XX": "Try again after `Retry-After`",
    }.items()
}


def takes(shape: Document, *parameters: Document, media_type: str = _JSON) -> dict[str, Any]:
    body = {"required": True, "content": {media_type: {"schema": shape}}}
    return {"openapi_extra": {"requestBody": body, "parameters": list(parameters)}}


def records(shape: Document, *parameters: Document, media_type: str = _JSON) -> dict[str, Any]:
    """For a route that appends, and answers with a receipt."""
    content = {_JSON: {"schema": _RECORDED}}
    responses = {
        201: {"description": "Recorded, durably", "content": content},
        200: {"description": "Recorded before: this is the original entry", "content": content},
    }
    return {
        "status_code": 201,
        "responses": responses,
        **takes(shape, *parameters, media_type=media_type),
    }
