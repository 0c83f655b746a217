"""${message}"""

import sqlalchemy as sa
from alembic import op

revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}


# batch_alter_table drops SQLite's triggers: create them again after it.
def upgrade() -> None:
    ${upgrades if upgrades else "pass"}
