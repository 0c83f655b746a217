"""Looking over a ledger's set-up. Each check is `ok`, a `warning` or a `failure`, and says why."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from sqlalchemy import text

from medledger.ledger.clock import TOLERANCE
from medledger.ledger.store import Store
from medledger.projections.projector import require_whole
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError, RefusalError
from medledger.service import replicas
from medledger.service.core import Service
from medledger.service.health import health
from medledger.service.migrating import power_over_history
from medledger.standards.instants import DAY, SECOND, format_span

OK, WARNING, FAILURE = "ok", "warning", "failure"
_Found: TypeAlias = Iterator[tuple[str, str]]

_LITTLE_SPACE = 2**30
_UNLOGGED = text(
    "SELECT relname FROM pg_class WHERE relkind = 'r' AND relpersistence = 'u'"
    " AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'head'::regclass)"
)
_STANDBYS = text(
    "SELECT current_setting('synchronous_standby_names'), (SELECT count(*) FROM"
    " pg_stat_replication)"
)


def examine(service: Service) -> Document:
    checks = [_files, _durability, _projections, _health, _certificate]
    if not service.database.is_sqlite:
        checks += [_role, _replication, _standby, _clock, _replicas]
    found = [one for check in checks for one in _run(check, service)]
    return {"sound": all(one["outcome"] != FAILURE for one in found), "checks": found}


def require_fit(service: Service) -> None:
    """What a server refuses to start on."""
    for check in [] if service.database.is_sqlite else [_durability, _clock]:
        for outcome, detail in check(service):
            if outcome == FAILURE:
                raise ConflictError(detail)


def _run(check: Callable[[Service], _Found], service: Service) -> list[Document]:
    try:
        found = list(check(service))
    except (RefusalError, OSError, ValueError) as error:
        found = [(FAILURE, str(error))]
    name = check.__name__.removeprefix("_")
    return [{"name": name, "outcome": outcome, "detail": detail} for outcome, detail in found]


def _files(service: Service) -> _Found:
    folder = service.folder
    if folder.key.stat().st_mode & 0o007:
        yield FAILURE, f"any user can read {folder.key}: `chmod 600` it, and rotate the key"
    if len(service.keys.reload()) > 1:
        yield WARNING, f"{folder.key} holds a second key: finish with `medledger key rotate`"
    if not service.database.is_sqlite and (left := folder.path / "ledger.db").exists():
        yield WARNING, f"{left} is no longer used, and no erasure reaches it: delete it"
    free = shutil.disk_usage(folder.path).free
    yield OK if free > _LITTLE_SPACE else WARNING, f"{free / 2**30:,.1f} GiB are free"


def _durability(service: Service) -> _Found:
    with service.database.write() as connection:  # which refuses settings that are not durable
        if service.database.is_sqlite:
            mode = connection.scalar(text("PRAGMA journal_mode"))
            yield OK if mode == "wal" else FAILURE, f"SQLite's journal is in {mode} mode"
            return
        unlogged = ", ".join(connection.scalars(_UNLOGGED))
    if unlogged:
        yield FAILURE, f"a crash would empty these unlogged tables: {unlogged}. Set them LOGGED"
    else:
        yield OK, "PostgreSQL syncs each commit"


def _projections(service: Service) -> _Found:
    with service.read() as store:
        require_whole(store)
    yield OK, "they reach the head; `medledger rebuild --check` compares every row"


def _health(service: Service) -> _Found:
    state = health(service)
    for problem in state["problems"]:
        is_grave = state["status"] == "halted" or problem.startswith(("damage", "appends are held"))
        yield FAILURE if is_grave else WARNING, problem
    if all(one["self_issued"] for one in state["authorities"]):
        yield WARNING, "anchors are self-issued only: run `medledger authority add digicert`"
    if not state["problems"]:
        yield OK, f"the key signed the head, of {state['size']:,} entries"


def _certificate(service: Service) -> _Found:
    if service.settings.allow_plain_http:
        yield WARNING, "`allow_plain_http` lets tokens cross the network in the clear"
    if name := service.settings.server.tls_cert:
        from cryptography import x509  # slow to import

        own = x509.load_pem_x509_certificates(Path(service.folder.path, name).read_bytes())[0]
        left = int(own.not_valid_after_utc.timestamp()) * SECOND - service.clock.now()
        outcome = OK if left > 14 * DAY else WARNING if left > 0 else FAILURE
        yield outcome, f"{name} is valid until {own.not_valid_after_utc:%Y-%m-%d}"


def _role(service: Service) -> _Found:
    with service.database.read() as connection:
        power = power_over_history(connection)
    if power:
        advice = "Give it a role of its own, and run `medledger migrate --owner URL`"
        yield WARNING, f"the service's role {power}, so it could alter history. {advice}"
    else:
        yield OK, "the service's role cannot alter history"


def _replication(service: Service) -> _Found:
    with service.database.read() as connection:
        awaited, standbys = connection.execute(_STANDBYS).one()
    if awaited:
        yield OK if standbys else FAILURE, f"commits wait for {awaited}; {standbys} connected"
    else:
        lacking = "no commit waits for a standby" if standbys else "there is no standby"
        yield WARNING, f"{lacking}, so the loss of the primary can lose entries"


def _standby(service: Service) -> _Found:
    if service.standby is None:
        return
    try:
        with service.standby.database.read() as connection:
            size = Store(connection).size
    except RefusalError as refusal:
        yield WARNING, f"the primary takes all reads, since {refusal}"
        return
    with service.read() as store:
        behind = max(store.size - size, 0)
    yield OK if behind < service.settings.queue_limit else WARNING, f"{behind:,} entries behind"


def _clock(service: Service) -> _Found:
    with service.database.read() as connection:
        apart = abs(replicas.database_time(connection) - service.clock.now())
    if apart > TOLERANCE:
        yield FAILURE, f"this machine's clock and the database's are {format_span(apart)} apart"
    else:
        yield OK, f"within {apart / SECOND:.1f} s of the database's"


def _replicas(service: Service) -> _Found:
    with service.database.read() as connection:
        others = replicas.elsewhere(service, connection)
    for one in others:
        is_alike = one["version"] == replicas.VERSION
        yield OK if is_alike else WARNING, f"{one['name']} serves with version {one['version']}"
