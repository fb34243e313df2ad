"""Reads beside long jobs. Each job is held still meanwhile, so a read that waits for it never returns."""

import contextlib
import itertools
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import mqttstash as ms
from support import EVERYTHING
from support.held_writer import writer_held
from support.processes import output, python, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs named pipes and a preloaded library")

LARGE = 200_000
ROWS = "SELECT 'n/' || range % 10 AS topic, range::VARCHAR AS payload FROM range(?)"


def tables(path, prefix):
    with duckdb.connect(path, read_only=True) as plain:
        return [name for (name,) in plain.sql("SHOW TABLES").fetchall() if name.startswith(prefix)]


@contextlib.contextmanager
def importing(stash, folder, count):
    """Yields the open end of the import's input, which has had `count` messages, and its future."""
    os.mkfifo(name := folder / "pipe")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(stash.import_file, name, "jsonl", progress=False)
        with name.open("w") as pipe:
            pipe.writelines(json.dumps({"topic": "old", "payload": str(n)}) + "\n" for n in range(count))
            pipe.flush()
            yield pipe, job


def count_elsewhere(path, stash):
    return int(output(python("print(len(ms.Store(sys.argv[1], read_only=True)[sys.argv[2]]))", path, stash)))


@pytest.mark.parametrize("count", [20_000, LARGE])
def test_reads_see_what_arrives_during_an_import_and_followers_skip_nothing(
    file_store, path, tmp_path, count
):
    stash, limited = file_store.stash("all"), file_store.stash("limited", max_messages=2)
    with ms.Broker(store=file_store, rules=EVERYTHING) as broker, ms.Client(broker.url) as client:
        client.publish("live", "before", qos=1)
        follow = iter(stash.follow())
        with importing(stash, tmp_path, count) as (_, job):
            client.publish("live", "during", qos=1)
            assert stash.read()["payload"] == [b"before", b"during"]
            assert [next(follow).seq for _ in range(2)] == [1, 2]
            limited.append([("a", "1"), ("a", "2"), ("a", "3")])
            assert limited.read()["seq"] == [2, 3]
            assert count_elsewhere(path, "all") == 2
            file_store.backup(tmp_path / "backup.duckdb")
        assert job.result().messages == count
        client.publish("live", "after", qos=1)
    payloads = [b"before", b"during", *(b"%d" % n for n in range(count)), b"after"]
    found = stash.read()
    assert (found["seq"], found["payload"]) == (list(range(1, count + 4)), payloads)
    assert [message.payload for message in itertools.islice(follow, count + 1)] == payloads[2:]
    assert stash.read(latest=True)["seq"] == [count + 2, count + 3]
    with ms.Store(tmp_path / "backup.duckdb") as backup:
        assert backup["all"].read()["payload"] == payloads[:2]


def test_a_large_import_that_fails_leaves_nothing(file_store, path, tmp_path):
    stash = file_store.stash("all")
    with importing(stash, tmp_path, LARGE) as (pipe, job):
        stash.append("live", "1")
        pipe.write("no JSON\n" * 3)
    with pytest.raises(ms.InvalidInput):
        job.result()
    stash.append("live", "2")
    assert stash.read()["seq"] == [1, 2]
    file_store.close()
    assert (tables(path, "_staged_"), len(tables(path, "_messages_"))) == ([], 1)


def test_an_import_does_not_go_into_a_later_stash_of_the_same_name(file_store, tmp_path):
    with importing(file_store.stash("all"), tmp_path, LARGE) as (_, job):
        file_store.drop_stash("all")
        file_store.stash("all")
    with pytest.raises(ms.NotFound, match="dropped"):
        job.result()
    assert len(file_store["all"]) == 0


def test_many_large_imports_make_few_tables_and_keep_every_column(file_store, path):
    stash, block = file_store.stash("all"), file_store.sql(ROWS, [130_000])
    special = {"topic": "special", "payload": os.urandom(300_000), "content_type": "image/png"}
    stash.append(special)
    for _ in range(17):
        stash.append(block)
    [message] = stash.read("special")
    assert {name: getattr(message, name) for name in special} == special
    assert stash.read()["seq"] == list(range(1, 17 * 130_000 + 2))
    wrong = "SELECT count(*) AS n FROM messages WHERE seq > 1 AND decode(payload)::INT != (seq - 2) % 130000"
    assert file_store.sql(wrong)["n"] == [0]
    file_store.close()
    assert len(tables(path, "_messages_")) <= 13


