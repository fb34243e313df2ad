"""When a connection was not recording."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from mqttstash._base.values import EPOCH, MICROSECOND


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
    """The broker kept QoS 1 and 2 messages, up to its own queue limit, and nothing shows a loss."""

    @classmethod
    def _from_core(
        cls, connection: str | None, start: int | None, end: int | None, cause: str, kept: bool
    ) -> Self:
        began, ended = (None if micros is None else EPOCH + micros * MICROSECOND for micros in (start, end))
        return cls(connection, began, ended, cause, kept)
