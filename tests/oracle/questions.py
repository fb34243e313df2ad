"""Each reading call with its arguments: how to draw it, to ask it, and to check its answer."""

import time as clock

import pytest
from hypothesis import note
from hypothesis import strategies as st

import mqttstash as ms
from oracle import model, series_model
from oracle.model import HOUR, SECOND, micros, moment

MOST_BUCKETS = 300
MOMENTS = ("since", "until", "before", "after", "at")


def mostly(usual, *others):
    return st.sampled_from([usual] * (len(others) + 1) + list(others))


# A time is drawn as a place among the history's own, and a distance from it.
near_an_event = st.tuples(
    st.integers(0, 999), st.sampled_from([0, 0, 1, -1, 2000, 40 * SECOND, -HOUR, 3 * HOUR])
)
bound = st.none() | near_an_event
selection = {
    "topic": mostly("p/#", "p/a", "p/b", ["p/a", "p/c"], None),
    "where": mostly(None, "w > 1", "id = 'a'"),
}
period = {"since": bound, "until": bound}
ARGUMENTS = {
    "read": selection
    | period
    | {"latest": st.booleans(), "newest_first": st.booleans(), "limit": mostly(None, 1, 4)},
    "topics": selection | period,
    "fields": selection | period,
    "diff": selection | {"before": near_an_event, "after": near_an_event, "across_gaps": mostly(False, True)},
    "silent": selection | {"at": near_an_event, "longer_than": mostly(None, 1000, HOUR)},
    "series": selection
    | period
    | {
        "field": mostly("v", "w", "m.x", "value"),
        "each": st.sampled_from([None] * 7 + ["list"]),
        "time": st.sampled_from([None, None, None, "at"]),
        "by": mostly("topic", None, "id"),
        "every": st.sampled_from([None, None, *model.WIDTHS]),
        "agg": st.sampled_from([None, "mean", "min", "max", "first", "last", "sum", "count", "time_mean"]),
        "fill": st.sampled_from(["previous", None, "linear", "previous"]),
        "across_gaps": mostly(False, True),
        "tz": st.sampled_from(["UTC", "Europe/Berlin"]),
    },
}
questions = st.sampled_from([*ARGUMENTS, "series", "series", "series", "diff"]).flatmap(
    lambda call: st.tuples(st.just(call), st.fixed_dictionaries(ARGUMENTS[call]))
)


def now():
    return clock.time_ns() // 1000


def settled(arguments, history):
    """With real times, and without the combinations that are refused whatever the history."""
    events = {row.time for row in history.rows if row.topic != "p/noise"}
    events = sorted(
        events | {edge for gap in history.gaps for edge in (gap.start, gap.end) if edge < model.FOREVER}
    )
    events = events or [now()]
    arguments = dict(arguments)
    for name in MOMENTS:
        if drawn := arguments.get(name):
            arguments[name] = events[drawn[0] % len(events)] + drawn[1]
    for first, second in [("since", "until"), ("before", "after")]:
        if arguments.get(first) and arguments.get(second):
            arguments[first], arguments[second] = sorted([arguments[first], arguments[second]])
    if "limit" in arguments and not arguments["newest_first"]:
        arguments["limit"] = None
    if "agg" in arguments:
        arguments["fill"] = None if arguments["agg"] in ("sum", "count") else arguments["fill"]
        arguments["every"] = arguments["every"] or ("1h" if arguments["agg"] == "time_mean" else None)
    if arguments.get("every"):
        # A payload's own time may be hours from any event.
        margin = 9 * HOUR if arguments["time"] else 0
        start = arguments["since"] or min(events[0] - margin, arguments["until"] or model.FOREVER)
        end = arguments["until"] or max(events[-1] + margin, start)
        narrowest = max(model.WIDTHS[arguments["every"]], (end - start) / MOST_BUCKETS)
        arguments["every"] = next((name for name, width in model.WIDTHS.items() if width >= narrowest), "1d")
    return arguments


def ask(source, call, arguments):
    """The answer in the model's terms, or the name of the error."""
    arguments = {
        name: moment(value) if name in MOMENTS and value else value for name, value in arguments.items()
    }
    if arguments.get("longer_than"):
        arguments["longer_than"] /= SECOND
    try:
        found = getattr(source, call)(**arguments)
    except (ms.InvalidInput, ms.NotFound) as error:
        return type(error).__name__
    shown = {
        "read": ["time", "seq", "topic", "payload"],
        "topics": ["topic", "count", "last_time", "last_payload"],
        "fields": ["field", "count", "last"],
        "diff": ["topic", "field", "before", "after"],
        "silent": ["topic", "last_time", "silent_for"],
        "series": found.column_names,
    }[call]
    is_time = lambda name: name in ("time", "last_time", "silent_for")  # noqa: E731
    columns = {name: list(map(micros, found[name])) if is_time(name) else found[name] for name in shown}
    return columns if call == "series" else list(zip(*columns.values(), strict=True))


def check(ask_source, history, call, arguments, is_in_time_order=False):
    """Returns whether the answer was a result with rows."""
    arguments = settled(arguments, history)
    try:
        return compare(ask_source, history, call, arguments, is_in_time_order)
    except AssertionError:
        for line in [
            *(row for row in history.rows if row.topic != "p/noise"),
            *history.gaps,
            (call, arguments),
        ]:
            note(line)
        raise


def compare(ask_source, history, call, arguments, is_in_time_order):
    began, found, ended = now(), ask_source(call, arguments), now()
    try:
        if call == "series":
            expected = [series_model.series(history, present, **arguments) for present in (began, ended)]
        else:
            expected = getattr(model, call)(history, **arguments)
    except model.Refusal as refusal:
        assert found == refusal.args[0]  # noqa: PT017
        return False
    assert not isinstance(found, str)
    if call == "read":
        expected = [(row.time, row.seq, row.topic, row.payload) for row in expected]
        if is_in_time_order and not arguments["newest_first"]:
            assert [row[0] for row in found] == sorted(row[0] for row in found)
            found, expected = sorted(found), sorted(expected)
    if call != "series":
        assert found == expected
        return bool(found)
    assert list(found) == list(expected[0])
    for name, values in found.items():
        assert len(values) == len(expected[0][name]), name
        # What depends on the very moment of the question is left unchecked.
        stable = [
            place for place in range(len(values)) if expected[0][name][place] == expected[1][name][place]
        ]
        wanted = [expected[0][name][place] for place in stable]
        assert [values[place] for place in stable] == (wanted if name == "time" else pytest.approx(wanted)), (
            name
        )
    return bool(found["time"])
