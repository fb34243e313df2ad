"""When a connection was not recording, worked out from the store's events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from mqttstash.read.message import Message


@dataclass(frozen=True)
class Gap:
    """A time in which one connection was not recording."""

    connection: str | None
    start: datetime | None
    """None for the time before the first connection."""
    end: datetime | None
    """None while it lasts."""
    cause: str
    kept: bool = False
    """The session was resumed, so the broker kept QoS 1 and 2 messages, up to its own queue limit."""


def find_gaps(
    events: Iterable[Message], dead_since: Mapping[str, datetime], before_first: bool
) -> Iterator[Gap]:
    """`dead_since` holds the connections of an owner that was killed and not yet replaced."""
    down: dict[str, tuple[datetime | None, str] | None] = {}
    for event in events:
        name, kind = event.connection, event["event"]
        state = down.setdefault(name, (None, "not yet recording"))
        if kind in ("connected", "resumed"):
            if state and (state[0] or before_first):
                yield Gap(name, state[0], event.time, state[1], kept=kind == "resumed")
            down[name] = None
        elif kind in ("disconnected", "killed") and state is None:
            down[name] = (event.time, "killed" if kind == "killed" else event["detail"])
    for name, state in down.items():
        if state or name in dead_since:
            start, cause = state or (dead_since[name], "killed")
            yield Gap(name, start, None, cause)
    if not down and before_first:
        yield Gap(None, None, None, "not yet recording")
