"""The life of the index of values. `tests/oracle` checks that it changes no answer."""

import errno
import gzip
import itertools
import json
import random
import shutil
import signal
from pathlib import Path

import duckdb
import pyarrow
import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.processes import command, output, python, run
from support.values import add, at, change, declare, millis, sparkplug, table

FIXTURES = Path(__file__).parents[1] / "fixtures"


def readings(count, first=0, topics=4):
    numbers = range(first, first + count)
    return pyarrow.table(
        {
            "time": pyarrow.array(
                [millis(0) * 1000 + number * 10**6 for number in numbers], pyarrow.timestamp("us", "UTC")
            ),
            "topic": [f"t/{number % topics}" for number in numbers],
            "payload": [f'{{"v": {number}, "state": "ok"}}' for number in numbers],
        }
    )


def files(path):
    return sorted(Path(f"{path}.index").glob("*"))


def total(stash, **selection):
    return sum(stash.series("t/#", "v", every="1d", agg="sum", by=None, tz="UTC", **selection)["v"])


def lag(path):
    (stash,) = json.loads(run(command("status", path, "--format", "json")).stdout)["stashes"]
    return stash["not_indexed"]


@pytest.fixture
def indexed(path):
    """The path of a closed store whose values are 0 to 9,999, in two files."""
    with ms.Store(path) as store:
        for first in (0, 5000):
            store.stash("all").append(readings(5000, first))
            store["all"].index()
    assert len(files(path)) == 2
    return path


def test_each_call_answers_from_the_index(indexed):
    """The payloads are changed behind the store's back, so that only the index still has the values."""
    with duckdb.connect(indexed) as connection:
        (name,) = connection.execute(
            "SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '\\_messages%' ESCAPE '\\'"
        ).fetchone()
        connection.execute(
            f"""UPDATE {name} SET payload = '{{"v": 1000000}}', time = time + INTERVAL 1 YEAR WHERE seq = 5"""
        )
    with ms.Store(indexed, read_only=True) as store:
        stash = store["all"]
        assert total(stash) == total(stash, where="state = 'ok'") == sum(range(10_000))
        assert stash.series("t/0", "state", every="1d", agg="count", tz="UTC")["t/0"] == [2500]
        assert not stash.read(where="v > 99999")
        assert stash.fields()["max"] == [None, 9999]
        assert stash.silent(at=at(10**8))["last_time"] == [at(9996 + topic) for topic in range(4)]
        assert table(stash.diff(at(0), at(10**8), "t/0")) == [("t/0", "v", "0", "9996")]
        assert max(stash.plot("t/0", "v").lines[0].get_ydata()) == 9996
    shutil.rmtree(f"{indexed}.index")
    with ms.Store(indexed, read_only=True) as store:
        assert store["all"].fields()["max"] == [None, 1_000_000]


def test_a_recorder_builds_it_by_itself_and_goes_on_after_a_restart(path):
    for first in (0, 20_000):
        with ms.Store(path) as store, ms.Broker(store=store, rules=EVERYTHING):
            store["all"].append(readings(20_000, first))
            until(lambda: store["all"]._info().index_lag == 0)
    assert (len(files(path)), lag(path)) == (2, 0)


def test_the_command_catches_up_beside_a_recorder(path):
    with ms.Store(path) as store, ms.Broker(store=store, rules=EVERYTHING):
        store["all"].append(readings(1000))
        assert lag(path) == 1000
        assert "up to date" in run(command("index", path)).stderr
        assert (lag(path), len(files(path))) == (0, 1)


def test_progress_and_small_files_joined(file_store, path):
    stash, seen = file_store.stash("all"), []
    for first in range(0, 4000, 1000):
        stash.append(readings(1000, first))
        stash.index(progress=lambda *counts: seen.append(counts))
    assert seen[-1] == (1000, 1000)
    assert (len(files(path)), total(stash)) == (1, sum(range(4000)))


