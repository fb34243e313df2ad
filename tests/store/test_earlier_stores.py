"""Stores that earlier versions wrote, which every later one must open."""

import gzip
import itertools
import signal
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import polars
import pytest

import mqttstash as ms
from support import PROPERTIES
from support.files import checksums
from support.processes import output, python, run

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_closed_store_of_format_1_opens_whole(path):
    path.write_bytes(gzip.decompress((FIXTURES / "format-1.duckdb.gz").read_bytes()))
    with ms.Store(path) as store:
        sensors = store["sensors"]
        assert [stash.name for stash in store] == ["empty", "sensors"]
        assert (sensors.description, sensors.limits, sensors.cursors) == (
            "Line 1",
            {"max_messages": 100},
            {"worker": 1},
        )
        assert dict(sensors.read()[0]) == PROPERTIES | {
            "stash": "sensors", "seq": 1, "time": datetime(2026, 12, 31, 12, 0, 0, 123456, UTC), "topic": "plant/ü",
            "payload": b"\x00\xff", "qos": 2, "retain": True, "dup": True, "delivery": "backlog",
            "direction": "published", "connection": "plant", "verdict": "deny", "client_id": "plc",
            "username": "ops", "source_ip": "10.0.0.1", "source_port": 50000,
        }  # fmt: skip
        assert sensors.read(after=1)["payload"] == [b""]
        assert [(gap.connection, gap.cause) for gap in store.gaps()] == [("plant", "closed")]
        sensors.append("a", "after a deleted third")
        assert sensors.last_seq == 4


def unpack(name, folder):
    with tarfile.open(FIXTURES / name) as packed:
        for member in packed:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(packed.extractfile(member).read())
    return folder / "plant.duckdb"


def test_a_killed_store_of_format_2_opens_whole(tmp_path):
    """Two messages are in two tables, and the third is only in the journal."""
    with ms.Store(unpack("format-2-killed.tar.gz", tmp_path)) as store:
        store["sensors"].append("new", "")
        rows = store["sensors"].read("plant/oven")
        assert [(row.payload, row.verdict) for row in rows] == [
            (b"stored", "accept"),
            (b"denied", "deny"),
            (b"\xff", "accept"),
        ]
        assert dict(rows[2]).items() >= (PROPERTIES | {"qos": 2, "retain": True, "client_id": "plc"}).items()
        assert [(gap.connection, gap.cause) for gap in store.gaps()] == [("plant", "killed")]


def test_a_killed_store_of_format_3_and_its_archive_open_whole(tmp_path):
    """Retention has left the last of three archived messages, the second was deleted, and a fourth is in the journal."""
    with ms.Store(unpack("format-3-killed.tar.gz", tmp_path)) as store:
        stash = store["sensors"]
        assert stash.read("oven")["payload"] == [b"3", b"4"]
        assert stash.archive(tmp_path / "archive") == 1
        assert stash.series("oven", since="2026-03-01")["oven"] == [10, 30, 40]
        assert [(gap.connection, gap.cause) for gap in store.gaps()] == [("plant", "killed")]
    assert ms.Archive(tmp_path / "archive").series("oven")["oven"] == [10, 20, 30, 40]


def unpack_killed(folder):
    """Format 1, with five messages at QoS 2. Three are archived, and the catalog knows nothing of the last two."""
    return unpack("format-1-killed.tar.gz", folder)


def check_whole(store):
    stash = store["sensors"]
    assert [(row.seq, row.text, row.user_properties) for row in stash.read("plant/oven")] == [
        (seq, str(seq - 1), [("k", "v")] if seq > 3 else None) for seq in range(1, 6)
    ]
    assert (stash.description, stash.limits, stash.cursors) == (
        "Line 1",
        {"max_messages": 100},
        {"worker": 1},
    )
    [gap] = store.gaps()
    assert (gap.cause, gap.start) == ("killed", datetime(2026, 12, 31, 18, 42, 2, 210245, UTC))
    session = store.sql(
        "SELECT arg_max(value, serial) AS json FROM notes WHERE key = 'subscriptions/recorder/plant'"
    )
    assert "plant/#" in session[0]["json"]


