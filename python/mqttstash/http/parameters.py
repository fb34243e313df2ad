"""A Python call's arguments as the parameters of a URL. The call gives their names, types and texts."""

from __future__ import annotations

import contextlib
import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from mqttstash._base import values
from mqttstash._base.keywords import unexpected_keyword
from mqttstash._base.options import Option, marks
from mqttstash.config.checking import checked
from mqttstash.config.keys import FieldTable
from mqttstash.errors import InvalidInput
from mqttstash.read.decoders import parse_decoder
from mqttstash.read.selection import ARGUMENTS, ReadOptions

_OPTIONS = dict(marks(ReadOptions, Option))
_WHOLE, _NUMBER = re.compile(r"-?[0-9]{1,18}"), re.compile(r"-?[0-9]{1,18}\.[0-9]+")
# Fewer digits are a year or a date, as in 20261231.
_EPOCH_MILLISECONDS = re.compile(r"0|[0-9]{11,14}")


def _kinds(hint: Any) -> Iterator[type]:
    """The classes in a union."""
    origin = get_origin(hint)
    if origin is Annotated:
        yield from _kinds(get_args(hint)[0])
    elif origin in (typing.Union, types.UnionType):
        yield from (kind for member in get_args(hint) for kind in _kinds(member))
    else:
        yield origin or hint


@dataclass(frozen=True)
class Parameter:
    name: str
    kinds: frozenset[type]
    description: str
    is_required: bool = False

    def value(self, texts: list[str]) -> object:
        """An empty one is None, and a repeated one a list."""
        if texts == [""]:
            return None
        if len(texts) > 1 and Iterable not in self.kinds:
            raise InvalidInput(f"{self.name} is given {len(texts)} times, and takes one value")
        given = [self._one(text) for text in texts]
        return given if len(given) > 1 else given[0]

    def _one(self, text: str) -> object:
        if bool in self.kinds and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if datetime in self.kinds and _EPOCH_MILLISECONDS.fullmatch(text):
            return values.EPOCH + int(text) * 1000 * values.MICROSECOND
        if self.kinds & {int, float} and _WHOLE.fullmatch(text):
            return int(text)
        if float in self.kinds and _NUMBER.fullmatch(text):
            return float(text)
        if Mapping in self.kinds:
            table = None
            with contextlib.suppress(ValueError, RecursionError):
                table = json.loads(text)
            if isinstance(table, dict):
                return self._table(table)
        if (option := _OPTIONS.get(self.name)) and ":TYPE:" in option.settings.get("metavar", ""):
            return tuple(text.split(":", 2)) if text.count(":") >= 2 else text
        return text

    def _table(self, table: dict[str, Any]) -> object:
        if self.name == "decode":
            return {
                topics: parse_decoder(values.text("a decoder", one), None) for topics, one in table.items()
            }
        return checked(dict[str, FieldTable], table, Path(), self.name) if self.name == "fields" else table

    def schema(self) -> dict[str, Any]:
        kinds = self.kinds - {type(None)}
        one = {"type": "boolean" if kinds == {bool} else "integer" if kinds == {int} else "string"}
        if (option := _OPTIONS.get(self.name)) and "choices" in option.settings:
            return one | {"enum": list(option.settings["choices"])}
        return {"type": "array", "items": one} if Iterable in kinds else one


def parameters_of(method: Callable[..., object]) -> dict[str, Parameter]:
    hints = typing.get_type_hints(inspect.unwrap(method), include_extras=True)
    documented = re.findall(r"^    (\w+): (.*(?:\n     .*)*)", inspect.getdoc(method) or "", re.MULTILINE)
    descriptions = {name: argument.description for name, argument in ARGUMENTS.items()}
    descriptions |= {"topic": "An MQTT filter."} | {name: " ".join(text.split()) for name, text in documented}
    found = {}
    for name, declared in list(inspect.signature(method).parameters.items())[1:]:
        is_rest = declared.kind is declared.VAR_KEYWORD
        for one, hint in (
            get_args(hints[name])[0].__annotations__ if is_rest else {name: hints[name]}
        ).items():
            is_required = not is_rest and declared.default is declared.empty
            found[one] = Parameter(one, frozenset(_kinds(hint)), descriptions.get(one, ""), is_required)
    return found


def arguments(call: str, known: Mapping[str, Parameter], given: Iterable[tuple[str, str]]) -> dict[str, Any]:
    texts: dict[str, list[str]] = {}
    for name, text in given:
        if name not in known and name != "token":
            raise unexpected_keyword(call, name, list(known))
        texts.setdefault(name, []).append(text)
    if missing := [name for name, one in known.items() if one.is_required and name not in texts]:
        raise InvalidInput(f"{call}() needs {missing[0]!r}")
    return {name: known[name].value(several) for name, several in texts.items() if name in known}
