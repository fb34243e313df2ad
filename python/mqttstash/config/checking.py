"""Checks the file's tables against their TypedDicts. No message shows a value: it may be a password."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Required, get_args, get_origin, is_typeddict

from mqttstash._base import values
from mqttstash.errors import InvalidInput

_EXPECTED: dict[object, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str | int: "text or a whole number",
    str | float: "text or a number",
    str | float | bool: "a duration, or true",
    str | list[str]: "text or a list of texts",
}


_LISTS = {str: ', like ["lora/#=cbor"]', float: ", like [-40, 400]"}


class Written(NamedTuple):
    """Marks a type that the file writes as another. `build` takes what is written, and the file's folder."""

    hint: object
    build: Callable[[Any, Path], object]


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Prefixes the message of an InvalidInput with `place`."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{place}: {error}" if place else str(error)) from None


def checked(hint: Any, value: Any, folder: Path, place: str = "") -> Any:
    """`value` as the type `hint`. A place reads like `connections[2].qos`, counted from 1."""
    origin, inner = get_origin(hint), get_args(hint)
    table, _, key = place.rpartition(".")
    if origin in (Annotated, Required):
        if (written := next((mark for mark in inner if isinstance(mark, Written)), None)) is None:
            return checked(inner[0], value, folder, place)
        value = checked(written.hint, value, folder, place)
        with at(place if isinstance(value, dict) else table):
            return written.build(value, folder)
    if hint is Path:
        text = checked(str, value, folder, place)
        with at(table):
            return folder / values.path(key, text)
    if hint in _EXPECTED:
        if not _fits(hint, value):
            raise InvalidInput(f"{place} must be {_EXPECTED[hint]}")
        return value
    if origin is list:
        if not isinstance(value, list):
            form = _LISTS.get(inner[0], f" of tables; write [[{place}]]")
            raise InvalidInput(f"{place} must be a list{form}")
        return [checked(inner[0], item, folder, f"{place}[{n}]") for n, item in enumerate(value, 1)]
    if not isinstance(value, dict):
        raise InvalidInput(f"{place} must be a table")
    if is_typeddict(hint):
        return _table(hint, value, folder, place)
    return {name: checked(inner[1], item, folder, f"{place}.{name}") for name, item in value.items()}


def _fits(hint: Any, value: object) -> bool:
    if get_origin(hint) is list:
        return isinstance(value, list) and all(_fits(get_args(hint)[0], item) for item in value)
    # By the exact type, because a bool is an int too.
    return (
        type(value) is hint
        or (hint, type(value)) == (float, int)
        or any(_fits(one, value) for one in get_args(hint))
    )


def _table(keys: Any, table: dict[str, Any], folder: Path, place: str) -> dict[str, Any]:
    known, within = keys.__annotations__, f"in {place}" if place else "at the top level"
    found = {}
    for key, value in table.items():
        if key not in known:
            import difflib

            spellings = {name.lower(): name for name in known}
            near = difflib.get_close_matches(key.lower(), spellings, 1)
            hint = f"did you mean {spellings[near[0]]!r}?" if near else f"there are {', '.join(known)}"
            raise InvalidInput(f"unknown key {values.short_repr(key)} {within}; {hint}")
        found[key] = checked(known[key], value, folder, f"{place}.{key}" if place else key)
    for key in known:
        if key in keys.__required_keys__ and key not in table:
            raise InvalidInput(f"{key!r} is missing {within}")
    return found
