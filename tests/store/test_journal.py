"""What is acknowledged from the journal is kept, whatever happens to the process, the disk or DuckDB."""

import contextlib
import itertools
import os
import shutil
import signal
import stat
import sys
import threading
from datetime import UTC, datetime

import duckdb
import pytest

import mqttstash as ms
from support import EVERYTHING, PROPERTIES, until
from support.files import checksums, import_under_way, segments
from support.held_writer import writer_held
from support.processes import output, python, run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

RECORDING = """
    import errno, os
    def record():
        store = ms.Store(sys.argv[1])
        broker = ms.Broker(store=store, rules=[ms.Rule("#", stash="all")], name="plant")
        return store, ms.Client(broker.url)
"""


def record_and_die(path, count):
    """Each message is a frame of its own, and none has reached DuckDB."""
    script = f"""
    store, client = record()
    for number in range({count}):
        client.publish("n", f"message {{number}}.", qos=1)
    os._exit(0)
    """
    output(python(RECORDING + script, path))


def numbers(stash):
    return [int(message.text[8:-1]) for message in stash.read("n")]


@pytest.mark.timeout(600)
def test_a_kill_before_any_file_operation_loses_nothing_and_doubles_nothing(tmp_path, with_faults):
    script = """
    from support import faults
    faults.kill_at(int(sys.argv[2]), sys.argv[1] + "*")
    store, client = record()
    for number in range(4):
        # The large one ends a segment, so that the read then trims the journal.
        client.publish(f"n/{number}", bytes(17_000_000 if number == 1 else 10), qos=1)
        print(number)
        if number == 2:
            len(store["all"])
    store.close()
    """
    acknowledged = set()
    for step in itertools.count(1):
        (folder := tmp_path / str(step)).mkdir()
        ms.Store(path := folder / "plant.duckdb").stash("all").store.close()
        done = run(python(RECORDING + script, path, step), env=with_faults)
        before, count = checksums(folder), len(done.stdout.split())
        with ms.Store(path, read_only=True) as store:
            rows = store.sql("SELECT seq, topic FROM messages")
        assert checksums(folder) == before
        assert count <= len(rows) <= count + 1
        assert [(row.seq, row.topic) for row in rows] == [(n + 1, f"n/{n}") for n in range(len(rows))]
        with ms.Store(path) as store:
            store["all"].append("later", "")
            assert store.sql("SELECT topic FROM messages")["topic"] == [*rows["topic"], "later"]
        assert list(folder.iterdir()) == [path]
        shutil.rmtree(folder)
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL, done.stderr
        acknowledged.add(count)
    assert acknowledged == {0, 1, 2, 3, 4}


def test_a_reader_sees_the_journal_of_a_killed_owner_through_every_kind_of_read(path):
    with ms.Store(path) as store:
        store.stash("all").append("n", "message -1.")
    record_and_die(path, 3)
    with duckdb.connect(path, read_only=True) as plain:
        assert plain.sql("SELECT count(*) FROM messages").fetchall() == [(1,)]
    with ms.Store(path, read_only=True) as store:
        stash = store["all"]
        assert numbers(stash) == [-1, 0, 1, 2]
        assert (stash.topics()["count"], stash.read(latest=True)["seq"]) == ([4], [4])
        assert [gap.start for gap in store.gaps()] == stash.read(after=3)["time"]
        with pytest.raises(ms.QueryError):
            store.sql("FROM read_text('pyproject.toml')")
        assert [message.seq for message in stash.follow(cursor="mine", timeout=0)] == [1, 2, 3, 4]
        assert (numbers(stash), stash.cursors) == ([-1, 0, 1, 2], {"mine": 4})


@pytest.mark.parametrize("damage", ["torn", "corrupt"])
def test_a_damaged_tail_costs_only_the_last_write(path, caplog, damage):
    record_and_die(path, 5)
    [segment] = segments(path)
    content = segment.read_bytes()
    torn = content[: content.index(b"message 4.")]
    segment.write_bytes(torn if damage == "torn" else content.replace(b"message 4.", b"massage 4."))
    with ms.Store(path) as store:
        store["all"].append("n", "message 9.")
        assert numbers(store["all"]) == [0, 1, 2, 3, 9]
    until(lambda: "the journal's last write" in caplog.text)


