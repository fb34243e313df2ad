"""The topics, and their state at a moment."""

from __future__ import annotations

import asyncio

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.display import cell
from mqttstash.explorer.subject import Explorable
from mqttstash.explorer.view import Json, few, micros, moment, period, with_birth
from mqttstash.read.message import Message
from mqttstash.read.reader import Reader

_MOST_ROWS = 500
_MOST_CHANGES = 5000
_PREVIEW = 300
_EARLIEST = "0001-01-02T00:00Z"


def preview(message: Message) -> str:
    return cell(message._shown("payload"), _PREVIEW)


async def topics(source: Explorable, filter: str | None, after: int | None) -> Json:
    """Totals in columns. With `after`, only those of the messages since that `seq`."""
    found = await source.topics_async(filter, after=after)

    def columns() -> Json:
        return {
            "topics": found["topic"],
            "counts": found["count"],
            "firsts": [micros(time) for time in found["first_time"]],
            "lasts": [micros(time) for time in found["last_time"]],
            "through": max(found._last_messages["seq"], default=after or 0),
        }

    return await asyncio.to_thread(columns)


async def state(
    source: Explorable, topics: list[str], at: int | None, likely_since: int | None
) -> list[Json]:
    """Each topic's last message. Most are found after `likely_since`, which spares reading what is older."""
    wanted = set(few("topics", topics, _MOST_ROWS))
    found: dict[str, Json] = {}
    for since in dict.fromkeys([likely_since, None]):
        if missing := [_native.topic_filter_for(topic) for topic in wanted - found.keys()]:
            for last in await Reader(source, missing, latest=True, **period(since, at)).run_async():
                found[last.topic] = {"topic": last.topic, "time": micros(last.time), "value": preview(last)}
    return [row for topic, row in found.items() if topic in wanted]


async def metrics(source: Explorable, topics: list[str], at: int | None) -> dict[str, list[tuple[str, str]]]:
    """The values that each Sparkplug data topic holds. Its last message has only those that changed."""
    filters = [one for topic in few("topics", topics, _MOST_ROWS) for one in with_birth(topic)]
    held: dict[str, list[tuple[str, str]]] = {}
    for row in await source.diff_async(_EARLIEST, "0s" if at is None else moment(at), filters):
        if row.after is not None and len(fields := held.setdefault(row.topic, [])) < _MOST_ROWS:
            fields.append((row.field, cell(row.after, _PREVIEW)))
    return held


async def silent(
    source: Explorable, filter: str | None, topics: list[str] | None, at: int | None
) -> list[tuple[str, int | None]]:
    """Each overdue topic among `topics`, or else under `filter`, with its usual interval."""
    named = topics and [_native.topic_filter_for(topic) for topic in few("topics", topics, _MOST_ROWS)]
    found = await source.silent_async(named or filter, at=None if at is None else moment(at))
    usual = [interval and interval // values.MICROSECOND for interval in found["usual_interval"]]
    return list(zip(found["topic"], usual, strict=True))


async def changes(source: Explorable, filter: str | None, before: int, after: int | None) -> Json:
    found = await source.diff_async(moment(before), "0s" if after is None else moment(after), filter)
    rows = [
        [row.topic, row.field, *(side and cell(side, _PREVIEW) for side in (row.before, row.after))]
        for row in found[:_MOST_CHANGES]
    ]
    return {"count": len(found), "rows": rows}
