"""One row of a result."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.display import as_hex, cell
from mqttstash.errors import InvalidInput


class Message(Mapping[str, Any]):
    """A stored message. Each column is an attribute, and an item: `m.topic`, `m["a.b"]`, `dict(m)`.

    A row of `store.sql` or `stash.topics` has just the columns of that result.
    """

    __slots__ = ("_decoders", "_index", "_values")

    stash: str
    seq: int
    time: datetime
    topic: str
    payload: bytes
    qos: int
    retain: bool
    dup: bool
    delivery: str
    direction: str
    connection: str
    verdict: str
    client_id: str | None
    username: str | None
    source_ip: str | None
    source_port: int | None
    content_type: str | None
    response_topic: str | None
    correlation_data: bytes | None
    message_expiry: int | None
    payload_is_utf8: bool | None
    user_properties: list[tuple[str, str]] | None

    def __init__(
        self, index: Mapping[str, int], values: tuple[Any, ...], decoders: _native.Decoders | None = None
    ) -> None:
        self._index, self._values, self._decoders = index, values, decoders

    def __getitem__(self, name: str) -> Any:
        return self._values[self._index[name]]

    def __getattr__(self, name: str) -> Any:
        if name in Message.__slots__ or name not in self._index:
            raise AttributeError(f"this row has no column {name!r}")
        return self._values[self._index[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def __hash__(self) -> int:
        return hash((self.get("stash"), self.get("seq")))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._index]

    @property
    def text(self) -> str:
        """The payload as UTF-8, with U+FFFD for bytes that are not."""
        return self.payload.decode(errors="replace")

    def json(self) -> Any:
        """The payload, parsed as JSON."""
        try:
            return json.loads(self.payload)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(
                f"the payload on {cell(self.topic)} is not JSON: {cell(self.payload)}"
            ) from error

    def decoded(self) -> Any:
        """The payload's value, by the stash's decoder: a dict, a list, a number, text or None."""
        return (self._decoders or _native.Decoders()).decode(self._encoded())

    def _encoded(self) -> tuple[str | None, str, bytes, str | None, tuple[int, int]]:
        position = (values.micros(self.time), self.seq) if "time" in self and "seq" in self else (0, 0)
        return self.get("stash"), self.topic, self.payload, self.get("content_type"), position

    def _shown(self, name: str) -> Any:
        """A column's value for people. A binary payload has its format in front, and `not` if it failed."""
        value = self.get(name)
        if name != "payload" or self._decoders is None or not isinstance(value, bytes):
            return value
        try:
            format, text = self._decoders.describe(self._encoded()) or (None, None)
        except (AttributeError, TypeError):
            # A query may give any column one of these names.
            return value
        return (
            value
            if format is None
            else f"not {format}: {as_hex(value, 60)}"
            if text is None
            else f"{format}: {text}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._index, self._values)

    def _with(self, **changes: Any) -> Message:
        return Message(
            self._index, tuple(changes.get(name, self[name]) for name in self._index), self._decoders
        )

    def __repr__(self) -> str:
        names = (
            ["seq", "time", "topic", "payload"] if "seq" in self and "payload" in self else list(self)[:12]
        )
        return f"<Message {', '.join(f'{cell(name)}={cell(self._shown(name))}' for name in names)}>"


class ArrivingMessage(Message):
    """One that was unpacked as it came. A field that it lacks is None, as later messages may have it."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name) if name in self._index else None

    def __getattr__(self, name: str) -> Any:
        return self[name] if not name.startswith("_") else super().__getattr__(name)

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._index else default