def test_a_killed_store_of_format_1_is_read_without_being_changed(tmp_path):
    path = unpack_killed(tmp_path)
    before = checksums(tmp_path)
    with ms.Store(path) as store:
        check_whole(store)
        assert (store["sensors"].last_seq, store["sensors"].topics()["count"]) == (5, [5])
    assert checksums(tmp_path) == before


def test_the_first_write_migrates_it(tmp_path):
    with ms.Store(path := unpack_killed(tmp_path)) as store:
        store["sensors"].append("new", "")
        check_whole(store)
        # Retention still waits for the archive.
        assert store.stash("sensors", max_messages=1).read()["seq"] == [4, 5, 6]
    with duckdb.connect(path) as plain:
        assert plain.sql("SELECT format FROM mqttstash").fetchall() == [(3,)]
        assert plain.sql("SELECT count(*), count(user_properties) FROM messages").fetchall() == [(3, 2)]


def test_the_migration_survives_a_kill_before_any_file_operation(tmp_path, with_faults):
    script = """
        from support import faults
        faults.kill_at(int(sys.argv[2]), sys.argv[1] + "*")
        ms.Store(sys.argv[1]).stash("makes it the owner").store.close()
    """
    formats = set()
    for step in itertools.count(1):
        (folder := tmp_path / str(step)).mkdir()
        done = run(python(script, path := unpack_killed(folder), step), env=with_faults)
        with ms.Store(path) as store:
            formats.add(store.sql("FROM mqttstash")[0]["format"])
            check_whole(store)
            store["sensors"].append("new", "")
            assert store["sensors"].read()["seq"] == [1, 2, 3, 4, 5, 6]
        if done.returncode != -signal.SIGKILL:
            break
    assert (done.returncode, formats) == (0, {1, 3})


def test_a_migration_without_space_leaves_the_store_whole(tmp_path, with_faults):
    script = """
        import errno
        from support import faults
        faults.fail(sys.argv[1], errno.ENOSPC)
        ms.Store(sys.argv[1])["sensors"].append("new", "")
    """
    path = unpack_killed(tmp_path)
    assert "No space left" in run(python(script, path), env=with_faults).stderr
    with ms.Store(path) as store:
        check_whole(store)


def test_a_store_whose_large_properties_stopped_its_recorder_records_again(tmp_path):
    """The first release gave DuckDB too little memory to move such rows from its log into the file."""
    script = """
        import duckdb, os
        plain = duckdb.connect(sys.argv[1], config={"checkpoint_threshold": "1TB"})
        plain.execute('''INSERT INTO messages SELECT first.* REPLACE (
            6 + range AS seq, [{'key': 'k', 'value': repeat(md5(range::TEXT), 1875)}] AS user_properties)
            FROM range(4000), (FROM messages LIMIT 1) AS first ORDER BY range''')
        os._exit(0)
    """
    output(python(script, path := unpack_killed(tmp_path)))
    with ms.Store(path) as store:
        store.stash("sensors", max_messages=ms.UNLIMITED)
        broker = ms.Broker(store=store, rules=[ms.Rule("#", stash="sensors")])
        ms.Client(broker.url).publish("new", qos=1)
    with ms.Store(path) as store:
        assert [seq for batch in ms.Reader(store["sensors"]).batches() for seq in batch["seq"]] == list(
            range(1, 4007)
        )


# A closed store of format 2 and its archive hold these, in this order. Format 1 wrote its archives alike.
ARCHIVED = [
    ("oven", "live"),
    ("valve", "by a clock that was ahead"),
    ("valve", "live"),
    ("oven", "backfill 2"),
    ("oven", "backfill 1"),
    ("pump", "off"),
    ("pump", "on"),
]


def texts(messages):
    return [(message.topic, message.text) for message in messages]


