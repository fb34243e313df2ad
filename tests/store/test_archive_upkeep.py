"""Merging, expiry and the index of an archive, in a folder and in a bucket."""

import json
import random
import shutil
import threading
import time
from datetime import UTC, datetime, timedelta

import duckdb
import polars
import pytest

import mqttstash as ms
from support.processes import python

START = datetime(2026, 1, 1, tzinfo=UTC)


class Folder:
    def __init__(self, path):
        self.url = path

    def sizes(self):
        return {
            file.relative_to(self.url).as_posix(): file.stat().st_size
            for file in self.url.rglob("*")
            if file.is_file()
        }


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    return (
        request.getfixturevalue("bucket")
        if request.param == "bucket"
        else Folder(tmp_path / "what? [an] archive")
    )


def message_files(place):
    return sorted(key for key in place.sizes() if not key.rpartition("/")[2].startswith(("_", ".")))


def readings(first, last, topic="oven", start=START, step=timedelta(hours=1)):
    return [
        {"topic": topic, "payload": json.dumps({"c": n}), "time": start + n * step}
        for n in range(first, last)
    ]


def test_a_finished_day_becomes_one_file_and_today_waits(stash, place):
    for hour in range(0, 60, 5):
        stash.append(readings(hour, hour + 5))
        stash.archive(place.url)
    for _ in range(2):
        stash.append("oven", '{"c": 0}', time=datetime.now(UTC) + timedelta(days=1))
        stash.archive(place.url)
    dates = [key.split("/")[1] for key in message_files(place)]
    assert (dates[:3], len(dates)) == ([f"date=2026-01-0{day}" for day in (1, 2, 3)], 5)
    archive = ms.Archive(place.url)
    assert list(archive.read()) == list(stash.read())
    assert archive.read(newest_first=True, limit=30)["seq"] == list(range(62, 32, -1))
    assert archive.read(after=20, limit=10)["seq"] == list(range(21, 31))
    assert archive.sql("SELECT count(*) AS n FROM messages WHERE time < '2026-01-02 12:00Z'")["n"] == [36]


def test_a_read_that_began_before_a_merge_finds_each_message_once(store, stash, place):
    def add(first):
        stash.append(
            store.sql(f"""SELECT 'a' AS topic, sha256(range::VARCHAR) AS payload,
            to_timestamp({START.timestamp()} + range % 4 * 86400) AS time FROM range({first}, {first + 20_000})""")
        )
        stash.archive(place.url)

    add(0)
    for first in (20_000, 40_000):
        before = sorted(stash.read()["seq"])
        batches = iter(ms.Reader(ms.Archive(place.url)).batches())
        seqs = next(batches)["seq"]
        add(first)
        assert sorted(seqs + [seq for batch in batches for seq in batch["seq"]]) == before
    assert len(message_files(place)) == 4


def test_readers_beside_merges_see_each_message_once(stash, place):
    def write():
        for n in range(1, 15):
            stash.append(readings(n, n + 1, step=timedelta(minutes=1)))
            stash.archive(place.url)

    stash.append(readings(0, 1))
    stash.archive(place.url)
    (writer := threading.Thread(target=write)).start()
    archive, counts = ms.Archive(place.url), [1]
    while writer.is_alive():
        seqs = archive.read()["seq"]
        assert seqs == list(range(1, max(len(seqs), counts[-1]) + 1))
        counts.append(len(seqs))
    assert len(archive) == 15


def test_sources_that_a_killed_merge_left_count_once_and_go(stash, tmp_path):
    folder = tmp_path / "archive"
    stash.append(readings(0, 2))
    stash.archive(folder)
    shutil.copytree(folder / "stash=all/date=2026-01-01", tmp_path / "sources")
    stash.append(readings(2, 4))
    stash.archive(folder)
    shutil.copytree(tmp_path / "sources", folder / "stash=all/date=2026-01-01", dirs_exist_ok=True)
    assert (len(message_files(Folder(folder))), ms.Archive(folder).read()["seq"]) == (2, [1, 2, 3, 4])
    stash.archive(folder)
    assert (len(message_files(Folder(folder))), ms.Archive(folder).read()["seq"]) == (1, [1, 2, 3, 4])


