"""What counts as a reading, and for how long its value holds. `tests/oracle` tries these rules in random histories."""

import json
from datetime import UTC, datetime, timedelta

import pandas
import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.processes import command, output
from support.values import add, add_payloads, at, millis, table

HOUR = 3600


@pytest.mark.parametrize(
    ("sent", "expected", "skipped"),
    [
        (['"88.25"', "18,5", "1e3", "-61 dBm"], [88.25, 18.5, 1000, -61], 0),
        (["21°C", "22 °C", "23"], [21, 22, 23], 0),
        (["ON", "off", "true", "false"], [1, 0, 1, 0], 0),
        (["5", "6", "7", "error", "unavailable", "null", "1,234", "[1]"], [5, 6, 7], 4),
        (["00817", "0081N", "00819"], [817, 819], 1),
        (["idle", "OFF", "3A", "fault"], ["idle", "OFF", "3A", "fault"], 0),
        (["5208F", "5209A"], ["5208F", "5209A"], 0),
        (["14C", "14"], ["14C", "14"], 0),
        (["2 pumps tripped"], ["2 pumps tripped"], 0),
        (["12345678901234567", '"12345678901234569"'], ["12345678901234567", "12345678901234569"], 0),
    ],
)
def test_what_counts_as_a_number(stash, sent, expected, skipped):
    found = add_payloads(stash, *sent).series("#")
    assert (found["shed/a"], found.skipped) == (expected, skipped)


def test_two_units_are_an_error_in_one_column_only(stash):
    add(stash, (0, "a", "2.5 kW"), (1, "a", "800 W"), (1, "b", "3 bar"))
    with pytest.raises(ms.InvalidInput, match="'a' has readings in both 'kW' and 'W'"):
        stash.series("#", every="1h")
    assert table(stash.series("#", since=at(1))) == [(at(1), 800, 3)]
    assert stash.series("a", where="value LIKE '% kW'")["a"] == [2.5]


def test_text_has_a_first_a_last_and_a_count_but_no_mean(stash):
    add(stash, (0, "mode", "auto"), (1, "mode", "manual"), (1, "speed", 4))
    found = [stash.series("mode", every="1h", agg=agg)["mode"] for agg in (None, "first", "last", "count")]
    assert found == [["manual"], ["auto"], ["manual"], [2]]
    assert table(stash.series("#", every="1h", agg="max")) == [(at(0), "manual", 4)]
    with pytest.raises(ms.InvalidInput, match="agg='mean' needs numbers, and the column 'mode' is text"):
        stash.series("mode", every="1h", agg="mean")


@pytest.mark.parametrize(
    "unknown", [{"m": {"w": None}}, {"m": {"w": "unavailable"}}, {"m": None}, "", "null", "n/a"]
)
def test_an_unknown_ends_a_hold_and_a_message_without_the_field_does_not(stash, unknown):
    add(
        stash,
        (0, "a", {"m": {"w": 450}}),
        (30, "a", {"rssi": -60}),
        (120, "a", unknown),
        (240, "a", {"m": {"w": 5}}),
    )
    assert stash.series("a", "m.w", every="1m", fill="previous")["a"] == [450, 450, None, None, 5]
    assert stash.series("a", "m.w", every="1m", fill="linear")["a"] == [450, None, None, None, 5]
    assert stash.series("a", "m.w", every="1m", fill="previous", where="m.w > 0")["a"] == [
        450,
        450,
        None,
        None,
        5,
    ]
    assert stash.series("a", "m.w", every="1m", fill="previous", since=at(180))["a"] == [None, 5]
    assert ("a", "m.w", "450", None) in table(stash.diff(at(60), at(180)))


def test_a_held_value_counts_in_time_mean_and_with_a_fill_in_min_and_max(stash):
    add(stash, (0, "a", 90), (2.5 * HOUR, "a", 10))

    def hourly(agg, **options):
        return stash.series("a", every="1h", agg=agg, **options)["a"]

    assert hourly("time_mean") == [90, 90, 50]
    assert (hourly("max"), hourly("max", fill="previous")) == ([90, None, 10], [90, 90, 90])
    assert hourly("min", fill="previous") == [90, 90, 10]


def test_nothing_holds_beyond_now(stash):
    stash.append("a", "1")
    found = stash.series("a", every="1h", fill="previous", until=datetime.now(UTC) + timedelta(hours=4))
    assert (found["a"][0], found["a"][-3:]) == (1, [None] * 3)


