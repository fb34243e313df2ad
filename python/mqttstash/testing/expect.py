"""Assertions that wait."""

from __future__ import annotations

import difflib
import json
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import Operation, async_variant, blocking, operation_of
from mqttstash._base.display import cell
from mqttstash.errors import InvalidInput
from mqttstash.read.message import Message
from mqttstash.read.selection import Filters
from mqttstash.record.payloads import as_bytes
from mqttstash.store.stash import Stash

__tracebackhide__ = True


def _json_matches(actual: Any, wanted: Any) -> bool:
    """Whether `actual` has at least what `wanted` has. `True` is not `1`."""
    if isinstance(wanted, Mapping):
        return isinstance(actual, dict) and all(
            key in actual and _json_matches(actual[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list | tuple):
        return (
            isinstance(actual, list)
            and len(actual) == len(wanted)
            and all(map(_json_matches, actual, wanted))
        )
    if callable(wanted):
        return bool(wanted(actual))
    return not (
        isinstance(wanted, int | float) and isinstance(wanted, bool) != isinstance(actual, bool)
    ) and bool(wanted == actual)


@dataclass(frozen=True, repr=False)
class Pattern:
    """What a message must be like.

    Args:
        topic: An MQTT filter.
        payload: The whole payload.
        json: Fields that its decoded payload must have, among others. A function may test a value.
        include: As in `Reader`, like `exclude`.
    """

    topic: str | None = None
    payload: str | bytes | None = None
    _: KW_ONLY
    json: Any = None
    include: Filters = ()
    exclude: Filters = ()

    def _matches(self, message: Message) -> bool:
        if self.payload is not None and message.payload != as_bytes("payload", self.payload):
            return False
        try:
            return self.json is None or _json_matches(message.decoded(), self.json)
        except InvalidInput:
            return False

    def _similarity(self, message: Message) -> float:
        def ratio(one: str, other: str) -> float:
            return difflib.SequenceMatcher(None, one[:200], other[:200]).ratio()

        on_topic = self.topic is None or _native.topic_matches(self.topic, message.topic)
        wanted = cell(self.payload, 200) if self.json is None else json.dumps(self.json, default=repr)
        return 2 * (1.5 if on_topic else ratio(self.topic or "", message.topic)) + ratio(
            wanted, cell(message._shown("payload"), 200)
        )

    def __repr__(self) -> str:
        return (
            ", ".join(
                f"{name}={values.short_repr(value)}"
                for name, value in vars(self).items()
                if value not in (None, ())
            )
            or "anything"
        )


def _line(message: Message) -> str:
    return f"  #{message.seq} {cell(message.topic, 200)} {cell(message._shown('payload'), 200)}"


class Expect:
    """Assertions on a stash's traffic. Each looks at all of it, or at what came `after` a `seq`."""

    def __init__(self, stash: Stash, timeout: values.Duration = 5) -> None:
        self.stash, self.timeout = stash, timeout

    def _find(self, pattern: Pattern, after: int, deadline: float) -> Operation[Message | None]:
        follow = self.stash.follow(
            pattern.topic, after=after, include=pattern.include, exclude=pattern.exclude
        )
        end = 0
        while message := (yield from follow._next(deadline - time.monotonic())):
            if pattern._matches(message):
                return message
            # A stream of other messages must not keep us past the deadline.
            if time.monotonic() > deadline and message.seq >= (end := end or self.stash.last_seq):
                break
        return None

    def _missing(self, pattern: Pattern, after: int, what: str) -> Operation[AssertionError]:
        arrived = yield from operation_of(self.stash.read)(after=after, newest_first=True, limit=1000)
        nearest = sorted(arrived, key=pattern._similarity, reverse=True)[:5]
        instead = (
            "\n".join(["The nearest that arrived:", *map(_line, nearest)]) if nearest else "Nothing arrived."
        )
        return AssertionError(f"{what}: {pattern!r}\n{instead}")

    @blocking
    def message(
        self,
        topic: str | None = None,
        payload: str | bytes | None = None,
        *,
        json: Any = None,
        include: Filters = (),
        exclude: Filters = (),
        after: int = 0,
        timeout: values.Duration | None = None,
    ) -> Operation[Message]:
        """Returns the first message like this, once there is one. See `Pattern`."""
        pattern = Pattern(topic, payload, json=json, include=include, exclude=exclude)
        return (yield from operation_of(self.in_order)(pattern, after=after, timeout=timeout))[0]

    message_async = async_variant(message)

    @blocking
    def in_order(
        self,
        *patterns: Pattern | str | tuple[str, Any],
        after: int = 0,
        timeout: values.Duration | None = None,
    ) -> Operation[list[Message]]:
        """Returns messages like these in this order; others may come between them.

        Each is a Pattern, a topic, `(topic, payload)` or `(topic, {JSON fields})`.
        """
        seconds = values.seconds("timeout", self.timeout if timeout is None else timeout)
        deadline, found = time.monotonic() + seconds, list[Message]()
        for number, pattern in enumerate(map(_as_pattern, patterns), 1):
            start = found[-1].seq if found else after
            if not (message := (yield from self._find(pattern, start, deadline))):
                which = f" for number {number} of {len(patterns)}" if len(patterns) > 1 else ""
                what = f"No message{which}{f' after #{start}' if start else ''} within {seconds:g} s like"
                raise (yield from self._missing(pattern, after, what))
            found.append(message)
        return found

    in_order_async = async_variant(in_order)

    @blocking
    def none(
        self,
        topic: str | None = None,
        payload: str | bytes | None = None,
        *,
        json: Any = None,
        include: Filters = (),
        exclude: Filters = (),
        after: int = 0,
        within: values.Duration = 0.2,
    ) -> Operation[None]:
        """Fails if there is a message like this, or one comes within the time."""
        pattern = Pattern(topic, payload, json=json, include=include, exclude=exclude)
        message = yield from self._find(pattern, after, time.monotonic() + values.seconds("within", within))
        if message:
            raise AssertionError(
                f"Expected no message like: {pattern!r}\nBut this arrived:\n{_line(message)}"
            )

    none_async = async_variant(none)


def _as_pattern(value: Pattern | str | tuple[str, Any]) -> Pattern:
    if isinstance(value, tuple):
        return Pattern(*value) if isinstance(value[1], str | bytes) else Pattern(value[0], json=value[1])
    return Pattern(value) if isinstance(value, str) else value
