"""What `series` means."""

import bisect
import math
import statistics
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy

from oracle import model
from oracle.model import ABSENT, DAY, FOREVER, HOUR, Refusal, is_switch, is_unknown, moment, number, text


@dataclass(eq=False)
class Reading:
    row: model.Row
    group: str
    time: int
    value: object
    """None if it is unknown."""
    live: bool

    def __post_init__(self):
        self.recorder, self.seq = self.row.recorder, self.row.seq

    def is_repeat_of(self, other):
        return other.row.topic == self.row.topic and (type(other.value), other.value) == (
            type(self.value),
            self.value,
        )


def own_time(root, row):
    written = root.get("at") if isinstance(root, dict) else None
    return written * 1000 if written and model.YEAR_1990 <= written * 1000 <= row.time + DAY else None


def readings_of(rows, name, where, each, time, by):
    for row in rows:
        for root in model.elements(row, each):
            value, matches = model.said(root, name), model.truth(where, root)
            if value is ABSENT or not (matches or (matches is None and is_unknown(value))):
                continue
            group = {None: "", "topic": row.topic, "id": root.get("id") if isinstance(root, dict) else None}[
                by
            ]
            when = own_time(root, row) if time else row.time
            if group is not None and (when or is_unknown(value)):
                yield Reading(
                    row, group, when or row.time, None if is_unknown(value) else value, row.live and not time
                )


class Column:
    def __init__(self, history, readings, during, has_own_times, across_gaps, max_hold=None):
        self.has_own_times, self.max_hold = has_own_times, max_hold
        self.history, self.during, self.across_gaps = history, during, across_gaps
        self.readings = sorted(readings, key=lambda reading: (reading.time, reading.seq))
        self.times = [reading.time for reading in self.readings]
        self.newest_of_first = cache(lambda count: model.newest(self.readings[:count]))
        self.samples = [
            reading
            for place, reading in enumerate(self.readings)
            if reading.value is not None
            and reading.time in during
            and not self.is_repeat(place, has_own_times)
        ]

    def is_repeat(self, place, has_own_times):
        reading, earlier = self.readings[place], self.readings[:place]
        if has_own_times:
            first = next(
                one for one in [*earlier, reading] if one.time == reading.time and reading.is_repeat_of(one)
            )
            return first.row is not reading.row
        if reading.row.delivery != "retained":
            return False
        held = (one for count, one in enumerate(earlier, 1) if self.newest_of_first(count) is one)
        last = next((one for one in reversed([*held]) if one.row.topic == reading.row.topic), None)
        return last is not None and reading.is_repeat_of(last)

    def held_at(self, time):
        reading = self.newest_of_first(bisect.bisect_right(self.times, time))
        is_held = reading and model.holds_at(self.history, reading.row, time, self.across_gaps)
        return reading.value if is_held and time < self.expiry(reading) else None

    def expiry(self, reading):
        is_undated = reading.row.delivery == "retained" and not self.has_own_times
        return reading.time + (0 if is_undated else self.max_hold) if self.max_hold else FOREVER

    def edges(self):
        """The times at which what holds may change."""
        of_gaps = (edge for gap in self.history.gaps for edge in (gap.start, gap.end))
        return {*self.times, *map(self.expiry, self.readings), *of_gaps}

    def held_within(self, start, end):
        """Each value, or None, with its duration."""
        start, end = max(start, self.during.start), min(end, self.during.stop)
        edges = [start, *sorted(edge for edge in self.edges() if start < edge < end), end]
        return [(self.held_at(begin), stop - begin) for begin, stop in pairwise(edges) if begin < stop]


def is_numeric(weighed):
    """None if no value has a say."""
    weighed = [(value, weight) for value, weight in weighed if not is_switch(value)]
    return (
        sum(-weight if number(value) is None else weight for value, weight in weighed) > 0
        if weighed
        else None
    )