@pytest.mark.parametrize("limit_comes", ["before", "after"])
@pytest.mark.parametrize("keep_latest", [False, True])
def test_a_limit_shows_in_the_next_read_however_much_it_deletes(file_store, limit_comes, keep_latest):
    limits = {"max_messages": 10, "keep_latest": keep_latest}
    stash = file_store.stash("all", **(limits if limit_comes == "before" else {}))
    stash.append("rare", "")
    stash.append(file_store.sql(ROWS, [500_000]))
    file_store.stash("all", **limits)
    assert stash.read()["seq"] == [1] * keep_latest + list(range(499_992, 500_002))


@pytest.mark.timeout(400)
def test_a_kill_at_any_step_of_a_large_import_leaves_all_of_it_or_nothing(tmp_path, with_faults):
    script = """
    import os, threading
    from support import faults
    stash = ms.Store(sys.argv[1]).stash("all")
    os.mkfifo(name := sys.argv[1] + "-pipe")
    def feed():
        with open(name, "w") as pipe:
            pipe.write('{"topic": "old", "payload": ""}\\n' * 200_000)
            pipe.flush()
            stash.append("live", "")
            faults.kill_at(int(sys.argv[2]), sys.argv[1] + "*")
    threading.Thread(target=feed).start()
    stash.import_file(name, "jsonl", progress=False)
    os._exit(0)
    """
    counts = set()
    for step in itertools.count(1, 2):
        done = run(python(script, path := tmp_path / f"{step}.duckdb", step), env=with_faults)
        with ms.Store(path) as store:
            stash = store["all"]
            counts.add(count := len(stash))
            stash.append("later", "")
            assert stash.read()["seq"] == list(range(1, count + 2))
            assert stash.delete(after=10) == max(0, count - 9)
            assert stash.read()["seq"] == list(range(1, min(count + 2, 11)))
        assert tables(path, "_staged_") == []
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL, done.stderr
    assert counts == {1, 200_001}


HELD_JOB = """
from concurrent.futures import ThreadPoolExecutor
from support import EVERYTHING, faults, until
path, job = sys.argv[1:]
store = ms.Store(path)
broker = ms.Broker(store=store, rules=EVERYTHING)
faults.hold("*.compacting/store" if job == "compact" else "*.partial/store")
running = ThreadPoolExecutor().submit(store.compact if job == "compact" else lambda: store.backup(path + ".copy"))
until(faults.is_holding)
print("held", broker.url)
input()
print("own", len(store["all"]))
input()
faults.release()
running.result()
print("done")
input()
"""


@pytest.mark.parametrize("job", ["backup", "compact"])
@pytest.mark.parametrize("is_finished", [True, False])
def test_reads_see_what_arrives_during_a_backup_or_a_compaction(path, spawn, with_faults, job, is_finished):
    with ms.Store(path) as store:
        store.stash("all", max_age="30d").append(store.sql(ROWS, [LARGE]))
    owner = spawn(python(HELD_JOB, path, job), env=with_faults)
    # Enough for several segments of the journal, and for DuckDB to want a checkpoint.
    sent = [os.urandom(100_000) for _ in range(400)]
    with ms.Client(owner.said("held").split()[1]) as client, ms.Store(path) as store:
        stash = store["all"]
        for number, payload in enumerate(sent, 1):
            client.publish("live", payload, qos=1)
            if number % 50 == 0:
                assert len(stash) == LARGE + number
        follow = iter(stash.follow(cursor="mine", after=LARGE))
        assert [next(follow).payload for _ in range(2)] == sent[:2]
        cursors = stash.cursors
        store.stash("new", "Made meanwhile")
        owner.tell()
        assert owner.said("own") == f"own {LARGE + len(sent)}"
        if is_finished:
            owner.tell()
            owner.said("done")
            client.publish("live", "last", qos=1)
            sent.append(b"last")
    owner.end()
    with ms.Store(path) as store:
        assert store["all"].read("live")["payload"] == sent
        assert store["all"].read()["seq"] == list(range(1, LARGE + len(sent) + 1))
        assert (store["all"].cursors, store["new"].description) == (cursors, "Made meanwhile")
    if job == "backup" and is_finished:
        with ms.Store(f"{path}.copy") as copy:
            assert copy["all"].read()["payload"] == [b"%d" % n for n in range(LARGE)]


