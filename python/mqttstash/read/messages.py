"""The result of a read."""

from __future__ import annotations

import copy
import importlib
import operator
import weakref
from collections.abc import Iterator
from datetime import datetime, timedelta
from types import ModuleType
from typing import Any, overload

from mqttstash import _native
from mqttstash._base import display, values
from mqttstash._base.calls import Operation, async_variant, blocking
from mqttstash._base.progress import Progress, ShowProgress
from mqttstash._base.protocols import StoreLike
from mqttstash.errors import NotFound
from mqttstash.read.message import ArrivingMessage, Message

_STORED = tuple(Message.__annotations__)
_ROWS_AT_ONCE = 512


def optional_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = name.partition(".")[0]
        raise ImportError(f"this needs {package}: pip install {package}") from error


def export(
    messages: _native.MessageSet, path: values.PathLike, format: str | None, progress: ShowProgress
) -> Operation[int]:
    target, bar = values.path("path", path), Progress("exporting", progress)
    format = format and values.choice("format", format, ["parquet", "jsonl", "csv"])
    if bar.wanted:
        bar.total = yield messages.count()
    return int((yield from bar.track(lambda counter: messages.export(target, format, counter))))


class Messages:
    """Rows in Arrow memory, usable any number of times.

    pyarrow, polars, pandas and DuckDB take it directly. An index gives a `Message`, a slice gives
    `Messages`, and a column's name gives its values as a list.
    """

    _row = Message
    _rows_shown = 12

    def __init__(
        self, table: _native.Table, status: str = "ok", store: StoreLike | None = None, tz: str | None = None
    ) -> None:
        self._table, self._shown_zone = table, tz
        # Weak, so that a result does not keep the file open. Replay looks up the recorded brokers in it.
        self._store = weakref.ref(store) if store else lambda: None
        self._index = {name: position for position, name in enumerate(table.names)}
        self.status = status
        """`"no_data"` if a Reader with `on_empty="abort"` found nothing, else `"ok"`."""

    @property
    def column_names(self) -> list[str]:
        return self._table.names

    @property
    def skipped(self) -> int:
        """How many payloads and values were there and could not be used. Showing the result says why."""
        return self._table.skipped[0]

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Message]:
        decoders = self._table.decoders
        for start in range(0, len(self), _ROWS_AT_ONCE):
            for row in self._table.slice(start, start + _ROWS_AT_ONCE).tuples():
                yield self._row(self._index, row, decoders)

    @overload
    def __getitem__(self, key: int) -> Message: ...
    @overload
    def __getitem__(self, key: slice) -> Messages: ...
    @overload
    def __getitem__(self, key: str) -> list[Any]: ...
    def __getitem__(self, key: int | slice | str) -> Message | Messages | list[Any]:
        if isinstance(key, str):
            if key not in self._index:
                raise NotFound(f"no column named {key!r}; there are {', '.join(self._index)}")
            return [row[0] for row in self._table.column(self._index[key]).tuples()]
        if isinstance(key, slice):
            rows = range(len(self))[key]
            table = (
                self._table.slice(rows.start, rows.stop) if rows.step == 1 else self._table.take(list(rows))
            )
            part = copy.copy(self)
            part._table, part.status = table, "ok"
            return part
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"there is no row {key} in {display.plural(len(self), 'row')}")
        row = key % len(self)
        return self._row(self._index, self._table.slice(row, row + 1).tuples()[0], self._table.decoders)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.arrow_stream()

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` on the same memory."""
        # `pyarrow.table` would import pandas, which takes longer than most reads.
        return optional_module("pyarrow").RecordBatchReader.from_stream(self).read_all()

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`. Needs pyarrow too."""
        optional_module("pandas")
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        """A `polars.DataFrame`."""
        return optional_module("polars").DataFrame(self)

    @blocking
    def export(
        self, path: values.PathLike, format: str | None = None, *, progress: ShowProgress = False
    ) -> Operation[int]:
        """Writes these rows as `parquet`, `jsonl` or `csv`, by default as the path's suffix says."""
        return (yield from export(_native.MessageSet(self._table), path, format, progress))

    export_async = async_variant(export)

    @property
    def _has_message_columns(self) -> bool:
        return tuple(self._index)[: len(_STORED)] == _STORED

    def _brief_names(self) -> list[str]:
        """The columns to show in a preview: the main ones for messages, and all for other rows."""
        names = self.column_names
        return (
            ["seq", "time", "topic", "payload", "qos", "retain", *names[len(_STORED) :]]
            if self._has_message_columns
            else names
        )

    def _shown(self, row: Message, name: str) -> object:
        value = row._shown(name)
        if self._shown_zone and isinstance(value, datetime) and value.tzinfo:
            offset = timedelta(seconds=_native.utc_offset(values.micros(value), self._shown_zone))
            return (value + offset).replace(tzinfo=None)
        return value

    def _notes(self) -> list[str]:
        """The lines below a preview."""
        count, causes = self._table.skipped
        others = count - sum(times for _, times in causes)
        skipped = [(cause, times) for cause, times in [*causes, ("other causes", others)] if times]
        return [*(f"skipped {times:,}: {cause}" for cause, times in skipped), *self._table.notes]

    def _preview(self) -> tuple[str, list[str], list[list[object]]]:
        half = self._rows_shown // 2 - 1
        shown = list(self) if len(self) <= self._rows_shown else [*self[:half], *self[-half:]]
        names = self._brief_names()[:14]
        if self._has_message_columns:
            usual = {"verdict": "accept", "direction": "received", "delivery": "live", "source_ip": None}
            names[6:6] = [
                name for name, value in usual.items() if any(row.get(name) != value for row in shown)
            ]
        rows: list[list[object]] = [[self._shown(row, name) for name in names] for row in shown]
        if len(shown) < len(self):
            rows.insert(half, ["…"] * len(names))
        title = display.plural(len(self), "message" if self._has_message_columns else "row")
        if more := len(self._brief_names()[14:]):
            title += f", with {display.plural(more, 'more column')} than shown"
        title += f", times in {self._shown_zone}" if self._shown_zone else ""
        return title + ("" if self.status == "ok" else f" ({self.status})"), names, rows

    def __repr__(self) -> str:
        title, names, rows = self._preview()
        return "\n".join(
            [
                title,
                *([display.text_table(names, rows, 60)] if rows else []),
                *map(display.safe, self._notes()),
            ]
        )

    def _repr_html_(self) -> str:
        return display.html_table(*self._preview(), self._notes())


class ArrivingMessages(Messages):
    """What `follow` and `wait_for` give with `unpack`."""

    _row = ArrivingMessage


class Overview(Messages):
    """A result that people read whole, so its preview is longer."""

    _rows_shown = 60
