"""The points of a column's line, as the core reduces it for a picture."""

from __future__ import annotations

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

    def with_states(self, states: list[str]) -> Self:
        """The same line on an axis of these states, which include its own."""
        places = {float(place): float(states.index(state)) for place, state in enumerate(self.states)}
        return self._replace(points=[(time, places.get(value, value)) for time, value in self.points])
