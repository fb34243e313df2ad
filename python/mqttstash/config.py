"""The TOML configuration file. `docs/command-line.md` describes its keys."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash.errors import InvalidInput
from mqttstash.read.decoders import parse_decode
from mqttstash.record.client_settings import Tls
from mqttstash.record.rule import Rule


def load(path: values.PathLike) -> dict[str, Any]:
    """Reads and checks a file. Rules become `Rule`s, and paths count from the file's folder."""
    file = values.path("the configuration file", path)
    setup = _native.load_config(file)
    with at(str(file)):
        _resolve_paths(setup, file.parent, "store")
        _build_rules(setup, "")
        _build_rules(setup.get("broker", {}), "broker.")
        for name, stash in setup.get("stashes", {}).items():
            with at(f"stashes.{name}"):
                _resolve_paths(stash, file.parent, "archive")
                if "decode" in stash:
                    stash["decode"] = parse_decode(stash["decode"], file.parent)
        for key in ("connections", "forward"):
            for number, client in enumerate(setup.get(key, []), 1):
                _build_rules(client, f"{key}[{number}].")
                if (tls := client.get("tls")) is not None:
                    with at(f"{key}[{number}].tls"):
                        _resolve_paths(tls, file.parent, "ca", "cert", "key")
                        client["tls"] = Tls(key_password=password(tls, "key_password"), **tls)
    return setup


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Prefixes the message of an InvalidInput with `place`."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}") from None


def _resolve_paths(table: dict[str, Any], folder: Path, *keys: str) -> None:
    table |= {key: folder / values.path(key, table[key]) for key in keys if key in table}


def _build_rules(table: dict[str, Any], place: str) -> None:
    for index, keys in enumerate(table.get("rules", [])):
        with at(f"{place}rules[{index + 1}]"):
            table["rules"][index] = Rule(**keys)


def password(table: dict[str, Any], key: str = "password") -> str | None:
    """Takes `password` and `password_env` out of a table, and returns the password."""
    written, variable = table.pop(key, None), table.pop(f"{key}_env", None)
    if variable is not None and variable not in os.environ:
        raise InvalidInput(f"the environment variable {variable}, which should hold a password, is not set")
    return os.environ[variable] if variable is not None else values.optional_text(key, written)
