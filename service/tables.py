"""What the servers share that is no evidence, and so is not on the log."""

from sqlalchemy import BigInteger, Column, Integer, LargeBinary, MetaData, Table, Text

from medledger.projections.tables import Canonical, UserText

CONTACTS = MetaData()

sessions = Table(
    "console_sessions",
    CONTACTS,
    Column("sha256", Text, primary_key=True),
    Column("token_sha256", Text, nullable=False),
    Column("expires", BigInteger, nullable=False),
)

# `read_to` counts entries from the first log's, so that a recovery does not move it.
webhooks = Table(
    "webhooks",
    CONTACTS,
    Column("name", Text, primary_key=True),
    Column("url", Text, nullable=False),
    Column("secret", LargeBinary, nullable=False),
    Column("read_to", BigInteger, nullable=False),
    Column("pending", Canonical, nullable=False),
    Column("due", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("error", UserText),
)

# When each scheduled job that must act once is next due, and how far it has come.
jobs = Table(
    "jobs",
    CONTACTS,
    Column("name", Text, primary_key=True),
    Column("due", BigInteger, nullable=False),
    Column("state", Canonical, nullable=False),
)

# The processes that serve from PostgreSQL. `heard` is by the database's clock.
replicas = Table(
    "replicas",
    CONTACTS,
    Column("id", Text, primary_key=True),
    Column("heard", BigInteger, nullable=False),
    Column("about", Canonical, nullable=False),
)
