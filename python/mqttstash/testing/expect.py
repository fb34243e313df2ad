"""Assertions that wait."""

from __future__ import annotations

import difflib
import json
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypedDict, Unpack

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
        where: A condition on its values, as in `Reader`.
        qos: Its QoS, as it was published.
        retain: Its retain flag.
        include: As in `Reader`, like `exclude`.
    """

    topic: str | None = None
    payload: str | bytes | None = None
    _: KW_ONLY
    json: Any = None
    where: str | None = None
    qos: int | None = None
    retain: bool | None = None
    include: Filters = ()
    exclude: Filters = ()

    def __post_init__(self) -> None:
        # A wrong value would match nothing, and so let `none` pass.
        if self.qos is not None:
            values.qos(self.qos)
        if self.retain is not None:
            values.flag("retain", self.retain)

    def _matches(self, message: Message) -> bool:
        if self.qos not in (None, message.qos) or self.retain not in (None, message.retain):
            return False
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


class Criteria(TypedDict, total=False):
    """The keywords of `Pattern`."""

    json: Any
    where: str | None
    qos: int | None
    retain: bool | None
    include: Filters
    exclude: Filters


def _line(message: Message, pattern: Pattern) -> str:
    has_flags = pattern.qos is not None or pattern.retain is not None
    flags = f" qos={message.qos} retain={message.retain}" if has_flags else ""
    return f"  #{message.seq} {cell(message.topic, 200)}{flags} {cell(message._shown('payload'), 200)}"


class Expect:
    """Assertions on a stash's traffic. Each looks at all of it, or at what came `after` a `seq`."""

    def __init__(self, stash: Stash, timeout: values.Duration = 5) -> None:
        self.stash, self.timeout = stash, timeout

    def _find(
        self, pattern: Pattern, after: int, deadline: float, count: int = 1
    ) -> Operation[list[Message]]:
        follow = self.stash.follow(
            pattern.topic, after=after, where=pattern.where, include=pattern.include, exclude=pattern.exclude
        )
        found, end = list[Message](), 0
        while len(found) < count and (message := (yield from follow._next(deadline - time.monotonic()))):
            if pattern._matches(message):
                found.append(message)
            # A stream of other messages must not keep us past the deadline.
            if time.monotonic() > deadline and message.seq >= (end := end or self.stash.last_seq):
                break
        return found

    def _missing(self, pattern: Pattern, after: int, what: str) -> Operation[AssertionError]:
        arrived = yield from operation_of(self.stash.read)(after=after, newest_first=True, limit=1000)
        nearest = sorted(arrived, key=pattern._similarity, reverse=True)[:5]
        instead = (
            "\n".join(["The nearest that arrived:", *(_line(one, pattern) for one in nearest)])
            if nearest
            else "Nothing arrived."
        )
        return AssertionError(f"{what}: {pattern!r}\n{instead}")

    @blocking
    def message(
        self,
        topic: str | None = None,
        payload: str | bytes | None = None,
        *,
        after: int = 0,
        timeout: values.Duration | None = None,
        **criteria: Unpack[Criteria],
    ) -> Operation[Message]:
        """Returns the first message like this, once there is one. See `Pattern`."""
        pattern = Pattern(topic, payload, **criteria)
        return (yield from operation_of(self.in_order)(pattern, after=after, timeout=timeout))[0]

    message_async = async_variant(message)

    @blocking
    def messages(
        self,
        topic: str | None = None,
        payload: str | bytes | None = None,
        *,
        count: int,
        after: int = 0,
        timeout: values.Duration | None = None,
        **criteria: Unpack[Criteria],
    ) -> Operation[list[Message]]:
        """Returns the first `count` messages like this, once there are so many."""
        pattern = Pattern(topic, payload, **criteria)
        seconds = values.seconds("timeout", self.timeout if timeout is None else timeout)
        found = yield from self._find(
            pattern, after, time.monotonic() + seconds, values.integer("count", count, 1)
        )
        if len(found) < count:
            what = f"Only {len(found)} of {count} messages within {seconds:g} s like"
            raise (yield from self._missing(pattern, after, what))
        return found

    messages_async = async_variant(messages)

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
            if not (matching := (yield from self._find(pattern, start, deadline))):
                which = f" for number {number} of {len(patterns)}" if len(patterns) > 1 else ""
                what = f"No message{which}{f' after #{start}' if start else ''} within {seconds:g} s like"
                raise (yield from self._missing(pattern, after, what))
            found += matching
        return found

    in_order_async = async_variant(in_order)

    @blocking
    def none(
        self,
        topic: str | None = None,
        payload: str | bytes | None = None,
        *,
        after: int = 0,
        within: values.Duration = 0.2,
        **criteria: Unpack[Criteria],
    ) -> Operation[None]:
        """Fails if there is a message like this, or one comes within the time."""
        pattern = Pattern(topic, payload, **criteria)
        found = yield from self._find(pattern, after, time.monotonic() + values.seconds("within", within))
        if found:
            raise AssertionError(
                f"Expected no message like: {pattern!r}\nBut this arrived:\n{_line(found[0], pattern)}"
            )

    none_async = async_variant(none)


def _as_pattern(value: Pattern | str | tuple[str, Any]) -> Pattern:
    if isinstance(value, tuple):
        return Pattern(*value) if isinstance(value[1], str | bytes) else Pattern(value[0], json=value[1])
    return Pattern(value) if isinstance(value, str) else value
