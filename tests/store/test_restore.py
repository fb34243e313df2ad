"""A store that is put back to an earlier state, and what was made of the lost one."""

import json
import os
import shutil
from datetime import UTC, datetime

import duckdb
import pytest

import mqttstash as ms
from support import until
from support.processes import command, output, python
from support.recorder import at_1970, restore


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "monday.duckdb"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


def now():
    return datetime.now(UTC)


def numbers(source, **selection):
    return [int(payload) for payload in source.read(**selection)["payload"]]


def append(path, numbers, archive=None):
    with ms.Store(path) as store:
        store.stash("all").append([("count", str(number)) for number in numbers])
        return archive and store["all"].archive(archive)


def back_up(path, backup):
    with ms.Store(path) as store:
        store.backup(backup)


def check_archive(folder, expected):
    archive = ms.Archive(folder)["all"]
    rows = sorted(archive.read(), key=lambda row: row.seq)
    assert ([int(row.payload) for row in rows], len({row.seq for row in rows})) == (expected, len(expected))
    assert numbers(archive, latest=True) == expected[-1:]


def skip_without_attributes(path):
    try:
        os.setxattr(path, "user.test", b"")
    except (AttributeError, OSError):
        pytest.skip("the file system has no extended attributes")


@pytest.mark.parametrize("made", ["live", "stopped", "killed", "copied over", "copied and moved"])
def test_the_lost_time_is_a_gap_that_is_not_kept(recorder, path, backup, made):
    saved = recorder.start().record(3)
    if made == "copied over":
        skip_without_attributes(path)
    if made != "live":
        recorder.stop(kill=made == "killed")
    shutil.copy(path, backup) if "copied" in made else output(command("backup", path, backup))
    if made != "live":
        recorder.start()
    recorder.record(3)
    lost_at = now()
    recorder.stop()
    backup.replace(path) if made == "copied and moved" else restore(backup, path)
    saved += recorder.start().record(3)
    recorder.stop()
    recorder.start().record()
    with ms.Store(path, read_only=True) as store:
        assert numbers(store["all"])[:-1] == saved
        assert ([gap.kept for gap in store.gaps(at=lost_at)], store.gaps()[-1].kept) == ([False], True)
        assert len(store.sql("FROM events WHERE event = 'restored'")) == 1
        filled = store["all"].series("count", "value", every="10ms", fill="previous", until=now())
        assert [row[1] for row in rows_of(filled) if row[0] <= lost_at][-1] is None


def rows_of(series):
    return series.to_polars().rows()


def test_a_restore_with_the_clock_at_1970_spoils_no_earlier_gap(recorder, path, backup):
    recorder.start().record()
    recorder.stop()
    recorder.start().record()
    output(command("backup", path, backup))
    recorder.record()
    lost_at = now()
    recorder.stop()
    restore(backup, path)
    recorder.start(clock=at_1970()).record()
    recorder.set_clock(0)
    with ms.Store(path, read_only=True) as store:
        assert ([gap.kept for gap in store.gaps()], store.gaps(at=lost_at)) == (
            [True, False],
            store.gaps()[1:],
        )


def test_what_is_no_restore_leaves_seq_alone(path, backup, tmp_path):
    append(path, [1])
    back_up(path, backup)
    path.chmod(0o600)
    append(path, [2])
    output(command("compact", path))
    append(path, [3])
    append(path.rename(tmp_path / "moved"), [4])
    append(shutil.copy(tmp_path / "moved", tmp_path / "copied"), [5])
    with ms.Store(tmp_path / "copied") as store:
        assert (store["all"].read()["seq"], len(store.sql("FROM events"))) == ([1, 2, 3, 4, 5], 0)


@pytest.mark.parametrize("archived_before_backup", [0, 50, 100])
def test_the_service_archives_each_message_once(recorder, path, backup, folder, archived_before_backup):
    options = ["--archive", folder]
    expected = []
    if archived_before_backup:
        expected += recorder.start(*options).record(archived_before_backup)
        recorder.stop()
    recorder.start()
    expected += recorder.record(100 - archived_before_backup) if archived_before_backup < 100 else []
    output(command("backup", path, backup))
    recorder.stop()
    expected += recorder.start(*options).record(100)
    for _ in range(2):
        recorder.stop()
        restore(backup, path)
        expected += recorder.start(*options).record(75)
    recorder.stop()
    check_archive(folder, expected)


def test_the_archive_knows_which_part_of_the_gap_it_has(recorder, path, backup, folder):
    recorder.start("--archive", folder).record()
    output(command("backup", path, backup))
    recorder.record()
    archived_at = now()
    until(lambda: (now() - archived_at).total_seconds() > 0.05)
    recorder.record()
    output(command("archive", path, folder))
    recorder.record(20)
    lost_at = now()
    recorder.stop(kill=True)
    restore(backup, path)
    for _ in range(2):
        recorder.start("--archive", folder).record()
        recorder.stop()
        filled = rows_of(ms.Archive(folder).series("count", "value", every="10ms", fill="previous"))
        held = [[value for time, value in filled if time <= at][-1] for at in (archived_at, lost_at)]
        assert held == [1, None]


def test_what_the_lost_store_had_only_half_archived_is_completed(path, backup, folder):
    with ms.Store(path) as store:
        days = [
            {"topic": "count", "payload": str(day), "time": f"2026-01-0{day}T12:00Z"} for day in (1, 2, 3)
        ]
        store.stash("all").append(days)
        store.backup(backup)
        store["all"].archive(folder)
    shutil.rmtree(folder / "stash=all" / "date=2026-01-02")
    restore(backup, path)
    assert append(path, [4], folder) == 2
    check_archive(folder, [1, 2, 3, 4])


