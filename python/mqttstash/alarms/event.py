"""What an alarm tells."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self, TypedDict

from mqttstash._base.values import EPOCH, MICROSECOND

State = Literal["active", "ended"]


class SavedEvent(TypedDict):
    """As the store keeps it, with times in microseconds."""

    id: str
    source: str
    start: int
    rank: int
    """Among the episodes of its source that have this start."""
    end: int | None
    ended_by: str | None
    late: bool
    values: dict[str, Any]
    message: str


@dataclass(frozen=True)
class AlarmEvent:
    """The start or the end of an episode, or a reminder of one that lasts."""

    id: str
    """The same for an episode's start, reminders and end, and whenever one is sent again."""
    name: str
    """That of the alarm."""
    state: State
    source: str
    """The topic, or the value of what `by` names."""
    start: datetime
    end: datetime | None
    ended_by: str | None
    """As in `episodes`: `clear`, `message`, `gap` or `unknown`."""
    late: bool
    """It happened while the alarm was not running, or its message did not arrive live."""
    reminder: bool
    values: dict[str, Any]
    """Those of the fields that the conditions and the message name."""
    message: str

    @classmethod
    def _of(cls, name: str, saved: SavedEvent, reminder: bool = False) -> Self:
        end = None if saved["end"] is None else EPOCH + saved["end"] * MICROSECOND
        return cls(
            id=saved["id"],
            name=name,
            state="active" if end is None else "ended",
            source=saved["source"],
            start=EPOCH + saved["start"] * MICROSECOND,
            end=end,
            ended_by=saved["ended_by"],
            late=saved["late"],
            reminder=reminder,
            values=saved["values"],
            message=saved["message"],
        )
