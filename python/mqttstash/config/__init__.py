"""The TOML configuration file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from mqttstash import _native
from mqttstash._base import values
from mqttstash.config.checking import at, checked
from mqttstash.config.keys import Config

T = TypeVar("T")


def load(path: values.PathLike) -> Config:
    """Reads and checks a file. Rules become `Rule`s, and paths count from the file's folder."""
    file = values.path("the configuration file", path)
    tables = _native.load_config(file)
    with at(str(file)):
        setup: Config = checked(Config, tables, file.parent)
    return setup


def part(keys: Callable[..., T], table: Mapping[str, object]) -> T:
    """Those of the table's keys that the TypedDict `keys` has."""
    return keys(**{key: value for key, value in table.items() if key in keys.__annotations__})
