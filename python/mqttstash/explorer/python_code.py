"""The Python calls that give what the page shows. Users' text enters only as literals."""

from __future__ import annotations

from mqttstash.explorer.scope import Scope
from mqttstash.explorer.view import Json, View, few, given, moment, period, with_birth


def decode_code(scope: Scope) -> str:
    rules = scope.options["decode"].items()
    return (
        "{"
        + ", ".join(f"{topics!r}: {'' if isinstance(one, str) else 'ms.'}{one!r}" for topics, one in rules)
        + "}"
    )


def python_code(opening: str, scope: Scope, view: Json, moments: Json, charts: list[Json]) -> str:
    """`moments` has the `cursor`, the `mark`, and the `until` of the charts."""
    shown, cursor, mark = View.of(view), moments["cursor"], moments["mark"]
    decode = [f"decode={decode_code(scope)}"] if "decode" in scope.options else []

    def call(target: str, method: str, *positional: object, **keywords: object) -> str:
        positional += (keywords.pop("topic"),) if "topic" in keywords else ()
        keywords |= given(tz=scope.options.get("tz")) if {"where", "every"} & {*keywords} else {}
        arguments = [
            *map(repr, positional),
            *(f"{name}={value!r}" for name, value in keywords.items()),
            *decode,
        ]
        if len(line := f"{target} = stash.{method}({', '.join(arguments)})") <= 88:
            return line
        return "\n".join(
            [f"{target} = stash.{method}(", *(f"    {argument}," for argument in arguments), ")"]
        )

    everywhere = given(topic=shown.filter)
    parts = [
        "import mqttstash as ms",
        opening,
        "# The tree: each topic's last message\n"
        + call("state", "read", **everywhere, **period(None, cursor), latest=True),
        "# The list\n" + call("messages", "read", **shown.selection, newest_first=True),
    ]
    for number, chart in enumerate(few("charts", charts, 50), 1):
        topics, within = with_birth(chart["topic"]), period(shown.since, moments["until"])
        buckets = {name: chart[name] for name in ("every", "agg") if chart["agg"]}
        series = call(
            f"chart{number}",
            "series",
            topics if topics[1:] else topics[0],
            chart["field"],
            **buckets,
            **within,
        )
        parts.append(series if number > 1 else f"# The charts\n{series}")
    if mark is not None:
        ends = [moment(mark), "0s"] if cursor is None else map(moment, sorted([mark, cursor]))
        parts.append("# What changed\n" + call("changes", "diff", *ends, **everywhere))
    return "\n\n".join(parts) + "\n"
