"""Result records, passports and policies, by their digests."""

from sqlalchemy import Connection, func, insert, select

from medledger.ledger.events import Event
from medledger.projections.tables import documents, passport_changes, policies
from medledger.schemas.canonical import Document


def keep_document(connection: Connection, event: Event, body: Document) -> None:
    row = {"sha256": event.payload["sha256"], "seq": event.seq, "body": body}
    connection.execute(insert(documents), row)


def document(connection: Connection, sha256: str) -> Document:
    return dict(connection.execute(select(documents.c.body).filter_by(sha256=sha256)).scalar_one())


def last_change(connection: Connection) -> int:
    """The position of the newest event that could change how a decision is reviewed."""
    newest = [select(func.max(table.c.seq)) for table in (passport_changes, policies)]
    return max(connection.scalar(query) or 0 for query in newest)
