"""What an alarm watches for, and the words in which it tells of it."""

from __future__ import annotations

import json

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.protocols import StashLike
from mqttstash.alarms.event import SavedEvent
from mqttstash.alarms.template import Template, text_of
from mqttstash.errors import InvalidInput
from mqttstash.read.reader import Reader
from mqttstash.read.selection import Topic, Where
from mqttstash.read.series import NamedColumns, SeriesQuery, Silence, for_readings

_AS_FIELD = "payload."


class AlarmRule:
    def __init__(
        self,
        stash: StashLike,
        topic: Topic | NamedColumns,
        *,
        name: str,
        where: Where,
        clear: Where,
        hold: values.Duration | None,
        silent: values.Duration | bool | None,
        by: str | None,
        each: str | None,
        levels: str | None,
        time: str | None,
        time_format: str | None,
        repeat: float | None,
        message: str | None,
    ) -> None:
        query = SeriesQuery(topic, (), by=by, time=time, time_format=time_format)
        reader = Reader(stash, query.topic, where=where, each=each, levels=levels)
        self.name, self.by, self.filters = name, query.by, reader._selection.get("topics")
        test = query.episode_test(reader, clear, hold, silent)
        self.is_silence = isinstance(test, Silence)
        if not self.is_silence and where is None:
            raise InvalidInput("an alarm needs where=, as in where='celsius > 250', or silent=")
        self._message = None if message is None else Template("message", message)
        named = [
            one for one in (self._message.names if self._message else []) if one not in ("name", self.by)
        ]
        told = [one.removeprefix(_AS_FIELD) for one in named]
        self._check_names(named, [entry.label or "" for entry in query.entries])
        if isinstance(test, Silence):
            clearing, self.length = None, test.longer_than
        else:
            clearing, self.length = test, None if hold is None else values.microseconds("hold", hold)
        # A reminder's values are then never older than a tenth of its interval.
        refresh = None if repeat is None or self.is_silence else round(repeat * 1e5)
        self.core = _native.AlarmRule(for_readings(reader), query.core, clearing, self.length, told, refresh)
        self._fields = self.core.fields()

    def _check_names(self, named: list[str], labels: list[str]) -> None:
        own = ["name", *([self.by] if self.by else [])]
        for one in named:
            if self.is_silence or one == "topic" or (labels and one not in labels):
                known = ", ".join(f"{{{other}}}" for other in own + labels)
                fields = "" if self.is_silence or labels else " and fields"
                raise InvalidInput(f"message names {{{one}}}, and this alarm has only {known}{fields}")

    def event(
        self,
        key: str,
        source: str,
        start: tuple[int, int],
        end: tuple[int, str] | None,
        written: list[str],
        late: bool,
    ) -> SavedEvent:
        """`written` has each field's value as JSON, or is empty."""
        known = dict.fromkeys(self._fields) | dict(zip(self._fields, map(json.loads, written), strict=False))
        if self._message is None:
            about = ", ".join(f"{field} is {text_of(value)}" for field, value in known.items())
            message = ": ".join(
                filter(None, [source, about or ("silent" if end is None else "no longer silent")])
            )
        else:
            names = known | {_AS_FIELD + field: value for field, value in known.items()}
            message = self._message.fill(names | {"name": self.name, self.by or "": source})
        ended_at, ended_by = end or (None, None)
        return SavedEvent(
            id=key,
            source=source,
            start=start[0],
            rank=start[1],
            end=ended_at,
            ended_by=ended_by,
            late=late,
            values=known,
            message=message,
        )
