"""Refuses a wrong keyword in the name of the call that the user made, before it is passed on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from mqttstash.errors import InvalidInput

T = TypeVar("T")
P = ParamSpec("P")

__tracebackhide__ = True


class UnexpectedKeyword(InvalidInput, TypeError):
    pass


@functools.cache
def _keywords(function: Callable[..., Any]) -> list[str] | None:
    """All that it takes, if it has `**options: Unpack[SomeOptions]`."""
    *named, rest = inspect.signature(function).parameters.values()
    if not str(rest.annotation).startswith("Unpack["):
        return None
    options = inspect.unwrap(function).__globals__[rest.annotation[len("Unpack[") : -1]]
    return [*(parameter.name for parameter in named[1:]), *options.__annotations__]


def unexpected_keyword(name: str, keyword: str, known: list[str]) -> UnexpectedKeyword:
    import difflib

    near = difflib.get_close_matches(keyword, known, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"it takes {', '.join(known)}"
    return UnexpectedKeyword(f"{name}() does not take {keyword!r}; {hint}")


def check_keywords(function: Callable[..., Any], name: str, given: Iterable[str]) -> None:
    for keyword in given:
        if (known := _keywords(function)) is not None and keyword not in known:
            raise unexpected_keyword(name, keyword, known)


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        check_keywords(function, function.__name__, kwargs)
        return function(*args, **kwargs)

    return checked
