"""The file: its format, its lock, and sharing it."""

import os
import signal
import stat
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest

import mqttstash as ms
from support import until
from support.processes import command, output, python, run

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

OWNER = """
    with ms.Store(sys.argv[1], admit_group=len(sys.argv) > 2) as store:
        stash = store.stash("all")
        broker = ms.Broker(store=store, rules=[ms.Rule("#", stash=stash)])
        stash.append("a", "started")
        print("owning")
        for line in sys.stdin:
            stash.append("a", line.strip())
            print("appended", line.strip())
"""


def test_a_closed_store_is_plain_duckdb(path):
    with ms.Store(path) as store:
        store.stash("all").append("a", "x")
    with duckdb.connect(path) as plain:
        assert plain.sql("SELECT stash, seq, topic, payload FROM messages").fetchall() == [
            ("all", 1, "a", b"x")
        ]
    assert list(path.parent.iterdir()) == [path]


def foreign_database(path):
    with duckdb.connect(path) as plain:
        plain.sql("CREATE TABLE messages (a INT)")


def newer_store(path):
    ms.Store(path).close()
    with duckdb.connect(path) as plain:
        plain.sql("UPDATE mqttstash SET format = 4")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("topic,payload\n" * 1000), "not a DuckDB file"),
        (Path.touch, "not a DuckDB file"),
        (foreign_database, "another program"),
        (newer_store, "format version 4"),
    ],
)
def test_what_is_no_store_of_ours_is_refused_untouched(path, make, cause):
    make(path)
    before = path.read_bytes()
    with pytest.raises(ms.StoreError, match=cause):
        ms.Store(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_missing_file_or_folder(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        ms.Store(path, read_only=True)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ms.Store(path.parent / "nowhere" / "a.duckdb")
    assert not path.exists()


def test_a_second_duckdb_cannot_destroy_the_file(path):
    with ms.Store(path) as store:
        stash = store.stash("all")
        stash.append([("a", "x")] * 1000)
        if sys.platform != "win32":
            # This would drop a lock that belongs to the process.
            path.open().close()
        with pytest.raises(duckdb.IOException):
            duckdb.connect(path)
        assert "IOException" in run(python("import duckdb; duckdb.connect(sys.argv[1])", path)).stderr
        stash.append([("a", "x")] * 2000)
    with ms.Store(path) as store:
        assert len(store["all"]) == 3000


@posix
def test_an_earlier_duckdb_in_this_process_is_noticed_and_keeps_its_lock(path):
    ms.Store(path).close()
    with duckdb.connect(path):
        with pytest.raises(ms.StoreLocked, match=r"duckdb\.connect"):
            ms.Store(path)
        assert "IOException" in run(python("import duckdb; duckdb.connect(sys.argv[1])", path)).stderr


def test_stores_on_one_file_share_it_and_close_apart(path):
    with ms.Store(path) as first:
        with ms.Store(path) as second, ms.Store(path, read_only=True) as reader:
            second.stash("all").append("a", "x")
            assert len(reader["all"]) == 1
            with pytest.raises(ms.StoreError, match="read_only"):
                reader["all"].append("a", "x")
        first["all"].append("a", "y")
        with pytest.raises(ms.Closed):
            second.stashes()


@posix
def test_a_file_that_is_deleted_while_open_starts_anew(path):
    with ms.Store(path) as old:
        old.stash("all").append("a", "old")
        path.unlink()
        with ms.Store(path) as new:
            new.stash("all").append("a", "new")
    with ms.Store(path) as store:
        assert store["all"].read()["payload"] == [b"new"]


def test_stashes_keep_what_is_left_out(store):
    store.stash("sensors", "Line 1", max_messages=5, max_bytes="1kB")
    stash = store.stash("sensors", max_bytes=ms.UNLIMITED)
    assert (stash.description, stash.limits) == ("Line 1", {"max_messages": 5})
    with pytest.raises(KeyError, match="no stash named 'sensor'; this store has 'sensors'"):
        store["sensor"]


def test_a_stash_in_use_cannot_be_dropped(store, stash, broker):
    stash.append("a", "x")
    with pytest.raises(ms.StoreError, match="stashes into"):
        store.drop_stash("all")
    broker.close()
    store.drop_stash("all")
    assert (store.stashes(), len(store.sql("FROM messages"))) == ([], 0)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM messages",
        "SELECT 1; DELETE FROM messages",
        "EXPLAIN ANALYZE DELETE FROM messages",
        "FROM read_text('pyproject.toml')",
        "SELEC",
        "FROM mqttstash_rows(1, 0)",
        "SELECT mqttstash_collect(seq, payload) FROM messages",
    ],
)
def test_sql_only_reads_the_store(store, stash, query):
    stash.append("a", "x")
    with pytest.raises(ms.QueryError):
        store.sql(query)
    assert len(stash) == 1


