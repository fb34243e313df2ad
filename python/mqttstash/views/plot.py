"""`plot`: which columns are drawn, and in which panels."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mqttstash import _native
from mqttstash._base import values
from mqttstash._base.calls import run, wait
from mqttstash._base.display import cell, plural
from mqttstash.errors import NoData, NotFound
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.series import SeriesQuery
from mqttstash.views import drawing
from mqttstash.views.drawing import GapParts
from mqttstash.views.labels import distinct_labels
from mqttstash.views.lines import Line
from mqttstash.views.topics import Topics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RATE_BUCKETS = 200


@dataclass
class _Found:
    lines: list[Line] = field(default_factory=list)
    gaps: list[GapParts] = field(default_factory=list)
    skipped: int = 0
    title: str = ""


def _topics(reader: Reader) -> Topics:
    """The busiest first."""
    return Topics(*wait(reader.stash._source.topics(reader._for_core().accepted_by_default(), None, "count")))


def _nothing_selected(reader: Reader) -> NoData:
    return NoData(f"there is nothing to plot: no message in {reader.stash._title} matches the selection")


def _draw_episodes(
    ax: Axes, episodes: Messages | None, groups: list[str], first: int, last: int
) -> list[Any]:
    """Those of one of several lines have its colour. Returns one band, for a legend."""
    by_colour: dict[str, list[tuple[int, int]]] = {}
    for row in episodes or ():
        group, start = next(iter(row.values())), values.micros(row["start"])
        end = min(start + row["duration"] // values.MICROSECOND, last)
        colour = f"C{groups.index(group) % 10}" if group in groups and len(groups) > 1 else "C3"
        if max(start, first) <= end:
            by_colour.setdefault(colour, []).append((max(start, first), end))
    return [drawing.draw_bands(ax, spans, colour, "episodes") for colour, spans in by_colour.items()][:1]


def plot_rate(reader: Reader, ax: Axes | None, episodes: Messages | None) -> Axes:
    if not (topics := _topics(reader)):
        raise _nothing_selected(reader)
    first, last = (
        values.micros(end) for end in (min(topics["first_time"]), max(topics._last_messages["greatest_time"]))
    )
    width = max(1000, (last - first) // _RATE_BUCKETS + 1)
    counts, gaps = wait(
        reader.stash._source.arrival_counts(reader._for_core().accepted_by_default(), first, width)
    )
    ax = ax or drawing.panels(1)[0]
    drawing.draw_rate(ax, counts, first, width)
    if shades := drawing.shade_gaps(ax, gaps, first, last) + _draw_episodes(ax, episodes, [], first, last):
        drawing.draw_legend(ax, shades)
    drawing.draw_time_axis([ax], reader._selection.get("tz"), first)
    return ax


def _find(reader: Reader, query: SeriesQuery, most: int, style: str | None) -> _Found:
    def read(topics: list[str] | None) -> _Found:
        selected = reader._for_core(topics, expects_new_fields=True).accepted_by_default()
        lines, gaps, skipped = wait(
            reader.stash._source.lines(selected, query.core, style=style, fills_range=False)
        )
        return _Found([Line(*parts) for parts in lines], gaps, skipped)

    topics = _topics(reader)["topic"] if query.by == "topic" else []
    # The busiest topics mostly have the field, which spares decoding the others.
    for count in (most, 10 * most, 100 * most):
        busiest = topics[:count]
        if count < len(topics) and not any(map(_native.sparkplug_has_values, busiest)):
            found = read([_native.topic_filter_for(topic) for topic in busiest])
            if len({line.group for line in found.lines}) >= most:
                return _keep_busiest(found, most, f"the {most} busiest of {len(topics):,} topics")
    found = read(None)
    groups = len({line.group for line in found.lines})
    what = plural(groups, "topic") if query.by == "topic" else f"{groups:,}"
    return _keep_busiest(found, most, f"the {most} busiest of {what}") if groups > most else found


def _keep_busiest(found: _Found, most: int, title: str) -> _Found:
    readings = Counter[str]()
    for line in found.lines:
        readings[line.group] += line.readings
    kept = dict(readings.most_common(most))
    return _Found([line for line in found.lines if line.group in kept], found.gaps, found.skipped, title)


def plot_values(
    reader: Reader,
    query: SeriesQuery,
    ax: Axes | None,
    most: int,
    style: str | None,
    episodes: Messages | None,
) -> Axes:
    try:
        run(query.check_fields(reader))
    except NotFound as error:
        raise NoData(str(error)) from None
    found = _find(reader, query, most, "steps" if style == "strip" else style)
    if not (lines := found.lines):
        sample = Messages(wait(reader.stash._source.read(reader._for_core(limit=1))))
        if not sample:
            raise _nothing_selected(reader)
        fields = ", ".join(repr(entry.field) for entry in query.entries)
        raise NoData(
            f"there is no number or state in {fields}; name a JSON field, as in plot(topic, 'a.b'). "
            f"A payload looks like: {cell(sample[0]._shown('payload'))}"
        )

    # Fields have different units, and states have none.
    panels: dict[tuple[int, bool], list[Line]] = {}
    for line in sorted(lines, key=lambda line: (line.entry, bool(line.states))):
        panels.setdefault((0, False) if ax else (line.entry, bool(line.states)), []).append(line)
    axes = [ax] if ax else drawing.panels(len(panels))
    first, last = (
        min(line.points[0][0] for line in lines),
        max(line.points[-1][0] for line in lines),
    )
    groups = sorted({line.group for line in lines})
    labels = dict(zip(groups, distinct_labels(groups), strict=True))
    for panel, shown in zip(axes, panels.values(), strict=True):
        states = sorted({state for line in shown for state in line.states}, key=str.casefold)
        names = {
            line.entry: query.entries[line.entry].label or query.entries[line.entry].field for line in shown
        }
        labelled = []
        for line in shown:
            name = cell(names[line.entry], 30) if len(names) > 1 or not line.group else ""
            labelled.append((":".join(filter(None, [labels[line.group], name])), line))
        if style == "strip":
            artists = drawing.draw_strips(panel, labelled)
        else:
            for number, (label, line) in enumerate(labelled):
                drawing.draw_line(
                    panel, line.with_states(states), label, number if ax else groups.index(line.group)
                )
            artists = [*panel.lines[-len(shown) :]]
        shades = drawing.shade_gaps(panel, found.gaps, first, last)
        shades += _draw_episodes(panel, episodes, [] if ax else groups, first, last)
        drawing.draw_legend(panel, [*artists, *(shades if panel is axes[0] else ())])
        units = ", ".join(sorted({line.unit for line in shown if line.unit}))
        has_states = all(line.states for line in shown) and style != "strip"
        title = ", ".join(names.values())
        drawing.draw_value_axis(
            panel, f"{cell(title, 24)} ({units})" if units else cell(title, 30), states if has_states else []
        )
    notes = [found.title, f"{plural(found.skipped, 'value')} skipped" if found.skipped else ""]
    axes[0].set_title("; ".join(filter(None, notes)), loc="left", fontsize="medium")
    drawing.draw_time_axis(axes, reader._selection.get("tz"), first)
    return axes[0]
