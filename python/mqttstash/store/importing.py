"""The arguments of `append` and `import_file`, converted for the core, and the report of an import."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from mqttstash import _native
from mqttstash._base import display, values
from mqttstash._base.calls import Operation
from mqttstash.errors import InvalidInput
from mqttstash.read.message import Message

FORMATS = (
    "parquet",
    "jsonl",
    "json",
    "csv",
    "mqtt-recorder",
    "mosquitto-json",
    "mosquitto-hex",
    "mosquitto-verbose",
    "lines",
    "line-protocol",
)
ENCODINGS = ("text", "base64", "hex")
ON_TRUNCATED = ("error", "skip", "keep")


@dataclass(frozen=True)
class ImportReport:
    """What `import_file` did."""

    messages: int
    format: str | None
    """None for an empty file of JSON Lines."""
    truncated: list[int]
    """The lines that `on_truncated` skipped or kept. In a JSON array, the numbers of the messages."""
    existing: int = 0
    """How many more messages `skip_existing` left out."""

    def _repr_html_(self) -> str:
        return display.html_facts(
            "Import",
            {
                "messages": self.messages,
                "format": self.format,
                "truncated lines": self.truncated or None,
                "there already": self.existing or None,
            },
        )


def appendable(messages: Any, payload: object, fields: Mapping[str, Any]) -> Operation[_native.Input]:
    """Takes in all that `append` was given, so that no code of the caller runs while the store is locked."""
    if isinstance(messages, str):
        messages = {"topic": messages, "payload": payload, **fields}
    elif payload is not None or fields:
        raise InvalidInput("a payload and other fields go with one topic: append(topic, payload, qos=1)")
    if hasattr(messages, "__arrow_c_stream__"):
        spooled: _native.Input = yield _native.Input.arrow_stream(messages.__arrow_c_stream__())
        return spooled
    if not isinstance(messages, Iterable) or isinstance(messages, bytes):
        raise InvalidInput(
            f"append takes messages, a table or a data frame, not {values.short_repr(messages)}"
        )
    lines = []
    for number, message in enumerate([messages] if isinstance(messages, Mapping) else messages, 1):
        try:
            lines.append(
                json.dumps(json_row(message), allow_nan=False, default=_plain, separators=(",", ":"))
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"message {number}: {error}") from None
    return _native.Input.json_lines("\n".join(lines).encode())


def json_row(message: Any) -> dict[str, Any]:
    if isinstance(message, tuple | list) and len(message) == 2:
        message = {"topic": message[0], "payload": message[1]}
    if not isinstance(message, Mapping):
        raise InvalidInput(f"{values.short_repr(message)} is no Message, dict or (topic, payload)")
    row = {}
    for name, value in message.items():
        if name not in Message.__annotations__:
            if not isinstance(message, Message):
                raise InvalidInput(f"{values.short_repr(name)} is no column of a message")
        elif isinstance(value, bytes | bytearray | memoryview) and name in ("payload", "correlation_data"):
            row[f"{name}_base64"] = base64.b64encode(value).decode()
        elif value is not None:
            row[name] = values.text(name, value) if name == "topic" else value
    return row


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.astimezone()).isoformat()
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"cannot store {values.short_repr(value)}")


def file_options(file: Path, arguments: Mapping[str, Any]) -> _native.ImportOptions:
    columns = arguments["columns"] or {}
    if not isinstance(columns, Mapping):
        raise InvalidInput(
            f"columns must be a dict such as {{'payload': 'message'}}, not {values.short_repr(columns)}"
        )
    encoding = arguments["payload_encoding"]
    return _native.ImportOptions(
        format=values.choice("format", arguments["format"], FORMATS) if arguments["format"] else None,
        payload_encoding=values.choice("payload_encoding", encoding, ENCODINGS) if encoding else None,
        tz=values.zone(arguments["tz"]),
        time_format=values.optional_text("time_format", arguments["time_format"]),
        columns={
            values.text("a column", ours): values.optional_text("a column", theirs)
            for ours, theirs in columns.items()
        },
        topic=values.optional_text("topic", arguments["topic"]),
        topics=values.texts("topics", arguments["topics"]),
        payload_starts=values.optional_text("payload_starts", arguments["payload_starts"]),
        line_format=values.optional_text("line_format", arguments["line_format"]),
        on_truncated=values.choice("on_truncated", arguments["on_truncated"], ON_TRUNCATED),
        skip_existing=values.flag("skip_existing", arguments["skip_existing"]),
        connection=values.optional_text("connection", arguments["connection"])
        or file.name.encode(errors="replace").decode(),
    )
