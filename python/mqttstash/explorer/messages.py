"""The list of messages, and steps through it."""

from __future__ import annotations

import asyncio

from mqttstash._base import values
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.tree import preview
from mqttstash.explorer.view import Json, View, micros, period
from mqttstash.read.message import Message

_MOST_LISTED = 6400


def listed(message: Message) -> Json:
    return {
        "seq": message.seq,
        "time": micros(message.time),
        "topic": message.topic,
        "value": preview(message),
        "is_retained": message.retain,
        "is_snapshot": message.delivery == "retained",
        "is_denied": message.verdict == "deny",
    }


async def newest(scope: Scope, view: Json, limit: int) -> list[Json]:
    most = values.integer("limit", limit, 1, _MOST_LISTED)
    found = await scope.reader(**View.of(view).selection, newest_first=True, limit=most).run_async()
    return await asyncio.to_thread(lambda: [listed(message) for message in found])


async def count(scope: Scope, view: Json) -> int:
    return await scope.reader(**View.of(view).selection).count_async()


async def neighbour(
    scope: Scope, selection: Json, time: int, start: tuple[str, int] | None, is_forward: bool
) -> Message | None:
    """The selected message next to `time`, or to the one with the topic and `seq` of `start` at that time."""

    async def first(since: int | None, until: int | None, limit: int = 1) -> list[Message]:
        within = selection | period(since, until)
        return list(await scope.reader(**within, newest_first=not is_forward, limit=limit).run_async())

    if start is not None:
        # Several may share a microsecond, and two recorders a `seq`.
        tied = await first(time, time, _MOST_LISTED)
        keys = [(message.topic, message.seq) for message in tied]
        if start in keys[:-1]:
            return tied[keys.index(start) + 1]
    found = await (first(time + 1, None) if is_forward else first(None, time - (start is not None)))
    if found and is_forward:
        # That is the first in `seq`. A backfill may have put others before it.
        within = scope.selecting(**selection | period(time + 1, micros(found[0].time) - 1))
        if between := await scope.source.topics_async(**within):
            earliest = micros(min(between["first_time"]))
            found = await first(earliest, earliest)
    return found[0] if found else None


async def step(scope: Scope, view: Json, time: int, start: Json | None, is_forward: bool) -> Json | None:
    key = None if start is None else (start["topic"], start["seq"])
    found = await neighbour(scope, View.of(view).selection, time, key, is_forward)
    return None if found is None else listed(found)
