"""The log's tables. migrations/ creates them, with the triggers that keep them append-only.

Entries are kept in chunks: the lines of one commit, compressed together, and cut wherever a tile
ends. Payloads and envelopes are chunked apart, so that one can be erased, and are cut without
regard to position, so that they can be compressed before the write lock is taken.
"""

from sqlalchemy import BigInteger, Column, Integer, LargeBinary, MetaData, Table, Text

LOG = MetaData()

# SQLite stores rows in key order, with no second index, only if the key is spelled INTEGER.
Position = BigInteger().with_variant(Integer, "sqlite")


def position_key(name: str) -> Column[int]:
    """Positions are head + 1 under the write lock, never a database sequence."""
    return Column(name, Position, primary_key=True, autoincrement=False)


def _erasable_chunks(name: str) -> Table:
    return Table(
        name,
        LOG,
        position_key("first_seq"),
        Column("lines", LargeBinary, nullable=False),
        Column("erasures", Integer, nullable=False),
    )


entries = Table(
    "entries",
    LOG,
    position_key("first_seq"),
    Column("lines", LargeBinary, nullable=False),
    Column("count", Integer, nullable=False),
)
payloads = _erasable_chunks("payloads")
envelopes = _erasable_chunks("envelopes")

tree_nodes = Table(
    "tree_nodes", LOG, position_key("id"), Column("hash", LargeBinary, nullable=False)
)

# One row, and one more for each recovery: the row at which that log's entry 0 is stored, its newest
# signed checkpoint, and every handover of the key until then, as a JSON array. The other two
# columns are how replicas tell each other of a signed checkpoint that the log has lost, and that
# a rebuild has changed rows which they may remember.
head = Table(
    "head",
    LOG,
    position_key("base"),
    Column("checkpoint", Text, nullable=False),
    Column("rotations", Text, nullable=False),
    Column("lost", Text),
    Column("rebuilds", Integer, nullable=False),
)

# PostgreSQL begins a timeline at each failover. This is when the first process met each, in ms.
timelines = Table(
    "timelines",
    LOG,
    Column("name", Text, primary_key=True),
    Column("first_seen", BigInteger, nullable=False),
)
