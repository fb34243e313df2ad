"""Readings over time, in aligned columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation
from mqttstash.errors import InvalidInput
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.selection import Topic

AGGREGATES = _native.aggregates()
FILLS = ("previous", "linear")

Field: TypeAlias = str | Iterable[str] | None
NamedColumns: TypeAlias = Mapping[str, str | tuple[Topic, str]]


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


class SeriesQuery:
    """Which readings, and in which columns: what `series` and `plot` have in common."""

    def __init__(
        self,
        topic: Topic | NamedColumns,
        field: Field,
        *,
        by: str | None,
        time: str | None = None,
        time_format: str | None = None,
        across_gaps: bool = False,
    ) -> None:
        by = values.optional_text("by", by)
        if time is None and time_format is not None:
            raise InvalidInput("time_format says how the field time= is written, so it needs that too")
        self.topic: Topic
        if isinstance(topic, Mapping):
            self.entries = [_named_entry(name, source, field) for name, source in topic.items()]
            filters = [entry.topics for entry in self.entries]
            self.topic = None if None in filters else [one for several in filters for one in several or ()]
            self.by = None if by == "topic" else by
        else:
            names = list(dict.fromkeys(values.texts("field", "value" if field is None else field)))
            self.entries = [
                Entry(None if by and isinstance(field, str | None) else name, None, name) for name in names
            ]
            self.topic, self.by = None if topic is None else values.texts("topic", topic), by
        if not self.entries:
            raise InvalidInput("a series needs at least one field")
        self.core = _native.SeriesOptions(
            self.entries,
            by=self.by,
            time=values.optional_text("time", time),
            time_format=values.optional_text("time_format", time_format),
            across_gaps=values.flag("across_gaps", across_gaps),
        )

    def check_fields(self, reader: Reader) -> Operation[None]:
        yield reader.stash._source.check_fields(reader._for_core(expects_new_fields=True), self.core)

    def run(
        self, reader: Reader, every: values.Duration | None, agg: str | None, fill: str | None
    ) -> Operation[Series]:
        table = yield reader.stash._source.series(
            reader._for_core(expects_new_fields=True).accepted_by_default(),
            self.core,
            every=every if isinstance(every, str | None) else f"{values.microseconds('every', every)}us",
            agg=None if agg is None else values.choice("agg", agg, AGGREGATES),
            fill=None if fill is None else values.choice("fill", fill, FILLS),
        )
        return Series(table)


def _named_entry(name: object, source: object, field: Field) -> Entry:
    if (label := values.text("a column's name", name)) == "time":
        raise InvalidInput("a series has its own column named time; choose another name")
    if isinstance(source, str):
        source = (source, field)
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise InvalidInput(f"the column {label!r} takes (topic, field), not {values.short_repr(source)}")
    topics = None if source[0] is None else values.texts("topic", source[0])
    return Entry(label, topics, values.text("field", "value" if source[1] is None else source[1]))
