"""The topics, and their state at a moment."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.display import cell
from mqttstash.errors import InvalidInput
from mqttstash.explorer.subject import Explorable
from mqttstash.explorer.view import Json, few, is_sparse, micros, moment, period, with_birth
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
            "lasts": [micros(time) for time in found._last_messages["greatest_time"]],
            "through": max(found._last_messages["last_seq"], default=after or 0),
        }

    return await asyncio.to_thread(columns)


async def state(
    source: Explorable, topics: list[str], at: int | None, likely_since: int | None
) -> list[Json]:
    """Each topic's newest message. Most are found after `likely_since`, which spares reading the rest."""
    wanted = set(few("topics", topics, _MOST_ROWS))

    async def newest(names: Iterable[str], **narrowing: Any) -> list[Message]:
        filters = [_native.topic_filter_for(name) for name in names]
        if not filters:
            return []
        found = await Reader(source, filters, latest=True, **period(None, at) | narrowing).run_async()
        return [message for message in found if message.topic in wanted]

    found: list[Message] = []
    if likely_since is not None and (likely := await newest(wanted, **period(likely_since, None))):
        # What was stored later may be newer, though a clock that was behind has dated it earlier.
        after = min(message.seq for message in likely) - 1
        # An archive of several recorders takes no `after`, and is read whole.
        with contextlib.suppress(InvalidInput):
            found = await newest({message.topic for message in likely}, after=after)
    found += await newest(wanted - {message.topic for message in found})
    return [
        {
            "topic": last.topic,
            "time": micros(last.time),
            "value": preview(last),
            "is_sparse": is_sparse(last.topic),
        }
        for last in found
    ]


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
