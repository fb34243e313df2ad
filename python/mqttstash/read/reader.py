"""A saved read."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

from mqttstash import _native, _values, messages, selection
from mqttstash._calls import Op, blocking, run, run_async, twin
from mqttstash._progress import ShowProgress
from mqttstash.connection import settle
from mqttstash.errors import InvalidInput, NoData
from mqttstash.messages import Messages
from mqttstash.selection import Filters, Topic

if TYPE_CHECKING:
    from mqttstash.source import Source


class Reader:
    """A saved read of a Stash or an Archive.

    Args:
        topic: An MQTT filter or a list of them. None means every message, `$` topics too.
        connection: Only what the Client or Broker of this name stashed.
        verdict: `accept`, `deny` or `any`. By default `any`, but `accept` with `latest` and in a Replay.
        include: A row must match one of these filters, if there are any.
        exclude: A row must match none of these.
        since: Inclusive: a datetime, a date, text such as `31.12.2026 23:59`, or an age such as `15m`.
        until: The same, exclusive.
        after: Only messages with a higher `seq`.
        latest: The newest message per topic within the connection and range, and then the filters.
        limit: At most this many rows.
        newest_first: Reverses the order, so that `limit` takes the newest.
        on_empty: `error` raises NoData, `abort` gives `status == "no_data"`, `ignore` does neither.
        tz: The zone of times that name none. By default the machine's.
        unpack: Adds a typed column per JSON field.
        levels: Adds topic levels as columns, as in `_/line/device`.
    """

    def __init__(
        self,
        stash: Source,
        topic: Topic = None,
        *,
        connection: str | None = None,
        verdict: str | None = None,
        include: Filters = (),
        exclude: Filters = (),
        since: _values.Moment | None = None,
        until: _values.Moment | None = None,
        after: int | None = None,
        latest: bool = False,
        limit: int | None = None,
        newest_first: bool = False,
        on_empty: str = "ignore",
        tz: str | tzinfo | None = None,
        unpack: bool = False,
        levels: str | None = None,
    ) -> None:
        self._selection = selection.describe(topic, locals())
        if not hasattr(stash, "_source"):
            raise InvalidInput(f"a Reader reads a Stash or an Archive, not {_values.shown(stash)}")
        self.stash = stash
        self.on_empty = _values.word("on_empty", on_empty, ["error", "abort", "ignore"])

    def _json(self, topic: Topic = None, *, accepted: bool = False, **changes: Any) -> str:
        """The selection for the core. With `accepted`, denied messages are left out by default."""
        described = self._selection | changes
        if topic is not None:
            described["topics"] = _values.texts("topic", topic)
        verdict = described["verdict"] or ("accept" if accepted or described["latest"] else "any")
        return _values.to_json(described | {"verdict": None if verdict == "any" else verdict})

    def _status(self, found: int, topic: Topic) -> str:
        if not found and self.on_empty == "error":
            topics = self._selection["topics"] if topic is None else _values.texts("topic", topic)
            on = "" if topics is None else f" on {', '.join(map(_values.shown, topics[:10]))}"
            raise NoData(f"no message{on} in {self.stash._title} matches the selection")
        return "no_data" if not found and self.on_empty == "abort" else "ok"

    def _pin(self, accepted: bool = False) -> Op[_native.Material]:
        """Fixes the selection's end, for an export or a replay."""
        yield from settle()
        if self.on_empty == "error":
            first = self._json(accepted=accepted, limit=0 if self._selection["limit"] == 0 else 1)
            self._status((yield self.stash._source.count(first)), None)
        material: _native.Material = yield self.stash._source.pin(self._json(accepted=accepted))
        return material

    def _stream(self, topic: Topic) -> Op[Callable[[], Op[Messages | None]]]:
        """Begins a stream, and returns the operation that takes its next batch."""
        yield from settle()
        stream, found = self.stash._source.stream(self._json(topic)), 0

        def next_batch() -> Op[Messages | None]:
            nonlocal found
            if (table := (yield stream.next())) is None:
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
    def run(self, topic: Topic = None) -> Op[Messages]:
        """Reads. A topic given here overrides the saved one."""
        yield from settle()
        table = yield self.stash._source.read(self._json(topic))
        return Messages(table, self._status(len(table), topic), self.stash._store)

    run_async = twin(run)

    @blocking
    def count(self, topic: Topic = None) -> Op[int]:
        """How many rows `run` would return."""
        yield from settle()
        return int((yield self.stash._source.count(self._json(topic))))

    count_async = twin(count)

    @blocking
    def export(
        self, path: _values.PathLike, format: str | None = None, *, progress: ShowProgress = None
    ) -> Op[int]:
        """Streams the result into a `parquet`, `jsonl` or `csv` file, and returns the number of rows.

        The file is replaced only once all is written.
        """
        return (yield from messages.export((yield from self._pin()), path, format, progress))

    export_async = twin(export)

    def __repr__(self) -> str:
        given = [f"{name}={_values.shown(value)}" for name, value in self._selection.items() if value]
        return f"<Reader of {', '.join([self.stash._title, *given])}>"
