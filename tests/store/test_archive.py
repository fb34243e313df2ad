"""Shared subscriptions and archives."""

import shutil

import pytest

import mqttstash as ms
from support import EVERYTHING, PROPERTIES, until
from support.processes import command, output
from support.sharing import fill_archive


def daily(*days, topic="a"):
    return [{"topic": topic, "payload": str(day), "time": f"2026-01-{day:02}T12:00Z"} for day in days]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's [an] archive"


def test_three_recorders_share_a_feed_and_the_archive_has_each_message_once(mosquitto, spawn, tmp_path):
    read = ms.Archive(fill_archive(mosquitto, spawn, tmp_path, 300_000)).read().to_polars()
    assert read["payload"].cast(str).cast(int).sort().to_list() == list(range(300_000))
    assert read["time"].is_sorted()


def test_the_embedded_broker_shares_too_and_own_messages_are_stashed_once(broker, protocol):
    with ms.Store() as one, ms.Store() as other:
        first = ms.Client(broker.url, store=one, rules=EVERYTHING, share="g", protocol=protocol)
        first.publish("own", qos=1)
        until(lambda: first.stats().duplicates)
        ms.Client(broker.url, store=other, rules=EVERYTHING, share="g", protocol=protocol)
        with ms.Client(broker.url) as sender:
            for _ in range(100):
                sender.publish("a")
        until(lambda: len(one["all"]) + len(other["all"]) == 101)
        assert min(len(one["all"]), len(other["all"])) > 20


def test_it_writes_what_is_new_and_reads_like_a_stash(store, folder):
    stash, other = store.stash("../a b"), store.stash("123")
    stash.append([*daily(*range(20, 0, -1)), daily(21, topic="b")[0] | PROPERTIES])
    other.append(daily(5, topic="c"))
    assert [stash.archive(folder), stash.archive(folder), other.archive(folder)] == [21, 0, 1]
    assert sorted(path.name for path in folder.glob("stash=*")) == [
        "stash=%2E%2E%2Fa%20b",
        "stash=123",
    ]
    archive, played = ms.Archive(folder), []
    assert list(archive["../a b"].read()) == sorted(stash.read(), key=lambda row: row.time)
    assert (archive.stashes(), len(archive), archive.topics()["count"]) == (["../a b", "123"], 22, [20, 1, 1])
    assert archive.read(latest=True)["payload"] == [b"5", b"20", b"21"]
    assert ms.Reader(archive, "a", newest_first=True, limit=2, unpack=True).run()["value"] == [20, 19]
    archive.replay(played.append, "a", until="2026-01-03T00:00Z", speed=None)
    assert [message.text for message in played] == ["1", "2"]
    assert len(output(command("read", folder, "--stash", "123", "--format", "jsonl")).splitlines()) == 1


def test_it_touches_only_the_dates_it_needs(stash, folder):
    stash.append(daily(1, 2, 3))
    stash.archive(folder)
    for date in ("01", "03"):
        next((folder / "stash=all" / f"date=2026-01-{date}").iterdir()).write_text("damaged")
    assert ms.Archive(folder).read(since="2026-01-02", until="2026-01-03", tz="UTC")["payload"] == [b"2"]
    assert len(ms.Archive(folder).read(since="2027-01-01").to_arrow().schema) == 22
    with pytest.raises(ms.FileError, match=r"date=2026-01-01.* is damaged"):
        ms.Archive(folder).read()


def test_retention_deletes_only_what_the_archive_holds(store, stash, folder):
    stash.append(daily(1, 2))
    stash.archive(folder)
    stash.append(daily(3, 4, 5))
    assert store.stash("all", max_messages=1, max_age="1s").read()["seq"] == [3, 4, 5]
    stash.archive(folder)
    stash.append(daily(6))
    assert (stash.read()["seq"], len(ms.Archive(folder))) == ([6], 5)
    stash.forget_archive(folder)
    assert len(stash) == 0


def test_an_emptied_folder_is_filled_again_and_a_moved_one_goes_on(stash, folder):
    stash.append(daily(1, 2))
    stash.archive(folder)
    shutil.rmtree(folder)
    assert stash.archive(folder) == 2
    assert stash.archive(folder.rename(folder.with_name("moved"))) == 0


def test_stashes_whose_names_the_disk_cannot_tell_apart_are_not_mixed(file_store, tmp_path):
    for name in ("Hall", "hall"):
        file_store.stash(name).append("t", name)
    file_store["Hall"].archive(folder := tmp_path / "archive")
    # Where letter case counts, a link has the same effect.
    if not (alias := folder / "stash=hall").exists():
        alias.symlink_to("stash=Hall")
    with pytest.raises(ms.InvalidInput, match="cannot tell from stash=hall"):
        file_store["hall"].archive(folder)
    assert ms.Archive(folder)["Hall"].read()["payload"] == [b"Hall"]