def test_damage_in_the_middle_is_reported_with_its_cost_and_what_follows_is_kept(path, caplog):
    record_and_die(path, 6)
    [segment] = segments(path)
    content = bytearray(segment.read_bytes())
    first, last = content.index(b"message 2."), content.index(b"message 3.")
    content[first:last] = bytes(last - first)
    segment.write_bytes(content)
    for read_only in (True, False):
        with ms.Store(path, read_only=read_only) as store:
            if not read_only:
                store.stash("makes it the owner")
            assert numbers(store["all"]) == [0, 1, 4, 5]
            assert store.sql("SELECT count FROM events WHERE event = 'journal_damaged'")["count"] == [2]
            gap = store.gaps()[0]
            assert (gap.cause, [gap.start, gap.end]) == (
                "the journal is damaged",
                store["all"].read()["time"][1:3],
            )
    until(lambda: "the journal is damaged: 2 messages" in caplog.text)


def test_recording_goes_on_while_duckdb_cannot_commit(path, with_faults):
    script = """
    from support import faults
    store, client = record()
    faults.fail(sys.argv[1] + ".wal", errno.EIO)
    client.publish("n", "first", qos=1)
    try:
        len(store["all"])
    except ms.StoreError as error:
        print(error)
    client.publish("n", "second", qos=1)
    faults.fail("", 0)
    print(store["all"].read()["payload"])
    """
    during, after = output(python(RECORDING + script, path), env=with_faults).splitlines()
    assert ("safe in the journal" in during, "Input/output error" in during) == (True, True)
    assert after == "[b'first', b'second']"


def test_recording_goes_on_when_duckdb_must_be_reopened(path, with_faults):
    """A checkpoint that cannot write to the main file is fatal to DuckDB."""
    script = """
    import logging, logging.handlers
    from support import faults
    logging.getLogger("mqttstash").addHandler(logged := logging.handlers.BufferingHandler(10**6))
    store, client = record()
    faults.fail(sys.argv[1], errno.EIO)
    count = 0
    while not any("has reopened" in record.getMessage() for record in logged.buffer):
        client.publish(f"n/{count}", os.urandom(100_000), qos=1)
        count += 1
    faults.fail("", 0)
    print(store.sql("SELECT topic FROM messages")["topic"] == [f"n/{number}" for number in range(count)])
    store.close()
    """
    assert output(python(RECORDING + script, path), env=with_faults) == "True\n"
    assert list(path.parent.iterdir()) == [path]


def test_what_duckdb_has_no_space_for_stays_in_the_journal(path, with_faults):
    script = """
    from support import faults
    store, client = record()
    faults.fail(sys.argv[1] + ".wal", errno.ENOSPC)
    for number in range(3):
        client.publish("n", f"message {number}.", qos=1)
    store.close()
    """
    done = run(python(RECORDING + script, path), env=with_faults)
    assert "StoreError: the newest messages are safe in the journal" in done.stderr
    with ms.Store(path) as store:
        assert numbers(store["all"]) == [0, 1, 2]


def test_acknowledgements_and_followers_do_not_wait_for_duckdb(file_store, spawn, path, tmp_path):
    broker = ms.Broker(store=file_store, rules=EVERYTHING)
    script = "stash = ms.Store(sys.argv[1])['all']; print('open'); print(stash.wait_for('b', after=0).seq)"
    (elsewhere := spawn(python(script, path))).said("open")
    stash, client = file_store["all"], ms.Client(broker.url)
    with writer_held(file_store.stash("other"), tmp_path):
        client.publish("a", b"\xff", qos=1)
        client.publish("b", "x", qos=2, retain=True, **PROPERTIES)
        early = stash.wait_for("b", after=0)
        elsewhere.said("2")
        assert [message.topic for message in stash.follow(timeout=0)] == ["a", "b"]
        with pytest.raises(ms.Timeout):
            stash.wait_for("never", after=0, timeout=0.05)
    assert dict(early) == dict(stash.read()[1])


def test_a_follower_gets_the_seq_that_is_stored_beside_an_import_into_its_stash(file_store, tmp_path):
    client, stash = ms.Client(ms.Broker(store=file_store, rules=EVERYTHING).url), file_store["all"]
    follow = stash.follow(timeout=10)
    client.publish("before", qos=1)
    seen = [next(follow)]
    with import_under_way(stash, tmp_path) as file:
        client.publish("during", qos=1)
        file.write("topic,payload\nimported,x\n")
        follower = threading.Thread(target=lambda: seen.extend(itertools.islice(follow, 2)))
        follower.start()
    follower.join()
    assert [dict(row) for row in seen] == [dict(row) for row in stash.read()]
    assert [row.topic for row in seen] == ["before", "during", "imported"]


