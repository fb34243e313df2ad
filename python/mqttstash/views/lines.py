"""The points of a column's line, as the core reduces it for a picture."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple, Self


class Line(NamedTuple):
    group: str
    """The topic, or what `by` names."""
    entry: int
    states: list[str]
    """If there are any, each value is a place in them."""
    points: list[tuple[int, float]]
    """Microseconds since 1970, and a value. A NaN breaks the line."""
    is_stepped: bool
    readings: int
    unit: str | None

    def runs(self) -> list[tuple[str, int, int]]:
        """Of a stepped line: each state with its start and its end. A number is a state too."""
        runs: list[tuple[str, int, int]] = []
        for (start, value), (end, _) in pairwise(self.points):
            if not math.isnan(value):
                state = self.states[int(value)] if self.states else f"{value:.15g}"
                goes_on = runs and (runs[-1][0], runs[-1][2]) == (state, start)
                runs.append((state, runs.pop()[1] if goes_on else start, end))
        return runs

    def with_states(self, states: list[str]) -> Self:
        """The same line on an axis of these states, which include its own."""
        places = {float(place): float(states.index(state)) for place, state in enumerate(self.states)}
        return self._replace(points=[(time, places.get(value, value)) for time, value in self.points])
