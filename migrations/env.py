"""Runs migrations on the connection that medledger passes, or on the database that a user names."""

import os
from contextlib import closing
from pathlib import Path

from alembic import context
from sqlalchemy import Connection

from medledger.anchors.attempts import ATTEMPTS
from medledger.ledger.database import Database
from medledger.ledger.tables import LOG
from medledger.projections.tables import PROJECTIONS
from medledger.service.folder import DEFAULT_FOLDER, Folder
from medledger.service.settings import load_settings
from medledger.service.tables import CONTACTS


def migrate(connection: Connection) -> None:
    context.configure(connection, target_metadata=[LOG, PROJECTIONS, ATTEMPTS, CONTACTS])
    context.run_migrations()


if passed := context.config.attributes.get("connection"):
    migrate(passed)
else:
    folder = Folder(Path(os.environ.get("MEDLEDGER_DATA", DEFAULT_FOLDER)))
    url = context.get_x_argument(as_dictionary=True).get("url")
    database = Database(url or load_settings(folder).database_url(folder))
    with closing(database), database.write() as opened:
        migrate(opened)
