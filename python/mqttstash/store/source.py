"""What a Stash and an Archive have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, async_variant, blocking, operation_of
from mqttstash._base.own_publishes import flush_own_publishes
from mqttstash._base.progress import ShowProgress
from mqttstash.publish.replay import Replay, Target
from mqttstash.publish.replay_report import ReplayReport
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.selection import MatchOptions, ReadOptions, Topic
from mqttstash.views.topics import Topics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mqttstash.store.store import Store


class Source:
    """Messages that can be selected. The keyword arguments of a selection are those of `Reader`."""

    _source: _native.Source
    _title: str
    _store: Store | None = None

    def __len__(self) -> int:
        return Reader(self).count()

    @blocking
    def read(self, topic: Topic = None, **selection: Unpack[ReadOptions]) -> Operation[Messages]:
        """Reads the selected messages: `read("plant/+/temp", since="15m")`. See `Reader` for the rest."""
        return (yield from operation_of(Reader(self, topic, **selection).run)())

    read_async = async_variant(read)

    @blocking
    def topics(self, topic: Topic = None, **selection: Unpack[ReadOptions]) -> Operation[Topics]:
        """A row per topic: `count`, payload `bytes`, `first_time`, `last_time` and `last_payload`."""
        yield from flush_own_publishes()
        return Topics((yield self._source.topics(Reader(self, topic, **selection)._for_core())))

    topics_async = async_variant(topics)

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
            progress=progress,
            timeout=timeout,
        )
        return (yield from operation_of(replay.run)())

    replay_async = async_variant(replay)

    def plot(
        self,
        topic: Topic = None,
        field: str | None = None,
        *,
        ax: Axes | None = None,
        max_topics: int = 10,
        **selection: Unpack[MatchOptions],
    ) -> Axes:
        """Draws numeric payloads, or a JSON field such as `a.b`, over time: a line per topic.

        Without a topic or a field it draws the message rate. Each pixel's lowest and highest value
        are kept, so spikes survive. Needs the `notebook` extra.
        """
        from mqttstash.views.plot import plot

        return plot(Reader(self, topic, **selection), field, ax, values.integer("max_topics", max_topics, 1))