def test_a_retained_snapshot_that_repeats_the_value_is_no_reading(stash):
    sent = [("1", "live"), ("4", "live"), ("4", "retained"), ("6", "retained"), ("6", "live")]
    stash.append(
        [{"time": at(n), "topic": "rain", "payload": mm, "delivery": how} for n, (mm, how) in enumerate(sent)]
    )
    assert stash.series("rain", every="1h", agg="sum")["rain"] == [17]
    assert stash.series("rain", every="1h", agg="sum", since=at(2))["rain"] == [12]


def test_a_reading_that_is_sent_again_counts_once(stash):
    sent = [(0, 3, 0), (300, 3, 0), (600, 3, 0), (900, 3, 900)]
    add(stash, *((arrival, "rain", {"mm": mm, "at": millis(taken)}) for arrival, mm, taken in sent))
    assert stash.series("rain", "mm", time="at", every="1h", agg="sum")["rain"] == [6]


def test_a_clock_that_is_not_set_is_skipped(stash):
    times = ["1970-01-01T00:00:31Z", millis(60), millis(120), millis(3 * 86400)]
    add(stash, *((60 * n, "a", {"v": n, "at": time}) for n, time in enumerate(times)))
    found = stash.series("a", "v", time="at", every="1h")
    assert (table(found), found.skipped) == ([(at(0), 1.5)], 2)


