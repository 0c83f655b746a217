"""A server's log: a JSON object on each line of standard error, or plain lines on a terminal.

An exception is shown by its type and its frames. Its message could quote a payload.
"""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

from medledger.schemas.text import printable

CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"lines": {"()": f"{__name__}.Lines"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
    "root": {"level": "WARNING", "handlers": ["stderr"]},
    "loggers": {"medledger": {"level": "INFO"}},
}
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().partition("\n")[0]
        more = {k: v for k, v in vars(record).items() if k not in _STANDARD and v is not None}
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            more["error"] = type(error.__cause__ or error).__name__
            more["frames"] = [f"{one.filename}:{one.lineno} {one.name}" for one in frames]
        if sys.stderr.isatty():
            return printable(" ".join([message, *(f"{k}={v}" for k, v in more.items())]))
        time = datetime.fromtimestamp(record.created, UTC)
        line = {"time": time, "level": record.levelname.lower(), "pid": record.process}
        return orjson.dumps(line | {"message": message} | more, default=str).decode()
