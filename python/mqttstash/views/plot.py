"""Plots, reduced in DuckDB to a few points per pixel."""

from __future__ import annotations

from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from mqttstash._base import values
from mqttstash._base.calls import run, wait
from mqttstash._base.display import cell
from mqttstash._base.own_publishes import flush_own_publishes
from mqttstash.errors import NoData
from mqttstash.read.messages import Messages, optional_module
from mqttstash.read.reader import Reader

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BUCKETS = 1000
_RATE_BUCKETS = 200


def plot(reader: Reader, field: str | None, ax: Axes | None, max_topics: int) -> Axes:
    pyplot = optional_module("matplotlib.pyplot")
    source, selection = reader.stash._source, reader._for_core().accepted_by_default()
    run(flush_own_publishes())
    spans = Messages(wait(source.topic_spans(selection)))
    if not spans:
        raise NoData(f"there is nothing to plot: no message in {reader.stash._title} matches the selection")
    first, length = min(spans["first"]), max(spans["last"]) - min(spans["first"]) + 1
    if field is None and reader._selection["topics"] is None:
        width = max(1000, -(-length // _RATE_BUCKETS))
        counts = Messages(wait(source.rate(selection, first, width)))
        ax = ax or pyplot.subplots(figsize=(9, 3), layout="constrained")[1]
        _draw_rate(ax, dict(zip(counts["at"], counts["n"], strict=True)), first, width)
    else:
        busiest = spans[:max_topics]["topic"] if len(spans) > max_topics else None
        shown, name = (
            reader._for_core(busiest).accepted_by_default(),
            values.optional_text("field", field) or "",
        )
        extremes = Messages(wait(source.extremes(shown, name, first, -(-length // _BUCKETS))))
        if not extremes:
            sample = cell(Messages(wait(source.read(reader._for_core(limit=1))))[0].payload)
            what = (
                f"the field {field!r}"
                if field
                else "the payloads; name a JSON field, as in plot(topic, 'a.b')"
            )
            raise NoData(f"there is no number in {what}. A payload looks like: {sample}")
        ax = ax or pyplot.subplots(figsize=(9, 3.4), layout="constrained")[1]
        _draw_values(ax, extremes, field or "value")
        if busiest:
            ax.set_title(f"the {max_topics} busiest of {len(spans):,} topics", loc="left", fontsize="medium")
    _draw_time_axis(ax, reader._selection["tz"], values.EPOCH + first * values.MICROSECOND)
    return ax


def _draw_rate(ax: Axes, counts: dict[int, int], first: int, width: int) -> None:
    buckets = range(max(counts) + 1)
    edges: Any = [
        values.EPOCH + (first + bucket * width) * values.MICROSECOND for bucket in range(len(buckets) + 1)
    ]
    rates = [counts.get(bucket, 0) * 1e6 / width for bucket in buckets]
    ax.fill_between(edges, [*rates, rates[-1]], step="post", alpha=0.7, linewidth=0)
    ax.set_ylabel("messages per second")
    ax.set_ylim(bottom=0)


def _draw_values(ax: Axes, extremes: Messages, label: str) -> None:
    lines, labels = [], []
    for topic, rows in groupby(extremes, lambda row: row.topic):
        points = sorted({(row[f"{end}_time"], row[end]) for row in rows for end in ("low", "high")})
        lines += ax.plot(*zip(*points, strict=True), linewidth=1, marker="." if len(points) < 50 else None)
        labels.append(cell(topic, 48))
    legend = ax.legend(
        lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    # Topics are text, even between dollar signs.
    for text in [*legend.get_texts(), ax.set_ylabel(cell(label))]:
        text.set_parse_math(False)


def _draw_time_axis(ax: Axes, tz: str | None, start: datetime) -> None:
    dates = optional_module("matplotlib.dates")
    zone: Any = optional_module("dateutil.tz").tzlocal()
    if tz and tz != "local":
        zone = datetime.fromisoformat(f"2000-01-01T00:00{tz}").tzinfo if tz[0] in "+-" else ZoneInfo(tz)
    locator = dates.AutoDateLocator(tz=zone)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))
    ax.set_xlabel(f"time ({tz or start.astimezone().tzname()})")
    ax.grid(alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)
