"""Waiting, following and housekeeping."""

import itertools
import random
import statistics
import threading
from datetime import UTC, datetime, timedelta

import duckdb
import pandas
import polars
import pyarrow
import pytest

import mqttstash as ms
from support import PROPERTIES, pairs, until
from support.processes import python, run


def test_wait_for_finds_a_reply_that_beat_it_but_not_yesterdays(path):
    with ms.Store(path) as store:
        store.stash("all").append("reply", "yesterday")
    with ms.Store(path) as store:
        store["all"].append([{"topic": "reply", "payload": "denied", "verdict": "deny"}, ("reply", "today")])
        assert store["all"].wait_for("reply").text == "today"
        assert store["all"].wait_for("reply", after=0).text == "yesterday"


def test_a_timeout_shows_what_did_arrive(stash):
    stash.append("plant/tmep", "21")
    with pytest.raises(TimeoutError, match=r"(?s)'plant/temp'.*plant/tmep +21"):
        stash.wait_for("plant/temp", timeout=0.05)


def test_closing_the_store_ends_a_wait(store, stash):
    threading.Timer(0.05, store.close).start()
    with pytest.raises(ms.Closed):
        stash.wait_for(timeout=None)


def test_follow_joins_stored_and_live_without_gap_or_repeat(stash, broker, paho):
    sent = [("ab"[number % 2], b"%d" % number) for number in range(4000)]
    stash.append(sent[:1000])
    publisher = threading.Thread(target=paho(broker).publish_all, args=[sent[1000:], 0])
    publisher.start()
    assert pairs(itertools.islice(stash.follow("a"), 2000)) == sent[::2]
    publisher.join()


@pytest.mark.parametrize("owner", ["this process", "the receiver", "nobody"])
def test_a_receiver_that_died_resumes_with_the_message_it_had(path, owner, cleanup):
    script = """
        import os
        stash = ms.Store(sys.argv[1]).stash("all", sys.argv[2] or None)
        for message in stash.follow(cursor="worker"):
            print(message.seq, flush=True)
            if message.seq == int(sys.argv[3]):
                os._exit(1)
    """
    store = cleanup.enter_context(ms.Store(path))
    store.stash("all").append([("a", "")] * 6)
    if owner != "this process":
        store.close()
    runs = [
        run(python(script, path, last if owner == "the receiver" else "", last)).stdout.split()
        for last in (3, 5)
    ]
    assert runs == [["1", "2", "3"], ["3", "4", "5"]]


def test_an_overtaken_cursor_says_how_many_it_missed(store):
    stash = store.stash("all", max_messages=3)
    stash.append([("a", "")] * 2)
    assert len(list(stash.follow(cursor="slow", timeout=0))) == 2
    stash.append([("a", "")] * 8)
    with pytest.raises(ms.CursorOvertaken, match=r"missed 5 messages.*after=2"):
        next(stash.follow(cursor="slow"))
    for start in ({"cursor": "slow", "after": 2}, {"cursor": "new"}):
        assert [message.seq for message in stash.follow(**start, timeout=0)] == [8, 9, 10]
    stash.drop_cursor("new")
    assert stash.cursors == {"slow": 10}


def test_a_new_cursor_on_a_trimmed_stash_resumes(store):
    stash = store.stash("all", max_messages=2)
    stash.append([("a", "")] * 5)
    assert [next(stash.follow(cursor="c", **start)).seq for start in ({}, {}, {"after": 1}, {})] == [4] * 4


def test_topics(stash):
    stash.append(
        {"topic": topic, "payload": payload, "time": f"2026-01-0{day}T00:00Z"}
        for day, (topic, payload) in enumerate([("b", "1"), ("a", "22"), ("b", "333")], 1)
    )
    days = [datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2, 3)]
    assert [list(row.values())[:6] for row in stash.topics()] == [
        ["a", 1, 2, days[1], days[1], b"22"],
        ["b", 2, 4, days[0], days[2], b"333"],
    ]


