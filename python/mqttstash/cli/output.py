"""What the commands print. No control character of a payload reaches a terminal raw."""

from __future__ import annotations

import io
import logging
import re
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterable

from mqttstash._base import display
from mqttstash.read.messages import Messages

_PIPED_WIDTH = 300
_UNESCAPED_BY_JSON = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# The library's errors name Python arguments. These patterns turn them into command-line options.
_COMMAND_TERMS = [
    (r"columns=\{'time': None\}", "--column time="),
    (r"topics=\[('[^']*')\]", r"--topic \1"),
    (r"columns=\{'(\w+)': '?([^}]*?)'?\}", r"--column '\1=\2'"),
    (r"\{'time': None\}", "--column time="),
    (r"topics=\[('[^']*'), ('[^']*')\]", r"--topic \1 --topic \2"),
    (r"(?<=pass )topic=(?=')", "--as-topic "),
    (r"allow_anonymous=True", "--allow-anonymous"),
    (r"all=True", "--all"),
    (r"mqttstash.UNLIMITED", "`none`"),
    (r"admit_group=True", "--admit-group"),
    (r"follow\(after=(\d+)\)", r"--after \1"),
    (r"decode=\{'([^']*)': '([\w-]+)'\}", r"--decode '\1=\2'"),
    (r"decode=\{'([^']*)': Delimited\('([^']*)', names\)\}", r"--decode '\1=delimited:\2:NAME,NAME'"),
    (r"decode=\{'([^']*)': Nested\('([^']*)', '([\w-]+)'\)\}", r"--decode '\1=nested:\2:\3'"),
    (
        r"decode=\{'([^']*)': Nested\('([^']*)', '(\w+)', encoding='(\w+)'\)\}",
        r"--decode '\1=nested:\2:\4:\3'",
    ),
    (r"where=, as in where=('[^']*'), or silent=", r"--where, as in --where \1, or --silent"),
    (r"decode= with a Protobuf or a Struct", "--decode with a .proto file or a struct format"),
    (r"unpack=\['a', 'b'\]", "--field a --field b"),
    (r"fields\(\) says", "`mqttstash fields` says"),
    (
        r"(?<= )(payload_encoding|time_format|payload_starts|line_format|"
        r"on_truncated|tz|after|qos|every|agg)=(?=['\d])",
        None,
    ),
]


def in_command_terms(text: str) -> str:
    for pattern, option in _COMMAND_TERMS:
        text = re.sub(pattern, option or (lambda found: f"--{found[1].replace('_', '-')} "), text)
    return text


def print_in_utf8() -> None:
    """Windows would write to a file or a pipe in a code page, which has no room for most topics' letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def cleared_line() -> str:
    """With spaces, as older Windows consoles know no escape sequences."""
    return f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r"


def print_status(text: str) -> None:
    """Prints a line to stderr, so that stdout holds only data."""
    print((cleared_line() if sys.stderr.isatty() else "") + display.safe(text), file=sys.stderr, flush=True)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        print_status(f"{when} {record.levelname} {record.getMessage()}")


class Printer:
    """Prints results one after another, under one header."""

    def __init__(self, format: str) -> None:
        self._format = format
        self._widths: list[int] = []
        self._begun = False
        self._skipped = Counter[str]()

    def print(self, rows: Messages) -> None:
        self._skipped.update(dict(rows._table.skipped[1]))
        first, self._begun = not self._begun, True
        text = (
            self._table(rows, first)
            if self._format == "table"
            else rows._table.text(self._format, first).decode()
        )
        if self._format == "jsonl":
            text = _UNESCAPED_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        elif self._format == "csv" and sys.stdout.isatty():
            text = "\n".join(map(display.safe, text.split("\n")))
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()

    def print_all(self, results: Iterable[Messages]) -> bool:
        """Returns whether there were any rows."""
        for rows in results:
            self._skipped.update(dict(rows._table.skipped[1]))
            # In pieces, so that `| head` has its lines at once.
            for start in range(0, len(rows), 2000):
                self.print(rows[start : start + 2000])
        return self._begun

    def print_notes(self) -> None:
        for cause, count in self._skipped.most_common(10):
            print_status(f"skipped {count:,}: {cause}")

    def print_whole(self, rows: Messages) -> None:
        if not self.print_all([rows]):
            self.print(rows)
        for note in rows._notes():
            print_status(in_command_terms(note))

    def _table(self, rows: Messages, first: bool) -> str:
        names = rows._brief_names()
        if rows._has_message_columns:
            # The payload goes last, as it is the widest.
            names = [*(name for name in names if name != "payload"), "verdict", "source_ip", "payload"]
        width = max(60, shutil.get_terminal_size().columns // 2) if sys.stdout.isatty() else _PIPED_WIDTH
        cells = [[display.cell(rows._shown(row, name), width) for name in names] for row in rows]
        if first:
            self._widths = [0] * len(names)
            cells.insert(0, [display.safe(name) for name in names])
        return "".join(f"{line}\n" for line in display.text_rows(cells, self._widths))
