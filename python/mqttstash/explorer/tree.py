"""The topics, and their state at a moment."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Iterable
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import wait_async
from mqttstash._base.display import cell
from mqttstash.errors import InvalidInput
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.view import EARLIEST, Json, few, is_sparse, moment, period, with_birth
from mqttstash.read.message import Message
from mqttstash.read.messages import Messages

_MOST_ROWS = 500
_MOST_WORDS = 10
_MOST_CHANGES = 5000
_PREVIEW = 300


def preview(message: Message) -> str:
    return cell(message._shown("payload"), _PREVIEW)


async def topics(scope: Scope, filter: str | None, after: int | None) -> Json:
    """Totals in columns. With `after`, only those of the messages since that `seq`."""
    found = await scope.source.topics_async(filter, **scope.selecting(after=after))

    def columns() -> Json:
        return {
            "topics": found["topic"],
            "counts": found["count"],
            "firsts": [values.micros(time) for time in found["first_time"]],
            "lasts": [values.micros(time) for time in found._last_messages["greatest_time"]],
            "through": max(found._last_messages["last_seq"], default=after or 0),
        }

    return await asyncio.to_thread(columns)


async def state(scope: Scope, topics: list[str], at: int | None, likely_since: int | None) -> list[Json]:
    """Each topic's newest message. Most are found after `likely_since`, which spares reading the rest."""
    wanted = set(few("topics", topics, _MOST_ROWS))

    async def newest(names: Iterable[str], **narrowing: Any) -> list[Message]:
        filters = [_native.topic_filter_for(name) for name in names]
        if not filters:
            return []
        found = await scope.reader(filters, latest=True, **period(None, at) | narrowing).run_async()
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
            "time": values.micros(last.time),
            "value": preview(last),
            "is_snapshot": last.delivery == "retained",
            "is_sparse": is_sparse(last.topic),
        }
        for last in found
    ]


async def held_values(scope: Scope, topics: list[str], at: int | None) -> Messages:
    """Those of Sparkplug's data topics, as the rows of a `diff`. Their last message has only what changed."""
    filters = [one for topic in topics for one in with_birth(topic)]
    return await scope.source.diff_async(
        EARLIEST, "0s" if at is None else moment(at), filters, **scope.options
    )


async def metrics(scope: Scope, topics: list[str], at: int | None) -> dict[str, str]:
    held: dict[str, str] = {}
    for row in await held_values(scope, few("topics", topics, _MOST_ROWS), at):
        if len(earlier := held.get(row.topic, "")) < _PREVIEW:
            held[row.topic] = f"{earlier}{earlier and ', '}{row.field}: {cell(row.after, _PREVIEW)}"
    return held


async def activity(scope: Scope, filter: str | None, at: int) -> Json:
    """In columns, each topic's rate and last arrival, and the usual interval of those that are silent."""
    selected = scope.reader(filter)._for_core().accepted_by_default()
    table, quiet_since = await wait_async(
        scope.source._source.activity(selected, values.integer("at", at, -values.LARGEST))
    )
    found = Messages(table)
    columns = await asyncio.to_thread(lambda: {name: found[name] for name in found.column_names})
    return columns | {"quiet_since": quiet_since}


async def search(scope: Scope, filter: str | None, words: list[str], at: int | None) -> list[list[str]]:
    """For each word, the topics whose newest payload has it."""

    async def having(word: str) -> list[str]:
        literal = re.sub(r"\W", lambda found: f"\\x{{{ord(found[0]):x}}}", values.text("a word", word))
        test = ("payload", "regex", f"(?i){literal}")
        return (await scope.reader(filter, latest=True, include=test, **period(None, at)).run_async())[
            "topic"
        ]

    return [await having(word) for word in few("words", words, _MOST_WORDS)]


async def _changed_bytes(scope: Scope, filter: str | None, before: int, after: int | None) -> list[list[Any]]:
    """For the topics whose payloads do not decode, and so have no fields to compare."""
    fields = await scope.source.fields_async(
        filter, latest=True, **scope.selecting(**period(before + 1, after))
    )
    if not (filters := [_native.topic_filter_for(one.topic) for one in fields.undecoded]):
        return []
    earlier, later = [
        {
            one.topic: one.payload
            for one in await scope.reader(filters, latest=True, **period(None, at)).run_async()
        }
        for at in (before, after)
    ]
    return [
        [topic, "(payload)", earlier.get(topic), payload]
        for topic, payload in later.items()
        if payload != earlier.get(topic)
    ]


async def changes(scope: Scope, filter: str | None, before: int, after: int | None) -> Json:
    end = "0s" if after is None else moment(after)
    found = await scope.source.diff_async(moment(before), end, filter, **scope.options)
    binary = await _changed_bytes(scope, filter, before, after) if found.skipped else []
    rows = sorted([*(list(row.values()) for row in found[:_MOST_CHANGES]), *binary], key=lambda row: row[:2])
    shown = [
        [topic, field, *(None if side is None else cell(side, _PREVIEW) for side in sides)]
        for topic, field, *sides in rows[:_MOST_CHANGES]
    ]
    return {"count": len(found) + len(binary), "rows": shown}
