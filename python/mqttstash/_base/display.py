"""Formats values as text and HTML, with a limit on size and with users' text escaped."""

from __future__ import annotations

import codecs
import html
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

# Control characters, and those that reorder or break the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# Colours are inherited or grey, which reads on light and dark themes alike.
MUTED = "opacity:.65"
CODE = "font-family:var(--jp-code-font-family,monospace);white-space:pre-wrap;overflow-wrap:anywhere"
_TABLE = "border-collapse:collapse;margin:4px 0;table-layout:auto"
_CELL = "text-align:left;vertical-align:top;padding:2px 10px;border-bottom:1px solid rgba(128,128,128,.25)"


def in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _duration(value: timedelta) -> str:
    sign, seconds = "-" if value.days < 0 else "", abs(value.total_seconds())
    if seconds < 60:
        return f"{sign}{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = {"d": minutes // 1440, "h": minutes // 60 % 24, "m": minutes % 60, "s": rest}
    return sign + " ".join([f"{count}{unit}" for unit, count in parts.items() if count][:2])


def as_hex(value: bytes, width: int = 80) -> str:
    shown = max(1, (width - 20) // 3)
    return f"0x {value[:shown].hex(' ')}" + (f" … ({len(value):,} bytes)" if len(value) > shown else "")


def cell(value: object, width: int = 80) -> str:
    """A value on one line: text as text, other bytes as hex."""
    if isinstance(value, bytes):
        start = value[: 4 * width + 4]
        try:
            text = codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) == len(value))
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            return as_hex(value, width)
    elif isinstance(value, datetime):
        text = (value.astimezone() if value.tzinfo and 1 < value.year < 9999 else value).isoformat(
            " ", "milliseconds"
        )[:23]
    elif isinstance(value, float):
        text = str(float(f"{value:.14g}"))
    elif isinstance(value, timedelta):
        text = _duration(value)
    else:
        text = "" if value is None else str(value)
    text = safe(text[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("sh") else "s")


def _display_width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def text_rows(rows: Sequence[Sequence[str]], widths: list[int]) -> list[str]:
    """Aligned lines. `widths` grows as needed, so that a later call lines up with this one."""
    for row in rows:
        widths[:] = [max(width, _display_width(text)) for width, text in zip(widths, row, strict=True)]
    padded = (
        (text + " " * (width - _display_width(text)) for text, width in zip(row, widths, strict=True))
        for row in rows
    )
    return ["  ".join(row).rstrip() for row in padded]


def text_table(names: Sequence[str], rows: Iterable[Sequence[object]], width: int = 80) -> str:
    cells = [[cell(value, width) for value in row] for row in [names, *rows]]
    return "\n".join(text_rows(cells, [0] * len(names)))


def escaped(value: object, width: int = 120) -> str:
    # A dollar sign in a span of its own keeps Jupyter from typesetting $…$ as mathematics.
    return html.escape(cell(value, width)).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def html_table(
    title: str, names: Sequence[str], rows: Iterable[Sequence[object]], notes: Iterable[str] = ()
) -> str:
    def data(value: object) -> str:
        fit = "white-space:nowrap" if len(cell(value)) < 45 else "min-width:24em"
        return f'<td style="{_CELL};{CODE if isinstance(value, bytes) else ""};{fit}">{escaped(value)}</td>'

    head = "".join(f'<th style="{_CELL}">{escaped(name)}</th>' for name in names)
    body = "".join(f"<tr>{''.join(map(data, row))}</tr>" for row in rows)
    table = f'<table style="{_TABLE}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    below = "".join(f'<div style="{MUTED}">{escaped(note, 400)}</div>' for note in notes)
    return f"<div><b>{escaped(title, 200)}</b>{table if body else ''}{below}</div>"


def html_facts(title: str, facts: Mapping[str, object]) -> str:
    known = {
        name: f"{value:,}" if type(value) is int else value
        for name, value in facts.items()
        if value is not None
    }
    return html_table(title, list(known), [list(known.values())] if known else [])