@pytest.mark.soak
def test_kills_while_archiving_and_merging_neither_lose_nor_double_a_row(spawn, path, place, rounds):
    script = """
        store = ms.Store(sys.argv[1])
        stash = store["all"]
        rows = store.sql("SELECT 'a' AS topic, range AS payload, to_timestamp(range % 3 * 1e5) AS time FROM range(3000)")
        print("ready")
        while True:
            stash.append(rows)
            stash.archive(sys.argv[2])
    """
    with ms.Store(path) as store:
        store.stash("all", max_messages=1000).archive(place.url)
    chance, seen = random.Random(2), 0
    for _ in range(rounds):
        process = spawn(python(script, path, place.url))
        process.said("ready")
        # The random moment of the kill.
        time.sleep(chance.uniform(0.02, 0.6))
        process.end()
        if message_files(place):
            counts = ms.Archive(place.url).sql(
                "SELECT count(*) AS n, count(DISTINCT seq) AS once FROM messages"
            )[0]
            assert seen <= (seen := counts.n) == counts.once
    with ms.Store(path) as store:
        store["all"].archive(place.url)
        last, archive = store["all"].read()["seq"][-1], ms.Archive(place.url)
        assert sorted(archive.read()["seq"]) == list(range(1, last + 1))
        assert archive.series("a", agg="count", every="all")["a"] == [last]
    assert len(message_files(place)) <= 9


def test_max_age_deletes_whole_days_of_this_store_only(store, stash, place):
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=10)
    with ms.Store() as other:
        other.stash("all").append(readings(0, 1, "other", start))
        other["all"].archive(place.url)
    stash.append(readings(0, 240, start=start))
    stash.archive(place.url)
    # The limit lies in the middle of the fifth day.
    stash.archive(place.url, max_age=datetime.now(UTC) - start - timedelta(hours=108))
    archive = ms.Archive(place.url)
    assert archive.series("oven", "c")["oven"] == list(range(96, 240))
    assert archive.series("oven", "c", every="all", agg="min")["oven"] == [96]
    assert len(archive.read("other")) == 1
    # What the store keeps for longer than the archive is still part of its history.
    store.stash("all", max_messages=200)
    assert stash.series("oven", "c", since=start)["oven"] == list(range(40, 240))


def test_the_index_follows_days_that_someone_else_deletes(stash, tmp_path):
    stash.append(readings(0, 72))
    stash.archive(tmp_path / "archive")
    shutil.rmtree(tmp_path / "archive/stash=all/date=2026-01-02")
    for _ in range(2):
        assert ms.Archive(tmp_path / "archive").series("oven", "c")["oven"] == [*range(24), *range(48, 72)]
        stash.archive(tmp_path / "archive")


def test_values_come_from_the_index_and_from_the_messages_if_that_is_damaged(store, stash, tmp_path):
    folder, expected = tmp_path / "archive", [11.5, 35.5]
    stash.append(readings(0, 48))
    stash.archive(folder)
    store.stash("all", max_messages=1)
    shutil.copytree(folder, tmp_path / "whole")
    for spoiled in ("date=2026*/*", "date=1970*/_index-*", "date=1970*/_indexed-*"):
        for file in (files := [*folder.glob(f"stash=all/{spoiled}")]):
            file.write_bytes(b"x" * file.stat().st_size)
        assert files
        for source in (stash, ms.Archive(folder)):
            assert source.series("oven", "c", every="1d", since=START, tz="UTC")["oven"] == expected
        shutil.copytree(tmp_path / "whole", folder, dirs_exist_ok=True)


def test_a_changed_decoder_and_a_deleted_message_show_through_the_index(store, stash, place):
    stash.append(readings(0, 48))
    stash.archive(place.url)
    stash.delete(where="c = 47")
    store.stash("all", max_messages=1, fields={"oven": {"c": ms.Field(scale=2)}})
    assert stash.series("oven", "c", every="all", agg="max", since=START)["oven"] == [92]
    stash.archive(place.url)
    assert ms.Archive(place.url).series("oven", "c", every="all", agg="max")["oven"] == [94]


def test_other_programs_read_the_folder_as_it_is(store, tmp_path):
    folder = tmp_path / "archive"
    stash = store.stash("line 1", fields={"oven": {"c": ms.Field(unit="°C")}})
    for first in (0, 30):
        stash.append(readings(first, first + 30))
        stash.archive(folder)
    frame = polars.read_parquet(folder)
    assert (sorted(frame["seq"]), set(frame["stash"])) == (list(range(1, 61)), {"line 1"})
    assert duckdb.execute("SELECT count(*) FROM read_parquet(?)", [f"{folder}/*/*/*.parquet"]).fetchall() == [
        (60,)
    ]
    assert ms.Archive(folder).export(tmp_path / "typed.parquet", unpack=True) == 60
    typed = polars.read_parquet(tmp_path / "typed.parquet")["c"]
    assert (typed.dtype, typed.to_list()) == (polars.Int64, list(range(60)))
