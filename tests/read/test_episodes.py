"""`states` and `episodes`. `tests/oracle` tries them in random histories."""

import asyncio
import json
from datetime import timedelta

import pytest

import mqttstash as ms
from support import EVERYTHING
from support.processes import command, output
from support.values import add, at, table


def by_minute(stash, *values, topic="a"):
    return add(stash, *((minute * 60, topic, value) for minute, value in enumerate(values)))


def minutes(count):
    return timedelta(minutes=count)


def spans(episodes):
    """In minutes."""
    return [tuple(time and (time - at(0)) / minutes(1) for time in (row.start, row.end)) for row in episodes]


def test_states_add_up_to_each_bucket_and_count_where_they_begin(stash):
    add(stash, (0, "a", "run"), (600, "a", "run"), (1200, "a", "jam"), (1500, "a", ""), (1800, "a", "run"))
    assert table(stash.states(until=at(4200))) == [
        (at(0), "a", "run", minutes(60), 2),
        (at(0), "a", "jam", minutes(5), 1),
        (at(0), "a", None, minutes(5), 1),
    ]
    found = asyncio.run(stash.states_async("a", every="10m", since=at(600), until=at(2100)))
    assert [(row.state, row.duration, row.count) for row in found] == [
        ("run", minutes(10), 0),
        ("jam", minutes(5), 1),
        (None, minutes(5), 1),
        ("run", minutes(5), 1),
    ]


def test_numbers_are_states_too_unless_there_are_very_many(stash):
    assert by_minute(stash, 3, 3.0, "off").states("a", until=at(150))["state"] == ["3", "off"]
    with pytest.raises(ms.InvalidInput, match="more than 1,000 different values on 'b'"):
        by_minute(stash, *range(1100), topic="b").states("b")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [(1, 2), (3, 5), (7, None)]),
        ({"clear": "c < 70"}, [(1, 6), (7, None)]),
        ({"clear": ("c < ?", [70]), "hold": "2m"}, [(3, 6), (7, None)]),
        ({"clear": "c < 70", "since": at(330)}, [(1, 6), (7, None)]),
        ({"since": at(120), "until": at(240)}, [(3, None)]),
    ],
)
def test_when_an_episode_begins_and_ends(stash, arguments, expected):
    by_minute(stash, *({"c": value} for value in (60, 81, 79, 85, 82, 75, 65, 90)))
    assert spans(stash.episodes("a", where="c > 80", **arguments)) == expected


def test_an_episodes_columns(stash):
    by_minute(stash, *({"c": value, "mode": "auto"} for value in (81, 85, 60, 90, None, 99)))
    found = stash.episodes(where="c > 80 AND mode = 'auto'", until=at(480))
    assert found.column_names == ["topic", "start", "end", "duration", "ended_by", "c:min", "c:max"]
    assert table(found) == [
        ("a", at(0), at(120), minutes(2), "clear", 81, 85),
        ("a", at(180), at(240), minutes(1), "unknown", 90, 90),
        ("a", at(300), None, minutes(3), None, 99, 99),
    ]
    assert spans(stash.episodes(where="c > 80", until=at(480), longest=2)) == [(5, None), (0, 2)]


def test_a_condition_across_topics_takes_readings_of_one_instant_together(stash):
    by_minute(by_minute(stash, 20, 210, 220, 230, topic="oven"), "open", "shut", "open", "shut", topic="door")
    found = stash.episodes({"c": "oven", "door": ("door", "value")}, where="c > 200 AND door = 'open'")
    assert table(found) == [(at(120), at(180), minutes(1), "clear", 220, 220)]


def test_devices_that_share_a_topic_and_batches_with_their_own_times(stash):
    by_minute(
        stash, *({"id": name, "c": value} for name, value in zip("xyxyx", (9, 0, 8, 1, 2), strict=True))
    )
    found = stash.episodes("a", where="c > 5", by="id")
    assert (found["id"], spans(found)) == (["x"], [(0, 4)])
    add(stash, (600, "b", {"all": [{"t": at(60 * n).isoformat(), "c": c} for n, c in enumerate((1, 9, 2))]}))
    assert spans(stash.episodes("b", where="c > 5", each="all", time="t")) == [(1, 2)]


def test_silences_by_a_limit_and_by_rhythm(stash):
    add(
        stash,
        *((minute * 60, "a", b"\xff") for minute in [*range(10), *range(30, 40)]),
        (0, "b", 1),
        (900, "b", 1),
    )
    assert spans(stash.episodes("a", silent="10m", until=at(3600))) == [(9, 30), (39, None)]
    found = stash.episodes(silent=True, since=at(1200), until=at(2400))
    assert (found["topic"], spans(found), found["ended_by"]) == (["a"], [(9, 30)], ["message"])


def test_our_own_outage_ends_an_episode_and_is_no_silence(stash, mosquitto):
    with ms.Client(mosquitto.url, store=stash.store, rules=EVERYTHING, name="plant") as client:
        client.publish("a", "9")
        stash.wait_for("a")
    assert stash.episodes("a", where="value > 5")["ended_by"] == ["gap"]
    assert stash.episodes("a", where="value > 5", across_gaps=True)["end"] == [None]
    tomorrow = {"until": stash.read()[0].time + timedelta(days=1)}
    recorded = stash.store.gaps()[-1].start - stash.read()[0].time
    assert not stash.episodes("a", silent=recorded, **tomorrow)
    assert stash.episodes("a", silent=recorded, across_gaps=True, **tomorrow)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs where="),
        ({"where": "qos = 1"}, "a column of single messages"),
        ({"where": "valeu > 1"}, "did you mean 'value'"),
        ({"topic": {"c": "a"}, "where": "d > 1"}, "names 'd', and the dict has only 'c'"),
        ({"silent": True, "hold": 5}, "neither a dict, clear nor hold"),
    ],
)
def test_what_makes_no_sense_is_refused(stash, arguments, message):
    with pytest.raises((ms.InvalidInput, ms.NotFound), match=message):
        by_minute(stash, 1).episodes(**arguments)


def test_the_commands(path):
    with ms.Store(path) as store:
        by_minute(by_minute(store.stash("all"), 1, 9, 12, 3), "open", "open", "shut", topic="door")

    def rows(*arguments):
        return [json.loads(line) for line in output(command(*arguments, "-f", "jsonl")).splitlines()]

    assert rows("series", path, "-t", "a", "--every", "all", "--agg", "max,increase")[0]["a:increase"] == 14
    assert [
        row["duration"] for row in rows("states", path, "-t", "door", "--until", at(150).isoformat())
    ] == [120, 30]
    assert [row["duration"] for row in rows("episodes", path, "-t", "a", "-w", "value > 5")] == [120]
    across = rows("episodes", path, "--name", "c=a:value", "--name", "d=door", "-w", "c > 5 AND d = 'open'")
    assert [row["c:max"] for row in across] == [9]
    assert len(rows("episodes", path, "--silent", "2m")) == 2


@pytest.mark.parametrize("where", ["v > 85 AND w > 1", "w > 1 AND v > 85"])
def test_the_order_of_fields_does_not_matter_when_messages_share_an_instant(stash, where):
    stash.append("a", '{"v": 90, "w": 40}', time="2026-01-01T00:00:00Z")
    stash.append("a", '{"w": 72}', time="2026-01-01T00:00:10Z")
    stash.append("a", '{"v": 20, "w": 99}', time="2026-01-01T00:00:10Z")
    found = stash.episodes("a", where=where)
    assert (found["w:max"], found["v:min"], found["ended_by"]) == ([72], [90], ["clear"])
