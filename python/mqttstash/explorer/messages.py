"""The list of messages, and all about one of them."""

from __future__ import annotations

import asyncio
import json
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.display import cell
from mqttstash.errors import InvalidInput, NotFound
from mqttstash.explorer.subject import Explorable
from mqttstash.explorer.tree import preview
from mqttstash.explorer.view import Json, View, is_sparse, micros, period
from mqttstash.read.message import Message
from mqttstash.read.reader import Reader

_MOST_LISTED = 6400
_MOST_FIELDS = 1000
_MOST_ELEMENTS = 32
_MOST_BYTES = 1 << 16
_LONGEST_VALUE = 2000
_FACTS = ("connection", "direction", "delivery", "verdict", "qos", "retain", "dup")
_PUBLISHER = ("client_id", "username", "source_ip", "source_port")
_PROPERTIES = ("content_type", "response_topic", "correlation_data", "message_expiry", "payload_is_utf8")


def _row(message: Message) -> Json:
    return {
        "seq": message.seq,
        "time": micros(message.time),
        "topic": message.topic,
        "value": preview(message),
        "is_retained": message.retain,
        "is_denied": message.verdict == "deny",
    }


async def newest(source: Explorable, view: Json, limit: int) -> list[Json]:
    most = values.integer("limit", limit, 1, _MOST_LISTED)
    found = await Reader(source, **View.of(view).listed, newest_first=True, limit=most).run_async()
    return await asyncio.to_thread(lambda: [_row(message) for message in found])


async def _neighbour(
    source: Explorable,
    selection: Json,
    time: int,
    seq: int | None,
    is_forward: bool,
    latest: int | None = None,
) -> Message | None:
    """The selected message next to the one at `time` and `seq`. Several may share a microsecond."""
    attempts = [period(time + 1, latest) if is_forward else period(None, time - (seq is not None))]
    if seq is not None:
        beside = f"seq {'>' if is_forward else '<'} {values.integer('seq', seq)}"
        where = f"({selection['where']}\n) AND {beside}" if "where" in selection else beside
        attempts.insert(0, period(time, time) | {"where": where})
    for narrowing in attempts:
        reader = Reader(source, **selection | narrowing, newest_first=not is_forward, limit=1)
        if found := await reader.run_async():
            return found[0]
    return None


async def step(source: Explorable, view: Json, time: int, seq: int | None, is_forward: bool) -> Json | None:
    selection = View.of(view).selection
    found = await _neighbour(source, selection, time, seq, is_forward)
    if is_forward and found is not None and micros(found.time) > time:
        # That is the first in `seq`. A backfill may have put others before it.
        between = await source.topics_async(**selection | period(time + 1, micros(found.time) - 1))
        if between:
            earliest = micros(min(between["first_time"]))
            found = await _neighbour(source, selection, earliest - 1, None, True, earliest)
    return None if found is None else _row(found)


def _only(topic: str, time: int, seq: int) -> Json:
    return {"topic": _native.topic_filter_for(topic), "after": seq - 1, "limit": 1} | period(time, time)


def _text(value: Any) -> str:
    if isinstance(value, bool | list | dict | None):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return cell(repr(value) if isinstance(value, float) else value, _LONGEST_VALUE)


async def _fields(source: Explorable, message: Message) -> tuple[dict[str, str], list[str]]:
    """With what to know about them."""
    selection = _only(message.topic, micros(message.time), message.seq)
    try:
        unpacked = await Reader(source, **selection, unpack=True).run_async()
    except InvalidInput as error:
        return {}, [str(error)]
    fields: dict[str, Any] = {}
    for row in unpacked:
        for name, value in list(row.items())[len(message) :]:
            # The elements of a short array can be charted one by one.
            is_short = isinstance(value, list) and 0 < len(value) <= _MOST_ELEMENTS
            fields |= {f"{name}.{at}": item for at, item in enumerate(value)} if is_short else {name: value}
    notes = (await source.fields_async(**selection, verdict="any"))._notes() if unpacked.skipped else []
    if len(fields) > _MOST_FIELDS:
        notes.append(f"These are the first {_MOST_FIELDS:,} of {len(fields):,} fields.")
    return {name: _text(value) for name, value in list(fields.items())[:_MOST_FIELDS]}, notes


async def details(source: Explorable, topic: str, time: int, seq: int) -> Json:
    found = await Reader(source, **_only(topic, time, values.integer("seq", seq, 1))).run_async()
    if not found or found[0].seq != seq:
        raise NotFound("This message is no longer in the stash. Choose another.")
    message = found[0]
    earlier = await _neighbour(source, {"topic": _native.topic_filter_for(topic)}, time, seq, False)
    fields, notes = await _fields(source, message)

    def pairs(names: tuple[str, ...]) -> list[tuple[str, str]]:
        return [(name, _text(message[name])) for name in names if message[name] is not None]

    return _row(message) | {
        "fields": list(fields.items()),
        "notes": notes,
        "is_sparse": is_sparse(topic),
        "earlier": earlier and _row(earlier) | {"fields": list((await _fields(source, earlier))[0].items())},
        "bytes": len(message.payload),
        "hex": message.payload[:_MOST_BYTES].hex(),
        "facts": pairs(_FACTS),
        "publisher": pairs(_PUBLISHER),
        "properties": pairs(_PROPERTIES),
        "user_properties": [
            list(map(_text, pair)) for pair in (message.user_properties or [])[:_MOST_FIELDS]
        ],
    }
