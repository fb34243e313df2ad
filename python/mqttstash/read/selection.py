"""Which messages: the arguments that reading, following, replaying, exporting and deleting share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, TypeAlias, TypedDict

from mqttstash import _native, _values
from mqttstash.errors import InvalidInput

FIELDS = ("topic", "payload", "qos", "direction", "timestamp")
TYPES = ("contains", "matches", "regex")


@dataclass(frozen=True)
class Filter:
    """A test of one field: `topic`, `payload`, `qos`, `direction` or `timestamp`.

    `type` is `contains`, `matches` (the whole field, exactly) or `regex` (found anywhere).
    A timestamp's text is `dd.MM.yyyy HH:mm:ss:fff`. A payload filter also takes bytes.
    """

    field: str
    type: str
    value: str | bytes | int | datetime

    def __post_init__(self) -> None:
        object.__setattr__(self, "field", _values.word("a filter's field", self.field, FIELDS))
        object.__setattr__(self, "type", _values.word("a filter's type", self.type, TYPES))
        _native.check("filter", _values.to_json(self._described()))

    def _described(self) -> dict[str, object]:
        value: object = self.value
        if isinstance(value, bytes | bytearray | memoryview):
            value = list(bytes(value))
        elif isinstance(value, datetime) and (self.field, self.type) == ("timestamp", "matches"):
            value = value.isoformat()
        elif self.field == "qos" and not isinstance(value, str):
            value = str(_values.qos(value))
        else:
            value = _values.text("a filter's value", value)
        return {"field": self.field, "type": self.type, "value": value}


FilterLike: TypeAlias = Filter | tuple[str, str, str | bytes | int | datetime]
Filters: TypeAlias = FilterLike | Iterable[FilterLike]
Topic: TypeAlias = str | Iterable[str] | None


class Matching(TypedDict, total=False):
    """The arguments of `Reader` that judge each message by itself."""

    connection: str | None
    verdict: str | None
    include: Filters
    exclude: Filters
    since: _values.Moment | None
    until: _values.Moment | None
    tz: str | tzinfo | None
    unpack: bool
    levels: str | None


class Selecting(Matching, total=False):
    """The keyword arguments of `Reader`."""

    after: int | None
    latest: bool
    limit: int | None
    newest_first: bool
    on_empty: str


def _filters(name: str, given: Any) -> list[dict[str, object]]:
    def is_triple(item: Any) -> bool:
        return isinstance(item, tuple | list) and len(item) == 3 and isinstance(item[0], str)

    alone = isinstance(given, Filter | str) or is_triple(given) or not isinstance(given, Iterable)
    filters = [] if given is None else [given] if alone else list(given)
    for item in filters:
        if not isinstance(item, Filter) and not is_triple(item):
            raise InvalidInput(f"{name} takes Filters or (field, type, value), not {_values.shown(item)}")
    return [(item if isinstance(item, Filter) else Filter(*item))._described() for item in filters]


def describe(topic: Topic, given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks a selection, and returns it as the core takes it. `verdict` stays None if left out."""
    described = {
        "topics": None if topic is None else _values.texts("topic", topic),
        "connection": _values.optional_text("connection", given["connection"]),
        "include": _filters("include", given["include"]),
        "exclude": _filters("exclude", given["exclude"]),
        "since": _values.moment("since", given["since"]),
        "until": _values.moment("until", given["until"]),
        "tz": _values.zone(given["tz"]),
        "levels": _values.optional_text("levels", given["levels"]),
        **{name: _values.flag(name, given[name]) for name in ("latest", "newest_first", "unpack")},
        **{
            name: None if given[name] is None else _values.integer(name, given[name])
            for name in ("after", "limit")
        },
    }
    _native.check("selection", _values.to_json(described))
    verdict = given["verdict"]
    return described | {
        "verdict": None if verdict is None else _values.word("verdict", verdict, ["accept", "deny", "any"])
    }
