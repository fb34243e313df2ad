"""Payloads and MQTT 5 properties, as users give them and as the core takes them."""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

from mqttstash import _native
from mqttstash._base import causes, values
from mqttstash.errors import InvalidInput

Bytes: TypeAlias = bytes | bytearray | memoryview
Pairs: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]
Payload: TypeAlias = str | Bytes | Mapping[str, Any] | list[Any] | tuple[Any, ...] | float


class Properties(TypedDict, total=False):
    """The MQTT 5 properties of a message."""

    content_type: str | None
    response_topic: str | None
    correlation_data: Bytes | str | None
    message_expiry: int | None
    payload_is_utf8: bool | None
    user_properties: Pairs | None


def as_bytes(name: str, value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be text or bytes, not {values.short_repr(value)}")
    return values.text(name, value).encode()


def checked_property(name: str, value: Any) -> Any:
    """An MQTT 5 property as the core takes it."""
    if name == "correlation_data":
        if len(data := as_bytes(name, value)) > 65_535:
            raise InvalidInput("correlation_data is longer than 65,535 bytes")
        return data
    if name == "message_expiry":
        return values.integer(name, value, 0, 2**32 - 1)
    if name == "payload_is_utf8":
        return values.flag(name, value)
    if name == "user_properties":
        pairs = list(
            value.items() if isinstance(value, Mapping) else value if isinstance(value, Iterable) else [value]
        )
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InvalidInput(
                f"user_properties must be a dict or a list of pairs, not {values.short_repr(value)}"
            )
        value = [tuple(values.text("a user property", text) for text in pair) for pair in pairs]
    elif name in Properties.__annotations__:
        value = values.text(name, value)
    else:
        raise InvalidInput(f"{name} is no MQTT 5 property; there are {', '.join(Properties.__annotations__)}")
    _native.Properties(**{name: value})
    return value


def jsonable(value: Any) -> Any:
    """What `json` should write for a value that it does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__module__ == "numpy" and value.dtype.kind in "biuf":
        return value.tolist()
    raise TypeError(f"JSON cannot hold {type(value).__name__}")


def as_json(value: object, default: Callable[[Any], Any] = jsonable) -> bytes:
    return json.dumps(
        value, allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=default
    ).encode()


def as_payload(name: str, value: object) -> bytes:
    """Text and bytes as they are, and a mapping, list or number as JSON."""
    if isinstance(value, str | bytes | bytearray | memoryview):
        return as_bytes(name, value)
    if not isinstance(value, Mapping | list | tuple | numbers.Real) and type(value).__module__ != "numpy":
        raise InvalidInput(
            f"{name} must be text, bytes, a mapping, a list or a number, not {values.short_repr(value)}"
        )
    try:
        return as_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} cannot be written as JSON: {error}") from None


def outgoing(
    topic: object, payload: object, qos: object, retain: object, properties: Mapping[str, Any] | None = None
) -> _native.Message:
    text, data = values.text("topic", topic), as_payload("payload", payload)
    causes.note_publish(text, data)
    return _native.Message(
        text,
        data,
        values.qos(qos),
        values.flag("retain", retain),
        _native.Properties(**_checked_properties(properties)) if properties else None,
    )


def _checked_properties(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name: checked_property(name, value) for name, value in properties.items() if value is not None}
