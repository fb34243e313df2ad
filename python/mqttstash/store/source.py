"""What a Stash and an Archive have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, async_variant, blocking, operation_of
from mqttstash._base.keywords import checks_keywords
from mqttstash._base.progress import ShowProgress
from mqttstash._base.protocols import StoreLike
from mqttstash.errors import InvalidInput
from mqttstash.explorer import bundle
from mqttstash.explorer.subject import Subject
from mqttstash.publish.replay import Replay, Target
from mqttstash.publish.replay_report import ReplayReport
from mqttstash.read.fields import Fields, Undecoded
from mqttstash.read.messages import Messages, Overview
from mqttstash.read.reader import Reader
from mqttstash.read.selection import ReadOptions, SeriesOptions, StateOptions, Topic
from mqttstash.read.series import Field, NamedColumns, Series, SeriesQuery
from mqttstash.views.topics import Topics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mqttstash.explorer.widget import Explorer


class Source:
    """Messages that can be selected. The keyword arguments of a selection are those of `Reader`."""

    _source: _native.Source
    _title: str
    _store: StoreLike | None = None

    def __len__(self) -> int:
        return Reader(self).count()

    @blocking
    def read(self, topic: Topic = None, **selection: Unpack[ReadOptions]) -> Operation[Messages]:
        """Reads the selected messages: `read("plant/+/temp", since="15m")`. See `Reader` for the rest."""
        return (yield from operation_of(Reader(self, topic, **selection).run)())

    read_async = async_variant(read)

    @blocking
    def topics(
        self,
        topic: Topic = None,
        *,
        sort: str = "topic",
        depth: int | None = None,
        **selection: Unpack[ReadOptions],
    ) -> Operation[Topics]:
        """A row per topic: `count`, `bytes`, `first_time`, `last_time`, `last_payload`, `rate` and `age`.

        Args:
            sort: By `topic`, or with the largest first by `count`, `bytes`, `rate` or `age`.
            depth: Folds the topics below this many levels into one row, such as `plant/line1/#`.
        """
        selected = Reader(self, topic, **selection)._for_core()
        order = values.choice("sort", sort, ["topic", "count", "bytes", "rate", "age"])
        levels = None if depth is None else values.integer("depth", depth, 1)
        return Topics(*(yield self._source.topics(selected, levels, order)))

    topics_async = async_variant(topics)

    @blocking
    def fields(self, topic: Topic = None, **selection: Unpack[ReadOptions]) -> Operation[Fields]:
        """A row per `field`: its `type`, on how many `topics`, its `count`, `min`, `max`, and `last` as text.

        The result's `undecoded` has the topics that did not decode, and what to try.
        """
        selected = Reader(self, topic, **selection)._for_core().accepted_by_default()
        table, undecoded = yield self._source.fields(selected)
        found = Fields(table)
        found.undecoded = [Undecoded(*parts) for parts in undecoded]
        return found

    fields_async = async_variant(fields)

    @blocking
    def series(
        self,
        topic: Topic | NamedColumns = None,
        field: Field = None,
        *,
        every: values.Duration | None = None,
        agg: str | None = None,
        fill: str | None = None,
        time: str | None = None,
        time_format: str | None = None,
        by: str | None = "topic",
        across_gaps: bool = False,
        **selection: Unpack[SeriesOptions],
    ) -> Operation[Series]:
        """Readings in aligned columns: `series("plant/+/oven", "celsius", every="1m").to_pandas()`.

        Args:
            topic: Topic filters, or a dict of each column's name and its `(topic, field)`.
            field: One field or several. By default the bare value.
            every: The width of a bucket, aligned to the clock in `tz`. Without it, a row per distinct time.
            agg: Such as `mean`, `min`, `max`, `first`, `last`, `sum`, `count`, or `time_mean`, which weighs
                each value by how long it held. By default the mean of numbers, and the last of texts.
            fill: `previous` or `linear`, for rows without a reading. Neither fills where a value is unknown.
            time: The field that holds a reading's time, to which `since` and `until` then apply.
            time_format: How that is written: `s`, `ms`, `us`, `ns`, or a pattern such as `%y%m%d%H%M%S`.
            by: What makes a column: `topic`, a field, or one of the `levels`. None joins all topics.
            across_gaps: Lets values hold through gaps in the recording, in which changes may be missed.
        """
        query = SeriesQuery(topic, field, by=by, time=time, time_format=time_format, across_gaps=across_gaps)
        reader = Reader(self, query.topic, **selection)
        return (yield from query.run(reader, every, agg, fill))

    series_async = async_variant(series)

    @blocking
    def diff(
        self,
        before: values.Moment,
        after: values.Moment,
        topic: Topic = None,
        *,
        across_gaps: bool = False,
        **selection: Unpack[StateOptions],
    ) -> Operation[Messages]:
        """A row for each value that differs between two moments.

        It has `topic`, `field`, and `before` and `after` as text, or None where the value was unknown.

        Args:
            across_gaps: Lets values hold through gaps in the recording, in which changes may be missed.
        """
        selected = Reader(self, topic, **selection)._for_core().accepted_by_default()
        first, second = (
            _instant(name, moment, selection) for name, moment in [("before", before), ("after", after)]
        )
        return Overview(
            (yield self._source.diff(selected, first, second, values.flag("across_gaps", across_gaps)))
        )

    diff_async = async_variant(diff)

    @blocking
    def silent(
        self,
        topic: Topic = None,
        at: values.Moment | None = None,
        longer_than: values.Duration | None = None,
        **selection: Unpack[SeriesOptions],
    ) -> Operation[Messages]:
        """The topics that are overdue: `topic`, `last_time`, `silent_for` and `usual_interval`.

        Time in which we were not recording does not count.

        Args:
            at: By default now.
            longer_than: Takes the place of each topic's own rhythm.
        """
        selected = Reader(self, topic, **selection)._for_core().accepted_by_default()
        allowed = None if longer_than is None else values.microseconds("longer_than", longer_than)
        moment = _instant("at", at or selection.get("until") or "0s", selection)
        return Overview((yield self._source.silent(selected, moment, allowed)))

    silent_async = async_variant(silent)

    @blocking
    def export(
        self,
        path: values.PathLike,
        topic: Topic = None,
        *,
        format: str | None = None,
        progress: ShowProgress = None,
        **selection: Unpack[ReadOptions],
    ) -> Operation[int]:
        """Streams the selected messages into a file, and returns their number.

        `format` is `parquet`, `jsonl` or `csv`, by default as the path's suffix says.
        """
        return (
            yield from operation_of(Reader(self, topic, **selection).export)(path, format, progress=progress)
        )

    export_async = async_variant(export)

    @blocking
    def replay(
        self,
        to: Target,
        topic: Topic = None,
        *,
        speed: float | None = 1.0,
        loop: int | None = 1,
        max_gap: values.Duration | None = None,
        remap: Mapping[str, str] | None = None,
        qos: int | None = None,
        retain: bool | None = None,
        prime: bool = False,
        allow_commands: bool = False,
        progress: ShowProgress = None,
        timeout: values.Duration | None = 60,
        **selection: Unpack[ReadOptions],
    ) -> Operation[ReplayReport]:
        """Replays the selected messages to a URL, a Client, a Task or a function. See `Replay`."""
        replay = Replay(
            Reader(self, topic, **selection),
            to,
            speed=speed,
            loop=loop,
            max_gap=max_gap,
            remap=remap,
            qos=qos,
            retain=retain,
            prime=prime,
            allow_commands=allow_commands,
            progress=progress,
            timeout=timeout,
        )
        return (yield from operation_of(replay.run)())

    replay_async = async_variant(replay)

    @checks_keywords
    def plot(
        self,
        topic: Topic | NamedColumns = None,
        field: Field = None,
        *,
        time: str | None = None,
        time_format: str | None = None,
        by: str | None = "topic",
        style: str | None = None,
        ax: Axes | None = None,
        max_topics: int = 10,
        **selection: Unpack[SeriesOptions],
    ) -> Axes:
        """Draws the readings that `series` would give: a line per topic, and a panel per field.

        Without a topic or a field it draws the message rate. Each pixel's lowest and highest value are
        kept, so spikes survive. Lines break at silences, and gaps in the recording are shaded.
        Needs the `notebook` extra.

        Args:
            style: `line` or `steps`. By default, states and values that are sent on change are steps.
            ax: Draws everything into these Axes. Otherwise the first panel's are returned.
            max_topics: Draws only the busiest.
        """
        from mqttstash.views.plot import plot_rate, plot_values

        query = SeriesQuery(topic, field, by=by, time=time, time_format=time_format)
        most = values.integer("max_topics", max_topics, 1)
        reader = Reader(self, query.topic, **selection)
        if topic is None and field is None:
            return plot_rate(reader, ax)
        return plot_values(
            reader, query, ax, most, style and values.choice("style", style, ["line", "steps"])
        )

    def explore(self, *, height: int = 640, allow_publish: bool = False) -> Explorer:
        """Shows the explorer in a notebook: the topic tree at any moment, charts and messages.

        Needs the `explore` extra.

        Args:
            height: In pixels.
            allow_publish: Lets the page publish and replay.
        """
        bundle.require("anywidget")
        from mqttstash.explorer.widget import Explorer

        return Explorer(
            self._subject(),
            values.flag("allow_publish", allow_publish),
            values.integer("height", height, 320),
        )

    def _subject(self) -> Subject:
        raise NotImplementedError


def _instant(name: str, moment: object, selection: Mapping[str, Any]) -> int:
    if (instant := values.instant(name, moment, selection.get("tz"))) is None:
        raise InvalidInput(f"{name} must be a time or an age, not None")
    return instant
