"""Which message is the newest: a live one whatever the clock says, and any other by its own time."""

import json
import random
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

import mqttstash as ms
from support.processes import command, output, python

RECORD_HISTORY = """
    import json, time
    from datetime import UTC, datetime
    from support import faults

    store, start = ms.Store(sys.argv[1]), int(time.time()) // 86_400 * 86_400
    stash = store.stash("all")
    client = ms.Client(ms.Broker(store=store, rules=[ms.Rule("#", stash=stash)]).url)
    for number, (kind, topic, hours) in enumerate(json.loads(sys.argv[2])):
        payload = {"live": kind != "own", "n": number}
        if kind == "own":
            own = datetime.fromtimestamp(start + hours * 3600, UTC)
            stash.append([{"topic": topic, "payload": json.dumps(payload), "time": own}])
        elif kind == "append":
            stash.append(topic, json.dumps(payload))
        elif kind == "publish":
            client.publish(topic, payload, qos=1)
        elif kind == "clock":
            faults.step_clock(hours * 3600)
        else:
            stash.archive(sys.argv[3])
    stash.archive(sys.argv[3])
    print("ready")
    time.sleep(200)
"""
TOPICS = ["a/1", "a/2", "b/1", "b/2"]


def history(seed):
    chance = random.Random(seed)
    kinds = chance.choices(["own", "append", "publish", "clock", "archive"], [8, 2, 3, 2, 1], k=70)
    return [(kind, chance.choice(TOPICS), chance.randrange(-4, 5) * 11) for kind in kinds]


def stacked(messages):
    """One recorder's messages, the newest first."""
    stack = []
    for message in sorted(messages, key=lambda message: message.seq):
        is_live = json.loads(message.payload)["live"]
        below = (place for place, other in enumerate(stack) if is_live or other.time <= message.time)
        stack.insert(next(below, len(stack)), message)
    return stack


def newest_first(recorders, keeps=lambda message: True):
    stacks, merged = [stacked(filter(keeps, messages)) for messages in recorders], []
    while stacks := [stack for stack in stacks if stack]:
        merged.append(max(stacks, key=lambda stack: (stack[0].time, stack[0].seq)).pop(0))
    return merged


def latest(recorders, keeps=lambda message: True):
    stacks = [newest_first(recorders, lambda one, t=topic: one.topic == t and keeps(one)) for topic in TOPICS]
    return [stack[0] for stack in stacks if stack]


def ids(messages):
    return [(message.time, message.seq, message.topic) for message in messages]


