"""Selections, and what they return."""

import json
import pickle
import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import pandas
import polars
import pyarrow
import pytest

import mqttstash as ms
from support import PROPERTIES

BERLIN = "Europe/Berlin"


@pytest.mark.parametrize("filled", [[], ["user_properties"], ["source_port", *PROPERTIES]])
def test_large_reads_equal_plain_duckdb(path, filled):
    """Over several row groups, which threads read at once, with more or fewer columns that hold nothing."""
    chance, count, values = random.Random(1), 260_000, PROPERTIES | {"source_port": 1883}
    topics = chance.choices(["rare", "some", "a/common/topic"], [1, 50, 500], k=count)
    plain = pyarrow.table({"topic": topics, "payload": [b"%d" % n * (n % 5) for n in range(count)]})
    with ms.Store(path) as store:
        stash = store.stash("a name of some length")
        stash.append(plain)
        store.stash("other").append(plain[:5000])
        assert stash.read("rare")[-1].user_properties is None
        stash.append(
            {
                "topic": topic,
                "payload": "",
                **{name: values[name] for name in filled if chance.random() < 0.5},
            }
            for topic in topics[:5000]
        )
        stash.delete(include=("payload", "contains", "777"))
        whole = {topic: stash.read(topic).to_arrow() for topic in ("rare", "some", "#")}
        streamed = pyarrow.concat_tables(batch.to_arrow() for batch in ms.Reader(stash).batches())
    with duckdb.connect(path) as database:
        database.execute("SET TimeZone = 'UTC'")
        for topic, table in [*whole.items(), ("#", streamed)]:
            query = "FROM messages WHERE stash <> 'other' AND $1 IN (topic, '#') ORDER BY seq"
            table.validate(full=True)
            assert table == database.sql(query, params=[topic]).to_arrow_table()
    assert [name for name in values if streamed[name].null_count < len(streamed)] == sorted(
        filled, key=list(values).index
    )


def test_each_library_takes_a_result_more_than_once(stash):
    stash.append([("a", b"\xff"), ("b", b"")] * 3000)
    result = stash.read()
    payloads = [b"\xff", b""] * 3000
    for table in (pyarrow.table(result), result.to_arrow(), result.to_polars().to_arrow()):
        assert table["payload"].to_pylist() == payloads
    for frame in (result.to_pandas(), pandas.DataFrame(result), polars.DataFrame(result)):
        assert list(frame["payload"]) == payloads
    assert duckdb.sql("SELECT count(*), max(seq) FROM result").fetchall() == [(6000, 6000)]
    assert str(pyarrow.table(stash.read("none")).schema.field("time").type) == "timestamp[us, tz=UTC]"


def test_indexing(stash):
    stash.append([("a", json.dumps({"n": number})) for number in range(5000)])
    result = stash.read()
    assert (result[-1].json(), result[2048].text, result[2047:2050]["seq"]) == (
        {"n": 4999},
        '{"n": 2048}',
        [2048, 2049, 2050],
    )
    assert result[::-2000]["seq"] == [5000, 3000, 1000]
    assert pickle.loads(pickle.dumps(result[0])) == result[0]
    with pytest.raises(IndexError):
        result[5000]


@pytest.mark.parametrize(
    ("topic", "expected"),
    [(None, ["a", "a/", "a/b", "ab", "$SYS/a"]), ("#", ["a", "a/", "a/b", "ab"]), ("a/#", ["a", "a/", "a/b"]), ("a/+", ["a/", "a/b"]),
     ("+/a", []), (["$SYS/+", "ab"], ["ab", "$SYS/a"]), ([], [])],
)  # fmt: skip
def test_topics_follow_the_specification(stash, topic, expected):
    stash.append([(name, "") for name in ["a", "a/", "a/b", "ab", "$SYS/a"]])
    assert stash.read(topic)["topic"] == expected


