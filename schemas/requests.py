"""The bodies of commands that are not themselves evidence."""

from medledger.schemas.decision import BACKTEST_SCOPE
from medledger.schemas.events import ROLES
from medledger.schemas.limits import MAX_BATCH
from medledger.schemas.shapes import (
    ANYTHING,
    FILLED,
    FLAG,
    NAME,
    NATURAL,
    OBJECT,
    REASON,
    TEXT,
    closed_object,
    list_of,
    one_of,
    or_null,
)
from medledger.schemas.validation import Schema

TOKEN_GRANT = Schema(
    "Token grant",
    closed_object({"name": NAME, "role": one_of(*ROLES)}, {"expires_utc": or_null(TEXT)}),
)
TOKEN_REVOCATION = Schema(
    "Token revocation", closed_object({"name_or_id": NAME}, {"reason": or_null(REASON)})
)
ISSUER = Schema("Issuer", closed_object({"name": NAME, "public_key_b64": FILLED}))
HOST_KEY = Schema("Host key", closed_object({"public_key_b64": FILLED}, {"endorsement": FILLED}))
HOST_REKEYING = Schema(
    "Host rekeying", closed_object({"name": NAME, "public_key_b64": FILLED, "reason": REASON})
)
HOST_RETIREMENT = Schema("Host retirement", closed_object({"name": NAME, "reason": REASON}))
REASONED = Schema("Reason", closed_object({"reason": REASON}))
ANCHOR_REPLY = Schema("Anchor reply", closed_object({"reply_b64": FILLED}))
TOKEN_CONFIRMATION = Schema("Token confirmation", closed_object({"name_or_id": NAME}))
SEEN = Schema(
    "Checkpoint that was seen", closed_object({"checkpoint": FILLED}, {"rotations": list_of(TEXT)})
)
EXPORT = Schema(
    "Export",
    closed_object(
        {},
        {
            "attachments": FLAG,
            "scope": closed_object(
                {}, dict.fromkeys(["passport", "model", "host", "since", "until"], NAME)
            ),
        },
    ),
)
BACKTEST = Schema(
    "Backtest", closed_object({"policy": OBJECT}, {"scope": closed_object({}, BACKTEST_SCOPE)})
)
_WEBHOOK_NAME = TEXT | {"pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"}
WEBHOOK = Schema(
    "Webhook", closed_object({"name": _WEBHOOK_NAME, "url": FILLED | {"maxLength": 2000}})
)
WEBHOOK_REMOVAL = Schema("Removal of a webhook", closed_object({"name": _WEBHOOK_NAME}))
ANCHOR_JOB = Schema("Anchor job", closed_object({}, {"force": FLAG}))
EXPIRY_JOB = Schema("Expiry job", closed_object({}, {"dry_run": FLAG}))
REBUILD_JOB = Schema("Rebuild job", closed_object({}, {"check": FLAG}))
IMPORT = Schema(
    "Import",
    list_of(closed_object({"document": ANYTHING}, {"occurrence": NATURAL}), at_least=1)
    | {"maxItems": MAX_BATCH},
)
