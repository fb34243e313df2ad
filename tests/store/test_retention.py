"""Retention beside readers and wrong clocks, and what it leaves to be seen."""

import duckdb
import pytest

import mqttstash as ms
from support import until
from support.processes import output, python

YEAR = 365 * 86_400


def fill(stash, count):
    stash.append(duckdb.sql(f"SELECT 'a' AS topic, range || repeat(' ', 200) AS payload FROM range({count})"))


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_stream_that_retention_overtakes_says_so(store, stash, newest_first):
    fill(stash, 400_000)
    batches = ms.Reader(stash, newest_first=newest_first).batches()
    next(batches)
    assert len(store.stash("all", max_messages=10)) == 10
    with pytest.raises(ms.CursorOvertaken, match=r"overtook this reader: it missed \d+ messages"):
        list(batches)


def test_a_replay_that_retention_overtakes_says_so(store, stash):
    fill(stash, 400_000)

    def trim(message):
        if message.seq == 1:
            len(store.stash("all", max_messages=10))

    with pytest.raises(ms.CursorOvertaken) as raised:
        stash.replay(trim, speed=None)
    assert not raised.value.report.ok


def test_retention_behind_a_stream_does_not_disturb_it(store, stash):
    fill(stash, 400_000)
    batches = ms.Reader(stash).batches()
    first = len(next(batches))
    assert len(store.stash("all", max_messages=400_000 - first)) == 400_000 - first
    assert first + sum(map(len, batches)) == 400_000


def test_each_deletion_shows_in_the_events(store):
    stash = store.stash("all", max_messages=3)
    for count in (5, 4):
        stash.append([("a", "")] * count)
        assert len(stash) == 3
    rows = store.sql("SELECT detail, count FROM events WHERE event = 'retention'")
    assert [tuple(row.values()) for row in rows] == [("max_messages of all", 2), ("max_messages of all", 4)]
    assert store.gaps() == []


def test_old_events_are_added_up_and_keep_their_order(path):
    with ms.Store(path) as store:
        ms.Broker(store=store, rules=[ms.Rule("#", stash="all")], name="plant").close()
    with duckdb.connect(path) as plain:
        plain.sql("""INSERT INTO events SELECT '2027-01-01 00:00:00+00'::TIMESTAMPTZ + to_seconds(range), 'plant', 'dropped', 'why', 2
            FROM range(36000)""")
    with ms.Store(path) as store:
        stash = store.stash("all", max_messages=1)
        for _ in range(2001):
            stash.append("a", "")
            len(stash)
        until(lambda: len(store.sql("FROM events")) < 3000)
        assert store.sql("SELECT count FROM events WHERE event = 'dropped' LIMIT 9")["count"] == [7200] * 9
        totals = store.sql(
            "SELECT sum(count)::INT AS n FROM events WHERE count > 0 GROUP BY event ORDER BY event"
        )
        assert (totals["n"], [gap.cause for gap in store.gaps()]) == ([72_000, 2000], ["closed"])


@pytest.mark.parametrize("step", [YEAR, -YEAR])
@pytest.mark.parametrize("when", ["running", "starting"])
def test_a_step_of_the_clock_deletes_nothing(path, with_faults, step, when):
    script = """
        from support import faults
        def record(store, topic):
            with ms.Broker(store=store, rules=[ms.Rule("#", stash="all")], name="plant") as broker:
                ms.Client(broker.url).publish(topic, qos=1)
            print(*store["all"].read()["topic"], sep=",")

        store = ms.Store(sys.argv[1])
        store.stash("all", max_age="30d")
        record(store, "before")
        if sys.argv[3] == "starting":
            store.close()
        faults.step_clock(int(sys.argv[2]))
        store = ms.Store(sys.argv[1])
        record(store, "during")
        faults.step_clock(0)
        record(store, "after")
        print(all(gap.end is None or gap.start <= gap.end for gap in store.gaps()), len(store.gaps()))
    """
    printed = output(python(script, path, step, when), env=with_faults).splitlines()
    assert printed == ["before", "before,during", "before,during,after", "True 3"]


def test_time_that_really_passes_is_believed(path, with_faults):
    with ms.Store(path) as store:
        store.stash("all", max_age="30d").append("a", "")
    script = """
        from support import faults
        faults.step_clock(int(sys.argv[2]))
        with ms.Store(sys.argv[1]) as store:
            store.stash("log").append("a", "")
            print(len(store["all"]))
    """
    runs = [output(python(script, path, step), env=with_faults) for step in (YEAR, YEAR + 3700)]
    assert runs == ["1\n", "0\n"]


def test_ten_million_rows_are_deleted(file_store):
    for name in ("all", "limited"):
        file_store.stash(name).append(duckdb.sql("SELECT 'a' AS topic, '' AS payload FROM range(10000000)"))
    assert file_store["all"].delete(all=True) == 10_000_000
    assert file_store.stash("limited", max_messages=2).read()["seq"] == [9_999_999, 10_000_000]
    assert len(file_store.sql("FROM messages")) == 2


@pytest.mark.parametrize("limit", [{"max_age": "1h"}, {"max_messages": 2}, {"max_bytes": 10}])
def test_keep_latest_spares_each_topics_newest_message(file_store, limit):
    stash, old = file_store.stash("all", keep_latest=True, **limit), "2020-01-01T00:00:00Z"
    stash.append(
        [{"topic": topic, "payload": "1", "time": old} for topic in ("valve", "valve", "pump", "temp")]
    )
    stash.append({"topic": "valve", "payload": "denied", "verdict": "deny", "time": old})
    stash.append([("temp", "2"), ("temp", "3")])
    assert stash.read()["seq"] == [2, 3, 6, 7]
    assert [message.seq for message in stash.follow(timeout=0)] == [2, 3, 6, 7]
    assert [row.count for row in stash.topics()] == [1, 2, 1]
    stash.append("pump", "2")
    assert (3 in stash.read()["seq"], stash.read(latest=True)["seq"]) == (False, [2, 7, 8])
    assert 2 not in file_store.stash("all", keep_latest=False).read()["seq"]