def test_a_dynamic_topic_overrides_the_saved_one(stash):
    stash.append([("a", ""), ("b", "")])
    reader = ms.Reader(stash, "a")
    assert (reader.run("b")["topic"], reader.run()["topic"]) == (["b"], ["a"])


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("31.12.2026 23:59:59:999", "2026-12-31T22:59:59.999400Z"),
        ("[01.01.2027 00:00:00:000]", "2026-12-31T23:00:00Z"),
        ("29.03.2026 01:59:59:999", "2026-03-29T00:59:59.999Z"),
        ("29.03.2026 03:00:00:000", "2026-03-29T01:00:00Z"),
        ("25.10.2026 01:59:59:999", "2026-10-24T23:59:59.999Z"),
        ("25.10.2026 03:00:00:000", "2026-10-25T02:00:00Z"),
    ],
)
def test_german_timestamps_find_their_message(stash, text, instant):
    moment = datetime.fromisoformat(instant)
    offsets = [timedelta(milliseconds=step) for step in (-3_600_000, -1, 0, 1, 3_600_000)]
    stash.append([{"topic": "a", "payload": "", "time": moment + offset} for offset in offsets])
    for test in [
        ("matches", text),
        ("contains", text.strip("[]")),
        ("matches", moment),
        ("matches", instant),
    ]:
        assert stash.read(include=[("timestamp", *test)], tz=BERLIN)["seq"] == [3]
    assert stash.read(since=text, tz=ZoneInfo(BERLIN))["seq"] == [3, 4, 5]


def test_ranges(stash):
    now = datetime.now(UTC)
    times = [datetime(2020, 1, 1, tzinfo=UTC), now - timedelta(hours=1), now]
    stash.append([{"topic": "a", "payload": "", "time": time} for time in times])
    assert stash.read(since="15m")["seq"] == stash.read(since=timedelta(minutes=15))["seq"] == [3]
    assert stash.read(since=date(2020, 1, 1), until=now, tz=UTC)["seq"] == [1, 2]
    assert stash.read(until="2020-01-01", tz="UTC")["seq"] == []


@pytest.mark.parametrize("value", ["%", "_", "'", "\\", ".*", "'); DROP TABLE messages; --", "$1", "?"])
def test_awkward_values_are_plain_text(store, value):
    stash = store.stash(value)
    stash.append([(f"x/{value}", value), ("x/other", "other"), ("x/binary", b"\xff\0")])
    for filter in [
        ("payload", "contains", value),
        ("payload", "matches", value),
        ("topic", "contains", value),
        ("topic", "matches", f"x/{value}"),
    ]:
        assert stash.read(include=filter)["seq"] == [1]
    assert stash.read(f"x/{value}")["stash"] == stash.read(f"+/{value}/#")["stash"] == [value]


def test_binary_filters(stash):
    stash.append([("a", b"\xff\xd8 alarm \0"), ("b", "ÿ")])
    for filter in [
        ("payload", "contains", b"\xff"),
        ("payload", "regex", b"^\xff.+m"),
        ("Payload", "REGEX", "al.rm"),
    ]:
        assert stash.read(include=[filter])["topic"] == ["a"]


def test_latest_comes_before_the_filters_and_skips_what_was_denied(stash):
    stash.append(
        {"topic": topic, "payload": payload, "time": f"2026-01-01T0{hour}:00Z", **more}
        for hour, (topic, payload, more) in enumerate(
            [
                ("a", "1", {"direction": "published"}),
                ("b", "1", {"direction": "published"}),
                ("a", "2", {}),
                ("b", "9", {"verdict": "deny"}),
            ]
        )
    )
    assert stash.read(latest=True)["seq"] == [2, 3]
    assert stash.read(latest=True, include=[("direction", "matches", "PUBLISHED")])["topic"] == ["b"]
    assert stash.read(latest=True, until="2026-01-01T02:00Z")["seq"] == [1, 2]
    assert (stash.read(latest=True, verdict="any")["seq"], len(stash.read())) == ([3, 4], 4)


def test_on_empty(stash):
    assert [stash.read(on_empty=verb).status for verb in ("abort", "ignore")] == ["no_data", "ok"]
    with pytest.raises(ms.NoData, match="'a/b'"):
        stash.read("a/b", on_empty="error")


