"""The projections' tables.

Rows are only ever added, each under the position that caused it. So a query as of any position is
a filter, and a rebuild gives the very same rows however the log was cut into commits.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from medledger.ledger.tables import position_key

PROJECTIONS = MetaData()


class UserText(TypeDecorator[str]):
    """Kept as UTF-8 bytes: PostgreSQL's text refuses NUL, and sorts by the server's locale."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode(errors="replace")

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.decode()


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


# Every entry but the decisions, which have tables of their own.
events = Table(
    "events",
    PROJECTIONS,
    position_key("seq"),
    _required("type", Text),
    _required("actor", Text),
    _required("recorded", BigInteger),
    Index("ix_events_type", "type", "seq"),
)

actors = Table(
    "actors",
    PROJECTIONS,
    Column("id", Text, primary_key=True),
    _required("name", UserText),
    _required("role", Text),
    _required("is_operator", Boolean),
    _required("seq", BigInteger),
    Index("ix_actors_name", "name", "role", "is_operator", unique=True),
)

tokens = Table(
    "tokens",
    PROJECTIONS,
    Column("id", Text, primary_key=True),
    _required("sha256", Text),
    _required("actor", Text),
    Column("expires", BigInteger),
    _required("seq", BigInteger),
    Index("ix_tokens_sha256", "sha256", unique=True),
)

revocations = Table(
    "revocations",
    PROJECTIONS,
    Column("token_id", Text, primary_key=True),
    _required("seq", BigInteger),
)

issuers = Table(
    "issuers",
    PROJECTIONS,
    Column("public_key_b64", Text, primary_key=True),
    _required("name", UserText),
    _required("seq", BigInteger),
)

anchors = Table(
    "anchors",
    PROJECTIONS,
    position_key("seq"),
    _required("authority", UserText),
    _required("self_issued", Boolean),
    _required("size", BigInteger),
    _required("time", BigInteger),
    _required("reply_sha256", Text),
    Index("ix_anchors_authority", "authority", "seq"),
)

evaluations = Table(
    "evaluations",
    PROJECTIONS,
    position_key("seq"),
    _required("sha256", Text),
    _required("task", UserText),
    Column("weighting", Text),
    _required("model_id", UserText),
    _required("run", BigInteger),
    Column("ranked_index", Double),
    _required("summary", JSON),
    Index("ix_evaluations_sha256", "sha256", unique=True),
    Index("ix_evaluations_task", "task", "seq"),
)

passports = Table(
    "passports",
    PROJECTIONS,
    position_key("seq"),
    _required("sha256", Text),
    _required("issuer", UserText),
    _required("passport_id", UserText),
    _required("model_id", UserText),
    _required("issued", BigInteger),
    _required("seniority", BigInteger),
    _required("expiry", BigInteger),
    _required("findings", JSON),
    Index("ix_passports_sha256", "sha256", unique=True),
    Index("ix_passports_lineage", "passport_id", "issuer"),
    Index("ix_passports_expiry", "expiry", "seq"),
)

passport_changes = Table(
    "passport_changes",
    PROJECTIONS,
    Column("passport", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    _required("status", Text),
    _required("effective", BigInteger),
    _required("reason", UserText),
)

# Passports and policies by digest, as canonical JSON, for replays.
documents = Table(
    "documents",
    PROJECTIONS,
    Column("sha256", Text, primary_key=True),
    _required("seq", BigInteger),
    _required("body", LargeBinary),
)

policies = Table(
    "policies",
    PROJECTIONS,
    position_key("seq"),
    _required("sha256", Text),
    _required("name", UserText),
    _required("version", UserText),
    _required("summary", JSON),
    Index("ix_policies_sha256", "sha256", unique=True),
)

# A host's key from each position on. It has none once it is retired.
host_keys = Table(
    "host_keys",
    PROJECTIONS,
    position_key("seq"),
    _required("host", Text),
    Column("public_key_b64", Text),
    Index("ix_host_keys_host", "host", "seq"),
)

host_runs = Table(
    "host_runs",
    PROJECTIONS,
    position_key("seq"),
    _required("host", Text),
    _required("chain", Text),
    _required("first", BigInteger),
    _required("count", Integer),
    _required("statement", LargeBinary),
    _required("signature", Text),
    Index("ix_host_runs_chain", "host", "chain", "first", unique=True),
)

# What became of a chain: begun, opened (with its promise), closed, missed, or forked.
chain_marks = Table(
    "chain_marks",
    PROJECTIONS,
    position_key("seq"),
    _required("host", Text),
    _required("chain", Text),
    _required("mark", Text),
    Column("detail", Text),
    Index("ix_chain_marks_chain", "host", "chain", "seq"),
)

# Those on decisions are found through their kinds.
findings = Table("findings", PROJECTIONS, position_key("seq"), _required("found", JSON))

# Decisions that agree on all of these are of one kind, named by the position of the first.
KIND_TEXTS = (
    *("passport_id", "passport_sha256", "policy", "policy_version", "policy_sha256"),
    *("rule_id", "action", "effective_action", "mode", "replay"),
)
decision_kinds = Table(
    "decision_kinds",
    PROJECTIONS,
    position_key("id"),
    _required("digest", LargeBinary),
    _required("actor", Text),
    *(Column(name, UserText) for name in KIND_TEXTS),
    _required("signed", Boolean),
    _required("findings", Text),
    Index("ix_decision_kinds_digest", "digest", unique=True),
)

decisions = Table(
    "decisions",
    PROJECTIONS,
    position_key("seq"),
    _required("kind", BigInteger),
    _required("ts", BigInteger),
    _required("envelope_tag", BigInteger),
)

# For each finished block of positions, its decisions' envelope tags in order, four bytes each.
envelope_tags = Table(
    "envelope_tags", PROJECTIONS, position_key("block"), _required("tags", LargeBinary)
)

# The totals of each finished block of positions.
decision_totals = Table(
    "decision_totals",
    PROJECTIONS,
    Column("block", BigInteger, primary_key=True),
    Column("kind", BigInteger, primary_key=True),
    Column("day", BigInteger, primary_key=True),
    _required("count", Integer),
    _required("earliest", BigInteger),
    _required("latest", BigInteger),
)

retries = Table(
    "retries",
    PROJECTIONS,
    Column("key", LargeBinary, primary_key=True),
    _required("seq", BigInteger),
    _required("count", Integer),
    _required("body", LargeBinary),
    sqlite_with_rowid=False,
)

recent_retries = Table(
    "recent_retries",
    PROJECTIONS,
    _required("key", LargeBinary),
    position_key("seq"),
    _required("count", Integer),
    _required("body", LargeBinary),
)
