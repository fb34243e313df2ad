"""A saved read."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Unpack

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, async_variant, blocking, run, run_async
from mqttstash._base.keywords import check_keywords
from mqttstash._base.progress import ShowProgress
from mqttstash._base.protocols import SourceLike
from mqttstash.errors import InvalidInput, NoData
from mqttstash.read import messages
from mqttstash.read.messages import ArrivingMessages, Messages
from mqttstash.read.selection import ARGUMENTS, ReadOptions, Topic, checked_selection


class Reader:
    """A saved read of a Stash or an Archive.

    Args:
        topic: An MQTT filter or a list of them. None means every message, `$` topics too.
    """

    __doc__ = inspect.cleandoc(__doc__ or "") + "".join(
        f"\n    {name}: {argument.description}" for name, argument in ARGUMENTS.items()
    )

    def __init__(self, stash: SourceLike, topic: Topic = None, **selection: Unpack[ReadOptions]) -> None:
        check_keywords(Reader.__init__, "Reader", selection)
        self._selection = checked_selection(topic, selection)
        self._given = {"topics": self._selection.get("topics"), **selection}
        self._tz: str | None = self._selection.get("tz")
        self.on_empty: str = self._selection.pop("on_empty", "ignore")
        self._for_core().check()
        if not hasattr(stash, "_source"):
            raise InvalidInput(f"a Reader reads a Stash or an Archive, not {values.short_repr(stash)}")
        self.stash = stash

    def _for_core(self, topic: Topic = None, **changes: Any) -> _native.Selection:
        if topic is not None:
            changes["topics"] = values.texts("topic", topic)
        return _native.Selection(self._selection | changes)

    def _arrivals(self, table: _native.Table) -> Messages:
        unpack = self._selection.get("unpack", "Nothing")
        is_open = unpack == "All" or (self._selection.get("each") and unpack in ("Nothing", {"Only": []}))
        return (ArrivingMessages if is_open else Messages)(table, store=self.stash._store)

    def _status(self, found: int, topic: Topic) -> str:
        if not found and self.on_empty == "error":
            topics = self._selection.get("topics") if topic is None else values.texts("topic", topic)
            on = "" if topics is None else f" on {', '.join(map(values.short_repr, topics[:10]))}"
            raise NoData(f"no message{on} in {self.stash._title} matches the selection")
        return "no_data" if not found and self.on_empty == "abort" else "ok"

    def _pin(self, selection: _native.Selection) -> Operation[_native.MessageSet]:
        """Fixes the selection's end, for an export or a replay."""
        pinned: _native.MessageSet = yield self.stash._source.pin(selection)
        if self.on_empty == "error":
            self._status((yield pinned.count(limit=1)), None)
        return pinned

    def _stream(self, topic: Topic) -> Operation[Callable[[], Operation[Messages | None]]]:
        """Begins a stream, and returns the operation that takes its next batch."""
        pinned = yield self.stash._source.pin(self._for_core(topic))
        stream, found = pinned.stream(), 0

        def next_batch() -> Operation[Messages | None]:
            nonlocal found
            if not (table := (yield stream.next())):
                self._status(found, topic)
                return None
            found += len(table)
            return Messages(table, store=self.stash._store)

        return next_batch

    def batches(self, topic: Topic = None) -> Iterator[Messages]:
        """Streams a result that is larger than memory. It ends where the stash did when it began."""
        next_batch = run(self._stream(topic))
        while (batch := run(next_batch())) is not None:
            yield batch

    async def batches_async(self, topic: Topic = None) -> AsyncIterator[Messages]:
        """`batches`, for `async for`."""
        next_batch = await run_async(self._stream(topic))
        while (batch := await run_async(next_batch())) is not None:
            yield batch

    @blocking
    def run(self, topic: Topic = None) -> Operation[Messages]:
        """Reads. A topic given here overrides the saved one."""
        table = yield self.stash._source.read(self._for_core(topic))
        return Messages(table, self._status(len(table), topic), self.stash._store)

    run_async = async_variant(run)

    @blocking
    def count(self, topic: Topic = None) -> Operation[int]:
        """How many rows `run` would return."""
        return int((yield self.stash._source.count(self._for_core(topic))))

    count_async = async_variant(count)

    @blocking
    def export(
        self, path: values.PathLike, format: str | None = None, *, progress: ShowProgress = None
    ) -> Operation[int]:
        """Streams the result into a `parquet`, `jsonl` or `csv` file, and returns the number of rows.

        The file is replaced only once all is written.
        """
        return (yield from messages.export((yield from self._pin(self._for_core())), path, format, progress))

    export_async = async_variant(export)

    def __repr__(self) -> str:
        arguments = [f"{name}={values.short_repr(value)}" for name, value in self._given.items() if value]
        return f"<Reader of {', '.join([self.stash._title, *arguments])}>"
