"""The TOML configuration file. `docs/command-line.md` describes its keys."""

from __future__ import annotations

import contextlib
import difflib
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mqttstash._base import values
from mqttstash.errors import FileError, InvalidInput, MissingFile
from mqttstash.record.client_settings import Tls
from mqttstash.record.rule import Rule

_LARGEST_FILE = 16 << 20

# A schema is a type, a table's keys, or a list of one schema. "*" stands for any name.
_DURATION = (str, int, float)
_RULES = [{
    "topic!": str, "stash": str, "action": str, "priority": int, "when": str,
    "client_id": str, "username": str, "source_ip": str, "label": str, "enabled": bool,
}]  # fmt: skip
_SCHEMA = {
    "store": Path,
    "admit_group": bool,
    "stashes": {"*": {
        "description": str, "max_age": _DURATION, "max_messages": int, "max_bytes": (str, int),
        "archive": Path, "archive_every": _DURATION,
    }},
    "rules": _RULES,
    "connections": [{
        "url!": str, "name": str, "client_id": str, "username": str, "password": str, "password_env": str,
        "tls": {"ca": Path, "cert": Path, "key": Path, "key_password": str, "key_password_env": str,
                "alpn": str, "verify": bool},
        "will": {"topic!": str, "payload": str, "qos": int, "retain": bool}, "wait": bool,
        "protocol": (str, int), "qos": int, "persistent": bool, "session_expiry": _DURATION,
        "share": str, "keep_alive": int, "timeout": _DURATION, "rules": _RULES,
    }],
    "broker": {
        "host": str, "port": int, "name": str, "users": {"*": {"password": str, "password_env": str}},
        "allow_anonymous": bool, "max_qos": int, "retain": bool, "max_packet_size": (str, int),
        "max_publish_rate": (int, float), "rules": _RULES,
    },
    "mqttbroker": {"maxActionPerTask": int},
}  # fmt: skip
_TYPE_NAMES = {str: "text", Path: "a path", int: "a whole number", float: "a number", bool: "true or false"}


def load(path: values.PathLike) -> dict[str, Any]:
    """Reads and checks a file. Rules become `Rule`s, and paths count from the file's folder."""
    file = values.path("the configuration file", path)
    try:
        with file.open("rb") as opened:
            content = opened.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise (MissingFile if isinstance(error, FileNotFoundError) else FileError)(
            f"{file}: {error.strerror}"
        ) from None
    with at(str(file)):
        if len(content) > _LARGEST_FILE:
            raise InvalidInput("it is larger than 16 MiB")
        try:
            parsed = tomllib.loads(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InvalidInput("it is not UTF-8; save the file as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"it is not TOML: {error}") from None
        return dict(_checked(parsed, _SCHEMA, "", file.parent))


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Prefixes the message of an InvalidInput with `place`."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}") from None


def _checked(value: Any, schema: Any, place: str, folder: Path) -> Any:
    if isinstance(schema, list):
        if not isinstance(value, list):
            raise InvalidInput(f"{place} must be a list of tables; write [[{place}]]")
        return [
            _checked(item, schema[0], f"{place}[{number}]", folder) for number, item in enumerate(value, 1)
        ]
    if isinstance(schema, dict):
        return _checked_table(value, schema, place, folder)
    types = schema if isinstance(schema, tuple) else (schema,)
    if type(value) not in (str if kind is Path else kind for kind in types):
        raise InvalidInput(f"{place} must be {' or '.join(_TYPE_NAMES[kind] for kind in types)}")
    return folder / values.path(place, value) if schema is Path else value


def _checked_table(table: Any, schema: dict[str, Any], place: str, folder: Path) -> Any:
    if not isinstance(table, dict):
        raise InvalidInput(f"{place} must be a table")
    known, where = (
        {key.rstrip("!"): inner for key, inner in schema.items()},
        f"in {place}" if place else "at the top level",
    )
    for key in table.keys() - known.keys() if "*" not in known else ():
        near = difflib.get_close_matches(key.lower(), known, 1)
        raise InvalidInput(
            f"unknown key {key!r} {where}; "
            + (f"did you mean {near[0]!r}?" if near else f"there are {', '.join(known)}")
        )
    for key in schema:
        if key.endswith("!") and key[:-1] not in table:
            raise InvalidInput(f"{key[:-1]!r} is missing {where}")
    checked = {
        key: _checked(value, known.get(key, known.get("*")), f"{place}.{key}".lstrip("."), folder)
        for key, value in table.items()
    }
    with at(place):
        if "verify" in schema:
            return Tls(key_password=password(checked, "key_password"), **checked)
        return Rule(**checked) if schema is _RULES[0] else checked


def password(table: dict[str, Any], key: str = "password") -> str | None:
    """Takes `password` and `password_env` out of a table, and returns the password."""
    written, variable = table.pop(key, None), table.pop(f"{key}_env", None)
    if variable is not None and variable not in os.environ:
        raise InvalidInput(f"the environment variable {variable}, which should hold a password, is not set")
    return os.environ[variable] if variable is not None else values.optional_text(key, written)
