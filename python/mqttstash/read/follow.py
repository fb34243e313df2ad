"""Stored messages, then live ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, run, run_async, wait
from mqttstash._base.protocols import StashLike
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader


class Follow:
    """The iterator of `Stash.follow`, for `for` and `async for`. An interrupted wait loses nothing."""

    def __init__(
        self, stash: StashLike, reader: Reader, cursor: str | None, timeout: values.Duration | None
    ) -> None:
        self._reader, self._cursor = reader, values.optional_text("cursor", cursor)
        self._timeout = values.seconds("timeout", timeout)
        self._core: _native.Follower = wait(
            stash.store._core.follow(stash.name, reader._for_core(), self._cursor)
        )
        self._page: Iterator[Message] = iter(())
        self._upcoming: Message | None = None
        self._last_yielded: int | None = None

    def _next_page(self, timeout: float) -> Operation[Messages | None]:
        table = yield self._core.next(self._last_yielded, timeout)
        return None if table is None else self._reader._arrivals(table)

    def _next(self, timeout: float) -> Operation[Message | None]:
        if self._cursor is not None:
            yield self._core.advance(self._last_yielded)
        if self._upcoming is None:
            self._page = iter((yield from self._next_page(timeout)) or ())
            self._upcoming = next(self._page, None)
        message, self._upcoming = self._upcoming, next(self._page, None)
        # With `each`, a message is handled only after its last row.
        if message and not (self._upcoming and self._upcoming.seq == message.seq):
            self._last_yielded = message.seq
        return message

    def pages(self) -> Iterator[Messages]:
        """Yields messages in pages, and moves a cursor once per page. Far faster than one by one."""
        self._page, self._upcoming = iter(()), None
        while page := run(self._next_page(self._timeout)):
            self._last_yielded = page[-1].seq
            yield page

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        if (message := run(self._next(self._timeout))) is None:
            raise StopIteration
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if (message := await run_async(self._next(self._timeout))) is None:
            raise StopAsyncIteration
        return message
