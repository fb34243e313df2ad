"""Stored messages, then live ones."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Self

from mqttstash._base import values
from mqttstash._base.calls import Operation, run, run_async
from mqttstash._base.protocols import StashLike
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader

# How often an idle follower moves its cursor past non-matching messages, before retention deletes them.
_IDLE_SECONDS = 5.0


class Follow:
    """The iterator of `Stash.follow`, for `for` and `async for`. An interrupted wait loses nothing."""

    def __init__(
        self, stash: StashLike, reader: Reader, cursor: str | None, timeout: values.Duration | None
    ) -> None:
        self._stash, self._reader = stash, reader
        self._cursor, self._timeout = (
            values.optional_text("cursor", cursor),
            values.seconds("timeout", timeout),
        )
        self._page: Iterator[Message] = iter(())
        self._begun = False
        # An age counts from now, however long the following takes.
        selection = reader._selection
        bounds = {name: values.instant(name, selection[name], selection["tz"]) for name in ("since", "until")}
        self._times = {name: values.moment(name, bound) for name, bound in bounds.items()}
        self._handed_out = self._looked_through = self._forgiven = 0
        self._saved: int | None = None

    def _begin(self) -> Operation[None]:
        info, after = (yield from self._stash._info()), self._reader._selection["after"]
        self._saved = info["cursors"].get(self._cursor)
        resuming = after is None and self._saved is not None
        self._handed_out = self._looked_through = (self._saved if resuming else after) or 0
        self._forgiven, self._begun = 0 if resuming else info["trimmed"], True

    def _save(self) -> Operation[None]:
        if not self._begun:
            yield from self._begin()
        position = self._handed_out
        if self._cursor is not None and position != self._saved and (position or not self._forgiven):
            yield self._stash.store._core.move_cursor(self._stash.name, self._cursor, position)
            self._saved = position

    def _next_page(self, deadline: float | None) -> Operation[Messages | None]:
        deadline = time.monotonic() + self._timeout if deadline is None else deadline
        while True:
            selection = self._reader._json(accepted=True, after=self._looked_through, **self._times)
            wait_seconds = min(deadline - time.monotonic(), _IDLE_SECONDS)
            table, looked_through = yield self._stash.store._core.next_page(
                self._stash.name, selection, self._forgiven, wait_seconds
            )
            page = Messages(table, store=self._stash.store)
            if page and self._handed_out < self._forgiven:
                # A cursor that starts among deleted messages must not count them as missed later.
                self._handed_out = page[0].seq - 1
                yield from self._save()
            self._looked_through = looked_through
            if page:
                return page
            self._handed_out = looked_through
            yield from self._save()
            if time.monotonic() >= deadline:
                return None

    def _next(self, deadline: float | None = None) -> Operation[Message | None]:
        yield from self._save()
        if (message := next(self._page, None)) is None:
            self._page = iter((yield from self._next_page(deadline)) or ())
            message = next(self._page, None)
        self._handed_out = message.seq if message else self._handed_out
        return message

    def pages(self) -> Iterator[Messages]:
        """Yields messages in pages, and moves a cursor once per page. Far faster than one by one."""
        run(self._save())
        self._page, self._looked_through = iter(()), self._handed_out
        while page := run(self._next_page(None)):
            self._handed_out = page[-1].seq
            yield page
            run(self._save())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        if (message := run(self._next())) is None:
            raise StopIteration
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        if (message := await run_async(self._next())) is None:
            raise StopAsyncIteration
        return message
