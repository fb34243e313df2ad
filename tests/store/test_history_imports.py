"""Bringing history along: InfluxDB's exports, tables from spreadsheets, and imports that are repeated."""

from datetime import timedelta

import pytest

import mqttstash as ms
from support.values import add, at

# As `influx_inspect export` wrote it from the files of InfluxDB 1.6.7.
EXPORT = r"""# INFLUXDB EXPORT: 1677-09-21T00:12:43Z - 2262-04-11T23:47:16Z
# DDL
CREATE DATABASE plant WITH NAME autogen
# DML
# CONTEXT-DATABASE:plant
# CONTEXT-RETENTION-POLICY:autogen
# writing tsm data
mqtt_consumer,host=gw\ 1,topic=plant/1/oven celsius=231.5 1772359200000000000
mqtt_consumer,host=gw\ 1,topic=plant/1/oven celsius=232 1772359260000000000
mqtt_consumer,host=gw\ 1,topic=plant/1/oven note="a \"b\"
c" 1772359200000000000
mqtt_consumer,host=gw\ 1,topic=plant/1/oven on=true 1772359260000000000
mqtt_consumer,host=gw\ 1,topic=plant/1/oven parts=3i 1772359200000000000
tank,site=north\,1 level=3.5 1772359200000000000
# writing wal data
"""


@pytest.fixture
def imported(stash, tmp_path):
    def run(text, **options):
        (tmp_path / "history").write_bytes(text.encode())
        stash.import_file(tmp_path / "history", **options)
        return [(row.time, row.topic, row.decoded()) for row in stash.read()]

    return run


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_influx_export_gives_each_point_whole(imported, stash, line_end):
    assert imported(EXPORT.replace("\n", line_end)) == [
        (at(0), "plant/1/oven", {"celsius": 231.5, "note": 'a "b"\nc', "parts": 3, "host": "gw 1"}),
        (at(60), "plant/1/oven", {"celsius": 232, "on": True, "host": "gw 1"}),
        (at(0), "tank/north,1", {"level": 3.5, "site": "north,1"}),
    ]
    assert stash.read()[0].user_properties == [("measurement", "mqtt_consumer")]


def test_line_protocol_in_seconds_and_for_one_topic(imported):
    assert imported("tank,site=n level=1 1772359200\n", topic="a") == [
        (at(0), "a", {"level": 1, "measurement": "tank", "site": "n"})
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [("tank level= 5", "line 2: it is not line protocol"), ('tank a="x', "line 2: a quote is left open")],
)
def test_a_broken_line_is_named_and_adds_nothing(imported, stash, line, message):
    with pytest.raises(ms.InvalidInput, match=message):
        imported(f"tank level=1 1772359200\n{line}\n")
    assert len(stash) == 0


@pytest.mark.parametrize(
    "text",
    [
        "time,Kessel °C,direction,Charge\n2026-03-01 11:00,1081.5,N,0417\n2026-03-01 11:01,82,,\n",
        "\ufeffBericht März;;;\r\n\r\nZeit;Kessel °C;direction;Charge\r\n01.03.2026 11:00:00;1.081,5;N;0417\r\n;;;\r\n01.03.2026 11:01:00;82;;\r\n",
        "Datum\tUhrzeit\tKessel °C\tdirection\tCharge\n01.03.2026\t11:00\t1081,5\tN\t0417\n01.03.2026\t11:01\t82\t\t\n01.03.2026\t11:02\t\t\t\n",
        ',Kessel °C,direction,Charge\n2026-03-01T10:00Z,"1,081.5",N,0417\n2026-03-01T10:01Z,82,,\n',
        "Horodatage, Kessel °C, direction, Charge\n1772359200, 1081.5, N, 0417\n1772359260, 82, , \n",
    ],
)
def test_a_table_with_a_column_for_each_value(imported, text):
    assert imported(text, topic="boiler", tz="Europe/Berlin") == [
        (at(0), "boiler", {"Kessel °C": 1081.5, "direction": "N", "Charge": "0417"}),
        (at(60), "boiler", {"Kessel °C": 82}),
    ]


def test_the_files_other_numbers_tell_what_a_comma_before_three_digits_is(imported):
    assert imported("time;a;b\n2026-03-01T10:00Z;1,234;−0,5\n", topic="t")[0][2] == {"a": 1.234, "b": -0.5}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("time;a\n2026-03-01T10:00Z;1\n", {}, "pass topic='plant/oven'"),
        ("time;a\n2026-03-01T10:00Z;1,234\n", {"topic": "t"}, "line 2: the comma in '1,234'"),
        ("time;a;a\n2026-03-01T10:00Z;1;2\n", {"topic": "t"}, "two columns are named 'a'"),
        ("time;a\n2026-03-01T10:00Z;1\n;2\n", {"topic": "t"}, "line 3: it has values and no time"),
        ("topic,payload\na,1\n", {"skip_existing": True}, "knows a message by its time"),
    ],
)
def test_a_table_in_doubt_is_refused(imported, text, options, message):
    with pytest.raises(ms.InvalidInput, match=message):
        imported(text, **options)


@pytest.mark.parametrize("count", [3, 150_000])
def test_skip_existing_adds_only_what_is_missing(file_store, tmp_path, count):
    whole, file = file_store.stash("whole"), tmp_path / "all.parquet"
    add(
        whole,
        *((number // 2, f"t/{number % 1500}", "x" * 100) for number in range(count)),
        (0, "t/0", "x" * 100),
        (0, "t/0", "y"),
    )
    whole.export(file)
    stash = add(file_store.stash("part"), (0, "t/0", "x" * 100), (1, "t/2", "x" * 100), (0, "other", "y"))
    reports = [stash.import_file(file, skip_existing=True) for _ in range(2)]
    assert [(report.messages, report.existing) for report in reports] == [(count, 2), (0, count + 2)]


def test_skip_existing_knows_what_retention_has_left_in_the_archive(file_store, tmp_path):
    stash = add(file_store.stash("all"), *((number, "a", number) for number in range(5)))
    stash.export(tmp_path / "all.jsonl")
    stash.archive(tmp_path / "archive")
    assert len(file_store.stash("all", max_messages=1)) == 1
    assert stash.import_file(tmp_path / "all.jsonl", skip_existing=True).existing == 5


def test_sql_intervals_are_timedeltas(stash):
    found = add(stash, (0, "a", 1), (90_000, "a", 2)).store.sql(
        "SELECT max(time) - min(time) AS span, NULL::INTERVAL AS none FROM messages"
    )
    assert [dtype.kind for dtype in found.to_pandas().dtypes] == ["m", "m"]
    assert found["span"] == [timedelta(hours=25)]
