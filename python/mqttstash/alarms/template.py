"""Text with names in braces. It looks values up, and runs nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping

from mqttstash._base import values
from mqttstash.errors import InvalidInput

_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")
_PYTHON_FORMAT = re.compile(r"(![rsa]|:[\d,]*\.\d+[a-z%]?)$")
_LONGEST_VALUE = 500


class Template:
    def __init__(self, argument: str, text: object) -> None:
        self._text = values.text(argument, text)
        parts = list(_PART.finditer(self._text))
        self.names = list(dict.fromkeys(part[1] for part in parts if part[1]))
        if any(part[0] in "{}" for part in parts):
            raise InvalidInput(
                f"{argument} has a brace without a name; write one that is text twice, as {{{{"
            )
        if formatted := next(filter(_PYTHON_FORMAT.search, self.names), None):
            raise InvalidInput(f"{argument} takes only names in braces, and no format as in {{{formatted}}}")

    def fill(
        self, known: Mapping[str, object], escape: Callable[[str, str], str] = lambda _, text: text
    ) -> str:
        """`escape` gets each name, and its value as text."""

        def filled(part: re.Match[str]) -> str:
            return escape(part[1], text_of(known.get(part[1]))) if part[1] else part[0][0]

        return _PART.sub(filled, self._text)


def text_of(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    text = "unknown" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