def bucket_edges(first, last, every, offset, tz):
    width, zone = model.WIDTHS[every], ZoneInfo(tz)
    step, shift = min(width, HOUR), HOUR * 5 if offset else 0
    candidates = range((first - 2 * width) // step * step, last + 2 * width + step, step)
    on_wall_clock = lambda time: moment(time).astimezone(zone).hour * HOUR  # noqa: E731
    edges = [time for time in candidates if width <= HOUR or (on_wall_clock(time) - shift) % width == 0]
    return edges[bisect.bisect_right(edges, first) - 1 : bisect.bisect_right(edges, last) + 1]


def spans_of(every, offset, tz, during, sampled, last_reading):
    """The buckets. Without `until`, one bucket ends with the last reading, or with `since` never."""
    ends = [
        time
        for time in [during.start, during.stop - 1, *sampled]
        if time in during and abs(time) < FOREVER - 1
    ]
    if not ends:
        return []
    if every != "all":
        return list(pairwise(bucket_edges(min(ends), max(ends), every, offset, tz)))
    is_bounded = during.start > -FOREVER or during.stop < FOREVER
    return [(min(ends), during.stop if is_bounded else last_reading)]


def present(now, columns, during):
    """Some sender's clock may be ahead of ours."""
    return max([now, *(time + 1 for column in columns for time in column.times if time < during.stop)])


def rises(column):
    """Each rise of each topic's counter with its time, over all of its history."""
    whole = Column(column.history, column.readings, range(-FOREVER, FOREVER), column.has_own_times, True)
    for samples in model.grouped(whole.samples, lambda one: one.row.topic).values():
        points = [(one.time, number(one.value)) for one in samples if number(one.value) is not None]
        level = points[0][1] if points else None
        for place, (time, value) in enumerate(points):
            is_low = lambda other, level=level: other < level and other <= 0.9 * level  # noqa: E731
            following = next((later for _, later in points[place:] if later != value), value)
            if value > level or (is_low(value) and is_low(following)):
                yield time, value - level if value > level else value
                level = value


def circular_mean(degrees):
    east, north = (sum(part(math.radians(angle)) for angle in degrees) for part in (math.sin, math.cos))
    return math.degrees(math.atan2(east, north)) % 360


OF_NUMBERS = {
    None: statistics.mean,
    "mean": statistics.mean,
    "min": min,
    "max": max,
    "sum": sum,
    "median": statistics.median,
    "p90": lambda values: numpy.percentile(values, 90),
    "std": lambda values: statistics.stdev(values) if len(values) > 1 else None,
    "circular_mean": circular_mean,
    "integral": lambda _: 0,
}
BY_TIME = ("time_mean", "integral", "coverage")


def cell(column, start, end, now, agg, fill, has_numbers):
    convert = number if has_numbers else text
    values = [convert(one.value) for one in column.samples if start <= one.time < end]
    values = [value for value in values if value is not None]
    if agg == "count":
        return len(values)
    if agg == "increase":
        return (
            sum(rise for time, rise in rises(column) if start <= time < end and time in column.during)
            if values and has_numbers
            else None
        )
    held = column.held_within(start, min(end, now)) if fill or agg in BY_TIME else []
    length = sum(duration for _, duration in held)
    held = [(convert(value), duration) for value, duration in held if convert(value) is not None]
    filled = [value for value, _ in held if fill == "previous" or (fill and not has_numbers)]
    if agg == "coverage":
        return sum(duration for _, duration in held) / length if length else None
    if has_numbers and agg == "integral" and held:
        return sum(value * duration for value, duration in held) / HOUR
    if has_numbers and agg == "time_mean" and held:
        return sum(value * duration for value, duration in held) / sum(duration for _, duration in held)
    if not values:
        values = filled if has_numbers and agg in ("min", "max") else filled[:1]
    elif has_numbers and agg in ("min", "max") and end - start > 1:
        values += filled
    pick = {"first": lambda all: all[0]} | (OF_NUMBERS if has_numbers else {})
    return pick.get(agg, lambda all: all[-1])(values) if values else None


def interpolate(column, spans, values):
    known = [place for place, value in enumerate(values) if value is not None]
    times = [one.time for one in column.samples if number(one.value) is not None]
    for left, right in pairwise(known):
        before = max(time for time in times if time < spans[left][1])
        after = min(time for time in times if time >= spans[right][0])
        if all(number(value) is not None for value, _ in column.held_within(before, after)):
            for place in range(left + 1, right):
                share = (spans[place][0] - spans[left][0]) / (spans[right][0] - spans[left][0])
                values[place] = values[left] + share * (values[right] - values[left])


def refuse_unusable_times(history, topic, during, where, each):
    rows = [row for row in model.selected(history, topic) if row.time in during]
    timed = [(root, row) for row in rows for root in model.elements(row, each) if model.truth(where, root)]
    timed = [own_time(root, row) for root, row in timed if isinstance(root, dict) and "at" in root]
    if timed and not any(timed):
        raise Refusal("InvalidInput")


def series(
    history,
    now,
    topic,
    field,
    since,
    until,
    where,
    each,
    time,
    by,
    every,
    offset,
    agg,
    fill,
    across_gaps,
    max_hold,
    tz,
):
    """The values by column, and the times under "time"."""
    model.check_names(history, topic, [where, field, each, time, by if by == "id" else None], each)
    during, needs_holds = range(since or -FOREVER, until or FOREVER), fill or agg in BY_TIME
    readings = readings_of(model.selected(history, topic), field, where, each, time, by)
    groups = ({"": []} if by is None else {}) | model.grouped(readings, lambda reading: reading.group)
    columns = {
        group or field: Column(history, own, during, time, across_gaps, max_hold)
        for group, own in groups.items()
    }
    sampled = [one.time for column in columns.values() for one in column.samples]
    if time and not sampled:
        refuse_unusable_times(history, topic, during, where, each)
    now, kinds, shown = present(now, columns.values(), during), {}, {}
    last_reading = max((time for column in columns.values() for time in column.times), default=None)
    now = last_reading if every == "all" and not (since or until) and sampled else now
    for name, column in columns.items():
        samples = [(one.value, 1) for one in column.samples]
        held = [part for part in column.held_within(-FOREVER, now) if part[0] is not None and needs_holds]
        shown[name] = next(kind for kind in (is_numeric(samples), is_numeric(held), True) if kind is not None)
        units = {model.QUANTITIES.get(value, (0, None))[1] for value, _ in samples + held} - {None}
        if shown[name] and len(units) > 1:
            raise Refusal("InvalidInput")
        if samples or held:
            kinds[name] = shown[name]
        elif by:
            del shown[name]
    if agg not in (None, "first", "last", "count", "coverage") and kinds and not any(kinds.values()):
        raise Refusal("InvalidInput")

    if every is None:
        usable = [
            one
            for name in shown
            for one in columns[name].samples
            if (not shown[name] and agg != "increase") or number(one.value) is not None
        ]
        spans = [(time, time + 1) for time in sorted({one.time for one in usable})]
    else:
        # A sample at the very end counts too.
        spans = (
            spans_of(every, offset, tz, during, sampled, last_reading and last_reading + 1) if shown else []
        )
    found = {"time": [start for start, _ in spans]}
    for name, has_numbers in shown.items():
        found[name] = [cell(columns[name], start, end, now, agg, fill, has_numbers) for start, end in spans]
        if fill == "linear" and has_numbers and agg not in BY_TIME:
            interpolate(columns[name], spans, found[name])
    return found
