"""What `connect` and the server say to each other: a call of the core as JSON, and its result in frames.

A frame is a kind, a length and that many bytes. The parts of tables come first, and then the result as JSON,
in which each table is the count of its parts. An error may take the result's place.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any

from mqttstash import _native, errors

API = "/api/v1/"
CALLS = API + "call"
TABLE, RESULT, ERROR = b"T", b"R", b"E"
HEADER = struct.Struct("<cQ")

OF_SOURCES = (
    *("read", "count", "topics", "fields", "diff", "silent", "check_fields"),
    *("series", "states", "episodes", "silences", "lines", "arrival_counts"),
)
OF_STORES = ("stash", "stash_names", "gaps", "notes", "overview")
"""These only read."""

_ARGUMENTS: dict[str, Any] = {"Selection": _native.Selection, "SeriesOptions": _native.SeriesOptions}


def describe(error: errors.Error) -> dict[str, str]:
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return {"error": kind.__name__, "message": str(error)}


def error_of(described: dict[str, str]) -> Exception:
    known = {
        name: kind
        for name, kind in vars(errors).items()
        if isinstance(kind, type) and issubclass(kind, errors.Error)
    }
    return known.get(described["error"], errors.Error)(described["message"])


def write_call(call: dict[str, Any]) -> bytes:
    return json.dumps(
        call, default=lambda value: {"native": type(value).__name__, "json": value.to_json()}
    ).encode()


def read_call(body: bytes) -> Any:
    def argument(value: dict[str, Any]) -> object:
        return _ARGUMENTS[value["native"]].from_json(value["json"]) if "native" in value else value

    return json.loads(body, object_hook=argument)


def frame(kind: bytes, content: bytes) -> list[bytes]:
    return [HEADER.pack(kind, len(content)), content]


def write_result(result: object) -> list[bytes]:
    frames: list[bytes] = []

    def plain(value: object) -> object:
        if isinstance(value, _native.Table):
            frames.extend(frame(TABLE, value.to_bytes()))
            return {"parts": 1}
        return {
            name: one for name in dir(value) if name[0] != "_" and not callable(one := getattr(value, name))
        }

    written = json.dumps(result, default=plain).encode()
    return frames + frame(RESULT, written)


def read_result(read: Callable[[int], bytes]) -> Any:
    parts: list[bytes] = []

    def exactly(length: int) -> bytes:
        if len(content := read(length)) < length:
            raise EOFError("the answer was cut off")
        return content

    def table(value: dict[str, Any]) -> object:
        if value.keys() != {"parts"} or not parts:
            return value
        return _native.Table.from_bytes([parts.pop(0) for _ in range(value["parts"])])

    while True:
        kind, length = HEADER.unpack(exactly(HEADER.size))
        if kind == RESULT:
            return json.loads(exactly(length), object_hook=table)
        if kind == ERROR:
            raise error_of(json.loads(exactly(length)))
        parts.append(exactly(length))
