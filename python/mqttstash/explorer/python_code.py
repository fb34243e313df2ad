"""The Python calls that give what the page shows. Users' text enters only as literals."""

from __future__ import annotations

from mqttstash._base import values
from mqttstash.explorer.view import Json, View, few, given, moment, period, with_birth


def _call(target: str, method: str, *positional: object, **keywords: object) -> str:
    positional += (keywords.pop("topic"),) if "topic" in keywords else ()
    arguments = [*map(repr, positional), *(f"{name}={value!r}" for name, value in keywords.items())]
    line = f"{target} = stash.{method}({', '.join(arguments)})"
    if len(line) <= 88:
        return line
    return "\n".join([f"{target} = stash.{method}(", *(f"    {argument}," for argument in arguments), ")"])


def python_code(opening: str, view: Json, charts: list[list[str]], mark: int | None, limit: int) -> str:
    shown = View.of(view)
    everywhere = given(topic=shown.filter)
    parts = [
        "import mqttstash as ms",
        opening,
        "# The tree: each topic's last message\n"
        + _call("state", "read", **everywhere, **period(None, shown.cursor), latest=True),
        "# The list\n"
        + _call("messages", "read", **shown.listed, newest_first=True, limit=values.integer("limit", limit)),
    ]
    if columns := {
        f"{topic}:{field}": (with_birth(topic), field) for topic, field in few("charts", charts, 50)
    }:
        entries = [
            f"    {name!r}: {(topics if topics[1:] else topics[0], field)!r},"
            for name, (topics, field) in columns.items()
        ]
        within = "".join(f", {name}={time!r}" for name, time in period(shown.since, shown.until).items())
        readings = f"readings = stash.series(columns{within})"
        parts.append(
            "\n".join(
                ["# The charts. stash.plot takes the same arguments.", "columns = {", *entries, "}", readings]
            )
        )
    if mark is not None:
        moments = [moment(mark), "0s"] if shown.cursor is None else map(moment, sorted([mark, shown.cursor]))
        parts.append("# What changed\n" + _call("changes", "diff", *moments, **everywhere))
    return "\n\n".join(parts) + "\n"
