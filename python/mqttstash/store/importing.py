"""What `append` and `import_file` are given, as the core takes it."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from mqttstash import _values
from mqttstash.errors import InvalidInput
from mqttstash.message import Message

FORMATS = ("parquet", "jsonl", "csv", "mqtt-recorder", "mosquitto-json", "mosquitto-hex", "mosquitto-verbose")
ENCODINGS = ("text", "base64", "hex")


def appendable(messages: Any, payload: object, fields: Mapping[str, Any]) -> object:
    """An Arrow stream, or JSON Lines."""
    if isinstance(messages, str):
        messages = {"topic": messages, "payload": payload, **fields}
    elif payload is not None or fields:
        raise InvalidInput("a payload and other fields go with one topic: append(topic, payload, qos=1)")
    if hasattr(messages, "__arrow_c_stream__"):
        return messages.__arrow_c_stream__()
    if not isinstance(messages, Iterable) or isinstance(messages, bytes):
        raise InvalidInput(f"append takes messages, a table or a data frame, not {_values.shown(messages)}")
    lines = []
    for number, message in enumerate([messages] if isinstance(messages, Mapping) else messages, 1):
        try:
            lines.append(
                json.dumps(json_row(message), allow_nan=False, default=_plain, separators=(",", ":"))
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"message {number}: {error}") from None
    return "\n".join(lines).encode()


def json_row(message: Any) -> dict[str, Any]:
    if isinstance(message, tuple | list) and len(message) == 2:
        message = {"topic": message[0], "payload": message[1]}
    if not isinstance(message, Mapping):
        raise InvalidInput(f"{_values.shown(message)} is no Message, dict or (topic, payload)")
    row = {}
    for name, value in message.items():
        if name not in Message.__annotations__:
            if not isinstance(message, Message):
                raise InvalidInput(f"{_values.shown(name)} is no column of a message")
        elif isinstance(value, bytes | bytearray | memoryview) and name in ("payload", "correlation_data"):
            row[f"{name}_base64"] = base64.b64encode(value).decode()
        elif value is not None:
            row[name] = _values.text(name, value) if name == "topic" else value
    return row


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.astimezone()).isoformat()
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"cannot store {_values.shown(value)}")


def file_options(file: Path, given: Mapping[str, Any]) -> str:
    columns = given["columns"] or {}
    if not isinstance(columns, Mapping):
        raise InvalidInput(
            f"columns must be a dict such as {{'payload': 'message'}}, not {_values.shown(columns)}"
        )
    encoding = given["payload_encoding"]
    return _values.to_json(
        {
            "format": given["format"] and _values.word("format", given["format"], FORMATS),
            "payload_encoding": encoding and _values.word("payload_encoding", encoding, ENCODINGS),
            "tz": _values.zone(given["tz"]),
            "columns": {
                _values.text("a column", ours): _values.optional_text("a column", theirs)
                for ours, theirs in columns.items()
            },
            "topics": _values.texts("topics", given["topics"]),
            "skip_truncated": _values.word("on_truncated", given["on_truncated"], ["error", "skip"])
            == "skip",
            "connection": _values.optional_text("connection", given["connection"])
            or file.name.encode(errors="replace").decode(),
            **{name: _values.optional_text(name, given[name]) for name in ("time_format", "payload_starts")},
        }
    )
