import json
import random
import re
from datetime import UTC, datetime, timedelta

import pandas
import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.values import add, add_payloads, at, millis, table


def test_columns(stash):
    add(
        stash,
        (0, "p/1/oven", {"t": 1, "h": 5}),
        (1, "p/2/oven", {"t": 2}),
        (1, "p/2/door", "open"),
        (1, "p/1/oven", {"t": 4}),
    )
    assert table(stash.series("p/+/oven", "t")) == [(at(0), 1, None), (at(1), 4, 2)]
    assert stash.series("p/#", ["t", "h"]).column_names == ["time", "p/1/oven:t", "p/1/oven:h", "p/2/oven:t"]
    assert stash.series("p/#", "t", levels="_/line", by="line").column_names == ["time", "1", "2"]
    named = stash.series({"oven": ("p/+/oven", "t"), "door": ("p/2/door", "value"), "none": ("q", "t")})
    assert (named.column_names, table(named)) == (
        ["time", "oven", "door", "none"],
        [(at(0), 1, None, None), (at(1), 3, "open", None)],
    )
    frame = named.to_pandas()
    assert (list(frame.index), list(named.to_polars().columns)) == ([at(0), at(1)], named.column_names)
    assert table(stash.series("other/#", "t", every="1s")) == []


def test_readings_with_their_own_time(stash):
    stamps = [
        millis(1) // 1000,
        millis(2),
        millis(3) * 1000,
        millis(4) * 10**6,
        "2026-03-01T11:00:05+01:00",
        "2026-03-01 11:00:06",
        millis(500),
        "never",
    ]
    add(
        stash,
        (
            9000,
            "gateway",
            {
                "values": [
                    {"id": "pump.rpm", "v": number, "t": stamp} for number, stamp in enumerate(stamps, 1)
                ]
            },
        ),
    )
    found = stash.series(
        "#", "v", each="values", by="id", time="t", since=at(2), until=at(100), tz="Europe/Berlin"
    )
    assert (found.column_names, table(found)) == (
        ["time", "pump.rpm"],
        [(at(number), number) for number in range(2, 7)],
    )
    assert stash.series("#", "v", each="values", time="t").skipped == 1


