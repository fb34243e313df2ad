"""From a column's readings to the points of its line, which must show nothing that was not sent."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

Point = tuple[int, float]
"""Microseconds since 1970, and a value."""


class Pixel(NamedTuple):
    """One reading, or several that are too close to be told apart."""

    first: Point
    low: Point
    high: Point
    last: Point
    holds_until: int
    readings: int


@dataclass
class Trace:
    group: str
    """The topic, or what `by` names."""
    entry: int
    states: list[str]
    """If there are any, each value is a place in them."""
    is_sparkplug: bool
    pixels: list[Pixel]

    @property
    def readings(self) -> int:
        return sum(pixel.readings for pixel in self.pixels)


class Line(NamedTuple):
    points: list[Point]
    """A NaN breaks the line."""
    is_stepped: bool


def line_of(trace: Trace, end: int, style: str | None) -> Line:
    """`end` is how far the picture reaches."""
    pixels = trace.pixels
    intervals = sorted(later.first[0] - earlier.last[0] for earlier, later in pairwise(pixels))
    usual = statistics.median(intervals) if intervals else 0
    is_periodic = len(intervals) >= 4 and sum(
        usual / 2 <= interval <= usual * 2 for interval in intervals
    ) >= 0.7 * len(intervals)
    # What is sent on change may rest for long, so it takes more to call that a silence. A Sparkplug metric
    # holds until its device's death, however regularly it has changed.
    longest = math.inf
    if is_periodic and not trace.is_sparkplug:
        longest = 5 * usual
    elif len(intervals) >= 20 and not (trace.states or trace.is_sparkplug):
        longest = 20 * intervals[len(intervals) * 9 // 10]
    longest = max(longest, 1e6)
    repeats = sum(earlier.last[1] == later.low[1] == later.high[1] for earlier, later in pairwise(pixels))
    holds_values = bool(trace.states) or trace.is_sparkplug or not is_periodic or repeats > len(intervals) / 2
    is_stepped = style == "steps" if style else holds_values

    points: list[Point] = []
    for pixel, later in zip(pixels, [*pixels[1:], None], strict=True):
        points += sorted(
            {pixel.first, pixel.low, pixel.high, pixel.last} if is_stepped else {pixel.low, pixel.high}
        )
        (time, value), next_time = pixel.last, later.first[0] if later else end
        is_silence = min(next_time, pixel.holds_until) - time > longest
        if later and not is_silence and pixel.holds_until >= next_time:
            continue
        if is_stepped and not is_silence and time < (until := min(pixel.holds_until, next_time)):
            points.append((until, value))
        if later:
            points.append((points[-1][0], math.nan))
    return Line(points, is_stepped)
