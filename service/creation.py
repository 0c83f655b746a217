"""`init`: a new ledger's folder, key, database and entry 0."""

import json
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from medledger.ledger.clock import Clock
from medledger.ledger.database import Database
from medledger.ledger.disk import write_new
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs.note import check_name
from medledger.schemas.events import RULES_VERSION
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.service.authorities import Choice
from medledger.service.callers import SCHEDULER, Caller
from medledger.service.core import Service
from medledger.service.folder import Folder
from medledger.service.migrating import prepare_empty
from medledger.service.settings import BUILTIN, DEFAULT_DATABASE, parse_settings
from medledger.service.writer import Writer, new_id
from medledger.standards.instants import DAY, MINUTE, SECOND

_SETTINGS = """\
# Settings of this ledger; docs/reference.md has the defaults. Restart `serve` after a change.
database = {database}
# public_tiles = false  # true lets anyone read the entries and the tree, but never a payload
# queue_limit = 50000   # entries that may wait for a commit before the server answers 503

# standby_database = "postgresql://USER@STANDBY/NAME"  # for heavy reads

[server]
# tls_cert = "cert.pem"
# tls_key = "key.pem"
# proxies = ["10.0.0.0/24"]  # whose word on HTTPS and on the client's address is taken
# drain = "5s"               # how long a stopping server is unready, and still serves
# rate_limit = 20000         # requests a second for each token, in each process

[anchoring]
# interval = "15m"  # while there is news
# urgent = "1m"     # after a passport or key event
# idle = "24h"
# deadline = "10s"  # for one exchange with an authority

[expiry]
# interval = "1m"

[scrub]
# interval = "5m"  # each run rehashes the next 51,200 entries
"""


@dataclass(frozen=True)
class Plan:
    origin: str | None = None
    database: str = DEFAULT_DATABASE
    authorities: Sequence[Choice] = (Choice(BUILTIN, BUILTIN),)
    max_delay: int = DAY
    simulated: bool = False
    owner: str | None = None


def create(folder: Folder, plan: Plan, clock: Clock) -> Service:
    """A refusal or a failure leaves the folder as it was."""
    origin = plan.origin or f"medledger.local/{secrets.token_hex(6)}"
    _check(folder, plan, origin)
    text = _SETTINGS.format(database=json.dumps(plan.database, ensure_ascii=False))
    text += "".join(choice.as_toml() for choice in plan.authorities)
    settings = parse_settings(text.encode(), "settings")
    settings.require_database(plan.database)
    with ExitStack() as undo:
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Made first, so that of two `init`s at once, one stops before it has anything to undo.
        try:
            signer = KeyFile.create(folder.key, origin)
        except OSError as error:
            if not isinstance(error, FileExistsError):
                folder.key.unlink(missing_ok=True)
            raise
        undo.callback(folder.remove_all_but, set(folder.path.iterdir()) - {folder.key})
        database = undo.enter_context(closing(Database(settings.database_url(folder))))
        prepare_empty(database, plan.owner)
        write_new(folder.verifier_key, f"{signer.verifier}\n".encode())
        for choice in plan.authorities:
            choice.install(folder, clock.now())
        write_new(folder.settings, text.encode(), secret=True)  # it may hold a password
        service = undo.enter_context(closing(Service(folder, settings, database, clock)))
        service.run(Caller.system_user(), lambda writer: _begin(writer, plan))
        undo.pop_all()
    return service


def _check(folder: Folder, plan: Plan, origin: str) -> None:
    for path in folder.settings, folder.key:
        if path.exists():
            raise ConflictError(f"{folder.path} holds a ledger already: it has {path.name}")
    check_name(origin, "origin")
    if not MINUTE <= plan.max_delay <= DAY:
        raise InvalidError("must be between 1 minute and 24 hours", field="max-delay")


def _begin(writer: Writer, plan: Plan) -> None:
    key = writer.turn.head.signer.verifier
    created = {
        "origin": key.name,
        "verifier_key": str(key),
        "anchoring": {"max_delay_seconds": plan.max_delay // SECOND},
        "rules_version": RULES_VERSION,
    }
    writer.record("ledger.created", created | ({"simulated": True} if plan.simulated else {}))
    grant = {"actor": new_id(), "name": SCHEDULER.name, "role": SCHEDULER.role}
    writer.record("operator.enrolled", grant)