def test_large_files_are_merged_without_their_messages(file_store, path):
    """So many fields fill a batch quickly."""
    stash, fields = file_store.stash("all"), ",".join(f'"f{number}":1' for number in range(999))
    rows = readings(12_000).to_pydict()
    stash.append(
        pyarrow.table(rows | {"payload": [f"{payload[:-1]},{fields}}}" for payload in rows["payload"]]})
    )
    stash.index()
    assert len(files(path)) <= 3
    assert total(stash) == sum(range(12_000))
    assert stash.fields()["count"] == [12_000] * 1001


def test_a_store_in_memory_and_a_reader_have_none_to_build(stash, indexed):
    add(stash, (0, "t/0", {"v": 1})).index()
    assert total(stash) == 1
    with ms.Store(indexed, read_only=True) as store, pytest.raises(ms.StoreError, match="read_only"):
        store["all"].index()


def test_a_deletion_removes_just_the_files_that_it_touches(indexed):
    before = files(indexed)
    with ms.Store(indexed) as store:
        store["all"].delete(where="v = 7000")
        assert len(set(files(indexed)) & set(before)) == len(files(indexed)) == 1
        assert (total(store["all"]), lag(indexed)) == (sum(range(10_000)) - 7000, 5000)
        store["all"].index()
        assert total(store["all"]) == sum(range(10_000)) - 7000
        store.drop_stash("all")
        assert files(indexed) == []


def test_what_retention_deletes_is_left_out_at_once_and_leaves_the_files(indexed, tmp_path):
    with ms.Store(indexed) as store:
        store["all"].archive(tmp_path / "archive")
        stash, before = store.stash("all", max_messages=9000), files(indexed)
        assert (total(stash), files(indexed)) == (sum(range(1000, 10_000)), before)
        for _ in range(2):
            assert total(stash, since=at(0)) == sum(range(10_000))
            stash.index()
        assert (total(stash), len(set(files(indexed)) & set(before))) == (sum(range(1000, 10_000)), 1)


def test_a_deletion_while_a_file_is_written(path, with_faults):
    with ms.Store(path) as store:
        store.stash("all").append(readings(10_000))
    script = """
        import threading
        from support import faults, until
        stash = ms.Store(sys.argv[1])["all"]
        faults.hold("*.index/*")
        (indexing := threading.Thread(target=stash.index)).start()
        until(faults.is_holding)
        stash.delete(where="v = 7")
        faults.release()
        indexing.join()
        print(stash._info().index_lag)
    """
    assert output(python(script, path), env=with_faults) == "0\n"
    with ms.Store(path) as store:
        assert total(store["all"]) == sum(range(10_000)) - 7


def test_a_changed_decoder(indexed):
    with ms.Store(indexed) as store:
        stash, before = store.stash("all", decode={"t/0": "text"}), files(indexed)
        others = sum(number for number in range(10_000) if number % 4)
        assert (total(stash), total(stash, decode={"t/0": "json"})) == (others, sum(range(10_000)))
        stash.index()
        assert (total(stash), total(stash, decode={"t/0": "json"})) == (others, sum(range(10_000)))
        assert not set(files(indexed)) & set(before)


def test_a_sparkplug_birth_that_is_imported_late(file_store):
    stash = add(file_store.stash("all"), sparkplug(10, "NDATA/edge", change(1, 3)))
    stash.index()
    add(stash, sparkplug(0, "NBIRTH/edge", declare("bar", 1, 2)))
    for _ in range(2):
        assert stash.series(None, "bar", by=None)["bar"] == [2, 3]
        stash.index()


def test_damage_anywhere_changes_no_answer_and_is_mended(indexed):
    chance = random.Random(1)
    with ms.Store(indexed) as store:
        for round_ in range(60):
            file, other = chance.sample(files(indexed), 2)
            content = bytearray(file.read_bytes())
            content[chance.choice([chance.randrange(len(content)), -chance.randrange(1, 12)])] ^= (
                1 << round_ % 8
            )
            file.write_bytes({0: b"", 1: content[:-9], 2: other.read_bytes()}.get(round_, content))
            with ms.Store(indexed, read_only=True) as reader:
                assert total(reader["all"]) == sum(range(10_000))
                assert reader["all"].read(where="v > 9998 OR state <> 'ok'")["seq"] == [10_000]
            with ms.Store(indexed) as fresh:
                fresh["all"].index()
            assert file not in files(indexed)
            assert (len(files(indexed)), store["all"]._info().index_lag) == (2, 0)


