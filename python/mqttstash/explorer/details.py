"""All about one message."""

from __future__ import annotations

import asyncio
import base64
import json
import shlex
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.display import cell
from mqttstash.errors import InvalidInput, NotFound
from mqttstash.explorer.messages import listed, neighbour
from mqttstash.explorer.python_code import decode_code
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.tree import held_values
from mqttstash.explorer.view import Json, is_sparse, moment, period, with_birth
from mqttstash.read.message import Message

Compared = tuple[str, str | None, str | None, bool]
"""A field's name, its value now and before, and whether they differ."""

Reading = tuple[str, str, int | None, bool]
"""A metric's name, its value, its time, and whether it is historical."""

_MOST_FIELDS = 2000
_MOST_NODES = 1_000_000
_LONGEST_VALUE = 2000
_FACTS = ("connection", "direction", "delivery", "verdict", "qos", "retain", "dup")
_PUBLISHER = ("client_id", "username", "source_ip", "source_port")
_PROPERTIES = ("content_type", "response_topic", "correlation_data", "message_expiry", "payload_is_utf8")


def _only(topic: str, time: int, seq: int) -> Json:
    where = f"seq = {values.integer('seq', seq, 1)}"
    return {"topic": _native.topic_filter_for(topic), "where": where} | period(time, time)


async def _message(scope: Scope, topic: str, time: int, seq: int) -> Message:
    if not (found := await scope.reader(**_only(topic, time, seq), limit=1).run_async()):
        raise NotFound("This message is no longer in the stash. Choose another.")
    return found[0]


def _text(value: Any) -> str:
    return cell(json.dumps(value) if isinstance(value, bool) else value, _LONGEST_VALUE)


async def _metrics(scope: Scope, topic: str, time: int, readings: list[Reading]) -> list[Compared]:
    """All that a Sparkplug device holds. One that this message leaves out has no value now."""
    before = {row.field: row.after for row in await held_values(scope, [topic], time - 1)}
    topics = with_birth(topic)
    changes = await scope.source.diff_async(moment(time - 1), moment(time), topics, **scope.options)
    changed = dict(zip(changes["field"], changes["after"], strict=True))
    sent = {name: text for name, text, _, is_old in readings if not is_old}
    return [
        (name, changed[name] if name in changed else sent.get(name), before.get(name), name in changed)
        for name in before | changed | sent
    ]


def _buffered(readings: list[Reading]) -> list[tuple[str, str, int | None]]:
    """The readings that are not their metric's current one."""
    current = {name: place for place, (name, _, _, is_old) in enumerate(readings) if not is_old}
    return [
        (name, _text(text), time)
        for place, (name, text, time, _) in enumerate(readings)
        if current.get(name) != place
    ]


async def details(scope: Scope, topic: str, time: int, seq: int) -> Json:
    message, earlier = await _message(scope, topic, time, seq), None
    decoders = message._decoders or _native.Decoders()
    readings = decoders.metrics(message._encoded())
    if is_sparse(topic):
        fields = await _metrics(scope, topic, time, readings)
    else:
        earlier = await neighbour(
            scope, {"topic": _native.topic_filter_for(topic)}, time, (topic, seq), False
        )
        fields = await asyncio.to_thread(
            decoders.compare, message._encoded(), None if earlier is None else earlier._encoded()
        )
    notes, buffered = [], _buffered(readings)
    try:
        await asyncio.to_thread(message.decoded)
    except InvalidInput:
        about = await scope.source.fields_async(**scope.selecting(**_only(topic, time, seq)), verdict="any")
        notes = about._notes()
    if (count := max(len(fields), len(buffered))) > _MOST_FIELDS:
        notes.append(f"These are the first {_MOST_FIELDS:,} of {count:,} values. Tree has them all.")

    def pairs(names: tuple[str, ...]) -> list[tuple[str, str]]:
        return [(name, _text(message[name])) for name in names if message[name] is not None]

    return listed(message) | {
        "fields": [
            [name, now and _text(now), before and _text(before), is_changed]
            for name, now, before, is_changed in fields[:_MOST_FIELDS]
        ],
        "buffered": buffered[:_MOST_FIELDS],
        "notes": notes,
        "is_sparse": is_sparse(topic),
        "earlier": earlier and listed(earlier) | {"is_same": earlier.payload == message.payload},
        "bytes": len(message.payload),
        "start": base64.b64encode(message.payload[:16]).decode(),
        "facts": pairs(_FACTS),
        "publisher": pairs(_PUBLISHER),
        "properties": pairs(_PROPERTIES),
        "user_properties": [
            list(map(_text, pair)) for pair in (message.user_properties or [])[:_MOST_FIELDS]
        ],
    }


async def payload(scope: Scope, topic: str, time: int, seq: int, most: int | None) -> str:
    """In Base64."""
    end = None if most is None else values.integer("most", most)
    return base64.b64encode((await _message(scope, topic, time, seq)).payload[:end]).decode()


def _outline(root: Any) -> list[tuple[int, str, str]]:
    """Each value's depth, name and text, with those within it following."""
    lines, waiting = list[tuple[int, str, str]](), [(0, "", root)]
    while waiting:
        depth, name, value = waiting.pop()
        if isinstance(value, dict | list):
            members = list(value.items() if isinstance(value, dict) else enumerate(value))
            if len(lines) + len(waiting) + len(members) > _MOST_NODES:
                raise InvalidInput(f"This payload has more than {_MOST_NODES:,} values. Download it instead.")
            text = f"{{{len(value):,}}}" if isinstance(value, dict) else f"[{len(value):,}]"
            waiting += [(depth + 1, str(key), member) for key, member in reversed(members)]
        else:
            text = _text(
                value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False, default=str)
            )
        lines.append((depth, name, text))
    return lines


async def outline(scope: Scope, topic: str, time: int, seq: int) -> list[tuple[int, str, str]] | None:
    """None if the payload does not decode."""
    message = await _message(scope, topic, time, seq)
    try:
        root = await asyncio.to_thread(message.decoded)
    except InvalidInput:
        return None
    return await asyncio.to_thread(_outline, root)


async def saving_decoders(scope: Scope) -> str:
    """The command that keeps the decoders which the page tries, or the code that uses them."""
    # The Reader checks the decoders and their filters.
    source = scope.reader().stash
    if source._store is None or source._store.path is None:
        return f"stash.read(decode={decode_code(scope)})"
    name = getattr(source, "name", "")
    saved = await asyncio.to_thread(getattr, source, "decoders")
    options = [part for rule in scope.written_decoders.items() for part in ("--decode", "=".join(rule))]
    command = shlex.join(
        ["mqttstash", "settings", str(source._store.path.absolute()), "--stash", name, *options]
    )
    others = ", ".join(repr(topics) for topics in saved if topics not in scope.written_decoders)
    return (
        f"# It replaces all decoders, so add a --decode for each of {others}.\n{command}"
        if others
        else command
    )
