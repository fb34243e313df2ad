"""Every error derives from `Error`, and from the built-in exception that fits it."""

from __future__ import annotations

from dataclasses import dataclass


class Error(Exception):
    """The base class of every mqttstash error."""

    maybe_delivered: bool = False
    """For a failed publish: whether its packet had already been sent."""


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
    """A wait reached its timeout."""


class ConnectError(Error, ConnectionError):
    """Connecting, subscribing or listening on a port failed."""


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
    """Retention deleted messages before a follower, stream, replay or export had reached them."""


class Closed(Error, ValueError):
    """The object was closed, or belongs to the parent of a forked process."""


class InternalError(Error, RuntimeError):
    """A fault in mqttstash itself."""


@dataclass(frozen=True)
class Failure:
    """Why an Action failed. As another Action's payload it is sent as JSON."""

    message: str
    port: str | None = None
    """`"topic"`, `"payload"`, or None for the action itself."""
    reason: str | None = None
    maybe_delivered: bool = False
    """The packet had been sent before the failure."""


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