def test_sql_takes_parameters_and_gives_python_values(store):
    given = [None, True, -5, 0.1, "it's", b"\0\xff", datetime(2026, 1, 2, 3, 4, 5, 6, UTC)]
    assert list(store.sql("SELECT ? a, ? b, ? c, ? d, ? e, ? f, ? g", given)[0].values()) == given
    row = store.sql("SELECT [1, NULL] AS l, {'a': 1} AS s, sum(2) AS h, 1.5 AS d, DATE '2026-01-02' AS day")[
        0
    ]
    assert [str(value) for value in row.values()] == ["[1, None]", "{'a': 1}", "2", "1.5", "2026-01-02"]


def test_another_process_reads_and_writes_but_cannot_record(spawn, path):
    owner = spawn(python(OWNER, path))
    owner.said("owning")
    with ms.Store(path) as store:
        stash = store.stash("all")
        owner.tell("live")
        assert stash.wait_for().text == "live"
        assert stash.read()["payload"] == store.sql("FROM messages")["payload"] == [b"started", b"live"]
        assert [message.seq for message in stash.follow(cursor="mine", timeout=0)] == [1, 2]
        assert stash.cursors == {"mine": 2}
        with pytest.raises(ms.StoreLocked, match=f"process {owner.pid}"):
            ms.Broker(store=store, rules=[ms.Rule("#", stash="all")])
        assert (
            stash.append([("a", "1"), ("a", "2")]),
            stash.append([]),
            stash.delete(where="value = 1"),
        ) == (2, 0, 1)
        with pytest.raises(ms.InvalidInput, match="qos"):
            stash.append([{"topic": "a", "payload": "fine"}, {"topic": "a", "payload": "", "qos": 3}])
        store.stash("new", max_age="1d")
        store.drop_stash("new")
        assert (stash.read()["seq"], "new" in store) == ([1, 2, 4], False)
    assert "live" in output(command("read", path))


def test_a_reader_carries_on_while_owners_come_and_go(spawn, tmp_path):
    path = tmp_path / ("long" * 30) / "plant.duckdb" if sys.platform == "linux" else tmp_path / "a"
    path.parent.mkdir(exist_ok=True)
    with ms.Store(path) as store:
        store.stash("all")
    follower = spawn(
        python("for m in ms.Store(sys.argv[1])['all'].follow(cursor='c'): print('got', m.seq)", path)
    )
    with ms.Store(path) as notebook:
        for count, killed in enumerate([True, False, True, False], 1):
            owner = spawn(python(OWNER, path))
            until(lambda count=count: len(notebook["all"]) == count)
            follower.said(f"got {count}")
            owner.kill() if killed else owner.stdin.close()
            assert (owner.finish() != 0) == killed
            assert len(notebook["all"].read()) == count
    assert follower.lines == [f"got {seq}" for seq in (1, 2, 3, 4)]


def test_a_long_query_yields_to_a_recorder(spawn, path):
    ms.Store(path).close()
    script = "store = ms.Store(sys.argv[1]); print('asking'); store.sql('FROM range(1000000000000) WHERE hash(range) = 1')"
    reader = spawn(python(script, path))
    reader.said("asking")
    spawn(python(OWNER, path)).said("owning")
    assert reader.poll() is None


@posix
def test_a_frozen_reader_does_not_stall_the_owner(spawn, file_store, path):
    stash = file_store.stash("all")
    stash.append([("a", bytes(1000))] * 20_000)
    reader = spawn(
        python(
            "store = ms.Store(sys.argv[1])\nwhile True: print('read', len(store.sql('FROM messages')))", path
        )
    )
    reader.said("read 20000")
    reader.send_signal(signal.SIGSTOP)
    # Enough to force checkpoints.
    for _ in range(5):
        stash.append([("a", os.urandom(1000))] * 10_000)
    assert stash.delete(after=100) == 69_900


@posix
@pytest.mark.parametrize(("arguments", "mode"), [([], 0o700), (["group"], 0o750)])
def test_the_socket_admits_only_the_user_or_the_group(spawn, path, arguments, mode):
    spawn(python(OWNER, path, *arguments)).said("owning")
    assert stat.S_IMODE(Path(f"{path}.live").stat().st_mode) == mode


GROUP_MEMBER = """
    import os
    # Python's own files may lie where another user cannot read them, so all is loaded first.
    ms.Store().stash("warm").read()["payload"]
    os.setuid(65534)
    store = ms.Store(sys.argv[1])
    print(store["all"].read()["payload"])
    for write in (lambda: store["all"].append("a", "x"), lambda: store["all"].delete(all=True), store.compact):
        try:
            write()
        except ms.Error:
            print("refused")
"""


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="needs to become another user")
def test_a_member_of_the_group_only_reads(spawn, cleanup):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o750)
    path = folder / "plant.duckdb"
    spawn(python(OWNER, path, "group")).said("owning")
    assert output(python(GROUP_MEMBER, path)).split() == ["[b'started']", "refused", "refused", "refused"]