def test_append_takes_each_form(store, stash):
    stash.append("a", b"\xff", qos=1, retain=True, time=datetime(2026, 1, 1, tzinfo=UTC), **PROPERTIES)
    original = stash.read()
    forms = [
        original,
        original[0],
        [dict(original[0])],
        original.to_arrow(),
        original.to_pandas(),
        original.to_polars(),
    ]
    assert [stash.append(form) for form in forms] == [1] * 6
    assert [dict(row, seq=1) for row in stash.read()] == [dict(original[0])] * 7
    frame = {"Topic": ["x"], "payload": [21.5], "timestamp": [datetime(2026, 1, 1, tzinfo=UTC)]}
    for library in (pandas, polars):
        stash.append(library.DataFrame(frame))
        assert [(row.text, row.time) for row in stash.read("x")][-1] == ("21.5", frame["timestamp"][0])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (("a/#", ""), "invalid topic"),
        ({"topic": "a"}, "no payload"),
        ({"topic": "a", "payload": "", "qos": 3}, "qos"),
        ({"topic": "a", "paylod": ""}, "paylod"),
        (5, "5"),
    ],
)
def test_append_is_all_or_nothing(stash, bad, cause):
    with pytest.raises(ms.InvalidInput, match=f"message 2.*{cause}"):
        stash.append([("a", ""), bad])
    assert (len(stash), stash.last_seq) == (0, 0)


def test_delete_needs_a_selection_and_seq_is_never_reused(path):
    with ms.Store(path) as store:
        stash = store.stash("all")
        for name in ("all", "other"):
            store.stash(name).append([("a", ""), ("b", ""), ("a", "")])
        for nothing in ({}, {"include": []}, {"verdict": "any", "tz": "UTC"}):
            with pytest.raises(ms.InvalidInput, match="all=True"):
                stash.delete(**nothing)
        assert (stash.delete("a"), stash.delete(all=True), len(store["other"])) == (2, 1, 3)
    run(python("import os; ms.Store(sys.argv[1])['all'].append('c', ''); os._exit(1)", path))
    with ms.Store(path) as store:
        store["all"].append("d", "")
        assert store["all"].read()["seq"] == [4, 5]


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ({}, [1, 2, 3, 4]),
        ({"max_messages": 3}, [2, 3, 4]),
        ({"max_bytes": 25}, [3, 4]),
        ({"max_age": "36h"}, [1, 4]),
    ],
)
def test_retention(store, limit, kept):
    messages = [
        {"topic": "a", "payload": "x" * 9, "time": datetime.now(UTC) - timedelta(days=days)}
        for days in (0, 3, 2, 1)
    ]
    store.stash("unlimited").append(messages)
    store.stash("all", **limit).append(messages)
    assert (store["all"].read()["seq"], len(store["unlimited"])) == (kept, 4)


def test_under_retention_the_file_stops_growing(file_store, path):
    stash, sizes = file_store.stash("all", max_messages=100_000), []
    batch = duckdb.sql(
        "SELECT 't/' || range % 100 AS topic, sha256(range::TEXT) AS payload FROM range(50000)"
    ).to_arrow_table()
    for _ in range(40):
        stash.append(batch)
        until(lambda: len(stash) <= 100_000)
        sizes.append(path.stat().st_size)
    # It swings with the moments of its checkpoints. Without reuse it would be three times as large.
    assert statistics.median(sizes[20:]) <= 1.5 * max(sizes[:20])


@pytest.mark.parametrize("beside_another", [False, True])
def test_the_space_of_large_payloads_is_reused_too(path, beside_another):
    image, sizes = random.Random(1).randbytes(500_000), []
    for _ in range(30):
        with ms.Store(path) as store:
            store.stash("images", max_messages=20).append(
                pyarrow.table({"topic": ["a"] * 20, "payload": [image] * 20})
            )
            if beside_another:
                store.stash("for ever").append("b", "")
        sizes.append(path.stat().st_size)
    assert max(sizes) < 100e6


def test_an_age_is_fixed_when_following_begins(stash):
    follow = stash.follow(since="1ms", timeout=0)
    stash.append("a", "x")
    until(lambda: not stash.read(since="1ms"))
    assert [message.text for message in follow] == ["x"]
