"""The projections' tables.

Rows are only ever added, each under the position that caused it. So a query as of any position is
a filter, and a rebuild gives the very same rows however the log was cut into commits. Only an
erasure changes rows, to those that a rebuild gives from then on.
"""

from typing import Any

import orjson
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from medledger.ledger.tables import position_key
from medledger.schemas.canonical import canonical_json

PROJECTIONS = MetaData()


class UserText(TypeDecorator[str]):
    """Kept as UTF-8 bytes: PostgreSQL's text refuses NUL, and sorts by the server's locale."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode(errors="replace")

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.decode()


class Canonical(TypeDecorator[Any]):
    """Canonical JSON, so that 80.0 reads the same before and after a rebuild, where it is 80."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes:
        return canonical_json(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return None if value is None else orjson.loads(value)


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

# After a recovery, a token works again only once it is confirmed.
confirmations = Table(
    "confirmations", PROJECTIONS, position_key("seq"), _required("token_id", Text)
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

# Rare events that are read whole, under the name of what they are about: versions, interests,
# tasks, generations, retractions, and the ends of issuers' keys.
facts = Table(
    "facts",
    PROJECTIONS,
    position_key("seq"),
    _required("type", Text),
    _required("about", UserText),
    _required("payload", Canonical),
    Index("ix_facts_about", "type", "about", "seq"),
)

evaluations = Table(
    "evaluations",
    PROJECTIONS,
    position_key("seq"),
    _required("sha256", Text),
    _required("task", UserText),
    _required("model_id", UserText),
    _required("version", UserText),
    _required("run", BigInteger),
    _required("labels", Canonical),
    Index("ix_evaluations_sha256", "sha256", unique=True),
    Index("ix_evaluations_task", "task", "seq"),
    Index("ix_evaluations_model", "model_id", "task"),
)

# What an evaluation comes to from each position on. Its task or its weights can come after it.
assessments = Table(
    "assessments",
    PROJECTIONS,
    Column("evaluation", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    _required("is_placed", Boolean),
    _required("assessment", Canonical),
)

heldout_results = Table(
    "heldout_results",
    PROJECTIONS,
    position_key("seq"),
    _required("sha256", Text),
    _required("generation", UserText),
    _required("model_id", UserText),
    _required("payload", Canonical),
    Index("ix_heldout_results_sha256", "sha256", unique=True),
    Index("ix_heldout_results_model", "model_id", "generation"),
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
    Index("ix_passports_sha256", "sha256", unique=True),
    Index("ix_passports_lineage", "passport_id", "issuer"),
    Index("ix_passports_expiry", "expiry", "seq"),
    Index("ix_passports_model", "model_id"),
)

passport_changes = Table(
    "passport_changes",
    PROJECTIONS,
    Column("passport", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    _required("event", Text),
    _required("status", Text),
    _required("effective", BigInteger),
    _required("reason", UserText),
)

# How a passport compares with the ledger's results from each position on, and its findings.
passport_checks = Table(
    "passport_checks",
    PROJECTIONS,
    Column("passport", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    _required("checks", Canonical),
)

# What a passport rests on: its `key`, and each `version`, `generation` and `result`. Names can be
# too long for an index, so it holds their digests.
passport_grounds = Table(
    "passport_grounds",
    PROJECTIONS,
    Column("ground", Text, primary_key=True),
    Column("passport", BigInteger, primary_key=True),
    _required("seq", BigInteger),
)

# Result records, passports and policies by digest.
documents = Table(
    "documents",
    PROJECTIONS,
    Column("sha256", Text, primary_key=True),
    _required("seq", BigInteger),
    _required("body", Canonical),
)

policies = Table(
    "policies",
    PROJECTIONS,
    position_key("seq"),
    _required("sha256", Text),
    _required("name", UserText),
    _required("version", UserText),
    _required("summary", Canonical),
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
findings = Table("findings", PROJECTIONS, position_key("seq"), _required("found", Canonical))

# Decisions that agree on their passport and all these traits are of one kind, named by the position
# of the first. The traits are one JSON array, since far fewer of those differ than kinds do.
TRAITS = (
    *("actor", "policy", "policy_version", "policy_sha256", "rule_id", "action"),
    *("effective_action", "mode", "replay", "signed", "unresolved", "finding"),
)
decision_kinds = Table(
    "decision_kinds",
    PROJECTIONS,
    position_key("id"),
    _required("digest", LargeBinary),
    Column("passport_id", UserText),
    Column("passport_sha256", UserText),
    _required("traits", LargeBinary),
    _required("is_flawed", Boolean),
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

# What stands in for each erased payload.
erasures = Table(
    "erasures",
    PROJECTIONS,
    position_key("target"),
    _required("seq", BigInteger),
    _required("kept", Canonical),
)

# For each finished block of positions, its decisions' envelope tags in order, four bytes each.
envelope_tags = Table(
    "envelope_tags", PROJECTIONS, position_key("block"), _required("tags", LargeBinary)
)

# The totals of each finished block of positions (totals.py).
decision_totals = Table(
    "decision_totals",
    PROJECTIONS,
    Column("block", BigInteger, primary_key=True),
    Column("day", BigInteger, primary_key=True),
    _required("earliest", BigInteger),
    _required("latest", BigInteger),
    _required("kinds", LargeBinary),
    _required("counts", LargeBinary),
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