def test_a_restored_backup_never_meets_a_newer_index(indexed, tmp_path):
    with ms.Store(indexed) as store:
        store.backup(tmp_path / "backup.duckdb")
        store["all"].delete(where="v < 100")
        store["all"].append(readings(100, 10_000))
        store["all"].index()
    shutil.copy(tmp_path / "backup.duckdb", indexed)
    with ms.Store(indexed) as store:
        store["all"].append(readings(1, 20_000))
        for _ in range(2):
            assert total(store["all"]) == sum(range(10_000)) + 20_000
            store["all"].index()
        assert sum(file.stat().st_size for file in files(indexed)) == store["all"]._info().index_bytes


def test_it_outlasts_a_compaction(indexed):
    with ms.Store(indexed) as store:
        before = files(indexed)
        store.compact()
        store["all"].index()
        assert files(indexed) == before


def test_a_kill_before_any_file_operation(indexed, with_faults, tmp_path):
    script = """
        from support import faults
        stash = ms.Store(sys.argv[1])["all"]
        stash.delete(where="v = 1")
        faults.kill_at(int(sys.argv[2]), "*.duckdb*")
        stash.index()
        faults.kill_at(0, "nothing")
    """
    for step in itertools.count(1):
        copy = tmp_path / str(step) / indexed.name
        shutil.copytree(f"{indexed}.index", f"{copy}.index")
        shutil.copy(indexed, copy)
        code = run(python(script, copy, step), env=with_faults).returncode
        with ms.Store(copy) as store:
            for _ in range(2):
                assert total(store["all"]) == sum(range(10_000)) - 1
                store["all"].index()
            assert sum(file.stat().st_size for file in files(copy)) == store["all"]._info().index_bytes
        if code != -signal.SIGKILL:
            break
    assert (code, step > 2) == (0, True)


def test_a_full_disk_fails_only_the_indexing(indexed, with_faults):
    shutil.rmtree(f"{indexed}.index")
    script = f"""
        from support import faults
        stash = ms.Store(sys.argv[1])["all"]
        faults.fail("*.index/*", {errno.ENOSPC})
        try:
            stash.index()
        except ms.FileError as error:
            print(error, stash.append("t/0", "{{}}"))
    """
    assert "No space left on device" in output(python(script, indexed), env=with_faults)
    with ms.Store(indexed) as store:
        store["all"].index()
        assert (len(files(indexed)), total(store["all"])) == (1, sum(range(10_000)))


@pytest.mark.parametrize(
    "message",
    [
        lambda number, _: (f"t/{number}", '{"v": 1}'),
        lambda number, chance: ("t/0", json.dumps({"v": 1, chance.randbytes(8).hex(): number})),
        lambda _, chance: ("t/0", json.dumps({"v": 1, "id": chance.randbytes(40).hex()})),
    ],
    ids=["topics that never repeat", "keys that never repeat", "texts that never repeat"],
)
def test_it_stays_small_where_it_does_not_pay(file_store, path, message):
    stash, chance = file_store.stash("all"), random.Random(1)
    stash.append([message(number, chance) for number in range(20_000)])
    stash.index()
    assert sum(file.stat().st_size for file in files(path)) < 20_000 * 3
    assert (total(stash), lag(path)) == (20_000, 0)


def test_a_store_of_format_1_gets_one(path):
    path.write_bytes(gzip.decompress((FIXTURES / "format-1.duckdb.gz").read_bytes()))
    with ms.Store(path) as store:
        before = table(store["sensors"].silent(at=at(10**8), longer_than=1, verdict="any"))
        store["sensors"].index()
        assert table(store["sensors"].silent(at=at(10**8), longer_than=1, verdict="any")) == before != []
        assert len(files(path)) == 1
