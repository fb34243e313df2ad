"""The timeline's message rate, and the lines of the charts, which are those that `plot` draws."""

from __future__ import annotations

import math

from mqttstash._base import values
from mqttstash._base.calls import wait_async
from mqttstash.explorer.subject import Explorable
from mqttstash.explorer.view import Json, period, with_birth
from mqttstash.read.messages import Messages
from mqttstash.read.reader import Reader
from mqttstash.read.series import SeriesQuery
from mqttstash.views.lines import Line

_MOST_BUCKETS = 2000
# So many messages from before the range tell a topic's rhythm at its start.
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


async def line(source: Explorable, topic: str, field: str, since: int, until: int) -> Json:
    query = SeriesQuery(with_birth(topic), field, by=None)
    earlier = Reader(source, query.topic, newest_first=True, limit=_FOR_RHYTHM, **period(None, since - 1))
    lead_in = Messages(await wait_async(source._source.read(earlier._for_core().accepted_by_default())))
    start = min([since, *((time - values.EPOCH) // values.MICROSECOND for time in lead_in["time"])])
    selected = Reader(source, query.topic, **period(start, until))._for_core().accepted_by_default()
    lines, _, _ = await wait_async(source._source.lines(selected, query.core, style=None, fills_range=True))
    if not lines:
        return {"times": [], "values": [], "states": [], "is_stepped": False}
    found = Line(*lines[0])
    states = sorted(found.states, key=str.casefold)
    points = found.with_states(states).points
    points = points[max(0, sum(time < since for time, _ in points) - 1) :]
    return {
        "times": [time for time, _ in points],
        "values": [value if math.isfinite(value) else None for _, value in points],
        "states": states,
        "is_stepped": found.is_stepped,
    }
