"""Recording a mix of documents."""

from typing import Annotated

from fastapi import APIRouter, Response

from medledger.api.http.openapi import takes
from medledger.api.http.requests import Body, Ledger, allowed
from medledger.api.http.responses import as_json
from medledger.schemas import requests
from medledger.service import imports
from medledger.service.callers import Caller

router = APIRouter(prefix="/v1", tags=["Results"])


@router.post("/imports", **takes(requests.IMPORT.shape))
def import_documents(
    caller: Annotated[Caller, allowed(*imports.PERMISSIONS)], ledger: Ledger, body: Body
) -> Response:
    """Record a mix of documents, with a result for each. `occurrence` numbers equal decisions."""
    return as_json(imports.import_documents(ledger, caller, body))
