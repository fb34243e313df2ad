"""What `states` and `episodes` mean."""

import operator
from itertools import groupby, pairwise

from oracle import model
from oracle.model import FOREVER, number
from oracle.series_model import Column, present, readings_of, refuse_unusable_times, spans_of

ALL_TIME = range(-FOREVER, FOREVER)
# Each is true if all of its comparisons are.
CONDITIONS = {
    "v > 1": [("v", operator.gt, 1)],
    "v < 1": [("v", operator.lt, 1)],
    "w < 2": [("w", operator.lt, 2)],
    "v > 0 AND w > 0": [("v", operator.gt, 0), ("w", operator.gt, 0)],
}


def columns_of(history, topic, field, where, time, by, across_gaps, max_hold, during=ALL_TIME):
    readings = readings_of(model.selected(history, topic), field, where, None, time, by)
    groups = ({"": []} if by is None else {}) | model.grouped(readings, lambda reading: reading.group)
    return {group: Column(history, own, during, time, across_gaps, max_hold) for group, own in groups.items()}


def states(
    history, now, topic, field, since, until, where, time, by, every, offset, across_gaps, max_hold, tz
):
    """Rows of a time, a group, a state, a duration and a count."""
    model.check_names(history, topic, [where, field, time, by if by == "id" else None])
    during, wider = (range((since or -FOREVER) - extra, until or FOREVER) for extra in (0, 1))
    columns = columns_of(history, topic, field, where, time, by, across_gaps, max_hold, wider)
    sampled = [one.time for column in columns.values() for one in column.samples]
    if time and not sampled:
        refuse_unusable_times(history, topic, wider, where, None)
    # One bucket reaches the present, also from readings that are all ahead of it.
    sampled += [now] * bool(sampled and every in (None, "all") and not until)
    now = present(now, columns.values(), during)
    spans = spans_of(
        every or "all", offset, tz, during, [max(time, during.start) for time in sampled], FOREVER
    )
    rows = []
    for group, column in columns.items():
        held = column.held_within(wider.start, min(now, spans[-1][1])) if spans else []
        runs, start = [], wider.start
        for state, parts in groupby(held, lambda part: model.text(part[0])):
            runs.append((state, start, start := start + sum(duration for _, duration in parts)))
        if by and not column.samples and all(state is None for state, _, _ in runs):
            continue
        for first, end in spans:
            for state in {state for state, _, _ in runs}:
                own = [
                    (max(begin, first, during.start), begin, min(stop, end))
                    for name, begin, stop in runs
                    if name == state
                ]
                duration = sum(max(0, stop - start) for start, _, stop in own)
                count = sum(start == begin < stop for start, begin, stop in own)
                rows += [(first, group, state, duration, count)] if duration else []
    return rows


def truth(condition, values):
    truths = [
        None if number(values[name]) is None else test(number(values[name]), limit)
        for name, test, limit in CONDITIONS[condition]
    ]
    return False if False in truths else None if None in truths else True


def episodes(history, now, topic, since, until, where, clear, hold, time, by, across_gaps, max_hold):
    """Rows of a group, a start and an end, of those that last for some time."""
    names = {name for condition in (where, clear) for name, _, _ in CONDITIONS.get(condition, ())}
    model.check_names(history, topic, [*names, time, by if by == "id" else None])
    by_name = {
        name: columns_of(history, topic, name, None, time, by, across_gaps, max_hold if name == "v" else None)
        for name in names
    }
    during = range(since or -FOREVER, until or FOREVER)
    sampled = [
        one.time
        for all in by_name.values()
        for column in all.values()
        for one in column.samples
        if one.time in during
    ]
    if time and not sampled:
        refuse_unusable_times(history, topic, during, None, None)
    every_column = [column for columns in by_name.values() for column in columns.values()]
    end, rows = min(during.stop, present(now, every_column, during)), []
    for group in {group for columns in by_name.values() for group in columns}:
        own = {name: columns.get(group) for name, columns in by_name.items()}
        edges = sorted({edge for column in own.values() if column for edge in column.edges() if edge < end})
        start, counts = None, False
        for edge, following in pairwise([*edges, end]):
            values = {name: column and column.held_at(edge) for name, column in own.items()}
            holds, clears = truth(where, values), clear and truth(clear, values)
            is_over = holds is not True if clears is None else clears
            if start is not None and (is_over or not (counts or holds)):
                rows += [(group, start, edge)] if counts else []
                start = None
            start = edge if start is None and holds and not is_over else start
            counts = start is not None and (counts or following - start >= (hold or 0))
        rows += [(group, start, None)] if counts else []
    return [row for row in rows if (row[2] or end) > during.start]


def has_readings_at_one_instant(history, topic, time, by):
    """These count in turn, and the model sees only the last."""
    columns = (
        column
        for name in "vw"
        for column in columns_of(history, topic, name, None, time, by, True, None).values()
    )
    return any(len(set(column.times)) < len(column.times) for column in columns)