def test_a_forgotten_archive_gets_no_message_again(path, folder):
    append(path, [1, 2], folder)
    with ms.Store(path) as store:
        store["all"].forget_archive(folder)
    assert append(path, [3], folder) == 1
    check_archive(folder, [1, 2, 3])


def test_an_archive_whose_disk_was_not_mounted_for_a_while(path, folder, tmp_path):
    append(path, [1, 2], folder)
    folder.rename(tmp_path / "disk")
    append(path, [3], folder)
    shutil.rmtree(folder)
    assert append(path, [4], (tmp_path / "disk").rename(folder)) == 2
    check_archive(folder, [1, 2, 3, 4])


@pytest.mark.parametrize("copy", ["backup without its own event", "main file alone"])
def test_other_copies_of_a_running_store_use_no_seq_again(recorder, path, backup, copy):
    recorder.start().record(3)
    if copy == "main file alone":
        shutil.copy(path, backup)
    else:
        # As format 2 made them.
        output(command("backup", path, backup))
        with duckdb.connect(backup) as plain:
            plain.sql("DELETE FROM events WHERE event = 'backup'")
    recorder.record(3)
    append(backup, [6])
    with ms.Store(backup) as store:
        assert numbers(store["all"], after=6) == [6]


def test_an_archive_gives_away_a_restore_that_the_file_does_not_show(recorder, path, folder, tmp_path):
    """A snapshot of a virtual machine brings back the very same file. Here, a copy in another place stands for it."""
    expected = recorder.start("--archive", folder).record(5)
    recorder.stop()
    shutil.copy(path, tmp_path / "snapshot.duckdb")
    expected += recorder.start("--archive", folder).record(5)
    recorder.stop()
    recorder.path = tmp_path / "snapshot.duckdb"
    expected += recorder.start("--archive", folder).record(3)
    recorder.stop()
    check_archive(folder, expected)
    with ms.Store(recorder.path) as store:
        assert len(store.sql("FROM events WHERE event = 'restored'")) == 1


@pytest.mark.parametrize("own", [2, 8])
def test_copies_that_went_separate_ways_share_an_archive(path, folder, tmp_path, backup, own):
    append(path, range(5))
    copy = shutil.copy(path, tmp_path / "copy.duckdb")
    append(path, range(5, 10), folder)
    append(copy, range(10, 10 + own))
    back_up(copy, backup)
    assert [append(copy, [20], folder), append(path, [21], folder)] == [own + 1, 1]
    restore(backup, copy)
    assert append(copy, [22], folder) == 1
    assert sorted(numbers(ms.Archive(folder))) == [*range(10 + own), 20, 21, 22]


def test_no_position_from_the_lost_store_skips_a_message(recorder, path, backup, spawn):
    script = """
        for message in ms.Store(sys.argv[1], read_only=True)["all"].follow(cursor="worker"):
            print(f"got {message.text}.")
    """
    recorder.start().record(5)
    worker = spawn(python(script, path))
    worker.said("got 4.")
    output(command("backup", path, backup))
    recorder.record(10)
    worker.said("got 14.")
    with ms.Store(path, read_only=True) as store:
        until(lambda: store["all"].cursors == {"worker": 15})
    recorder.stop()
    restore(backup, path.with_name("new"))
    path.with_name("new").replace(path)
    new = recorder.start().record(3)
    worker.said("got 17.")
    assert worker.lines == [f"got {number}." for number in range(18)]
    with ms.Store(path, read_only=True) as store:
        assert numbers(store["all"], after=15) == new


def test_a_forward_goes_on_and_status_counts_only_messages(
    recorder, path, backup, folder, start_mosquitto, paho, spawn
):
    cloud = start_mosquitto("max_queued_messages 1000")
    watcher = paho(cloud).subscribe()
    forward = command("forward", path, "--name", "cloud", "--url", cloud.url)
    recorder.start("--archive", folder).record(5)
    first = spawn(forward)
    watcher.received(5)
    first.terminate()
    first.finish()
    recorder.record(2)
    output(command("backup", path, backup))
    first = spawn(forward)
    recorder.record(10)
    watcher.received(17)
    first.end()
    recorder.stop(kill=True)
    restore(backup, path)
    recorder.start("--archive", folder).record(3)
    status = json.loads(output(command("status", path, "--format", "json")))
    assert (status["stashes"][0]["not_archived"], status["forwards"][0]["behind"]) == (10, 5)
    spawn(forward)
    assert [int(payload) for _, payload in watcher.received(22)] == [*range(17), 5, 6, 17, 18, 19]


def test_every_call_steps_over_the_skipped_numbers(path, backup, folder):
    rows = "SELECT 'n/' || range % 3 AS topic, range AS payload FROM range(40000)"
    with ms.Store(path) as store:
        store.stash("all").append(duckdb.sql(rows))
        next(follow := store["all"].follow(cursor="slow")), next(follow)
        store.backup(backup)
    with ms.Store(backup) as store:
        stash = store["all"]
        stash.append(duckdb.sql(rows))
        assert [sum(map(len, ms.Reader(stash, newest_first=flag).batches())) for flag in (False, True)] == [
            80_000
        ] * 2
        assert (sum(stash.topics()["count"]), len(stash.read(where="value = 7"))) == (80_000, 2)
        assert (stash.delete("n/0"), stash.archive(folder)) == (26_668, 53_332)
        assert ms.Archive(folder).read(latest=True)["seq"] == stash.read(latest=True)["seq"]
        assert len(store.stash("all", max_messages=1)) == 1
        with pytest.raises(ms.CursorOvertaken, match="missed 79997 messages"):
            next(stash.follow(cursor="slow"))
        store.drop_stash("all")