def test_unpack_and_levels(stash):
    payloads = [
        '{"t": 1, "a": {"b": true}, "topic": "x", "id": 12345678901234567890}',
        '{"t": 2.5, "l": [1]}',
        "7",
        b"\xff",
        "",
    ]
    stash.append([("p/1/oven", payload) for payload in payloads[:-1]] + [("p", "")])
    table = stash.read(unpack=True, levels="_/line/qos").to_arrow()
    assert table.select(range(22, table.num_columns)).to_pydict() == {
        "line": ["1"] * 4 + [None],
        "level.qos": ["oven"] * 4 + [None],
        "t": [1.0, 2.5, None, None, None],
        "a.b": [True, None, None, None, None],
        "payload.topic": ["x", None, None, None, None],
        "id": ["12345678901234567890", None, None, None, None],
        "l": [None, [1], None, None, None],
        "value": [None, None, 7, None, None],
    }


def test_unpack_has_limits(stash):
    stash.append("deep", '{"a":' * 100_000 + "1" + "}" * 100_000)
    assert len(stash.read(unpack=True).column_names) == 23
    stash.append("wide", json.dumps(dict.fromkeys(range(3000), 1)))
    with pytest.raises(ms.InvalidInput, match="2000"):
        stash.read(unpack=True)


@pytest.mark.parametrize(
    "selection", [{}, {"newest_first": True}, {"limit": 250_001}, {"topic": "t/1"}, {"latest": True}]
)
def test_batches_stream_the_same_rows(file_store, selection):
    stash = file_store.stash("all")
    stash.append(
        duckdb.sql(
            "SELECT 't/' || range % 3 AS topic, repeat('x', 100) || range AS payload FROM range(300000)"
        )
    )
    batches = list(ms.Reader(stash, **selection).batches())
    assert [seq for batch in batches for seq in batch["seq"]] == stash.read(**selection)["seq"]
    assert len(batches) > 1 or "latest" in selection


def test_streamed_batches_share_their_unpacked_columns(stash):
    stash.append([("a", '{"early": 1}')] * 70_000 + [("a", '{"late": 1}')])
    assert {tuple(batch.column_names[22:]) for batch in ms.Reader(stash, unpack=True).batches()} == {
        ("early", "late")
    }


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda _: ms.Filter("payload", "regex", "(a"), r"'\(a'"),
        (lambda _: ms.Filter("colour", "matches", "x"), "colour"),
        (lambda _: ms.Filter("topic", "like", "x"), "like"),
        (lambda _: ms.Filter("qos", "matches", 3), "3"),
        (lambda _: ms.Filter("qos", "matches", "3"), "3"),
        (lambda _: ms.Filter("direction", "matches", "up"), "up"),
        (lambda _: ms.Filter("timestamp", "matches", "31.02.2026 00:00:00:000"), "31.02.2026"),
        (lambda _: ms.Rule("a/#/b"), "a/#/b"),
        (lambda _: ms.Rule("a+"), r"a\+"),
        (lambda _: ms.Rule("a", action="drop"), "drop"),
        (lambda _: ms.Rule("a", source_ip="10.0.0.0/33"), "10.0.0.0/33"),
        (lambda _: ms.Client("127.0.0.1:1", rules=[ms.Rule("a", client_id="x")]), "only a Broker"),
        (lambda _: ms.Client("127.0.0.1:1", rules=[ms.Rule("a", stash="x")]), "store="),
        (lambda stash: ms.Reader(stash, "a/#/b"), "a/#/b"),
        (lambda stash: ms.Reader(stash, since="03/04/2026"), "03/04/2026.* ambiguous"),
        (lambda stash: ms.Reader(stash, since="25.10.2026 02:30", tz=BERLIN), "twice"),
        (lambda stash: ms.Reader(stash, until="29.03.2026 02:30", tz=BERLIN), "skips"),
        (lambda stash: ms.Reader(stash, tz="Mars/Olympus"), "Mars"),
        (lambda stash: ms.Reader(stash, limit=-1), "-1"),
        (lambda stash: ms.Reader(stash, include="alarm"), "alarm"),
        (lambda stash: ms.Reader(stash, on_empty="skip"), "skip"),
    ],
)
def test_bad_input_raises_at_once_and_names_the_value(stash, make, named):
    with pytest.raises(ms.InvalidInput, match=named):
        make(stash)
