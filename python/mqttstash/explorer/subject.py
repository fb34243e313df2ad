"""What is explored: a store, an archive, or a broker that is being recorded."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from mqttstash._base.protocols import SourceLike
from mqttstash.read.fields import Fields
from mqttstash.read.messages import Messages
from mqttstash.record.client import Client
from mqttstash.views.topics import Topics


class Explorable(SourceLike, Protocol):
    """A `Stash` or an `Archive`."""

    def topics_async(self, *args: Any, **kwargs: Any) -> Awaitable[Topics]: ...
    def fields_async(self, *args: Any, **kwargs: Any) -> Awaitable[Fields]: ...
    def diff_async(self, *args: Any, **kwargs: Any) -> Awaitable[Messages]: ...


@dataclass
class Subject:
    title: str
    stashes: Callable[[], Mapping[str, Explorable]]
    """Asked again and again, as a recorder may add some."""
    opening: Callable[[str], str]
    """The Python statements that set `stash` to the one of this name."""
    origin: object
    """The Store or the Archive."""
    first_stash: str | None = None
    recorder: Client | None = None
    credentials: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of a Client that may publish on the recorder's broker. They never reach the page."""