@pytest.mark.parametrize(
    "selection",
    [{"topic": "a/+"}, {"topic": ["b", "$x"]}, {"topic": "#", "verdict": "any"}, {"verdict": "deny"}, {"connection": "two"}, {"since": 3}, {"until": 3}],
    ids=str,
)  # fmt: skip
def test_the_journal_and_the_tables_select_alike(store, stash, selection):
    rules = [
        ms.Rule("a/no", stash="all", action="deny"),
        *EVERYTHING,
        ms.Rule("$x", stash="all"),
        ms.Rule("#", stash="copy"),
    ]
    clients = [ms.Client(ms.Broker(store=store, rules=rules, name=name).url) for name in ("one", "two")]
    times = []
    for client, topic in itertools.product(clients, ["a/1", "a/no", "b", "$x", "a/1/2"]):
        times.append(datetime.now(UTC))
        with contextlib.suppress(ms.PublishError):
            client.publish(topic, qos=1)
    selection = {name: times[value] if isinstance(value, int) else value for name, value in selection.items()}
    # It reads all from the journal, as no read has moved it yet.
    first, found = 0, []
    with contextlib.suppress(ms.Timeout):
        while True:
            found.append(first := stash.wait_for(**selection, after=first, timeout=0).seq)
    assert found == stash.read(**{"verdict": "accept"} | selection)["seq"] != []


def test_a_query_that_runs_out_of_memory_does_not_stop_the_recording(file_store, spawn, path):
    client = ms.Client(ms.Broker(store=file_store, rules=EVERYTHING).url)
    file_store.stash("big").append([("a", bytes(1000))] * 3000)
    script = "ms.Store(sys.argv[1]).sql('SELECT list(a.payload) FROM messages a, messages b')"
    reader = spawn(python(script, path))
    for number in itertools.takewhile(lambda _: reader.poll() is None, itertools.count()):
        client.publish("n", f"message {number}.", qos=1, correlation_data=bytes(20_000))
    reader.said("Out of Memory")
    assert numbers(file_store["all"]) == list(range(number + 1))


def test_thousands_of_messages_with_large_properties(path):
    with ms.Store(path) as store:
        client = ms.Client(ms.Broker(store=store, rules=EVERYTHING).url)
        for number in range(5000):
            client.publish("n", f"message {number}.", user_properties={"k": f"{number:60000}"})
        client.flush()
    with ms.Store(path, read_only=True) as store:
        values = [row.user_properties[0][1] for batch in ms.Reader(store["all"]).batches() for row in batch]
    assert list(map(int, values)) == list(range(5000))


def test_a_copy_of_the_main_file_says_since_when_it_is_incomplete(path, tmp_path, caplog):
    with ms.Store(path) as store:
        store.stash("all").append("n", "message 0.")
    started = datetime.now(UTC)
    with ms.Store(path) as store:
        ms.Client(ms.Broker(store=store, rules=EVERYTHING).url).publish("n", "message 1.", qos=1)
        published = store["all"].read()[1].time
        output(["cp", path, tmp_path / "copy.duckdb"])
    with ms.Store(tmp_path / "copy.duckdb") as copy:
        assert numbers(copy["all"]) == [0]
        [since] = copy.sql("SELECT time FROM events WHERE event = 'incomplete'")["time"]
    assert started < since < published
    until(lambda: f"copy.duckdb is incomplete since {since:%Y-%m-%dT%H:%M:%S.%f}" in caplog.text)


@pytest.mark.soak
@pytest.mark.timeout(800)
def test_the_main_file_is_only_minutes_behind(request, file_store, path, tmp_path):
    if not request.config.getoption("soak"):
        pytest.skip("takes ten minutes")
    ms.Client(ms.Broker(store=file_store, rules=EVERYTHING, name="plant").url).publish(
        "n", "message 0.", qos=1
    )
    written = path.stat().st_mtime
    until(lambda: path.stat().st_mtime > written and not os.path.exists(f"{path}.wal"), 700)
    output(["cp", path, tmp_path / "copy.duckdb"])
    with ms.Store(tmp_path / "copy.duckdb") as copy:
        assert numbers(copy["all"]) == [0]
        assert [(gap.connection, "copied" in gap.cause) for gap in copy.gaps()] == [("plant", True)]


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_the_journal_is_as_private_as_the_store(path, mode):
    ms.Store(path).close()
    path.chmod(mode)
    record_and_die(path, 1)
    assert [stat.S_IMODE(segment.stat().st_mode) for segment in segments(path)] == [mode]