@pytest.mark.parametrize(
    ("written", "time_format"),
    [(260301100130, "%y%m%d%H%M%S"), ("01/03/2026 10:01:30", "%d/%m/%Y %H:%M:%S"), (millis(90) // 1000, "s")],
)
def test_time_format(file_store, path, written, time_format):
    stash = add(file_store.stash("all"), (100, "a", {"v": 1, "at": written}))
    assert table(stash.series("a", "v", time="at", time_format=time_format, tz="UTC")) == [(at(90), 1)]
    shown = output(command("series", path, "v", "--time", "at", "--time-format", time_format, "--tz", "UTC"))
    assert "10:01:30" in shown
    with pytest.raises(ms.InvalidInput, match=f"'{written}' is .*time_format="):
        stash.series("a", "v", time="at", time_format="ms" if time_format == "s" else None)


def test_a_name_that_is_no_field_is_an_error(stash):
    add(stash, (0, "oven", {"celsius": 180}))
    with pytest.raises(ms.NotFound, match=r"'oven' is a column of the result.*write 'celsius' in its place"):
        stash.series({"oven": ("oven", "celsius")}, where="oven > 100")
    for call in (stash.read, stash.topics, stash.fields, stash.silent, stash.delete):
        with pytest.raises(ms.NotFound, match="has the field 'heat'; there are 'celsius'"):
            call(where="heat > 100")
    with pytest.raises(ms.NotFound, match="has the field 'heat'"):
        stash.read(unpack=["heat"])
    with pytest.raises(ms.NotFound, match="has the field 'heat'"):
        add(stash, (5, "oven", "")).read(where="heat > 100", since=at(1))
    assert len(stash.read("elsewhere", where="heat > 100")) == 0


@pytest.mark.parametrize("tz", ["+02:00", "-03:30"])
def test_a_series_is_labelled_with_a_fixed_offset(stash, tz):
    [start] = add_payloads(stash, 1).series("#", every="1d", tz=tz).to_pandas().index
    assert start.isoformat() == f"2026-03-01T00:00:00{tz}"


def test_diff_keeps_what_a_partial_update_leaves_out(stash):
    add(
        stash,
        (0, "a", {"bar": 2, "pump": "off"}),
        (10, "a", {"rssi": 1}),
        (30, "a", {"pump": "on"}),
        (40, "a", {"rssi": 1}),
    )
    assert table(stash.diff(at(20), at(50))) == [("a", "pump", "off", "on")]


def test_a_burst_is_no_rhythm(stash):
    add(stash, *((n / 10, "dimmer", n) for n in range(4)), *((n * 10, "meter", n) for n in range(6)))
    assert stash.silent(at=at(HOUR))["topic"] == ["meter"]


def test_a_retained_value_holds_again_after_a_restart(file_store, mosquitto, tmp_path):
    stash = file_store.stash("all")
    with ms.Client(mosquitto.url) as publisher:
        publisher.publish("setpoint", "55", qos=0, retain=True)
        for run in range(2):
            with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, name="plant") as recorder:
                until(lambda recorder=recorder: (stats := recorder.stats()).stashed + stats.duplicates)
                publisher.publish(f"run{run}", "1", qos=0)
                last = stash.wait_for(f"run{run}")
    stash.archive(tmp_path / "archive")
    for source in (stash, ms.Archive(tmp_path / "archive")):
        row = source.series("#", fill="previous")[-1]
        assert (row.time, row.setpoint, row.run0) == (last.time, 55, None)
        assert source.series("#", fill="previous", across_gaps=True)[-1].run0 == 1
        first = source.read("run0")[0].time
        assert table(source.diff(first, last.time)) == [
            ("run0", "value", "1", None),
            ("run1", "value", None, "1"),
        ]
        assert source.diff(first, last.time, across_gaps=True)["topic"] == ["run1"]


@pytest.mark.parametrize("time", [None, "at"])
def test_a_backfill_too_large_to_sort_in_memory(stash, time):
    seconds = pandas.RangeIndex(900_000)
    frame = pandas.DataFrame({"time": at(0) + pandas.to_timedelta(seconds, "s"), "v": seconds**2 % 1009})
    frame["topic"] = (seconds % 2).astype(str)
    frame["payload"] = (
        '{"v":' + frame.v.astype(str) + ',"at":' + (seconds + millis(0) // 1000).astype(str) + "}"
    )
    for part in (frame[500_000:], frame[:500_000]):
        stash.append(part[["time", "topic", "payload"]])
    held = frame.pivot(index="time", columns="topic", values="v").ffill()[at(1000) : at(800_000 - 1)]
    found = stash.series("#", "v", time=time, every="1h", agg="time_mean", since=at(1000), until=at(800_000))
    assert found.to_pandas().to_numpy() == pytest.approx(held.resample("1h").mean().to_numpy())


def test_real_traffic_with_a_backfill_agrees_with_pandas(hfp, mosquitto, spawn, path, tmp_path):
    """The second half is recorded by the service, and the first imported afterwards."""
    half, folder = len(hfp) // 2, tmp_path / "archive"
    service = spawn(command("record", path, "--url", mosquitto.url, "--stash", "all"))
    service.said("ready")
    began = datetime.now(UTC)
    with ms.Client(mosquitto.url) as publisher:
        for topic, payload in hfp[half:]:
            publisher.publish(topic, payload, qos=1)
    times = [began - timedelta(milliseconds=10 * (half - number)) for number in range(half)]
    lines = (
        json.dumps({"time": time.isoformat(), "topic": topic, "payload": payload.decode()})
        for time, (topic, payload) in zip(times, hfp, strict=False)
    )
    (tmp_path / "first.jsonl").write_text("\n".join(lines))
    with ms.Store(path) as store:
        stash = store["all"]
        stash.wait_for(after=len(hfp) - half - 1, timeout=60)
        times += stash.read()["time"]
        stash.import_file(tmp_path / "first.jsonl")
        stash.archive(folder)

        sent = pandas.DataFrame(hfp, columns=["topic", "payload"]).assign(time=times)
        values = pandas.json_normalize([json.loads(payload) for _, payload in hfp]).set_index(sent.time)
        speeds = values.assign(topic=list(sent.topic)).dropna(subset="VP.spd")
        by_vehicle = speeds.assign(veh=speeds["VP.veh"].astype(int).astype(str)).groupby("veh")["VP.spd"]
        moments = [times[half // 2], times[-1]]
        before, after = (
            {
                topic: json.loads(payload).get("VP", {}).get("spd")
                for _, topic, payload, time in sent.itertuples()
                if time <= moment
            }
            for moment in moments
        )
        changed = {
            topic: (before.get(topic), speed) for topic, speed in after.items() if before.get(topic) != speed
        }
        for source in (stash, ms.Archive(folder)):
            latest = source.read(latest=True)
            assert dict(zip(latest["topic"], latest["payload"], strict=True)) == dict(
                sent.groupby("topic").payload.last()
            )
            for agg in ("mean", "last"):
                found = source.series(None, "VP.spd", by="VP.veh", every="5s", agg=agg, tz="UTC").to_pandas()
                expected = by_vehicle.resample("5s").agg(agg).unstack("veh").reindex(found.index)
                assert (list(found.columns), found.count().sum()) == (
                    list(expected.columns),
                    expected.count().sum(),
                )
                assert found.to_numpy() == pytest.approx(expected.to_numpy(), nan_ok=True)
            rows = [row for row in source.diff(*moments) if row.field == "VP.spd"]
            assert {
                row.topic: (row.before and float(row.before), row.after and float(row.after)) for row in rows
            } == changed
        assert len(changed) > 100


def test_a_live_message_overrules_an_empty_payload_that_is_dated_ahead(stash):
    stash.append("a", "", time=datetime.now(UTC) + timedelta(hours=1))
    stash.append("a", '{"v": 1}')
    stash.append("a", '{"v": 2}', time=datetime.now(UTC))
    assert table(stash.diff("1h", datetime.now(UTC) + timedelta(hours=2))) == [("a", "v", None, "2")]
