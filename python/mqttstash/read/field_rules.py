"""`fields=`: what the user knows about single fields."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.options import Option
from mqttstash.errors import InvalidInput

_NUMBERS = ("scale", "offset", "wraps_at")
FIELDS_EXAMPLE = "'plant/+/oven=celsius:valid=-40..400,unit=°C,max_hold=5m'"
FIELDS_OPTION = Option(action="append", metavar="FILTER=FIELD:RULE", help=f"like {FIELDS_EXAMPLE}")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Field:
    """How one field is read: `Field(valid=(-40, 400), max_hold="5m", unit="°C")`.

    Args:
        type: `text` keeps a batch number such as `0417` from being taken for a number. `number` makes all
            else unknown.
        unit: Labels plots. A reading with its own unit, such as `1.2 kW`, is converted to it.
        scale: A reading without its own unit is multiplied by it.
        offset: Is added after that.
        valid: The lowest and the highest value, after scaling. None leaves an end open. A reading outside
            is unknown, and counted in `skipped`.
        max_hold: For how long a reading stands at most, if no other follows.
        wraps_at: Where a counter begins again at zero, such as 65536.
    """

    type: str | None = None
    unit: str | None = None
    scale: float | None = None
    offset: float | None = None
    valid: Sequence[float | None] | None = None
    max_hold: values.Duration | None = None
    wraps_at: float | None = None

    def __post_init__(self) -> None:
        _native.describe_field(self._for_core())

    def _for_core(self) -> dict[str, object]:
        valid: Any = self.valid
        if valid is not None and (not isinstance(valid, tuple | list) or len(valid) != 2):
            raise InvalidInput(
                f"valid takes the lowest and the highest value, not {values.short_repr(valid)}"
            )
        return {
            "type": None if self.type is None else values.choice("type", self.type, ["number", "text"]),
            "unit": values.optional_text("unit", self.unit) or None,
            "valid": valid and (_number("valid", valid[0]) or "-inf", _number("valid", valid[1]) or "inf"),
            "max_hold": None if self.max_hold is None else values.microseconds("max_hold", self.max_hold),
        } | {name: _number(name, getattr(self, name)) for name in _NUMBERS}

    def __repr__(self) -> str:
        return f"Field({_native.describe_field(self._for_core())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._for_core() == other._for_core()

    def __hash__(self) -> int:
        return hash(tuple(self._for_core().values()))


FieldRules: TypeAlias = Mapping[str, Mapping[str, Field]]


def _number(name: str, value: object) -> str | None:
    """The core takes it as text, which loses no digit."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or math.isnan(value):
        raise InvalidInput(f"{name} takes numbers, not {values.short_repr(value)}")
    return repr(float(value))


def field_rules(fields: object) -> list[dict[str, object]]:
    if not isinstance(fields, Mapping) or not all(
        isinstance(by_name, Mapping) and all(isinstance(field, Field) for field in by_name.values())
        for by_name in fields.values()
    ):
        raise InvalidInput(
            "fields maps topic filters to names and Fields, "
            "as in {'plant/#': {'celsius': Field(unit='°C')}}, "
            f"not {values.short_repr(fields)}"
        )
    return [
        {
            "filter": values.text("a topic filter", topics),
            "name": values.text("a field's name", name),
            "field": field._for_core(),
        }
        for topics, by_name in fields.items()
        for name, field in by_name.items()
    ]


def saved_fields(rules: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, Field]]:
    """Undoes `field_rules`."""
    fields: dict[str, dict[str, Field]] = {}
    for rule in rules:
        given = {name: value for name, value in rule["field"].items() if value is not None}
        given |= {name: float(given[name]) for name in _NUMBERS if name in given}
        given |= {"valid": tuple(map(float, given["valid"]))} if "valid" in given else {}
        given |= {"max_hold": given["max_hold"] * values.MICROSECOND} if "max_hold" in given else {}
        fields.setdefault(rule["filter"], {})[rule["name"]] = Field(**given)
    return fields


def parse_fields(rules: Iterable[str]) -> FieldRules:
    """Reads them as the command line writes them."""
    fields: dict[str, dict[str, Field]] = {}
    for rule in rules:
        try:
            topics, name, settings = re.split(r"=(.+?):(?=\w+=)", rule, maxsplit=1)
            given: dict[str, Any] = dict(setting.strip().split("=") for setting in settings.split(","))
            given |= {key: float(given[key]) for key in _NUMBERS if key in given}
            if "valid" in given:
                given["valid"] = [float(end) if end else None for end in given["valid"].split("..")]
            field = Field(**given)
        except InvalidInput:
            raise
        except (ValueError, TypeError):
            known = ", ".join(Field.__annotations__)
            raise InvalidInput(f"write {rule!r} like {FIELDS_EXAMPLE}; there are {known}") from None
        fields.setdefault(topics, {}).setdefault(name, field)
    return fields