def check(source, recorders):
    times = sorted(message.time for messages in recorders for message in messages)
    since, until = times[len(times) // 4], times[-len(times) // 4]
    for selection, keeps in [
        ({}, lambda message: True),
        ({"topic": "a/#"}, lambda message: message.topic.startswith("a/")),
        ({"since": since}, lambda message: message.time >= since),
        ({"until": until}, lambda message: message.time < until),
    ]:
        order, newest = ids(newest_first(recorders, keeps)), latest(recorders, keeps)
        assert ids(source.read(newest_first=True, **selection)) == order
        streamed = ms.Reader(source, newest_first=True, **selection).batches()
        assert [one for batch in streamed for one in ids(batch)] == order
        for limit in (1, 7, 1000):
            assert ids(source.read(newest_first=True, limit=limit, **selection)) == order[:limit]
        assert ids(source.read(newest_first=True, limit=7, where="n >= 0", **selection)) == order[:7]
        assert sorted(ids(source.read(latest=True, **selection))) == sorted(ids(newest))
        in_order = newest_first(recorders, lambda message, newest=newest: ids([message])[0] in ids(newest))
        assert ids(source.read(latest=True, newest_first=True, limit=3, **selection)) == ids(in_order)[:3]
        for where in ({}, {"where": "n >= 0"}):
            assert last_of(source.topics(**where, **selection)) == [(one.time, one.payload) for one in newest]
    [folded] = source.topics("a/#", depth=1)
    of_topics = ids(latest(recorders, lambda message: message.topic.startswith("a/")))
    assert (
        folded["last_payload"] == newest_first(recorders, lambda one: ids([one])[0] in of_topics)[0].payload
    )
    few = set(ids(newest_first(recorders)[:9]))
    among_few = latest(recorders, lambda message: ids([message])[0] in few)
    assert last_of(source.topics(newest_first=True, limit=9)) == [
        (one.time, one.payload) for one in among_few
    ]


def last_of(topics):
    return list(zip(topics["last_time"], topics["last_payload"], strict=True))


@pytest.fixture
def record(spawn, with_faults, tmp_path):
    def record(seed):
        path = tmp_path / f"{seed}.duckdb"
        script = python(RECORD_HISTORY, path, json.dumps(history(seed)), tmp_path / "archive")
        (process := spawn(script, env=with_faults)).said("ready")
        return path, process

    return record


@pytest.mark.parametrize("seed", [1, 2])
def test_every_way_to_a_stash_gives_the_order_of_the_definition(record, tmp_path, seed):
    path, recorder = record(seed)
    with ms.Store(path) as store:
        messages = list(store["all"].read())
        assert [message.seq for message in messages] == list(range(1, len(messages) + 1))
        check(store["all"], [messages])
        recorder.end()
        check(store["all"], [messages])
        store.stash("makes it the owner")
        check(store["all"], [messages])
    check(ms.Archive(tmp_path / "archive"), [messages])


def test_an_archive_of_two_recorders(record, tmp_path):
    recorders = []
    for seed in (3, 4):
        with ms.Store(record(seed)[0]) as store:
            recorders.append(list(store["all"].read()))
    check(ms.Archive(tmp_path / "archive"), recorders)


@pytest.mark.parametrize("seed", [5, 6, 7])
def test_keep_latest_spares_the_newest_and_it_stays_the_newest(record, seed):
    path, recorder = record(seed)
    recorder.end()
    with ms.Store(path) as store:
        newest = sorted(ids(latest([list(store["all"].read())])))
        stash = store.stash("all", keep_latest=True, max_messages=1)
        assert sorted(ids(stash.read(latest=True))) == newest
        assert len(stash) <= 2 * len(TOPICS)


def own(topic, payload, days_ago, **others):
    return {"topic": topic, "payload": payload, "time": datetime.now(UTC) - timedelta(days_ago)} | others


def test_retention_does_not_keep_a_backfill_in_place_of_the_newest(file_store):
    stash = file_store.stash("all", keep_latest=True, max_age="1d")
    stash.append([own("oven", "235", 2)])
    assert stash.read()["payload"] == [b"235"]
    stash.append([own("oven", "20", 30), own("oven", "21", 29)])
    assert stash.read()["payload"] == [b"235"]


def test_a_backfill_is_not_what_prime_sends(stash, store):
    stash.append([own("valve", "open", 2, retain=True), own("valve", "closed", 30, retain=True)])
    stash.append("pump", "on")
    target = store.stash("target")
    with ms.Broker(store=store, rules=[ms.Rule("#", stash=target)]) as broker:
        stash.replay(broker.url, since="1d", prime=True, speed=None)
        target.wait_for("pump", after=0)
    assert target.read()["payload"] == [b"open", b"on"]


def test_delete_takes_the_newest_few_that_a_read_gives(stash):
    stash.append([own("a", "new", 1), own("a", "old", 2)])
    assert (stash.delete(newest_first=True, limit=1), stash.read()["payload"]) == (1, [b"old"])


def test_tail_begins_with_what_was_stored_last(file_store, path):
    file_store.stash("all").append([own("a", str(days), days) for days in range(1, 6)])
    lines = output(command("tail", path, "--stash", "all", "-n", 2, "--timeout", 0.1, "--format", "jsonl"))
    assert [json.loads(line)["seq"] for line in lines.splitlines()] == [4, 5]


def test_the_order_holds_across_pages_blocks_and_archive_files(file_store, tmp_path):
    stash = file_store.stash("all")

    def append(count, time=None):
        timed = f", to_timestamp({time}) AS time" if time else ""
        stash.append(
            duckdb.sql(f"SELECT 't/' || range % 1000 AS topic, '' AS payload{timed} FROM range({count})")
        )
        stash.archive(tmp_path / "archive")

    append(70_000)
    append(90_000, "1.7e9 + range * 3")
    append(10)
    append(80_000, "1.7e9 + hash(range) % 300000")
    append(70_000, "1.7e9 - range")
    # No clock was wrong, so time decides.
    order = file_store.sql("SELECT seq, topic FROM messages ORDER BY time DESC, seq DESC")
    seqs = order["seq"]
    rare = [seq for seq, topic in zip(seqs, order["topic"], strict=True) if topic == "t/7"]
    for source in (stash, ms.Archive(tmp_path / "archive")):
        assert source.read(newest_first=True)["seq"] == seqs
        assert [
            seq for batch in ms.Reader(source, newest_first=True).batches() for seq in batch["seq"]
        ] == seqs
        for limit in (5, 71_000):
            assert source.read(newest_first=True, limit=limit)["seq"] == seqs[:limit]
        assert source.read("t/7", newest_first=True, limit=200)["seq"] == rare[:200]
        assert source.read("t/7", latest=True)["seq"] == rare[:1]


def test_large_payloads_with_their_own_times_come_in_small_batches(stash):
    stash.append([own("a", bytes(5_000_000 if days % 2 else 1), days) for days in range(1, 31)])
    batches = list(ms.Reader(stash, newest_first=True).batches())
    assert max(sum(map(len, batch["payload"])) for batch in batches) < 25e6
    assert [seq for batch in batches for seq in batch["seq"]] == list(range(1, 31))


def test_a_stream_that_retention_overtakes_raises(file_store):
    stash = file_store.stash("all")
    stash.append(
        duckdb.sql(
            "SELECT 'a' AS topic, '' AS payload, to_timestamp(1.7e9 + range) AS time FROM range(200000)"
        )
    )
    batches = ms.Reader(stash, newest_first=True).batches()
    next(batches)
    assert len(file_store.stash("all", max_messages=10)) == 10
    with pytest.raises(ms.CursorOvertaken):
        list(batches)


def test_the_order_holds_across_the_numbers_that_a_restore_skips(path, tmp_path):
    folder, backup = tmp_path / "archive", tmp_path / "backup.duckdb"
    with ms.Store(path) as store:
        store.stash("all").append("a", "archived")
        store["all"].archive(folder)
        store["all"].append("a", "backed up")
        store.backup(backup)
    backup.replace(path)
    with ms.Store(path) as store:
        stash = store.stash("all")
        stash.append("a", "restored")
        stash.append([own("a", "backfill", 9)])
        stash.archive(folder)
        stash.append("a", "last")
        stash.archive(folder)
        assert stash.last_seq > 10**9
        expected = [b"last", b"restored", b"backed up", b"archived", b"backfill"]
        for source in (stash, ms.Archive(folder)):
            for limit in (None, 3, 9):
                assert source.read(newest_first=True, limit=limit)["payload"] == expected[:limit]
            assert source.read(latest=True)["payload"] == source.topics()["last_payload"] == expected[:1]
