"""Telling a model's failure, which is a result, from its user's mistake, which is not."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from medledger.schemas.refusals import InvalidError
from medledger.schemas.text import printable


class ModelError(Exception):
    """Its text is recorded."""


class NotAModelError(InvalidError):
    """Nothing is recorded against it."""


@contextmanager
def blamed(stage: str) -> Iterator[None]:
    """An exception's message often quotes the data, so only the user's terminal gets it."""
    try:
        yield
    except NotAModelError:
        raise
    except (Exception, SystemExit) as error:
        failure = f"{stage}: {type(error).__name__}"
        print(printable(f"The model failed in {failure}: {error}"), file=sys.stderr)
        raise ModelError(failure) from error
