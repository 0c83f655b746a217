"""Result records, passports and policies, by their digests."""

from sqlalchemy import Connection, insert, select

from medledger.ledger.events import Event
from medledger.projections.tables import documents
from medledger.schemas.canonical import Document


def keep_document(connection: Connection, event: Event, body: Document) -> None:
    row = {"sha256": event.payload["sha256"], "seq": event.seq, "body": body}
    connection.execute(insert(documents), row)


def document(connection: Connection, sha256: str) -> Document:
    return dict(connection.execute(select(documents.c.body).filter_by(sha256=sha256)).scalar_one())
