"""Which messages: the arguments that reading, following, replaying, exporting and deleting share.

Each is declared once, with its type, its check, its line in the manual and its option in the command.
The core's `Selection` takes the checked value under the same name.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Annotated, Any, NamedTuple, TypeAlias, TypedDict

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.options import Option, marks
from mqttstash.errors import InvalidInput
from mqttstash.read.decoders import DECODE_OPTION, Decode, decode_rules
from mqttstash.read.field_rules import FIELDS_OPTION, FieldRules, field_rules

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
        # All that can be checked without knowing the time zone.
        _native.Selection({"include": [self._for_core()], "tz": "UTC"}).check()

    def _for_core(self) -> dict[str, object]:
        value = self.value
        if isinstance(value, bytes | bytearray | memoryview):
            value = bytes(value)
        elif isinstance(value, datetime) and (self.field, self.type) == ("timestamp", "matches"):
            value = value.isoformat()
        elif self.field == "qos" and not isinstance(value, str):
            value = str(values.qos(value))
        else:
            value = values.text("a filter's value", value)
        kind = "Bytes" if isinstance(value, bytes) else "Text"
        return {"field": self.field, "type": self.type, "value": {kind: value}}


FilterLike: TypeAlias = Filter | tuple[str, str, str | bytes | int | datetime]
Filters: TypeAlias = FilterLike | Iterable[FilterLike]
Topic: TypeAlias = str | Iterable[str] | None
Where: TypeAlias = str | tuple[str, Iterable[object]] | None


def _filters(name: str, value: Any) -> list[dict[str, object]]:
    def is_triple(item: Any) -> bool:
        return isinstance(item, tuple | list) and len(item) == 3 and isinstance(item[0], str)

    alone = isinstance(value, Filter | str) or is_triple(value) or not isinstance(value, Iterable)
    filters = [] if value is None else [value] if alone else list(value)
    for item in filters:
        if not isinstance(item, Filter) and not is_triple(item):
            raise InvalidInput(f"{name} takes Filters or (field, type, value), not {values.short_repr(item)}")
    return [(item if isinstance(item, Filter) else Filter(*item))._for_core() for item in filters]


def _written_filter(text: str) -> tuple[str, ...]:
    from argparse import ArgumentTypeError

    if text.count(":") < 2:
        raise ArgumentTypeError(f"write {text!r} as FIELD:TYPE:VALUE, like payload:contains:alarm")
    return tuple(text.split(":", 2))


def condition(name: str, value: object) -> tuple[str, list[values.SqlValue]]:
    if isinstance(value, tuple | list) and len(value) == 2:
        return values.text(name, value[0]), values.parameters(value[1])
    if not isinstance(value, str):
        raise InvalidInput(
            f"{name} takes a condition, or a condition and a list of values, not {values.short_repr(value)}"
        )
    return values.text(name, value), []


def _unpack(name: str, value: object) -> object:
    if isinstance(value, Mapping):
        raise InvalidInput(f"{name} takes True or a list of fields; for a type or a unit, use fields=")
    if isinstance(value, Iterable):
        return {"Only": values.texts(name, value)}
    return "All" if values.flag(name, value) else "Nothing"


Check: TypeAlias = Callable[[str, Any], object]


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _one_of(*choices: str) -> Check:
    return lambda name, value: values.choice(name, value, choices)


class Argument(NamedTuple):
    check: Check
    """Takes the name and the user's value, and returns what the core takes."""
    description: str


_VERDICTS, _ON_EMPTY = ("accept", "deny", "any"), ("error", "abort", "ignore")
_FILTER: dict[str, Any] = {"action": "append", "type": _written_filter, "metavar": "FIELD:TYPE:VALUE"}


