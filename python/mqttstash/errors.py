"""Every error derives from `Error`, and from the built-in exception that fits it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mqttstash.action import Failure


class Error(Exception):
    """The base of all that mqttstash raises."""

    maybe_delivered: bool = False
    """For a failed publish: whether its packet had already left."""


class InvalidInput(Error, ValueError):
    """An argument, or the content of a file, is wrong."""


class NotFound(Error, KeyError):
    """There is no stash of that name."""

    def __str__(self) -> str:
        # KeyError would quote the message.
        return Exception.__str__(self)


class NoData(Error, LookupError):
    """A Reader with `on_empty="error"` found nothing."""


class Timeout(Error, TimeoutError):
    """What was waited for did not happen in time."""


class ConnectError(Error, ConnectionError):
    """A connection, a subscription or a listening port could not be had."""


class PublishError(Error, ConnectionError):
    """A message was refused or not acknowledged. See `maybe_delivered`."""


class QueryError(Error, ValueError):
    """DuckDB refused a query."""


class StoreError(Error, OSError):
    """The store cannot be opened or written."""


class StoreLocked(StoreError):
    """Another process owns the store."""


class FileError(Error, OSError):
    """A file other than the store cannot be read or written."""


class MissingFile(FileError, FileNotFoundError):
    """A file or folder does not exist."""


class CursorOvertaken(Error, LookupError):
    """Retention deleted messages before a follower had seen them."""


class Closed(Error, ValueError):
    """The object was closed, or belongs to the parent of a forked process."""


class InternalError(Error, RuntimeError):
    """A fault in mqttstash itself."""


class ActionError(Error):
    """An Action with `on_error="stop"` failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure
        self.maybe_delivered = failure.maybe_delivered
        if failure.reason:
            self.add_note(failure.reason)

    def __str__(self) -> str:
        return self.failure.message