@pytest.fixture(params=["2026-03-28", "2026-10-24"])
def readings(request, stash):
    """Three days around a clock change, with silences. A fifth of them arrive up to a day late."""
    chance, start = random.Random(1), datetime.fromisoformat(request.param).replace(tzinfo=UTC)
    seconds = [second for second in chance.sample(range(3 * 86400), 1500) if second // 20000 % 4 != 2]
    rows = [
        (start + timedelta(seconds=second), chance.choice("ab"), chance.randrange(-50, 50) / 4)
        for second in seconds
    ]
    sent = [
        {
            "time": time + timedelta(hours=chance.choice([0, 0, 0, 0, chance.uniform(0, 24)])),
            "topic": topic,
            "payload": json.dumps({"v": value, "at": time.isoformat()}),
        }
        for time, topic, value in rows
    ]
    stash.append(sorted(sent, key=lambda message: message["time"]))
    frame = pandas.DataFrame(rows, columns=["time", "topic", "v"]).pivot(
        index="time", columns="topic", values="v"
    )
    return frame.tz_convert("Europe/Berlin")


def assert_same(found, expected):
    assert list(found.index) == list(expected.index)
    assert found.to_numpy(float) == pytest.approx(expected.to_numpy(float), nan_ok=True)


@pytest.mark.parametrize(
    ("every", "rule"), [("10m", "10min"), ("1h", "1h"), ("1d", "1D"), ("1w", "W-MON"), ("1mo", "MS")]
)
def test_buckets_agree_with_pandas(stash, readings, every, rule):
    def series(**options):
        return stash.series("#", "v", time="at", every=every, tz="Europe/Berlin", **options).to_pandas()

    buckets = readings.resample(rule, closed="left", label="left")
    for agg in ("mean", "min", "max", "first", "last", "count"):
        assert_same(series(agg=agg), buckets.agg(agg))
    assert_same(series(agg="sum"), buckets.sum(min_count=1))
    assert_same(series(fill="previous"), buckets.mean().fillna(buckets.last().ffill()))
    assert_same(series(fill="linear"), buckets.mean().interpolate("time", limit_area="inside"))
    each_second = pandas.date_range(
        readings.index[0],
        buckets.last().index[-1] + pandas.tseries.frequencies.to_offset(rule),
        freq="1s",
        inclusive="left",
    )
    assert_same(
        series(agg="time_mean", fill="previous"),
        readings.reindex(each_second).ffill().resample(rule, closed="left", label="left").mean(),
    )


def test_rows_without_buckets_agree_with_pandas(stash, readings):
    assert_same(stash.series("#", "v", time="at").to_pandas(), readings)
    assert_same(stash.series("#", "v", time="at", fill="previous").to_pandas(), readings.ffill())


def test_hours_follow_the_wall_clock(stash, readings):
    times = stash.series("#", "v", every="6h", tz="Europe/Berlin").to_pandas().index
    assert set(times.hour) == {0, 6, 12, 18}


def test_previous_starts_from_the_last_reading_before_since(stash):
    add(
        stash,
        (-9000, "valve", {"v": 1}),
        (-8000, "valve", {"other": 0}),
        (-10, "pump", {"v": 2}),
        (-20, "pump", {"v": 0}),
        (-5, "mode", {"v": "auto"}),
        (15, "pump", {"v": 4}),
    )
    window = {"every": "10s", "since": at(0), "until": at(30)}
    assert table(stash.series("#", "v", fill="previous", **window)) == [
        (at(0), "auto", 2, 1),
        (at(10), "auto", 4, 1),
        (at(20), "auto", 4, 1),
    ]
    assert stash.series("pump", "v", agg="time_mean", **window)["pump"] == [2, 3, 4]
    assert stash.series("valve", "v", every="1m", since="1h", fill="previous")["valve"] == [1] * 61


def test_nothing_is_filled_across_a_gap_nor_is_it_silence(file_store, mosquitto, tmp_path):
    stash = file_store.stash("all")
    for value in ("1", "2"):
        with ms.Client(
            mosquitto.url, store=file_store, rules=EVERYTHING, persistent=False, name="plant"
        ) as client:
            client.publish("t", value, qos=1)
        closed = datetime.now(UTC)
        until(lambda: datetime.now(UTC) - closed > timedelta(seconds=0.3))  # noqa: B023
    gap = file_store.gaps()[0]
    stash.archive(tmp_path / "archive")
    for source in (stash, ms.Archive(tmp_path / "archive")):
        for fill in ("previous", "linear"):
            rows = source.series("t", every="10ms", fill=fill)
            inside = [row.t for row in rows[1:-1] if gap.start <= row.time < gap.end]
            assert (rows[0].t, rows[-1].t, set(inside)) == (1, 2, {None})
        assert source.silent(at=closed + timedelta(days=1), longer_than="1h")["topic"] == []


def test_too_many_cells_are_refused_with_an_every_that_fits(stash):
    add(stash, *((seconds, f"t/{number}", 1) for seconds in (0, 300 * 86400) for number in range(50)))
    with pytest.raises(ms.InvalidInput, match="more than 25,000,000 cells") as refusal:
        stash.series("#", every="1ms")
    assert re.search(r"every='(\w+)'", str(refusal.value))[1] == "1m"
    assert len(stash.series("t/1", every="1m")) == 300 * 1440 + 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": "0s"}, "from a microsecond"),
        ({"every": "often"}, "not a duration"),
        ({"agg": "mode"}, "agg must be one of"),
        ({"agg": "sum", "fill": "previous"}, "would invent"),
        ({"agg": "time_mean"}, "needs every"),
        ({"limit": 1}, "does not take 'limit'"),
    ],
)
def test_wrong_options(stash, options, cause):
    with pytest.raises(ms.InvalidInput, match=cause):
        add_payloads(stash, 1).series("#", **options)
