"""Making and upgrading the tables, under a role that the service itself never has."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, select, text

from medledger.anchors.attempts import ATTEMPTS
from medledger.ledger.database import Database
from medledger.ledger.statements import execute
from medledger.ledger.tables import LOG, head
from medledger.projections.rebuild import create_missing
from medledger.projections.tables import PROJECTIONS
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.service.tables import CONTACTS

# The triggers narrow each UPDATE further.
_GRANTS = {
    "alembic_version": "SELECT",
    **dict.fromkeys(["entries", "tree_nodes", "timelines"], "SELECT, INSERT"),
    **dict.fromkeys(["payloads", "envelopes"], "SELECT, INSERT, UPDATE (lines, erasures)"),
    "head": "SELECT, INSERT, UPDATE (checkpoint, rotations, lost, rebuilds)",
    **dict.fromkeys(
        [*PROJECTIONS.tables, *ATTEMPTS.tables, *CONTACTS.tables], "SELECT, INSERT, UPDATE, DELETE"
    ),
}
_POWERS = {
    "is a superuser": "SELECT FROM pg_roles WHERE rolsuper AND pg_has_role(oid, 'MEMBER')",
    "can create roles": "SELECT FROM pg_roles WHERE rolcreaterole AND rolname = current_user",
    "owns the database": "SELECT FROM pg_database WHERE datname = current_database()"
    " AND pg_has_role(datdba, 'MEMBER')",
    "owns the schema": "SELECT FROM pg_namespace WHERE nspname = current_schema()"
    " AND pg_has_role(nspowner, 'MEMBER')",
    "can drop or empty the log's tables": "SELECT FROM unnest(CAST(:log AS text[])) AS name"
    " JOIN pg_class ON oid = to_regclass(name) WHERE pg_has_role(relowner, 'MEMBER')"
    " OR has_table_privilege(oid, 'DELETE, TRUNCATE, TRIGGER')",
}
_PLACE = text("SELECT current_database(), pg_postmaster_start_time()")


def upgrade(database: Database, owner: str | None) -> None:
    with closing(Database(owner or database.url)) as looking:
        looking.require_ledger()
    _migrate(database, owner)


def _migrate(database: Database, owner: str | None) -> None:
    """With an `owner`, that role makes the tables, and grants the service no more than it needs."""
    if owner is None:
        database.migrate()
        return
    with closing(Database(owner)) as owning:
        role = _check_roles(database, owning)
        owning.migrate()
        create_missing(owning)
        with owning.write() as connection:
            schema = connection.scalar(text("SELECT quote_ident(current_schema())"))
            grants = [f"GRANT {what} ON {table} TO {role}" for table, what in _GRANTS.items()]
            for statement in (
                f"REVOKE ALL ON {', '.join(_GRANTS)} FROM {role}",
                f"GRANT USAGE ON SCHEMA {schema} TO {role}",
                f"GRANT EXECUTE ON FUNCTION rewrite_table TO {role}",
                *grants,
            ):
                execute(connection, statement)


def prepare_empty(database: Database, owner: str | None, arriving: str = "") -> bool:
    """Tables for a new ledger. False if an earlier attempt left the one with this checkpoint."""
    if database.is_sqlite:
        Path(str(database.url.database)).touch(mode=0o600)  # its WAL takes the same mode
    with closing(Database(owner or database.url)) as looking:
        held = held_checkpoint(looking)
    if held not in ("", arriving):
        raise ConflictError(f"{database} holds a ledger already")
    _migrate(database, owner)
    return not held


def held_checkpoint(database: Database) -> str | None:
    """Whatever its revision. Empty before entry 0, and None if the head's row is missing."""
    if not database.revision():
        return ""
    with database.read() as connection:
        held: str | None = connection.scalar(select(head.c.checkpoint).order_by(head.c.base.desc()))
    return held


def power_over_history(connection: Connection) -> str | None:
    """How this connection's role could get round the triggers, if it could."""
    for power, query in _POWERS.items():
        if connection.scalar(text(f"SELECT EXISTS ({query})"), {"log": list(LOG.tables)}):
            return power
    return None


def _check_roles(database: Database, owning: Database) -> str:
    """Returns the service's role, quoted."""
    if database.is_sqlite or owning.is_sqlite:
        raise InvalidError("only PostgreSQL has roles", field="--owner")
    with database.read() as own, owning.read() as owners:
        role: str = own.scalar(text("SELECT quote_ident(current_user)"))
        if own.execute(_PLACE).one() != owners.execute(_PLACE).one():
            raise InvalidError(f"must name the same database as {database}", field="--owner")
        owner = {"owner": owners.scalar(text("SELECT current_user"))}
        is_owner = own.scalar(text("SELECT pg_has_role(:owner, 'MEMBER')"), owner)
        if power := power_over_history(own) or (is_owner and "is the owner, or a member of it"):
            reason = f"the role {role} {power}, so it could alter history. Give the service another"
            raise InvalidError(reason, field="database")
    return role
