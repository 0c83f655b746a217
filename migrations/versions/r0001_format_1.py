"""The log of format 1, its projections, and the triggers that keep it append-only."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_BIG, _BYTES, _TEXT = sa.BigInteger, sa.LargeBinary, sa.Text
_ERASURE = "NEW.first_seq = OLD.first_seq AND NEW.erasures = OLD.erasures + 1"
_ERASABLE = ("payloads", "envelopes")
_GUARDED = {"entries": "first_seq", "tree_nodes": "id", **dict.fromkeys(_ERASABLE, "first_seq")}


def upgrade() -> None:
    _create_log()
    if op.get_bind().dialect.name == "sqlite":
        _guard_sqlite()
    else:
        _guard_postgresql()
    _create_access()
    _create_results()
    _create_passports()
    _create_decisions()
    _create_hosts()
    _create_anchoring()
    _create_contacts()
    if op.get_bind().dialect.name == "postgresql":
        _create_rewriter()


def _position(name: str) -> sa.Column[int]:
    kind = _BIG().with_variant(sa.Integer, "sqlite")
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _key(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True) for name, kind in kinds.items()]


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def _create_log() -> None:
    op.create_table("entries", _position("first_seq"), *_required(lines=_BYTES, count=sa.Integer))
    for name in _ERASABLE:
        op.create_table(name, _position("first_seq"), *_required(lines=_BYTES, erasures=sa.Integer))
    op.create_table("tree_nodes", _position("id"), *_required(hash=_BYTES))
    op.create_table(
        "head",
        _position("base"),
        *_required(checkpoint=_TEXT, rotations=_TEXT),
        *_optional(lost=_TEXT),
        *_required(rebuilds=sa.Integer),
    )
    op.create_table("timelines", *_key(name=_TEXT), *_required(first_seen=_BIG))
    op.execute("INSERT INTO head VALUES (0, '', '[]', NULL, 0)")


def _guard_sqlite() -> None:
    for table, key in _GUARDED.items():
        refusals = {
            "UPDATE": f"NOT ({_ERASURE})" if table in _ERASABLE else "TRUE",
            "DELETE": "TRUE",
            # INSERT OR REPLACE deletes without firing a DELETE trigger.
            "INSERT": f"NEW.{key} <= (SELECT max({key}) FROM {table})",
        }
        for action, condition in refusals.items():
            op.execute(
                f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table}"
                f" WHEN {condition} BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END"
            )


def _guard_postgresql() -> None:
    """Names carry their schema, or a temporary table could stand in for one."""
    here = op.get_bind().scalar(sa.text("SELECT quote_ident(current_schema())"))
    last = f"FROM {here}.entries ORDER BY first_seq DESC LIMIT 1"
    end = f"coalesce((SELECT first_seq + count {last}), 0)"
    size = "nullif(split_part({}.checkpoint, E'\\n', 2), '')::bigint"
    op.execute("ALTER TABLE entries ADD CHECK (count > 0)")  # or the end could be moved back
    allowed = {
        "refuse_change": "FALSE",
        # A chunk that began inside another would be read in its place.
        "only_at_the_end": f"NEW.first_seq >= {end}",
        "only_with_an_entry": f"(SELECT xmin = pg_current_xact_id()::xid {last})",
        "only_forward": (
            f"NEW.base = (SELECT max(base) FROM {here}.head)"
            f" AND NEW.base + {size.format('NEW')} = {end}"
            f" AND {size.format('NEW')} > coalesce({size.format('OLD')}, 0)"
        ),
        "only_as_successor": f"NEW.base = {end}",
    }
    for name, condition in allowed.items():
        op.execute(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            f" IF {condition} THEN RETURN NEW; END IF;"
            " RAISE integrity_constraint_violation USING MESSAGE = 'the log is append-only'; END $$"
        )

    def guard(table: str, name: str, actions: str, scope: str, function: str) -> None:
        op.execute(
            f"CREATE TRIGGER {table}_{name} BEFORE {actions} ON {table} {scope}"
            f" EXECUTE FUNCTION {function}()"
        )

    for table in _GUARDED:
        unless = f"FOR EACH ROW WHEN (NOT ({_ERASURE}))" if table in _ERASABLE else ""
        guard(table, "no_update", "UPDATE", unless, "refuse_change")
        guard(table, "no_delete", "DELETE OR TRUNCATE", "", "refuse_change")
    for table in "entries", *_ERASABLE:
        guard(table, "no_insert", "INSERT", "FOR EACH ROW", "only_at_the_end")
        # Compressed already, so PostgreSQL need not try.
        op.execute(f"ALTER TABLE {table} ALTER COLUMN lines SET STORAGE EXTERNAL")
    for table in _ERASABLE:
        op.execute(
            f"CREATE CONSTRAINT TRIGGER {table}_no_silent_erasure AFTER UPDATE ON {table}"
            " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION only_with_an_entry()"
        )
    guard(
        "head", "no_update", "UPDATE OF base, checkpoint, rotations", "FOR EACH ROW", "only_forward"
    )
    guard("head", "no_insert", "INSERT", "FOR EACH ROW", "only_as_successor")
    guard("head", "no_delete", "DELETE OR TRUNCATE", "", "refuse_change")


def _create_rewriter() -> None:
    """What `VACUUM FULL` does, for a service whose role owns no table."""
    here = op.get_bind().scalar(sa.text("SELECT quote_literal(current_schema())"))
    op.execute(
        f"""CREATE FUNCTION rewrite_table(wanted text) RETURNS void LANGUAGE plpgsql
        SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
        DECLARE target regclass = quote_ident({here}) || '.' || quote_ident(wanted);
        BEGIN EXECUTE 'CLUSTER ' || target || ' USING ' || (
            SELECT quote_ident(relname) FROM pg_index JOIN pg_class ON oid = indexrelid
            WHERE indrelid = target AND indisprimary
        ); END $$"""
    )
    op.execute("REVOKE ALL ON FUNCTION rewrite_table FROM PUBLIC")


def _create_access() -> None:
    op.create_table("events", _position("seq"), *_required(type=_TEXT, actor=_TEXT, recorded=_BIG))
    op.create_index("ix_events_type", "events", ["type", "seq"])
    op.create_table(
        "actors",
        *_key(id=_TEXT),
        *_required(name=_BYTES, role=_TEXT, is_operator=sa.Boolean, seq=_BIG),
    )
    op.create_index("ix_actors_name", "actors", ["name", "role", "is_operator"], unique=True)
    op.create_table(
        "tokens",
        *_key(id=_TEXT),
        *_required(sha256=_TEXT, actor=_TEXT),
        *_optional(expires=_BIG),
        *_required(seq=_BIG),
    )
    op.create_index("ix_tokens_sha256", "tokens", ["sha256"], unique=True)
    op.create_table("revocations", *_key(token_id=_TEXT), *_required(seq=_BIG))
    op.create_table("confirmations", _position("seq"), *_required(token_id=_TEXT))
    op.create_table("issuers", *_key(public_key_b64=_TEXT), *_required(name=_BYTES, seq=_BIG))


def _create_results() -> None:
    op.create_table("facts", _position("seq"), *_required(type=_TEXT, about=_BYTES, payload=_BYTES))
    op.create_index("ix_facts_about", "facts", ["type", "about", "seq"])
    op.create_table(
        "evaluations",
        _position("seq"),
        *_required(sha256=_TEXT, task=_BYTES, model_id=_BYTES, version=_BYTES),
        *_required(run=_BIG, labels=_BYTES),
    )
    op.create_index("ix_evaluations_sha256", "evaluations", ["sha256"], unique=True)
    op.create_index("ix_evaluations_task", "evaluations", ["task", "seq"])
    op.create_index("ix_evaluations_model", "evaluations", ["model_id", "task"])
    op.create_table(
        "assessments",
        *_key(evaluation=_BIG, seq=_BIG),
        *_required(is_placed=sa.Boolean, assessment=_BYTES),
    )
    op.create_table(
        "heldout_results",
        _position("seq"),
        *_required(sha256=_TEXT, generation=_BYTES, model_id=_BYTES, payload=_BYTES),
    )
    op.create_index("ix_heldout_results_sha256", "heldout_results", ["sha256"], unique=True)
    op.create_index("ix_heldout_results_model", "heldout_results", ["model_id", "generation"])


def _create_passports() -> None:
    op.create_table(
        "passports",
        _position("seq"),
        *_required(sha256=_TEXT, issuer=_BYTES, passport_id=_BYTES, model_id=_BYTES),
        *_required(issued=_BIG, seniority=_BIG, expiry=_BIG),
    )
    op.create_index("ix_passports_sha256", "passports", ["sha256"], unique=True)
    op.create_index("ix_passports_lineage", "passports", ["passport_id", "issuer"])
    op.create_index("ix_passports_expiry", "passports", ["expiry", "seq"])
    op.create_index("ix_passports_model", "passports", ["model_id"])
    op.create_table(
        "passport_changes",
        *_key(passport=_BIG, seq=_BIG),
        *_required(event=_TEXT, status=_TEXT, effective=_BIG, reason=_BYTES),
    )
    op.create_table("passport_checks", *_key(passport=_BIG, seq=_BIG), *_required(checks=_BYTES))
    op.create_table("passport_grounds", *_key(ground=_TEXT, passport=_BIG), *_required(seq=_BIG))


def _create_decisions() -> None:
    op.create_table(
        "decision_kinds",
        _position("id"),
        *_required(digest=_BYTES, traits=_BYTES, is_flawed=sa.Boolean),
        *_optional(passport_id=_BYTES, passport_sha256=_BYTES),
    )
    op.create_index("ix_decision_kinds_digest", "decision_kinds", ["digest"], unique=True)
    op.create_table(
        "decisions", _position("seq"), *_required(kind=_BIG, ts=_BIG, envelope_tag=_BIG)
    )
    op.create_table("erasures", _position("target"), *_required(seq=_BIG, kept=_BYTES))
    op.create_table("envelope_tags", _position("block"), *_required(tags=_BYTES))
    op.create_table(
        "decision_totals",
        *_key(block=_BIG, day=_BIG),
        *_required(earliest=_BIG, latest=_BIG, kinds=_BYTES, counts=_BYTES),
    )
    op.create_table(
        "retries",
        *_key(key=_BYTES),
        *_required(seq=_BIG, count=sa.Integer, body=_BYTES),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "recent_retries", _position("seq"), *_required(key=_BYTES, count=sa.Integer, body=_BYTES)
    )


def _create_hosts() -> None:
    op.create_table("documents", *_key(sha256=_TEXT), *_required(seq=_BIG, body=_BYTES))
    op.create_table(
        "policies",
        _position("seq"),
        *_required(sha256=_TEXT, name=_BYTES, version=_BYTES, summary=_BYTES),
    )
    op.create_index("ix_policies_sha256", "policies", ["sha256"], unique=True)
    op.create_table(
        "host_keys", _position("seq"), *_required(host=_TEXT), *_optional(public_key_b64=_TEXT)
    )
    op.create_index("ix_host_keys_host", "host_keys", ["host", "seq"])
    op.create_table(
        "host_runs",
        _position("seq"),
        *_required(host=_TEXT, chain=_TEXT, first=_BIG, count=sa.Integer),
        *_required(statement=_BYTES, signature=_TEXT),
    )
    op.create_index("ix_host_runs_chain", "host_runs", ["host", "chain", "first"], unique=True)
    op.create_table(
        "chain_marks",
        _position("seq"),
        *_required(host=_TEXT, chain=_TEXT, mark=_TEXT),
        *_optional(detail=_TEXT),
    )
    op.create_index("ix_chain_marks_chain", "chain_marks", ["host", "chain", "seq"])
    op.create_table("findings", _position("seq"), *_required(found=_BYTES))


def _create_anchoring() -> None:
    op.create_table(
        "anchors",
        _position("seq"),
        *_required(authority=_BYTES, self_issued=sa.Boolean, size=_BIG, time=_BIG),
        *_required(reply_sha256=_TEXT),
    )
    op.create_index("ix_anchors_authority", "anchors", ["authority", "seq"])
    op.create_table(
        "authority_attempts",
        *_key(authority=_TEXT),
        *_required(asked=_BIG, failures=sa.Integer),
        *_optional(error=_TEXT),
    )
    op.create_table(
        "anchor_requests", *_key(digest=_BYTES), *_required(checkpoint=_TEXT, nonce=_BIG)
    )
    op.create_table("cosignatures", *_key(witness=_TEXT), *_optional(note=_TEXT, error=_TEXT))


def _create_contacts() -> None:
    op.create_table(
        "console_sessions", *_key(sha256=_TEXT), *_required(token_sha256=_TEXT, expires=_BIG)
    )
    op.create_table(
        "webhooks",
        *_key(name=_TEXT),
        *_required(url=_TEXT, secret=_BYTES, read_to=_BIG, pending=_BYTES),
        *_required(due=_BIG, failures=sa.Integer),
        *_optional(error=_BYTES),
    )
    op.create_table("jobs", *_key(name=_TEXT), *_required(due=_BIG, state=_BYTES))
    op.create_table("replicas", *_key(id=_TEXT), *_required(heard=_BIG, about=_BYTES))