def test_a_backup_is_whole_though_its_rows_are_deleted_and_others_written_meanwhile(path, with_faults):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    from support import faults, until
    store, digest = ms.Store(sys.argv[1]), "SELECT count(*), bit_xor(hash(seq, payload))::VARCHAR FROM messages"
    def fill(salt):
        rows = "SELECT 'a' AS topic, sha256(range || ?) || sha256(? || range) AS payload FROM range(250000)"
        store.stash("all").append(store.sql(rows, [salt, salt]))
    fill("checkpointed")
    store.compact()
    fill("only in the log")
    expected = list(store.sql(digest))
    # The first 16 MiB are copied before this holds.
    faults.hold("*.partial/store")
    running = ThreadPoolExecutor().submit(store.backup, sys.argv[2])
    until(faults.is_holding)
    store["all"].delete(all=True)
    fill("later")
    until(lambda: len(store.sql("FROM duckdb_tables() WHERE starts_with(table_name, '_messages_')")) == 1)
    fill("last")
    faults.release()
    running.result()
    assert list(ms.Store(sys.argv[2]).sql(digest)) == expected
    """
    output(python(script, path, path.with_name("copy")), env=with_faults)


def test_a_backup_starts_over_if_the_owner_leaves_meanwhile(file_store, path, tmp_path, spawn, with_faults):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    from support import faults, until
    faults.hold("*.partial/store")
    running = ThreadPoolExecutor().submit(ms.Store(sys.argv[1], read_only=True).backup, sys.argv[2])
    until(faults.is_holding)
    print("held")
    input()
    faults.release()
    running.result()
    """
    (stash := file_store.stash("all")).append("first", "")
    backup = spawn(python(script, path, tmp_path / "copy"), env=with_faults)
    backup.said("held")
    stash.append("second", "")
    assert len(stash) == 2
    file_store.close()
    backup.tell()
    assert backup.finish() == 0, backup.lines
    with ms.Store(tmp_path / "copy") as copy:
        assert copy["all"].read()["topic"] == ["first", "second"]


def test_a_store_opens_while_another_is_closing(tmp_path, with_faults):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    from support import faults, until
    slow, pool = ms.Store(sys.argv[1]), ThreadPoolExecutor()
    slow.stash("all").append("a", "")
    faults.hold(sys.argv[1])
    closing = pool.submit(slow.close)
    until(faults.is_holding)
    again = pool.submit(ms.Store, sys.argv[1])
    with ms.Store(sys.argv[2]) as other:
        other.stash("all").append("b", "")
        print(other["all"].read()["topic"])
    faults.release()
    closing.result()
    print(again.result()["all"].read()["topic"])
    """
    assert output(python(script, tmp_path / "a", tmp_path / "b"), env=with_faults).split() == [
        "['b']",
        "['a']",
    ]


@pytest.mark.parametrize("limits", [{}, {"max_age": "1d"}])
def test_every_call_reads_the_journal_while_the_writer_is_held(file_store, path, tmp_path, limits):
    stash, other = file_store.stash("all", **limits), file_store.stash("other")
    stash.append([("oven", '{"c": 1}'), ("door", "shut")])
    with ms.Broker(store=file_store, rules=EVERYTHING) as broker, ms.Client(broker.url) as client:
        client.publish("oven", '{"c": 2}', qos=1)
        assert file_store.sql("SELECT count(*) AS n FROM messages")["n"] == [3]
        with writer_held(other, tmp_path):
            for number in (3, 4):
                client.publish("oven", json.dumps({"c": number}), qos=1)
                assert stash.read()["seq"] == list(range(1, number + 2))
            assert stash.read(latest=True)["payload"] == [b"shut", b'{"c": 4}']
            assert stash.read(newest_first=True, limit=3)["seq"] == [5, 4, 3]
            assert stash.read(where="c > 1", include=[ms.Filter("topic", "regex", "v")])["seq"] == [3, 4, 5]
            assert stash.series("oven", "c")["oven"] == [1, 2, 3, 4]
            assert stash.topics()["count"] == [1, 4]
            assert file_store.sql("SELECT max(payload->>'c') AS c FROM messages")["c"] == ["4"]
            assert (len(file_store["all"]), count_elsewhere(path, "all")) == (5, 5)
        assert stash.read()["seq"] == [1, 2, 3, 4, 5]
