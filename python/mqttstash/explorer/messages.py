"""The list of messages, and steps through it."""

from __future__ import annotations

import asyncio
from typing import Any

from mqttstash._base import values
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.tree import preview
from mqttstash.explorer.view import Json, View, period
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages

_MOST_LISTED = 6400


def listed(message: Message) -> Json:
    return {
        "seq": message.seq,
        "time": values.micros(message.time),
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

    async def read(since: int | None, until: int | None, **order: Any) -> Messages:
        return await scope.reader(**selection | period(since, until), **order).run_async()

    async def tied(moment: int) -> list[Message]:
        """Those of one microsecond, in the order of the steps."""
        found = list(await read(moment, moment, newest_first=True, limit=_MOST_LISTED))
        return found[::-1] if is_forward else found

    if start is not None:
        # Two recorders may share a `seq`.
        others = await tied(time)
        keys = [(message.topic, message.seq) for message in others]
        if start in keys[:-1]:
            return others[keys.index(start) + 1]
    if not is_forward:
        return next(iter(await read(None, time - (start is not None), newest_first=True, limit=1)), None)
    if not (found := await read(time + 1, None, limit=1)):
        return None
    # That is the first in `seq`. A backfill may have put others before it.
    within = scope.selecting(**selection | period(time + 1, values.micros(found[0].time)))
    earliest = min((await scope.source.topics_async(**within))["first_time"], default=found[0].time)
    return next(iter(await tied(values.micros(earliest))), None)


async def step(scope: Scope, view: Json, time: int, start: Json | None, is_forward: bool) -> Json | None:
    key = None if start is None else (start["topic"], start["seq"])
    found = await neighbour(scope, View.of(view).selection, time, key, is_forward)
    return None if found is None else listed(found)
