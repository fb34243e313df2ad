"""The timeline's message rate, and the lines of the charts, which are those that `plot` draws."""

from __future__ import annotations

import math

from mqttstash._base import values
from mqttstash._base.calls import wait_async
from mqttstash.explorer.subject import Explorable
from mqttstash.explorer.view import Json, period, with_birth
from mqttstash.read.reader import Reader
from mqttstash.read.series import SeriesQuery
from mqttstash.views.lines import Pixel, Trace, line_of

_MOST_BUCKETS = 2000
# So many readings tell a topic's rhythm. Those that the range lacks are taken from before it.
_FOR_RHYTHM = 25


async def timeline(
    source: Explorable, filter: str | None, where: str | None, since: int, width: int, buckets: int
) -> Json:
    """How many messages came in each `width`, and the gaps in their recording."""
    until = since + values.integer("width", width, 1) * values.integer("buckets", buckets, 1, _MOST_BUCKETS)
    reader = Reader(source, filter, where=where, **period(since, until - 1))
    counts, gaps = await wait_async(source._source.arrival_counts(reader._for_core(), since, width))
    return {
        "since": since,
        "width": width,
        "counts": [counts.get(bucket, 0) for bucket in range(buckets)],
        "gaps": [
            {"start": start, "end": end, "is_kept": is_kept}
            for start, end, is_kept in gaps
            if start < until and (end is None or end > since)
        ][-_MOST_BUCKETS:],
    }


async def _trace(source: Explorable, topic: str, field: str, selection: Json) -> Trace | None:
    query = SeriesQuery(with_birth(topic), field, None, None)
    selected = Reader(source, query.topic, **selection)._for_core().accepted_by_default()
    traces, _, _ = await wait_async(source._source.traces(selected, query.core))
    for group, entry, states, is_sparkplug, pixels in traces:
        return Trace(group, entry, states, is_sparkplug, [Pixel(*pixel) for pixel in pixels])
    return None


def _joined(earlier: Trace | None, later: Trace | None) -> Trace | None:
    if earlier is None or later is None or bool(earlier.states) != bool(later.states):
        return later or earlier
    states = list(dict.fromkeys([*later.states, *earlier.states]))

    def renumbered(pixel: Pixel) -> Pixel:
        time, place = pixel.last
        last = (time, float(states.index(earlier.states[int(place)]))) if states else pixel.last
        return Pixel(last, last, last, last, pixel.holds_until, 1)

    return Trace(
        later.group, 0, states, later.is_sparkplug, [*map(renumbered, earlier.pixels), *later.pixels]
    )


async def line(source: Explorable, topic: str, field: str, since: int, until: int) -> Json:
    within = await _trace(source, topic, field, period(since, until))
    lead_in = {"newest_first": True, "limit": max(1, _FOR_RHYTHM - (within.readings if within else 0))}
    # A Sparkplug metric has its own time, and may rest for any number of messages.
    earlier = period(None, since - 1) | ({} if topic.startswith("spBv1.0/") else lead_in)
    trace = _joined(await _trace(source, topic, field, earlier), within)
    if trace is None:
        return {"times": [], "values": [], "states": [], "is_stepped": False}
    points, is_stepped = line_of(trace, until, None)
    points = points[max(0, sum(time < since for time, _ in points) - 1) :]
    states = sorted(trace.states, key=str.casefold)
    places = {float(place): states.index(state) for place, state in enumerate(trace.states)}
    return {
        "times": [time for time, _ in points],
        "values": [places.get(value, value) if math.isfinite(value) else None for _, value in points],
        "states": states,
        "is_stepped": is_stepped,
    }
