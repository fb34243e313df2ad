"""Readings over time: in aligned columns, as states, and as episodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation
from mqttstash.errors import InvalidInput
from mqttstash.read.messages import Messages, Overview
from mqttstash.read.reader import Reader
from mqttstash.read.selection import Topic, Where, condition

FILLS = ("previous", "linear")

Names: TypeAlias = str | Iterable[str] | None
NamedColumns: TypeAlias = Mapping[str, str | tuple[Topic, str] | tuple[Topic, str, Names]]


class Series(Messages):
    """`time`, and then a column for each topic or name."""

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame` with `time` as its index. Needs pyarrow too."""
        return super().to_pandas().set_index("time")


class Entry(NamedTuple):
    """One field that is asked for."""

    label: str | None
    topics: list[str] | None
    field: str
    agg: str | None = None


class Silence(NamedTuple):
    longer_than: int | None
    """None leaves it to each topic's rhythm."""


class SeriesQuery:
    """Which readings, and in which columns: what `series`, `states`, `episodes` and `plot` have in common."""

    def __init__(
        self,
        topic: Topic | NamedColumns,
        field: Names,
        *,
        by: str | None,
        agg: Names = None,
        time: str | None = None,
        time_format: str | None = None,
        across_gaps: bool = False,
    ) -> None:
        by = values.optional_text("by", by)
        if time is None and time_format is not None:
            raise InvalidInput("time_format says how the field time= is written, so it needs that too")
        agg = agg if isinstance(agg, str | None) else values.texts("agg", agg)
        self.topic: Topic
        if isinstance(topic, Mapping):
            self.entries = [
                entry for name, source in topic.items() for entry in _named_entries(name, source, field, agg)
            ]
            filters = [entry.topics for entry in self.entries]
            self.topic = None if None in filters else [one for several in filters for one in several or ()]
            self.by = None if by == "topic" else by
        else:
            names = dict.fromkeys(values.texts("field", "value" if field is None else field))
            labelled = [
                Entry(None if by and isinstance(field, str | None) else name, None, name) for name in names
            ]
            self.entries = [entry for one in labelled for entry in _with_aggregates(one, agg)]
            self.topic, self.by = None if topic is None else values.texts("topic", topic), by
        self.core = _native.SeriesOptions(
            [entry[:3] for entry in self.entries],
            by=self.by,
            time=values.optional_text("time", time),
            time_format=values.optional_text("time_format", time_format),
            across_gaps=values.flag("across_gaps", across_gaps),
        )

    def check_fields(self, reader: Reader) -> Operation[None]:
        self._require_field()
        yield reader.stash._source.check_fields(for_readings(reader), self.core)

    def _require_field(self) -> None:
        if not self.entries:
            raise InvalidInput("a series needs at least one field")

    def series(
        self, reader: Reader, every: values.Duration | None, offset: values.Duration | None, fill: str | None
    ) -> Operation[Series]:
        self._require_field()
        table = yield reader.stash._source.series(
            for_readings(reader),
            self.core,
            **_bucketing(every, offset),
            aggregates=[entry.agg for entry in self.entries],
            fill=None if fill is None else values.choice("fill", fill, FILLS),
        )
        return Series(table, tz=reader._tz)

    def states(
        self, reader: Reader, every: values.Duration | None, offset: values.Duration | None
    ) -> Operation[Messages]:
        table = yield reader.stash._source.states(
            for_readings(reader), self.core, **_bucketing(every, offset)
        )
        return Overview(table, tz=reader._tz)

    def episode_test(
        self,
        reader: Reader,
        clear: Where,
        hold: values.Duration | None,
        silent: values.Duration | bool | None,
    ) -> _native.Selection | Silence:
        """Of `episodes` and of alarms. For a condition, it is the selection whose `where` clears it."""
        if silent is None or (values.is_flag(silent) and not silent):
            return reader._for_core(where=None if clear is None else condition("clear", clear))
        if clear is not None or hold is not None or self.entries:
            raise InvalidInput("silent goes with topic filters, and with neither a dict, clear nor hold")
        return Silence(None if values.is_flag(silent) else values.microseconds("silent", silent))

    def episodes(
        self,
        reader: Reader,
        clear: Where,
        hold: values.Duration | None,
        silent: values.Duration | bool | None,
    ) -> Operation[Messages]:
        source, selected = reader.stash._source, for_readings(reader)
        test = self.episode_test(reader, clear, hold, silent)
        if isinstance(test, Silence):
            table = yield source.silences(selected, self.core, test.longer_than)
        else:
            table = yield source.episodes(selected, self.core, test, values.microseconds("hold", hold or 0))
        return Overview(table, tz=reader._tz)


def for_readings(reader: Reader) -> _native.Selection:
    return reader._for_core(expects_new_fields=True).accepted_by_default()


def _bucketing(every: values.Duration | None, offset: values.Duration | None) -> dict[str, str | None]:
    def written(name: str, length: values.Duration | None) -> str | None:
        return length if isinstance(length, str | None) else f"{values.microseconds(name, length)}us"

    if isinstance(offset, timedelta) and offset < timedelta(0):
        offset = f"-{written('offset', -offset)}"
    return {"every": written("every", every), "offset": written("offset", offset)}


def _with_aggregates(entry: Entry, agg: object) -> list[Entry]:
    if isinstance(agg, str | None):
        return [entry._replace(agg=agg)]
    if not (names := dict.fromkeys(values.texts("agg", agg))):
        raise InvalidInput(f"agg needs at least one of {_native.aggregates()}")
    return [
        entry._replace(label=f"{entry.label}:{name}" if entry.label else name, agg=name) for name in names
    ]


def _named_entries(name: object, source: object, field: Names, agg: Names) -> list[Entry]:
    if (label := values.text("a column's name", name)) == "time":
        raise InvalidInput("a series has its own column named time; choose another name")
    if isinstance(source, str):
        source = (source, field or None)
    if not isinstance(source, tuple | list) or len(source) not in (2, 3):
        raise InvalidInput(
            f"the column {label!r} takes (topic, field) or (topic, field, agg), "
            f"not {values.short_repr(source)}"
        )
    topics = None if source[0] is None else values.texts("topic", source[0])
    entry = Entry(label, topics, values.text("field", "value" if source[1] is None else source[1]))
    return _with_aggregates(entry, source[2] if len(source) == 3 else agg)
