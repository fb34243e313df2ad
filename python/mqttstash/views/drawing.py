"""Lines, gaps and a time axis in matplotlib."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from mqttstash._base import values
from mqttstash._base.display import cell
from mqttstash.errors import NoData
from mqttstash.read.messages import optional_module
from mqttstash.views.lines import Line

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GapParts = tuple[int, int | None, bool]
"""The start, the end, and whether the broker kept messages."""
_MOST_COLOURS = 20


def moment(time: int) -> Any:
    return values.EPOCH + time * values.MICROSECOND


def panels(count: int) -> list[Axes]:
    size = (9, 3.4 if count == 1 else 0.6 + 1.7 * count)
    pyplot = optional_module("matplotlib.pyplot")
    return list(
        pyplot.subplots(count, figsize=size, sharex=True, squeeze=False, layout="constrained")[1][:, 0]
    )


def draw_line(ax: Axes, line: Line, label: str, colour: int) -> None:
    heights = [value for _, value in line.points]
    padded = [math.nan, *heights, math.nan]
    # A reading between two breaks has no line.
    alone = [
        place for place in range(len(heights)) if math.isnan(padded[place]) and math.isnan(padded[place + 2])
    ]
    has_dots = len(heights) < 50 and not line.is_stepped
    ax.plot(
        [moment(time) for time, _ in line.points],
        heights,
        label=label,
        color=f"C{colour % 10}",
        linestyle=("-", "--", ":", "-.")[colour // 10 % 4],
        linewidth=1.2,
        drawstyle="steps-post" if line.is_stepped else "default",
        marker="." if has_dots or alone else None,
        markevery=None if has_dots else alone,
    )


def draw_rate(ax: Axes, counts: dict[int, int], first: int, width: int) -> None:
    rates = [counts.get(bucket, 0) * 1e6 / width for bucket in range(max(counts) + 1)]
    edges = [moment(first + bucket * width) for bucket in range(len(rates) + 1)]
    ax.fill_between(edges, [*rates, rates[-1]], step="post", alpha=0.7, linewidth=0)
    ax.set_ylabel("messages per second")
    ax.set_ylim(bottom=0)


def shade_gaps(ax: Axes, gaps: Iterable[GapParts], first: int, last: int) -> list[Any]:
    """Returns the first shade of each kind, for a legend."""
    shades: dict[bool, Any] = {}
    for start, end, kept in sorted(set(gaps), key=lambda gap: gap[0]):
        start, end = max(start, first), last if end is None else min(end, last)
        if start < end:
            label = "offline, session kept" if kept else "not recording"
            shade = ax.axvspan(
                moment(start),
                moment(end),
                color="grey",
                alpha=0.12 if kept else 0.3,
                linewidth=0,
                label=label,
            )
            shades.setdefault(kept, shade)
    return list(shades.values())


def _bars(ax: Axes, spans: Iterable[tuple[int, int]], heights: tuple[float, float], **style: Any) -> Any:
    as_number = optional_module("matplotlib.dates").date2num
    ax.xaxis.update_units(moment(0))  # type: ignore[no-untyped-call]
    bars = [(as_number(moment(start)), (end - start) / 86_400e6) for start, end in spans]
    return ax.broken_barh(bars, heights, **style)


def draw_bands(ax: Axes, spans: Iterable[tuple[int, int]], colour: str, label: str) -> Any:
    """An edge keeps a band in sight that is narrower than a pixel."""
    limits = ax.get_ylim()
    bands = _bars(
        ax,
        spans,
        (0, 1),
        transform=ax.get_xaxis_transform(),
        color=colour,
        alpha=0.2,
        linewidth=0.8,
        label=label,
    )
    ax.set_ylim(limits)
    return bands


def draw_strips(ax: Axes, strips: list[tuple[str, Line]]) -> list[Any]:
    """Draws a bar for each label and line. Returns one part of each state, for a legend."""
    runs = [line.runs() for _, line in strips]
    states = sorted({state for own in runs for state, _, _ in own}, key=str.casefold)
    if len(states) > _MOST_COLOURS:
        raise NoData(f"a strip shows up to {_MOST_COLOURS} states, and there are more; use style='steps'")
    palette, parts = optional_module("matplotlib").colormaps["tab20"].colors, []
    for state, colour in zip(states, [*palette[::2], *palette[1::2]], strict=False):
        for row, own in enumerate(runs):
            spans = [(start, end) for name, start, end in own if name == state]
            part = _bars(ax, spans, (row - 0.4, 0.8), color=colour, linewidth=0, label=cell(state, 24))
        parts.append(part)
    ax.set_yticks(range(len(strips)), [label for label, _ in strips], parse_math=False)
    ax.set_ylim(len(strips) - 0.5, -0.5)
    ax.set_axisbelow(True)
    return parts


def draw_legend(ax: Axes, artists: list[Any]) -> None:
    # matplotlib would leave out a label that begins with an underscore.
    legend = ax.legend(
        artists,
        ["label"] * len(artists),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
    for text, artist in zip(legend.get_texts(), artists, strict=True):
        # Users' text stays text, even between dollar signs.
        text.set(text=artist.get_label(), parse_math=False)


def draw_value_axis(ax: Axes, label: str, states: list[str]) -> None:
    ax.set_ylabel(cell(label, 40), parse_math=False)
    if states:
        ax.set_yticks(range(len(states)), [cell(state, 24) for state in states], parse_math=False)
        ax.set_ylim(-0.3, len(states) - 0.7)


def draw_time_axis(axes: list[Axes], tz: str | None, start: int) -> None:
    dates = optional_module("matplotlib.dates")
    zone: Any = optional_module("dateutil.tz").tzlocal()
    if tz and tz != "local":
        zone = datetime.fromisoformat(f"2000-01-01T00:00{tz}").tzinfo if tz[0] in "+-" else ZoneInfo(tz)
    locator = dates.AutoDateLocator(tz=zone)
    axes[-1].xaxis.set_major_locator(locator)
    axes[-1].xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))
    axes[-1].set_xlabel(f"time ({tz or moment(start).astimezone().tzname()})")
    for ax in axes:
        ax.grid(alpha=0.3)
        ax.spines[["top", "right"]].set_visible(False)
