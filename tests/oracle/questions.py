"""Each reading call with its arguments: how to draw it, to ask it, and to check its answer."""

import random
import time as clock

import pytest
from hypothesis import strategies as st

import mqttstash as ms
from oracle import model, series_model, states_model
from oracle.model import HOUR, SECOND, micros, moment

MOST_BUCKETS = 300
MOMENTS = ("since", "until", "before", "after", "at")
AS_OF = {"series": series_model.series, "states": states_model.states, "episodes": states_model.episodes}


def mostly(usual, *others):
    return [usual] * (len(others) + 1) + list(others)


# A time is drawn as a place among the history's own, and a distance from it.
near_an_event = [
    (place, distance) for place in range(97) for distance in (0, 0, 1, -1, 2000, 40 * SECOND, -HOUR, 3 * HOUR)
]
bound = [None] * len(near_an_event) + near_an_event
selection = {
    "topic": mostly("p/#", "p/a", "p/b", ["p/a", "p/c"], None),
    "where": mostly(None, None, "w > 1", "id = 'a'"),
}
period = {"since": bound, "until": bound}
readings = {
    "time": [None, None, None, "at"],
    "by": mostly("topic", None, None, "id"),
    "across_gaps": mostly(False, False, True),
    "max_hold": mostly(None, None, 5000, 20 * SECOND, HOUR // 4),
}
buckets = {
    "field": mostly("v", "v", "w", "m.x", "value"),
    "every": [None, None, None, "all", *model.WIDTHS],
    "offset": [None, None, "5h"],
    "tz": ["UTC", "Europe/Berlin"],
}
ARGUMENTS = {
    "read": selection
    | period
    | {"latest": [False, True], "newest_first": [False, True], "limit": mostly(None, 1, 4)},
    "topics": selection | period,
    "fields": selection | period,
    "diff": selection | {"before": near_an_event, "after": near_an_event, "across_gaps": mostly(False, True)},
    "silent": selection | {"at": near_an_event, "longer_than": mostly(None, 1000, HOUR)},
    "series": selection
    | period
    | readings
    | buckets
    | {
        "each": [None] * 9 + ["list"],
        "agg": [
            None,
            "first",
            "last",
            "count",
            "increase",
            "increase",
            *series_model.OF_NUMBERS,
            *series_model.BY_TIME,
        ],
        "fill": ["previous", None, "linear", "previous"],
    },
    "states": selection | period | readings | buckets,
    "episodes": selection
    | period
    | readings
    | {
        "where": ["v > 1", "v > 1", "v > 0 AND w > 0"],
        "clear": [None, None, "v < 1", "w < 2"],
        "hold": [None, None, 15 * SECOND, HOUR // 4],
    },
}


def questions(count):
    """Drawn evenly from a seed. Hypothesis by itself would mostly repeat the plainest."""

    def draw(seed):
        chance = random.Random(seed)
        calls = chance.choices([*ARGUMENTS, *["series"] * 7, "states", "episodes", "diff", "read"], k=count)
        return [
            (call, {name: chance.choice(options) for name, options in ARGUMENTS[call].items()})
            for call in calls
        ]

    # For larger integers it tries the constants of whatever modules are loaded, which differ from run to run.
    return st.tuples(*[st.integers(0, 63)] * 5).map(bytes).map(draw)


def now():
    return clock.time_ns() // 1000


def settled(arguments, history):
    """With real times, and without the combinations that are refused whatever the history."""
    events = {row.time for row in history.rows + history.archived if row.topic != "p/noise"}
    events = sorted(
        events | {edge for gap in history.gaps for edge in (gap.start, gap.end) if edge < model.FOREVER}
    )
    events = events or [now()]
    arguments = dict(arguments)
    for name in MOMENTS:
        if drawn := arguments.get(name):
            time = events[drawn[0] % len(events)] + drawn[1]
            # It must not pass from the future into the past while the question is asked.
            arguments[name] = time + 600 * SECOND * (0 <= time - now() < 600 * SECOND)
    for first, second in [("since", "until"), ("before", "after")]:
        if arguments.get(first) and arguments.get(second):
            arguments[first], arguments[second] = sorted([arguments[first], arguments[second]])
    if "limit" in arguments and not arguments["newest_first"]:
        arguments["limit"] = None
    if agg := arguments.get("agg"):
        is_refused = agg in ("sum", "count", "increase", "std") or (agg, arguments["fill"]) == (
            "circular_mean",
            "linear",
        )
        arguments["fill"] = None if is_refused else arguments["fill"]
        arguments["every"] = arguments["every"] or ("1h" if agg in series_model.BY_TIME else None)
    if arguments.get("every") in (None, "all"):
        arguments |= {"offset": None} if "offset" in arguments else {}
    else:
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
    arguments |= {name: arguments[name] / SECOND for name in ("longer_than", "hold") if arguments.get(name)}
    if max_hold := arguments.pop("max_hold", None):
        arguments["fields"] = {"#": {arguments.get("field", "v"): ms.Field(max_hold=max_hold / SECOND)}}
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
        "states": ["time", arguments.get("by"), "state", "duration", "count"],
        "episodes": [arguments.get("by"), "start", "end"],
    }[call]
    is_time = lambda name: name in ("time", "last_time", "silent_for", "duration", "start", "end")  # noqa: E731
    columns = {name: found[name] if name else [""] * len(found) for name in shown}
    columns |= {
        name: [None if time is None else micros(time) for time in columns[name]]
        for name in filter(is_time, shown)
    }
    return columns if call == "series" else list(zip(*columns.values(), strict=True))


def check(ask_source, history, call, arguments, is_in_time_order=False):
    """Returns whether the answer was a result with rows."""
    arguments = settled(arguments, history)
    try:
        return compare(ask_source, history, call, arguments, is_in_time_order)
    except AssertionError as error:
        for line in [
            *(row for row in history.rows if row.topic != "p/noise"),
            *(("archived", row) for row in history.archived if row.topic != "p/noise"),
            *history.gaps,
            (call, arguments),
        ]:
            error.add_note(repr(line))
        raise


def compare(ask_source, history, call, arguments, is_in_time_order):
    history = history.for_call(
        min((arguments[name] for name in MOMENTS if arguments.get(name)), default=None)
    )
    began, found, ended = now(), ask_source(call, arguments), now()
    try:
        if call in AS_OF:
            expected = AS_OF[call](history, began, **arguments)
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
    if call in ("states", "episodes"):
        timing = [arguments[name] for name in ("topic", "time", "by")]
        if call == "episodes" and states_model.has_readings_at_one_instant(history, *timing):
            return False
        # Without any state, all that there is to show is unknown time from the very moment of the question.
        if call == "states" and not expected:
            found = [row for row in found if row[2] is not None or row[0] < began]
        # What depends on the very moment of the question is left unchecked.
        early, late = set(expected), set(AS_OF[call](history, ended, **arguments))
        assert early & late <= set(found)
        assert min(len(early), len(late)) <= len(found) <= max(len(early), len(late))
        return bool(found)
    if call != "series":
        assert found == expected
        return bool(found)
    assert list(found) == list(expected)
    assert found["time"] == expected["time"]
    for name, values in list(found.items())[1:]:
        if values != pytest.approx(expected[name]):
            # What depends on the very moment of the question is left unchecked.
            later = series_model.series(history, ended, **arguments)[name]
            rows = zip(values, expected[name], later, strict=True)
            assert values == pytest.approx(
                [early if early == late else value for value, early, late in rows]
            ), name
    return bool(found["time"])
