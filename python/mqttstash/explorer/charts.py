"""The timeline's message rate, and the lines of the charts, which are those that `plot` draws."""

from __future__ import annotations

import math

from mqttstash._base import values
from mqttstash._base.calls import wait_async
from mqttstash.explorer.scope import Scope
from mqttstash.explorer.view import Json, period, with_birth
from mqttstash.read.messages import Messages
from mqttstash.read.series import SeriesQuery
from mqttstash.views.lines import Line

_MOST_BUCKETS = 2000
# So many messages from before the range tell a topic's rhythm at its start.
_FOR_RHYTHM = 25


async def timeline(
    scope: Scope, filter: str | None, where: str | None, since: int, width: int, buckets: int
) -> Json:
    """How many messages came in each `width`, and the gaps in their recording."""
    until = since + values.integer("width", width, 1) * values.integer("buckets", buckets, 1, _MOST_BUCKETS)
    reader = scope.reader(filter, where=where, **period(since, until - 1))
    counts, gaps = await wait_async(scope.source._source.arrival_counts(reader._for_core(), since, width))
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


async def line(scope: Scope, topic: str, field: str, since: int, until: int) -> Json:
    query, core = SeriesQuery(with_birth(topic), field, by=None), scope.source._source
    earlier = scope.reader(query.topic, newest_first=True, limit=_FOR_RHYTHM, **period(None, since - 1))
    lead_in = Messages(await wait_async(core.read(earlier._for_core().accepted_by_default())))
    start = min([since, *map(values.micros, lead_in["time"])])
    selected = scope.reader(query.topic, **period(start, until))._for_core().accepted_by_default()

    async def drawn(style: str | None) -> Line:
        lines, _, _ = await wait_async(core.lines(selected, query.core, style=style, fills_range=True))
        return Line(*lines[0]) if lines else Line("", 0, [], [], True, 0, None)

    found = await drawn(None)
    # Between two readings there is no line to join them, only the value that holds.
    if not found.is_stepped and sum(time >= since for time, _ in found.points) < 2:
        found = await drawn("steps")
    states = sorted(found.states, key=str.casefold)
    points = found.with_states(states).points
    points = points[max(0, sum(time < since for time, _ in points) - 1) :]
    return {
        "times": [time for time, _ in points],
        "values": [value if math.isfinite(value) else None for _, value in points],
        "states": states,
        "is_stepped": found.is_stepped,
        "unit": found.unit,
        "topics": query.topic,
    }
