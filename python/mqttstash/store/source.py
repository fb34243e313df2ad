"""What a Stash and an Archive have in common."""

from __future__ import annotations

import heapq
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
from mqttstash.read.selection import ReadOptions, SeriesOptions, StateOptions, Topic, Where
from mqttstash.read.series import NamedColumns, Names, Series, SeriesQuery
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
        """A row per `field`: its `type`, `topics`, `count`, `min`, `max`, `last` as text, `unit` and `rule`.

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
        field: Names = None,
        *,
        every: values.Duration | None = None,
        offset: values.Duration | None = None,
        agg: Names = None,
        fill: str | None = None,
        time: str | None = None,
        time_format: str | None = None,
        by: str | None = "topic",
        across_gaps: bool = False,
        **selection: Unpack[SeriesOptions],
    ) -> Operation[Series]:
        """Readings in aligned columns: `series("plant/+/oven", "celsius", every="1m").to_pandas()`.

        Args:
            topic: Topic filters, or a dict of each column's name and its `(topic, field)`, or
                `(topic, field, agg)`.
            field: One field or several. By default the bare value.
            every: The width of a bucket, aligned to the clock in `tz`, or `all` for one bucket. Without it,
                a row per distinct time.
            offset: Moves the buckets on the wall clock, as for shifts that begin at `6h`.
            agg: One or several of `mean`, `min`, `max`, `first`, `last`, `sum`, `count`, `time_mean`,
                `increase`, `integral`, `coverage`, `median`, `p95` or another percentile, `std` and
                `circular_mean`. By default the mean of numbers, and the last of texts.
            fill: `previous` or `linear`, for rows without a reading. Neither fills where a value is unknown.
            time: The field that holds a reading's time, to which `since` and `until` then apply.
            time_format: How that is written: `s`, `ms`, `us`, `ns`, or a pattern such as `%y%m%d%H%M%S`.
            by: What makes a column: `topic`, a field, or one of the `levels`. None joins all topics.
            across_gaps: Lets values hold through gaps in the recording, in which changes may be missed.
        """
        query = SeriesQuery(
            topic, field, by=by, agg=agg, time=time, time_format=time_format, across_gaps=across_gaps
        )
        reader = Reader(self, query.topic, **selection)
        return (yield from query.series(reader, every, offset, fill))

    series_async = async_variant(series)

    @blocking
    def states(
        self,
        topic: Topic = None,
        field: str | None = None,
        *,
        every: values.Duration | None = None,
        offset: values.Duration | None = None,
        time: str | None = None,
        time_format: str | None = None,
        by: str | None = "topic",
        across_gaps: bool = False,
        **selection: Unpack[SeriesOptions],
    ) -> Operation[Messages]:
        """How long each value held: `states("plant/+/press", "status", since="7d", every="1d")`.

        It has `time`, `topic` or what `by` names, `state`, `duration`, and the `count` of times that the
        state began. Unknown time is the state None. Without `every` there is one bucket, up to `until` or
        now. The arguments are those of `series`.
        """
        topics = None if topic is None else values.texts("topic", topic)
        if isinstance(topic, Mapping):
            raise InvalidInput("states takes topic filters and one field, not a dict")
        name = values.optional_text("field", field)
        query = SeriesQuery(topics, name, by=by, time=time, time_format=time_format, across_gaps=across_gaps)
        return (yield from query.states(Reader(self, topics, **selection), every, offset))

    states_async = async_variant(states)

    @blocking
    def episodes(
        self,
        topic: Topic | NamedColumns = None,
        *,
        clear: Where = None,
        hold: values.Duration | None = None,
        silent: values.Duration | bool | None = None,
        longest: int | None = None,
        time: str | None = None,
        time_format: str | None = None,
        by: str | None = "topic",
        across_gaps: bool = False,
        **selection: Unpack[SeriesOptions],
    ) -> Operation[Messages]:
        """The times in which `where` held: `episodes("plant/+/oven", where="celsius > 250", hold="30s")`.

        It has `topic` or what `by` names, `start`, `end`, `duration`, `ended_by`, and `<field>:min` and
        `<field>:max` for each numeric field of the condition. An open episode has no `end`.

        Args:
            topic: Topic filters, or a dict of names and `(topic, field)` for a condition across topics.
            clear: Ends an episode once it is true. By default it ends when `where` no longer is.
            hold: For how long `where` must stay true for the episode to count.
            silent: Finds silences instead: those longer than this, or with True those that are too long
                by each topic's own rhythm.
            longest: Keeps only so many, the longest first. By default they are in the order of their starts.
        """
        most = None if longest is None else values.integer("longest", longest, 1)
        query = SeriesQuery(topic, (), by=by, time=time, time_format=time_format, across_gaps=across_gaps)
        reader = Reader(self, query.topic, **selection)
        found = yield from query.episodes(reader, clear, hold, silent)
        if most is not None:
            durations = found["duration"]
            rows = heapq.nlargest(most, range(len(found)), key=durations.__getitem__)
            return Overview(found._table.take(rows, keeps_skipped=True), tz=reader._tz)
        return found

    episodes_async = async_variant(episodes)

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
        field: Names = None,
        *,
        time: str | None = None,
        time_format: str | None = None,
        by: str | None = "topic",
        style: str | None = None,
        episodes: Messages | None = None,
        ax: Axes | None = None,
        max_topics: int = 10,
        **selection: Unpack[SeriesOptions],
    ) -> Axes:
        """Draws the readings that `series` would give: a line per topic, and a panel per field.

        Without a topic or a field it draws the message rate. Each pixel's lowest and highest value are
        kept, so spikes survive. Lines break at silences, and gaps in the recording are shaded.
        Needs the `notebook` extra.

        Args:
            style: `line`, `steps`, or `strip` for a bar of coloured states for each topic. By default,
                states and values that are sent on change are steps.
            episodes: A result of `episodes`, to be drawn as bands.
            ax: Draws everything into these Axes. Otherwise the first panel's are returned.
            max_topics: Draws only the busiest.
        """
        from mqttstash.views.plot import plot_rate, plot_values

        query = SeriesQuery(topic, field, by=by, time=time, time_format=time_format)
        most = values.integer("max_topics", max_topics, 1)
        reader = Reader(self, query.topic, **selection)
        if episodes is not None and not {"start", "duration"} <= {*getattr(episodes, "column_names", ())}:
            raise InvalidInput(f"episodes takes a result of episodes(), not {values.short_repr(episodes)}")
        if topic is None and field is None:
            return plot_rate(reader, ax, episodes)
        style = style and values.choice("style", style, ["line", "steps", "strip"])
        return plot_values(reader, query, ax, most, style, episodes)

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
