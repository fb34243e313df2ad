"""Arguments as users write them, checked and turned into what the core takes."""

from __future__ import annotations

import numbers
import os
import re
import struct
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from pathlib import Path
from typing import TypeAlias

from mqttstash import _native
from mqttstash.errors import InvalidInput

Duration: TypeAlias = str | timedelta | float
Moment: TypeAlias = str | datetime | date | timedelta
PathLike: TypeAlias = str | os.PathLike[str]
SqlValue: TypeAlias = str | dict[str, object]
"""The core's `Param`: the name of its type, or that name with the value. A float goes as its bits."""

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
LARGEST = 2**63 - 1


def short_repr(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 200 else text[:200] + "…"


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be text, not {short_repr(value)}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"{name} is not valid Unicode: {short_repr(value)}") from None
    return value


def optional_text(name: str, value: object) -> str | None:
    return None if value is None else text(name, value)


def texts(name: str, value: object) -> list[str]:
    """One text, or several."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [text(name, item) for item in (value if several and isinstance(value, Iterable) else [value])]


def secret(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be text")
    return value


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """One of `choices`, in any letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise InvalidInput(f"{name} must be one of {', '.join(choices)}, not {short_repr(value)}")
    return value.lower()


def is_flag(value: object) -> bool:
    return isinstance(value, bool) or (type(value).__module__, type(value).__name__[:4]) == ("numpy", "bool")


def flag(name: str, value: object) -> bool:
    if not is_flag(value) and not (isinstance(value, int) and value in (0, 1)):
        raise InvalidInput(f"{name} must be True or False, not {short_repr(value)}")
    return bool(value)


def micros(time: datetime) -> int:
    """Since 1970."""
    return (time - EPOCH) // MICROSECOND


def integer(name: str, value: object, lowest: int = 0, highest: int = LARGEST) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not lowest <= int(value) <= highest
    ):
        span = f"of at least {lowest}" if highest == LARGEST else f"from {lowest} to {highest}"
        raise InvalidInput(f"{name} must be a whole number {span}, not {short_repr(value)}")
    return int(value)


def qos(value: object, name: str = "qos") -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) not in (0, 1, 2):
        raise InvalidInput(f"{name} must be 0, 1 or 2, not {short_repr(value)}")
    return int(value)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise InvalidInput(f"{name} must be a number above zero, not {short_repr(value)}")
    return min(float(value), 1e18)


def seconds(name: str, value: object) -> float:
    """A duration: seconds, a timedelta, or text such as `15m`. `None` is for ever."""
    if value is None:
        return 1e9
    if isinstance(value, str):
        return _native.duration(value)
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not float(number) >= 0:
        raise InvalidInput(f"{name} must be seconds, a timedelta or text like '15m', not {short_repr(value)}")
    return min(float(number), 1e10)


def microseconds(name: str, value: object) -> int:
    return round(seconds(name, value) * 1e6)


def size(name: str, value: object) -> int:
    """Bytes, as a number or as text such as `10GB` or `512 MiB`."""
    if not isinstance(value, str):
        return integer(name, value, 1)
    parts = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i)?)?b?\s*", value.lower())
    if not parts:
        raise InvalidInput(f"{name} must be a size such as 1000000 or '10GB', not {short_repr(value)}")
    unit = (1024 if parts[3] else 1000) ** " kmgt".index(parts[2] or " ")
    return integer(name, round(float(parts[1]) * unit), 1)


def moment(name: str, value: object) -> str | None:
    """A time, a date or an age."""
    if isinstance(value, timedelta):
        return f"{microseconds(name, value)}us"
    if isinstance(value, date):
        return value.isoformat()
    if value is not None and not isinstance(value, str):
        raise InvalidInput(f"{name} must be a datetime, a date, a timedelta or text, not {short_repr(value)}")
    return optional_text(name, value)


def zone(value: object) -> str | None:
    if not isinstance(value, tzinfo):
        return optional_text("tz", value)
    offset = value.utcoffset(None)
    if offset is not None:
        return datetime(2000, 1, 1, tzinfo=value).isoformat()[19:]
    return str(getattr(value, "key", None) or getattr(value, "zone", value))


def instant(name: str, value: object, tz: object) -> int | None:
    """Microseconds since 1970."""
    written = moment(name, value)
    return None if written is None else _native.instant(written, zone(tz))


def local_path(name: str, value: object) -> Path:
    """Takes what looks like a URL for a path too."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise InvalidInput(f"{name} must be a path, not {short_repr(value)}")
    return Path(value).expanduser()


def path(name: str, value: object) -> Path:
    local = local_path(name, value)
    # A Path has already lost the second slash. One letter is a drive.
    if url := re.match(r"([A-Za-z][\w+.:-]+):/", local.as_posix() + "/" * str(value).endswith("/")):
        refusal = f"{name} must be a local path, not a URL like {url[1]}://…"
        if local.exists():
            refusal += f". What was written there lies in {local.absolute()}; move it, and use its new path"
        raise InvalidInput(refusal)
    return local


def parameters(values: Iterable[object]) -> list[SqlValue]:
    """SQL parameters."""
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise InvalidInput(f"params must be a list or tuple, not {short_repr(values)}")
    return [_parameter(value) for value in values]


def _parameter(value: object) -> SqlValue:
    if value is None:
        return "Null"
    if is_flag(value):
        return {"Flag": bool(value)}
    if isinstance(value, numbers.Integral):
        return {"Integer": integer("a parameter", value, -LARGEST - 1)}
    if isinstance(value, numbers.Real):
        return {"Real": int.from_bytes(struct.pack(">d", float(value)))}
    if isinstance(value, bytes | bytearray | memoryview):
        return {"Blob": bytes(value)}
    if isinstance(value, datetime):
        return {"Time": micros(value.astimezone(UTC))}
    if isinstance(value, str | date):
        return {"Text": text("a parameter", str(value))}
    raise InvalidInput(f"a parameter must be None, a number, text, bytes or a time, not {short_repr(value)}")
