"""`medledger serve`: all that can be refused is refused here, before any worker starts."""

import errno
import logging.config
import math
import os
import resource
import signal
import socket
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
from typer import Option

from medledger.api.cli.options import HERE, Data, Port
from medledger.api.cli.setup import create_ledger
from medledger.api.http.counters import counters_folder
from medledger.schemas.addresses import is_loopback
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.service.folder import Folder
from medledger.standards.instants import SECOND

if TYPE_CHECKING:
    from medledger.service.settings import Settings

_log = logging.getLogger(__name__)

_MOST_FILES = 65_536


def serve(
    data: Data = HERE,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, Option(min=1, help="Processes. They make one chain.")] = 1,
    tls_cert: Annotated[
        Path | None, Option(metavar="PEM", help="Speak HTTPS, with this certificate and its chain.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="PEM", help="The certificate's key.")] = None,
    proxy: Annotated[
        list[str] | None,
        Option(metavar="NETWORK", help="The address of a proxy that ends TLS. May be repeated."),
    ] = None,
    allow_plain_http: Annotated[
        bool, Option("--allow-plain-http", help="Take tokens in the clear from other machines.")
    ] = False,
) -> None:
    """Run the API, the console and the scheduler. An empty folder gets a new ledger."""
    import uvicorn

    from medledger.api.http import logs

    require_free(host, port)
    # Workers are new processes, and read their settings for themselves.
    stated = {
        "DATA": data.absolute(),
        "SERVER__TLS_CERT": tls_cert and tls_cert.absolute(),
        "SERVER__TLS_KEY": tls_key and tls_key.absolute(),
        "SERVER__PROXIES": proxy and orjson.dumps(proxy).decode(),
        "ALLOW_PLAIN_HTTP": allow_plain_http,
    }
    os.environ.update({f"MEDLEDGER_{name}": str(value) for name, value in stated.items() if value})
    logging.config.dictConfig(logs.CONFIG)
    options = _prepare(Folder(data), host, port)
    with suppress(ValueError, OSError):  # each connection is a file, and the default is often 1,024
        soft, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MOST_FILES if most == resource.RLIM_INFINITY else min(most, _MOST_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), most))
    with counters_folder() as counters:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises it again when done
        uvicorn.run(
            "medledger.api.http.worker:worker",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http="medledger.api.http.lane:Lane",
            ws="none",
            lifespan="on",
            log_config=logs.CONFIG,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=20,
            **options,
        )


def require_free(host: str, port: int) -> None:
    """Refuses now, and not after the server has said that it serves."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise ConflictError(f"{host}:{port} is already in use: choose another --port") from None


def _prepare(folder: Folder, host: str, port: int) -> dict[str, Any]:
    """Returns uvicorn's options."""
    from medledger.service.core import Service
    from medledger.service.creation import Plan
    from medledger.service.doctor import require_fit
    from medledger.service.health import health

    if folder.is_empty():
        database = os.environ.get("MEDLEDGER_DATABASE", Plan.database)
        create_ledger(folder, Plan(database=database, owner=os.environ.get("MEDLEDGER_OWNER")))
        _log.info("Made a new ledger. Auditors need its public key, %s", folder.verifier_key)
    with closing(Service.open(folder)) as service:
        options = _transport(service.settings, folder, host)
        require_fit(service)
        state = health(service)
    url = f"http{'s' * bool(options['ssl_certfile'])}://{host}:{port}"
    here = f"--data {folder.path}"
    _log.info("Serving %s at %s, with its API's docs at /docs", state["origin"], url)
    _log.info("For a token to sign in with: medledger token create NAME --role board %s", here)
    if all(known["self_issued"] for known in state["authorities"]):
        add = f"medledger authority add digicert {here}"
        _log.warning("Anchors are self-issued only. For an independent authority: %s", add)
    for problem in state["problems"]:
        _log.warning("%s", problem)
    return options


def _transport(settings: "Settings", folder: Folder, host: str) -> dict[str, Any]:
    import ssl

    server = settings.server
    if not (server.tls_cert or server.proxies or settings.allow_plain_http or is_loopback(host)):
        raise InvalidError(
            "tokens would cross the network in the clear. Give --tls-cert and --tls-key;"
            " or --proxy,"
            " if a proxy ends TLS; or --allow-plain-http",
            field="--host",
        )
    cert, key = (name and str(folder.path / name) for name in (server.tls_cert, server.tls_key))
    if cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        except OSError as error:
            reason = f"{cert} and {key or 'its key'} are no certificate and open key: {error}"
            raise InvalidError(reason, field="--tls-cert") from None
    return {
        "ssl_certfile": cert,
        "ssl_keyfile": key,
        "proxy_headers": bool(server.proxies),
        "forwarded_allow_ips": list(map(str, server.proxies)),
        "timeout_lame_duck": math.ceil((server.drain or 0) / SECOND),
    }
