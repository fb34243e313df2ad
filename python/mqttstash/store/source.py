"""What a Stash and an Archive have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

from mqttstash import _native, _values
from mqttstash._calls import Op, blocking, steps, twin
from mqttstash._progress import ShowProgress
from mqttstash.connection import settle
from mqttstash.messages import Messages
from mqttstash.reader import Reader
from mqttstash.replay import Replay, Target
from mqttstash.reports import ReplayReport
from mqttstash.selection import Matching, Selecting, Topic
from mqttstash.topics import Topics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mqttstash.store import Store


class Source:
    """Messages that can be selected. The keyword arguments of a selection are those of `Reader`."""

    _source: _native.Source
    _title: str
    _store: Store | None = None
    _newest: str
    """The SQL expression by which one message is newer than another."""

    def __len__(self) -> int:
        return Reader(self).count()

    @blocking
    def read(self, topic: Topic = None, **selection: Unpack[Selecting]) -> Op[Messages]:
        """Reads the selected messages: `read("plant/+/temp", since="15m")`. See `Reader` for the rest."""
        return (yield from steps(Reader(self, topic, **selection).run)())

    read_async = twin(read)

    @blocking
    def topics(self, topic: Topic = None, **selection: Unpack[Selecting]) -> Op[Topics]:
        """A row per topic: `count`, payload `bytes`, `first_time`, `last_time` and `last_payload`."""
        sql = f"""SELECT topic, count(*) AS count, sum(octet_length(payload))::BIGINT AS bytes,
                min(time) AS first_time, max(time) AS last_time,
                arg_max(payload, {self._newest}) AS last_payload
            FROM selected GROUP BY topic ORDER BY topic"""
        yield from settle()
        return Topics((yield self._source.aggregate(Reader(self, topic, **selection)._json(), sql, "[]")))

    topics_async = twin(topics)

    @blocking
    def export(
        self,
        path: _values.PathLike,
        topic: Topic = None,
        *,
        format: str | None = None,
        progress: ShowProgress = None,
        **selection: Unpack[Selecting],
    ) -> Op[int]:
        """Streams the selected messages into a file, and returns their number.

        `format` is `parquet`, `jsonl` or `csv`, by default as the path's suffix says.
        """
        return (yield from steps(Reader(self, topic, **selection).export)(path, format, progress=progress))

    export_async = twin(export)

    @blocking
    def replay(
        self,
        to: Target,
        topic: Topic = None,
        *,
        speed: float | None = 1.0,
        loop: int | None = 1,
        max_gap: _values.Duration | None = None,
        remap: Mapping[str, str] | None = None,
        qos: int | None = None,
        retain: bool | None = None,
        prime: bool = False,
        progress: ShowProgress = None,
        timeout: _values.Duration | None = 60,
        **selection: Unpack[Selecting],
    ) -> Op[ReplayReport]:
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
        return (yield from steps(replay.run)())

    replay_async = twin(replay)

    def plot(
        self,
        topic: Topic = None,
        field: str | None = None,
        *,
        ax: Axes | None = None,
        max_topics: int = 10,
        **selection: Unpack[Matching],
    ) -> Axes:
        """Draws numeric payloads, or a JSON field such as `a.b`, over time: a line per topic.

        Without a topic or a field it draws the message rate. Each pixel's lowest and highest value
        are kept, so spikes survive. Needs the `notebook` extra.
        """
        from mqttstash.plot import plot

        return plot(Reader(self, topic, **selection), field, ax, _values.integer("max_topics", max_topics, 1))
