"""The application, assembled."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from medledger.api.console import routes as console
from medledger.api.http import (
    backtests,
    decisions,
    erasure,
    events,
    governance,
    hosts,
    imports,
    log,
    operations,
    passports,
    probes,
    responses,
    results,
    tools,
)
from medledger.api.http.openapi import PROBLEMS
from medledger.schemas.limits import MAX_BATCH, MAX_BODY_BYTES, MAX_DEPTH
from medledger.schemas.refusals import RefusalError
from medledger.service.callers import Caller
from medledger.service.core import Service

_DESCRIPTION = (
    "An audit ledger for medical-AI evidence. Send a token as `Authorization: Bearer`. A body may"
    f" hold {MAX_BODY_BYTES // 2**20} MiB, {MAX_DEPTH} levels and {MAX_BATCH:,} records."
)


def create_app(service: Service, operator: Caller | None = None) -> FastAPI:
    """`operator` is the command line's user, for an app that no socket reaches."""
    app = FastAPIOffline(
        title="medledger",
        version=version("medledger"),
        description=_DESCRIPTION,
        redoc_url=None,
        responses=PROBLEMS,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service, app.state.operator = service, operator
    app.state.is_stopping, app.state.watch = False, None
    for module in (
        decisions,
        backtests,
        events,
        results,
        tools,
        imports,
        passports,
        governance,
        erasure,
        hosts,
        log,
        operations,
        probes,
    ):
        app.include_router(module.router)
    app.router.routes += console.routes()
    for kind in RefusalError, RequestValidationError, HTTPException, Exception:
        app.add_exception_handler(kind, responses.handle)
    return app
