import itertools
import os
import shutil
import signal
import sys
import threading

import duckdb
import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.processes import command, output, python, run

ROWS = "SELECT 'n/' || range % 10 AS topic, md5(range::VARCHAR) || md5((-range)::VARCHAR) AS payload FROM range(?)"


def fill(store, count):
    stash = store.stash("all", "Hall 1", max_age="30d", decode={"x": "cbor"})
    stash.append(store.sql(ROWS, [count]))
    next(iter(follow := stash.follow(cursor="mine")))
    next(follow)
    return stash


def facts(stash):
    return stash.description, stash.limits, stash.decoders, stash.cursors, stash.last_seq, stash.read()["seq"]


@pytest.mark.parametrize("state", ["own", "live", "closed", "killed"])
def test_a_backup_is_one_file_with_all_that_was_acknowledged(path, tmp_path, spawn, state):
    with ms.Store(path) as store:
        fill(store, 1000).delete(after=500)
    (tmp_path / "out").mkdir()
    server, target = spawn(command("serve", path, "--port", 0)), tmp_path / "out" / "backup.duckdb"
    url = server.said("listening on").split()[-1]
    with ms.Client(url) as client:
        client.publish("last", "acknowledged", qos=1)
    if state != "live":
        server.kill() if state == "killed" else server.terminate()
        server.finish()
    with ms.Store(path, read_only=state != "own") as store:
        if state == "own":
            store["all"].append("own", "")
        assert store.backup(target) == target.stat().st_size
        expected = facts(store["all"])
    assert os.listdir(target.parent) == [target.name]
    with duckdb.connect(target, read_only=True) as plain:
        assert plain.sql("SELECT seq FROM messages WHERE topic = 'last'").fetchall() == [(1001,)]
    with ms.Store(target) as restored:
        assert facts(restored["all"]) == expected
        assert [gap.cause for gap in restored.gaps()] == [
            {"live": "the backup ends here", "killed": "killed"}.get(state, "closed")
        ]


def test_a_backup_replaces_no_store_that_is_in_use(file_store, path, tmp_path, store):
    with ms.Store(tmp_path / "other.duckdb") as other:
        other.stash("a")
        for target, cause in [
            (path, "the store itself"),
            (other.path, "in use"),
            (tmp_path, "not a regular file"),
            (tmp_path / "no" / "a", "No such"),
        ]:
            with pytest.raises(ms.Error, match=cause):
                file_store.backup(target)
    with pytest.raises(ms.InvalidInput, match="in memory"):
        store.backup(tmp_path / "a")


def test_compacting_gives_space_back_and_keeps_the_rest(path):
    with ms.Store(path) as store:
        stash = fill(store, 300_000)
        stash.delete([f"n/{number}" for number in range(1, 10)])
        expected = facts(stash)
    path.chmod(0o640)
    before = path.stat().st_size
    output(command("compact", path))
    assert (path.stat().st_size < before / 3, os.listdir(path.parent)) == (True, [path.name])
    assert sys.platform == "win32" or path.stat().st_mode & 0o777 == 0o640
    with ms.Store(path) as store:
        assert facts(store["all"]) == expected
        store["all"].append("next", "")
        assert store["all"].read("next")["seq"] == [300_001]


def test_recording_and_reading_go_on_through_compactions_and_backups(
    file_store, path, tmp_path, mosquitto, paho
):
    stash, publisher, sent, stop = fill(file_store, 50_000), paho(mosquitto), [], threading.Event()

    def publish():
        while not stop.is_set():
            publisher.publish("live", str(len(sent)), qos=2)
            sent.append(len(stash.read("n/1", limit=1)))

    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING) as client:
        (thread := threading.Thread(target=publish)).start()
        for _ in range(3):
            count = len(sent)
            file_store.compact()
            output(command("compact", path))
            file_store.backup(tmp_path / "backup.duckdb")
            until(lambda count=count: len(sent) > count)
        stop.set()
        thread.join()
        until(lambda: len(stash.read("live")) == len(sent))
    assert (list(map(int, stash.read("live")["payload"])), set(sent)) == (list(range(len(sent))), {1})
    with ms.Store(path) as second:
        assert len(second["all"]) == len(stash)
    file_store.close()
    # A compacted file is no copy, even under another name.
    with (
        ms.Store(path.rename(tmp_path / "moved.duckdb")) as moved,
        ms.Client(mosquitto.url, store=moved, rules=EVERYTHING) as again,
    ):
        assert again.client_id == client.client_id


def test_backups_and_compactions_work_where_a_file_in_use_cannot_be_opened(path, spawn, with_faults):
    with ms.Store(path) as store:
        fill(store, 250_000).delete([f"n/{number}" for number in range(2, 10)])
    as_on_windows, before = with_faults | {"FAULTS_EXCLUSIVE": "1"}, path.stat().st_size
    script = """
        with ms.Store(sys.argv[1]) as store, ms.Broker(store=store, rules=[ms.Rule("#", stash="all")]) as broker:
            print(broker.url)
            print("backed up", store.backup(input()))
            input()
    """
    owner, sent, stop = spawn(python(script, path), env=as_on_windows), [], threading.Event()
    url = owner.said("mqtt://")
    assert "busy" in run(python("open(sys.argv[1])", path), env=as_on_windows).stderr

    def publish():
        with ms.Client(url) as client:
            while not stop.is_set():
                client.publish("live", str(len(sent)), qos=1)
                sent.append(len(sent))

    def numbers(file):
        with ms.Store(file, read_only=True) as store:
            assert len(store["all"].read("n/#")) == 50_000
            return list(map(int, store["all"].read("live")["payload"]))

    (thread := threading.Thread(target=publish)).start()
    try:
        acknowledged = until(lambda: len(sent))
        owner.tell(own := path.with_name("own.duckdb"))
        owner.said("backed up")
        output(command("backup", path, other := path.with_name("other.duckdb")), env=as_on_windows)
        output(command("compact", path), env=as_on_windows)
        assert (
            "the store itself"
            in run(command("export", path, path, "--format", "csv"), env=as_on_windows).stderr
        )
    finally:
        stop.set()
        thread.join()
    assert (numbers(path), path.stat().st_size < before / 2) == (sent, True)
    for found in map(numbers, [own, other]):
        assert found == sent[: max(acknowledged, len(found))]


@pytest.mark.timeout(400)
def test_a_kill_before_any_file_operation_of_a_compaction_costs_nothing(tmp_path, with_faults):
    script = """
    from support import faults
    store = ms.Store(sys.argv[1])
    store["all"].append("last", "")
    faults.kill_at(int(sys.argv[2]), sys.argv[1] + "*")
    store.compact()
    """
    with ms.Store(tmp_path / "original") as store:
        fill(store, 100).delete("n/3")
        expected = [*store["all"].read()["seq"], 101]
    # Most steps write one more block of the copy, so every third will do.
    for step in itertools.count(1, 3):
        (folder := tmp_path / str(step)).mkdir()
        path = shutil.copy(tmp_path / "original", folder / "plant.duckdb")
        done = run(python(script, path, step), env=with_faults)
        with ms.Store(path) as store:
            assert (store["all"].read()["seq"], store["all"].cursors) == (expected, {"mine": 1})
            store["all"].append("later", "")
        assert os.listdir(folder) == ["plant.duckdb"]
        if done.returncode == 0:
            break
        assert done.returncode == -signal.SIGKILL, done.stderr
    assert step > 5
