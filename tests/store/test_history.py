"""A call that names an earlier time reaches back into the stash's archive. `tests/oracle` asks it every question."""

import shutil
from datetime import UTC, datetime, timedelta

import cbor2
import pytest

import mqttstash as ms
from support.processes import command, output
from support.values import add, change, declare, sparkplug

NOW = datetime.now(UTC)


def fill(stash, days, topic="meter"):
    stash.append(
        [{"time": NOW - timedelta(days=day, hours=1), "topic": topic, "payload": str(day)} for day in days]
    )


def days(found):
    return [int(message.text) for message in found]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def plant(file_store, folder):
    """It keeps days 6 to 0, and its archive has days 90 to 2."""
    stash = file_store.stash("all")
    fill(stash, range(90, 1, -1))
    stash.archive(folder)
    fill(stash, [1, 0])
    return file_store.stash("all", max_age="7d")


def test_only_a_call_that_names_an_earlier_time_reaches_back(plant, path):
    assert days(plant.read()) == days(plant.read(until="0s")) == list(range(6, -1, -1))
    assert days(plant.read(since="100d")) == list(range(90, -1, -1))
    assert plant.read(since="100d")["seq"] == list(range(1, 92))
    assert days(plant.read(until="88d")) == [90, 89, 88]
    assert days(plant.read(since="30d", newest_first=True, limit=9)) == list(range(9))
    assert days(plant.read(until="30d", latest=True)) == [30]
    assert sum(plant.series("meter", since="90d", every="1d", agg="count")["meter"]) == 90
    assert [(row.before, row.after) for row in plant.diff("40d", "0s")] == [("40", "0")]
    assert (plant.topics(since="100d")["count"], ms.Reader(plant, since="50d").count()) == ([91], 50)
    assert len(output(command("read", path, "--since", "100d", "-f", "jsonl")).splitlines()) == 91


def test_exports_and_replays_reach_back(plant, tmp_path):
    sent = []
    plant.replay(sent.append, since="10d", speed=None)
    assert (days(sent), plant.export(tmp_path / "all.csv", since="100d")) == (list(range(9, -1, -1)), 91)


def test_what_delete_removed_does_not_come_back(plant, folder):
    assert plant.delete(where="value IN (1, 5)") == 2
    expected = [day for day in range(9, -1, -1) if day not in (1, 5)]
    assert days(plant.read(since="10d")) == expected
    plant.archive(folder)
    plant.store.stash("all", max_messages=1)
    assert days(plant.read(since="10d")) == expected
    assert plant.delete(since="100d") == 1
    assert days(plant.read(since="10d")) == expected[:-1]


def test_other_recorders_and_further_archives_add_nothing(plant, folder, tmp_path):
    with ms.Store() as other:
        fill(other.stash("all"), range(20), "foreign")
        other["all"].archive(folder)
    plant.archive(tmp_path / "a second")
    assert days(plant.read(since="100d")) == list(range(90, -1, -1))


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_an_archive_that_cannot_be_reached_is_an_error(plant, folder, leaves_mount_point):
    shutil.rmtree(folder)
    if leaves_mount_point:
        folder.mkdir()
    with pytest.raises(ms.FileError, match=f"in the archive {folder}, which cannot be read"):
        plant.series("meter", since="90d")
    assert days(plant.read(since="3d")) == [2, 1, 0]
    plant.forget_archive(folder)
    assert len(plant.read(since="90d")) == 7


def test_history_goes_on_through_restores(path, folder, tmp_path):
    backup, expected = tmp_path / "backup.duckdb", []
    for day in (50, 40):
        with ms.Store(path) as store:
            fill(store.stash("all"), [day])
            store.backup(backup)
            fill(store["all"], [day - 1], "lost")
            store["all"].archive(folder)
        path.unlink()
        shutil.copy(backup, path)
        with ms.Store(path) as store:
            fill(store["all"], [day - 2])
            store["all"].archive(folder)
        expected += [day, day - 2]
    with ms.Store(path) as store:
        fill(store["all"], [0])
        found = store.stash("all", max_age="7d").read("meter", since="60d")
        assert (days(found), len(store["all"])) == ([*expected, 0], 1)


def test_sql_on_an_archive(file_store, tmp_path):
    folder, secret = tmp_path / "it's [an] archive", tmp_path / "secret.csv"
    secret.write_text("a\n1\n")
    add(file_store.stash("it's", decode={"#": "cbor"}), (0, "lora", cbor2.dumps({"t": 4}))).archive(folder)
    births = sparkplug(0, "NBIRTH/edge", declare("t", 1, 5)), sparkplug(1, "NDATA/edge", change(1, 6))
    add(file_store.stash("plant"), *births, (2, "oven", {"t": 7})).archive(folder)
    archive, query = (
        ms.Archive(folder),
        "SELECT sum((payload->>'t')::DOUBLE) AS t FROM messages WHERE seq >= ?",
    )
    assert [source.sql(query, [1])[0].t for source in (file_store, archive, archive["it's"])] == [22, 22, 4]
    assert archive.sql("FROM messages WHERE topic LIKE '%NDATA%'")[0].decoded() == {"t": 6}
    assert "4" in output(command("sql", folder, "SELECT count(*) FROM messages"))
    for refused in (f"FROM '{secret}'", f"FROM read_csv('{secret}')", "DROP VIEW messages"):
        with pytest.raises(ms.QueryError):
            archive.sql(refused)


def test_the_newest_first_across_many_archived_messages(file_store, folder):
    stash = file_store.stash("all")
    stash.append(
        file_store.sql("SELECT 'n/' || range // 100000 AS topic, range AS payload FROM range(200000)")
    )
    stash.archive(folder)
    file_store.stash("all", max_messages=10)
    assert stash.read(since="1h", newest_first=True)["seq"] == list(range(200_000, 0, -1))
    assert stash.read("n/0", since="1h", newest_first=True, limit=2)["seq"] == [100_000, 99_999]