class StateOptions(TypedDict, total=False):
    """The keyword arguments of `Reader` that test a message by what it holds."""

    connection: Annotated[
        str | None,
        Argument(values.optional_text, "Only what the Client or Broker of this name stashed."),
        Option(metavar="NAME"),
    ]
    verdict: Annotated[
        str | None,
        Argument(
            _optional(_one_of(*_VERDICTS)),
            "`accept`, `deny` or `any`. By default `any`, but `accept` with `latest` and in a Replay.",
        ),
        Option(choices=_VERDICTS),
    ]
    include: Annotated[
        Filters,
        Argument(_filters, "A row must match one of these filters, if there are any."),
        Option(**_FILTER, help="like payload:contains:alarm"),
    ]
    exclude: Annotated[Filters, Argument(_filters, "A row must match none of these."), Option(**_FILTER)]
    where: Annotated[
        Where,
        Argument(
            _optional(condition),
            'A condition on fields and stored columns, as in `celsius > 80`, or `("id = ?", [name])`.',
        ),
        Option("-w", metavar="CONDITION", help="like \"celsius > 80 AND status = 'running'\""),
    ]
    decode: Annotated[
        Decode | None,
        Argument(
            _optional(lambda _, value: decode_rules(value)),
            "Maps topic filters to decoders, which go before those of the stash.",
        ),
        DECODE_OPTION,
    ]
    fields: Annotated[
        FieldRules | None,
        Argument(
            _optional(lambda _, value: field_rules(value)),
            "Maps topic filters to names and Fields, which go before those of the stash.",
        ),
        FIELDS_OPTION,
    ]
    levels: Annotated[
        str | None,
        Argument(values.optional_text, "Adds topic levels as columns, as in `_/line/device`."),
        Option(metavar="NAMES", help="add topic levels as columns, like _/line/device"),
    ]
    tz: Annotated[
        str | tzinfo | None,
        Argument(
            lambda _, tz: values.zone(tz), "The zone of times that name none. By default the machine's."
        ),
        Option(metavar="ZONE", help="of times that name none"),
    ]


class _Since(TypedDict, total=False):
    since: Annotated[
        values.Moment | None,
        Argument(
            values.moment,
            "Inclusive: a datetime, a date, text such as `31.12.2026 23:59`, or an age such as `15m`.",
        ),
        Option(metavar="TIME", help="like 15m, 2026-12-31 or '31.12.2026 23:59'"),
    ]


class _After(TypedDict, total=False):
    after: Annotated[
        int | None,
        Argument(_optional(values.integer), "Only messages with a higher `seq`."),
        Option(type=int, metavar="SEQ"),
    ]


class ForwardOptions(StateOptions, _Since, _After):
    pass


class ValueOptions(StateOptions, _Since, total=False):
    """Those, with a range of time and `each`."""

    until: Annotated[
        values.Moment | None, Argument(values.moment, "The same, exclusive."), Option(metavar="TIME")
    ]
    each: Annotated[
        str | None,
        Argument(
            values.optional_text, "Makes a row of each element of this array, with the element's fields."
        ),
        Option(metavar="ARRAY", help="make a row of each element of this field"),
    ]


class SeriesOptions(ValueOptions, _After):
    pass


class MatchOptions(ValueOptions, total=False):
    """The keyword arguments of `Reader` except `after`, `latest`, `limit`, `newest_first` and `on_empty`."""

    unpack: Annotated[
        bool | str | Iterable[str],
        Argument(_unpack, "Adds a typed column for each field, or for the named ones."),
        Option(action="store_true", help="add a column per field"),
    ]


class ReadOptions(MatchOptions, _After, total=False):
    """All keyword arguments of `Reader`."""

    latest: Annotated[
        bool,
        Argument(
            values.flag, "The newest message per topic within the connection and range, and then the filters."
        ),
        Option(action="store_true", help="the newest message per topic"),
    ]
    limit: Annotated[
        int | None,
        Argument(_optional(values.integer), "At most this many rows."),
        Option(type=int, metavar="N"),
    ]
    newest_first: Annotated[
        bool,
        Argument(values.flag, "Reverses the order, so that `limit` takes the newest."),
        Option(action="store_true"),
    ]
    on_empty: Annotated[
        str,
        Argument(
            _one_of(*_ON_EMPTY),
            '`error` raises NoData, `abort` gives `status == "no_data"`, `ignore` does neither.',
        ),
        Option(choices=_ON_EMPTY),
    ]


ARGUMENTS = dict(marks(ReadOptions, Argument))


def checked_selection(topic: Topic, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given arguments as the core takes them."""
    checked: dict[str, Any] = {"topics": None if topic is None else values.texts("topic", topic)}
    checked |= {name: ARGUMENTS[name].check(name, value) for name, value in given.items()}
    return {name: value for name, value in checked.items() if value is not None}
