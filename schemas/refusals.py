"""The reasons for which a request is turned away. A refusal always means that nothing was written.

Each carries the HTTP status that names its kind, so that every way in reports it alike.
"""

from typing import Any, ClassVar


class RefusalError(Exception):
    status: ClassVar[int] = 400
    title: ClassVar[str] = "Refused"

    def __init__(self, reason: str, *, field: str | None = None, **more: Any) -> None:
        super().__init__(f"{field}: {reason}" if field else reason)
        self.reason = reason
        self.field = field
        self.more = more

    def __reduce__(self) -> tuple[Any, ...]:
        """So that one raised in a worker reaches its parent, whatever its constructor takes."""
        return _revived, (type(self), *self.args), vars(self)

    def problem(self) -> dict[str, Any]:
        """This refusal as an RFC 9457 problem document."""
        named = self.more | ({"field": self.field} if self.field else {})
        return {"title": self.title, "status": self.status, "detail": str(self), **named}


def _revived(kind: type[RefusalError], *arguments: Any) -> RefusalError:
    return kind.__new__(kind, *arguments)


class RefusedError(RefusalError):
    """A refusal as the API reported it."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(str(problem.get("detail")))
        self._problem = problem

    def problem(self) -> dict[str, Any]:
        return self._problem


class MalformedError(RefusalError):
    title = "Not readable"


class UnauthenticatedError(RefusalError):
    status = 401
    title = "No valid token"


class ForbiddenError(RefusalError):
    status = 403
    title = "Not allowed for this role"


class NotFoundError(RefusalError):
    status = 404
    title = "Not found"


class ConflictError(RefusalError):
    status = 409
    title = "Conflicts with the ledger"


class GoneError(RefusalError):
    status = 410
    title = "Erased"


class TooLargeError(RefusalError):
    status = 413
    title = "Too large"


class InvalidError(RefusalError):
    status = 422
    title = "Invalid input"


class TooManyError(RefusalError):
    status = 429
    title = "Too many requests"


class HeadTooLargeError(RefusalError):
    status = 431
    title = "Too large"


class UnavailableError(RefusalError):
    """Try again. Alone among refusals, a commit that was cut off may have been stored."""

    status = 503
    title = "Try again later"


class BusyError(UnavailableError):
    """The write lock was asked for without waiting, and is not to be had."""


class HaltedError(UnavailableError):
    title = "The ledger has stopped signing"


class DamagedError(RefusalError):
    status = 500
    title = "The stored data is damaged"
