"""A keyword's option in the `mqttstash` command, declared in the TypedDict that has the keyword."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

T = TypeVar("T")


class Option:
    """Takes the arguments of argparse's `add_argument`, except the long name, which is the keyword's."""

    def __init__(self, *short: str, **settings: Any) -> None:
        self.short, self.settings = short, settings


def marks(keywords: type, kind: type[T]) -> Iterator[tuple[str, T]]:
    """Each keyword of a TypedDict that is `Annotated` with an object of this kind, and that object."""
    for name, hint in keywords.__annotations__.items():
        yield from ((name, mark) for mark in get_args(hint) if isinstance(mark, kind))
