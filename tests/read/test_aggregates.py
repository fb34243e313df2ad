"""Counters, energy, percentiles and shifts. `tests/oracle` tries them in random histories."""

import random
from datetime import UTC, datetime, timedelta

import numpy
import pytest

import mqttstash as ms
from support.values import add, add_payloads, at, table

HOUR = 3600


def by_hour(stash, *values, topic="a"):
    return add(stash, *((hour * HOUR, topic, value) for hour, value in enumerate(values)))


@pytest.mark.parametrize(
    ("sent", "wraps_at", "expected"),
    [
        ([70, 73, 1, 4], None, [0, 3, 1, 3]),
        ([70, 73, 1], None, [0, 3, 1]),
        ([800, 0, 0, 803, 802.5, 805], None, [0, 0, 0, 3, 0, 2]),
        ([65530, 4, 10], 65536, [0, 10, 6]),
        ([5, None, "error", 9], None, [0, None, None, 4]),
    ],
)
def test_increase(stash, sent, wraps_at, expected):
    rules = {"a": {"value": ms.Field(wraps_at=wraps_at)}}
    assert by_hour(stash, *sent).series("a", every="1h", agg="increase", fields=rules)["a"] == expected


def test_increase_in_a_range_is_that_of_the_whole_even_within_a_long_dip(stash):
    by_hour(stash, 500, 510, *[0] * 60, 515, 2, *[2] * 30, 3)
    whole = stash.series("a", every="1h", agg="increase")["a"]
    assert sum(whole) == 18
    for hour in (1, 2, 30, 62, 63, 64, 94):
        part = stash.series(
            "a", every="all", agg="increase", since=at(hour * HOUR), until=at((hour + 1) * HOUR)
        )
        assert part["a"] == [whole[hour]], hour


def test_joined_topics_each_have_their_own_counter(stash):
    by_hour(by_hour(stash, 1000, 1002), 5, 8, topic="b")
    assert stash.series(by=None, every="all", agg="increase")["value"] == [5]


def test_a_days_increase_and_integral_are_those_of_its_25_hours(stash):
    chance, start, count = random.Random(1), datetime(2025, 10, 25, tzinfo=UTC), 0
    rows = []
    for minute in range(0, 72 * 60, 7):
        count = 0 if minute == 1750 else count + chance.randrange(9)
        rows.append({"time": start + timedelta(minutes=minute), "topic": "a", "payload": str(count)})
    stash.append(rows)
    day = {
        "since": "2025-10-26",
        "until": "2025-10-27",
        "tz": "Europe/Berlin",
        "agg": ["increase", "integral"],
    }
    hours = stash.series("a", every="1h", **day).to_pandas()
    assert len(hours) == 25
    for every in ("1d", "all"):
        assert list(stash.series("a", every=every, **day).to_pandas().iloc[0]) == pytest.approx(
            list(hours.sum())
        )


def test_an_integral_is_value_times_hours_and_says_what_it_left_out(stash):
    add(stash, (0, "a", 400), (2.5 * HOUR, "a", None), (3 * HOUR, "a", 100), (4 * HOUR, "a", 0))
    found = stash.series("a", every="1h", agg=["integral", "coverage"], until=at(4 * HOUR))
    assert table(found)[1:] == [(at(HOUR), 400, 1), (at(2 * HOUR), 200, 0.5), (at(3 * HOUR), 100, 1)]
    assert "'a:integral' was unknown for 12.5% of the time" in repr(found)
    assert table(stash.series("a", every="all", agg="integral")) == [(at(0), 1100)]
    assert "unknown" not in repr(stash.series("a", every="1h", agg="time_mean", until=at(2 * HOUR)))


def test_percentiles_and_std_are_numpys(stash):
    values = [round(random.Random(seed).gauss(1e6, 3), 3) for seed in range(501)]
    row = add_payloads(stash, *values).series(every="all", agg=["median", "p99.9", "p0", "std"], by=None)[0]
    expected = [*numpy.percentile(values, [50, 99.9, 0]), numpy.std(values, ddof=1)]
    assert list(row)[1:] == ["value:median", "value:p99.9", "value:p0", "value:std"]
    assert list(row.values())[1:] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("degrees", "mean"), [([340, 30], 5), ([350, 10], 0), ([90, 270], None), ([200], 200)]
)
def test_circular_mean(stash, degrees, mean):
    assert add_payloads(stash, *degrees).series(every="1h", agg="circular_mean")["shed/a"] == [mean]


def test_a_dicts_entry_names_its_own_aggregate_and_a_fault_counts_once(stash):
    add(stash, (0, "a", {"kw": 2, "c": 7}), (HOUR, "a", {"kw": 0, "c": "n/a"}))
    found = stash.series({"kwh": ("a", "kw", "integral"), "c": ("a", "c")}, every="all", agg=["min", "max"])
    assert (found.column_names, table(found), found.skipped) == (
        ["time", "kwh", "c:min", "c:max"],
        [(at(0), 2, 7, 7)],
        1,
    )


def test_shifts_begin_at_six_on_both_sides_of_a_clock_change(stash):
    stash.append("a", "1", time="2026-03-28T05:00Z")
    found = stash.series(every="8h", offset="6h", tz="Europe/Berlin", until="2026-03-29T15:00")
    assert [time.hour for time in found.to_pandas().index] == [6, 14, 22, 6, 14]
    assert stash.series(every="1d", offset=timedelta(hours=-2), tz="UTC")["time"] == [
        datetime(2026, 3, 27, 22, tzinfo=UTC)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agg": "p101"}, "a percentile such as p95, not 'p101'"),
        ({"agg": []}, "at least one of mean"),
        ({"agg": "integral"}, "needs every"),
        ({"agg": "increase", "fill": "previous"}, "would invent readings"),
        ({"agg": "circular_mean", "fill": "linear"}, "the long way"),
        ({"offset": "6h"}, "needs their width"),
        ({"every": "1h", "offset": "six"}, "'six' is not a duration"),
    ],
)
def test_what_makes_no_sense_is_refused(stash, arguments, message):
    with pytest.raises(ms.InvalidInput, match=message):
        add_payloads(stash, 1).series(**arguments)


def test_a_reading_has_its_row_even_if_the_aggregate_of_it_is_none(stash):
    assert by_hour(stash, 3, 4).series("a", agg="std")["a"] == [None, None]


def test_buckets_are_shown_in_the_zone_that_they_are_aligned_to(stash):
    stash.append("meter", "1", time="2026-07-01T10:00Z")
    days = {"every": "1d", "tz": "Asia/Kolkata"}
    for found in (stash.series("meter", **days), stash.states("meter", until="2026-07-02", **days)):
        assert "times in Asia/Kolkata" in repr(found)
    assert "2026-07-01 00:00:00" in repr(stash.series("meter", **days))
