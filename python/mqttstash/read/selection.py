"""Which messages: the arguments that reading, following, replaying, exporting and deleting share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, TypeAlias, TypedDict

from mqttstash import _native
from mqttstash._base import values
from mqttstash.errors import InvalidInput
from mqttstash.read.decoders import Decode, decode_rules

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
        object.__setattr__(self, "field", values.choice("a filter's field", self.field, FIELDS))
        object.__setattr__(self, "type", values.choice("a filter's type", self.type, TYPES))
        self._for_core()

    def _for_core(self) -> _native.Filter:
        value = self.value
        if isinstance(value, bytes | bytearray | memoryview):
            value = bytes(value)
        elif isinstance(value, datetime) and (self.field, self.type) == ("timestamp", "matches"):
            value = value.isoformat()
        elif self.field == "qos" and not isinstance(value, str):
            value = str(values.qos(value))
        else:
            value = values.text("a filter's value", value)
        return _native.Filter(self.field, self.type, value)


FilterLike: TypeAlias = Filter | tuple[str, str, str | bytes | int | datetime]
Filters: TypeAlias = FilterLike | Iterable[FilterLike]
Topic: TypeAlias = str | Iterable[str] | None
Where: TypeAlias = str | tuple[str, Iterable[object]] | None


class StateOptions(TypedDict, total=False):
    """The keyword arguments of `Reader` that test a message by what it holds."""

    connection: str | None
    verdict: str | None
    include: Filters
    exclude: Filters
    where: Where
    decode: Decode | None
    levels: str | None
    tz: str | tzinfo | None


class ForwardOptions(StateOptions, total=False):
    since: values.Moment | None
    after: int | None


class ValueOptions(StateOptions, total=False):
    """Those, with a range of time and `each`."""

    since: values.Moment | None
    until: values.Moment | None
    each: str | None


class SeriesOptions(ValueOptions, total=False):
    after: int | None


class MatchOptions(ValueOptions, total=False):
    """The keyword arguments of `Reader` except `after`, `latest`, `limit`, `newest_first` and `on_empty`."""

    unpack: bool | str | Iterable[str]


class ReadOptions(MatchOptions, total=False):
    """All keyword arguments of `Reader`."""

    after: int | None
    latest: bool
    limit: int | None
    newest_first: bool
    on_empty: str


def _filters(name: str, value: Any) -> list[Filter]:
    def is_triple(item: Any) -> bool:
        return isinstance(item, tuple | list) and len(item) == 3 and isinstance(item[0], str)

    alone = isinstance(value, Filter | str) or is_triple(value) or not isinstance(value, Iterable)
    filters = [] if value is None else [value] if alone else list(value)
    for item in filters:
        if not isinstance(item, Filter) and not is_triple(item):
            raise InvalidInput(f"{name} takes Filters or (field, type, value), not {values.short_repr(item)}")
    return [item if isinstance(item, Filter) else Filter(*item) for item in filters]


def _where(value: object) -> tuple[str, list[values.SqlValue]] | None:
    if isinstance(value, tuple | list) and len(value) == 2:
        return values.text("where", value[0]), values.parameters(value[1])
    if not isinstance(value, str | None):
        raise InvalidInput(
            f"where takes a condition, or a condition and a list of values, not {values.short_repr(value)}"
        )
    return None if value is None else (values.text("where", value), [])


def _unpack(value: object) -> bool | list[str]:
    return values.texts("unpack", value) if isinstance(value, Iterable) else values.flag("unpack", value)


def checked_selection(topic: Topic, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Checks a selection, and returns the arguments of `core_selection`."""
    verdict = arguments["verdict"]
    selection: dict[str, Any] = {
        "topics": None if topic is None else values.texts("topic", topic),
        "connection": values.optional_text("connection", arguments["connection"]),
        "verdict": None if verdict is None else values.choice("verdict", verdict, ["accept", "deny", "any"]),
        "include": _filters("include", arguments["include"]),
        "exclude": _filters("exclude", arguments["exclude"]),
        "since": values.moment("since", arguments["since"]),
        "until": values.moment("until", arguments["until"]),
        "tz": values.zone(arguments["tz"]),
        "levels": values.optional_text("levels", arguments["levels"]),
        "where": _where(arguments["where"]),
        "unpack": _unpack(arguments["unpack"]),
        "each": values.optional_text("each", arguments["each"]),
        "decode": [] if arguments["decode"] is None else decode_rules(arguments["decode"]),
        **{name: values.flag(name, arguments[name]) for name in ("latest", "newest_first")},
        **{
            name: None if arguments[name] is None else values.integer(name, arguments[name])
            for name in ("after", "limit")
        },
    }
    core_selection(**selection).check()
    return selection


def core_selection(
    include: list[Filter], exclude: list[Filter], through: int | None = None, **others: Any
) -> _native.Selection:
    return _native.Selection(
        include=[item._for_core() for item in include],
        exclude=[item._for_core() for item in exclude],
        through=through,
        **others,
    )