def check_that_time_decides(source):
    assert texts(source.read(newest_first=True)) == [ARCHIVED[seq - 1] for seq in (2, 7, 6, 3, 1, 4, 5)]
    assert texts(source.read(newest_first=True, limit=2)) == [ARCHIVED[1], ARCHIVED[6]]
    assert texts(source.read(latest=True)) == [ARCHIVED[0], ARCHIVED[1], ARCHIVED[6]]
    assert source.topics()["last_payload"] == [b"live", b"on", b"by a clock that was ahead"]


def test_time_decides_the_newest_of_format_2_until_a_live_message_comes(tmp_path):
    path, folder = unpack("format-2-archived.tar.gz", tmp_path), tmp_path / "archive"
    before = checksums(tmp_path)
    with ms.Store(path) as store:
        stash = store["sensors"]
        assert texts(stash.read()) == ARCHIVED
        assert sorted(map(dict, ms.Archive(folder).read()), key=lambda row: row["seq"]) == [
            *map(dict, stash.read())
        ]
        check_that_time_decides(stash)
        check_that_time_decides(ms.Archive(folder))
        assert checksums(tmp_path) == before
        store.stash("makes it the owner")
        check_that_time_decides(stash)
        stash.append("valve", "after the upgrade")
        assert stash.archive(folder) == 1
        for source in (stash, ms.Archive(folder)):
            assert source.read("valve", latest=True)[0].text == "after the upgrade"
            assert source.read(newest_first=True)["seq"] == [8, 2, 7, 6, 3, 1, 4, 5]
    assert polars.read_parquet(folder / "**" / "*.parquet")["seq"].sort().to_list() == list(range(1, 9))


def format_1_with_the_same_rows(folder):
    """Format 1 kept its rows in one plain table, and took its last `seq` from there after a kill."""
    with ms.Store(unpack("format-2-archived.tar.gz", folder / "2")) as store:
        rows = store["sensors"].read().to_arrow()
    with duckdb.connect(path := unpack_killed(folder / "1")) as plain:
        plain.register("new_rows", rows)
        plain.execute("DELETE FROM messages; INSERT INTO messages BY NAME FROM new_rows")
    return path


@pytest.mark.parametrize("format", [1, 2])
def test_keep_latest_spares_both_candidates_of_an_earlier_format(tmp_path, format):
    path = (
        format_1_with_the_same_rows(tmp_path) if format == 1 else unpack("format-2-archived.tar.gz", tmp_path)
    )
    with ms.Store(path) as store:
        check_that_time_decides(store["sensors"])
        store["sensors"].forget_archive(f"/tmp/f{format}/archive")  # as the fixture names it
        stash = store.stash("sensors", keep_latest=True, max_messages=1)
        assert stash.read()["seq"] == [1, 2, 3, 5, 7]
        stash.append([("oven", "new"), ("valve", "new")])
        assert stash.read()["seq"] == [7, 8, 9]


def test_what_format_2_deleted_does_not_come_back_from_its_archive(tmp_path):
    path = unpack("format-2-archived.tar.gz", tmp_path)
    with duckdb.connect(path) as plain:
        for [table] in plain.sql(
            "SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '_messages_%'"
        ).fetchall():
            plain.execute(f"DELETE FROM {table} WHERE seq IN (2, 5)")
    with ms.Store(path) as store:
        store["sensors"].archive(tmp_path / "archive")
        stash = store.stash("sensors", max_messages=1)
        assert (stash.read()["seq"], stash.read(since="1999-01-01")["seq"]) == ([7], [1, 3, 4, 6, 7])


def test_an_archive_of_format_2_is_merged_with_what_comes_later(tmp_path):
    path, folder = unpack("format-2-archived.tar.gz", tmp_path), tmp_path / "archive"
    with ms.Store(path) as store:
        stash = store["sensors"]
        oldest = min(stash.read()["time"])
        stash.append("valve", "on the same day", time=oldest)
        assert stash.archive(folder) == 1
        assert [
            "merged" in file.name for file in folder.glob(f"*/date={oldest.astimezone(UTC).date()}/*")
        ] == [True]
        assert sorted(map(dict, ms.Archive(folder).read()), key=lambda row: row["seq"]) == [
            *map(dict, stash.read())
        ]
