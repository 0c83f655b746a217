"""What every process must know of past requests to authorities and witnesses."""

from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    delete,
    insert,
    select,
)

from medledger.anchors.authority import Question
from medledger.standards.instants import Instant

ATTEMPTS = MetaData()

attempts = Table(
    "authority_attempts",
    ATTEMPTS,
    Column("authority", Text, primary_key=True),
    Column("asked", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("error", Text),
)

# Requests that were written to a file, and wait for their reply.
questions = Table(
    "anchor_requests",
    ATTEMPTS,
    Column("digest", LargeBinary, primary_key=True),
    Column("checkpoint", Text, nullable=False),
    Column("nonce", BigInteger, nullable=False),
)

cosignatures = Table(
    "cosignatures",
    ATTEMPTS,
    Column("witness", Text, primary_key=True),
    Column("note", Text),
    Column("error", Text),
)


class Attempt(NamedTuple):
    asked: Instant = 0
    failures: int = 0
    error: str | None = None


def last_attempt(connection: Connection, authority: str) -> Attempt:
    row = connection.execute(select(attempts).filter_by(authority=authority)).first()
    return Attempt(row.asked, row.failures, row.error) if row else Attempt()


def save_attempt(connection: Connection, authority: str, attempt: Attempt) -> None:
    connection.execute(delete(attempts).filter_by(authority=authority))
    connection.execute(insert(attempts), {"authority": authority, **attempt._asdict()})


def find_question(connection: Connection, digest: bytes) -> Question | None:
    row = connection.execute(select(questions).filter_by(digest=digest)).first()
    return Question(row.checkpoint, row.nonce) if row else None


def keep_question(connection: Connection, question: Question) -> Question:
    """Asking twice about one checkpoint gives the same request, so either file's reply is good."""
    if kept := find_question(connection, question.digest):
        return kept
    connection.execute(insert(questions), {"digest": question.digest, **vars(question)})
    return question
