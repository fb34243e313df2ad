"""A retained snapshot that repeats a stored value is left out, and confirms that value for the gap before it."""

from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.files import sidecar
from support.network import Proxy
from support.processes import command

# So the broker keeps no backlog.
AT_QOS_0 = {"rules": EVERYTHING, "qos": 0}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@pytest.fixture
def retain(mosquitto, cleanup):
    publisher = cleanup.enter_context(ms.Client(mosquitto.url))
    return lambda topic, payload: publisher.publish(topic, payload, qos=1, retain=True)


def runs(store):
    found = store.sql("SELECT topic, seq, first_snapshot, last_snapshot FROM _confirmations ORDER BY ALL")
    return [tuple(row.values()) for row in found]


def archived(folder):
    """By topic and `seq`, the starts of the gaps after which the message was confirmed."""
    starts = {}
    for log in sidecar(folder, "confirmed")["logs"]:
        for run in log["runs"]:
            gaps = [log["snapshots"][str(number)] for number in range(run["first"], run["last"] + 1)]
            starts.setdefault((run["topic"], run["seq"]), []).extend(
                EPOCH + timedelta(microseconds=gap["start"]) for gap in gaps
            )
    return starts


def record_snapshot(mosquitto, store, count, **options):
    with ms.Client(mosquitto.url, store=store, name="plant", **options, **AT_QOS_0) as client:
        until(lambda: (stats := client.stats()).stashed + stats.duplicates >= count)


def test_a_flapping_link_adds_no_rows(mosquitto, retain, file_store, protocol):
    for number in range(20):
        retain(f"valve/{number:02}", "open")
    with Proxy(mosquitto) as proxy:
        client = ms.Client(proxy.url, store=file_store, protocol=protocol, **AT_QOS_0)
        until(lambda: client.stats().stashed == 20)
        for cuts in range(1, 4):
            proxy.cut()
            until(lambda cuts=cuts: client.stats().duplicates == 20 * cuts)
        client.close()
    assert runs(file_store) == sorted((row.topic, row.seq, 1, 3) for row in file_store["all"].read())
    assert len(runs(file_store)) == 20


def test_each_gap_is_confirmed_or_not_and_archives_remember(mosquitto, retain, file_store, tmp_path):
    retain("valve", "open")
    record_snapshot(mosquitto, file_store, 1)
    retain("pump", "on")
    record_snapshot(mosquitto, file_store, 2)
    retain("valve", "")
    record_snapshot(mosquitto, file_store, 1)
    retain("valve", "open")
    record_snapshot(mosquitto, file_store, 2)
    stash, starts = file_store["all"], [gap.start for gap in file_store.gaps()]
    stash.archive(tmp_path / "archive")
    assert archived(tmp_path / "archive") == {("valve", 1): [starts[0], starts[2]], ("pump", 2): starts[1:3]}

    stash.delete("valve")
    retain("valve", "")
    record_snapshot(mosquitto, file_store, 1)
    assert runs(file_store) == [("pump", 2, 2, 4)]
    stash.archive(tmp_path / "archive")
    assert archived(tmp_path / "archive") == {("valve", 1): [starts[0], starts[2]], ("pump", 2): starts[1:4]}

    stash.append("later", "")
    stash.archive(tmp_path / "archive")
    assert (file_store.stash("all", max_messages=1).read()["topic"], runs(file_store)) == (["later"], [])


def test_a_later_value_without_the_flag_is_not_confirmed(mosquitto, retain, file_store):
    retain("valve", "open")
    retain("pump", "on")
    with ms.Client(mosquitto.url, store=file_store, name="plant", **AT_QOS_0) as client:
        until(lambda: client.stats().stashed == 2)
        client.publish("valve", "closed", qos=1)
        client.publish("pump", "on", qos=1)
    record_snapshot(mosquitto, file_store, 2)
    assert (len(file_store["all"]), runs(file_store)) == (4, [("pump", 4, 1, 1)])


def test_a_snapshot_is_compared_with_the_newest_and_not_with_a_backfill(
    mosquitto, retain, file_store, protocol
):
    retain("valve", "open")
    record_snapshot(mosquitto, file_store, 1, protocol=protocol)
    old = {"topic": "valve", "payload": "closed", "retain": True, "connection": "plant"}
    file_store["all"].append([old | {"time": datetime(2020, 1, 1, tzinfo=UTC)}])
    record_snapshot(mosquitto, file_store, 1, protocol=protocol)
    assert (len(file_store["all"]), runs(file_store)) == (2, [("valve", 1, 1, 1)])
    retain("valve", "closed")
    record_snapshot(mosquitto, file_store, 1, protocol=protocol)
    assert file_store["all"].read(latest=True)["seq"] == [3]


def test_through_a_recorder_and_after_a_kill(mosquitto, retain, spawn, path, tmp_path):
    retain("valve", "open")
    with Proxy(mosquitto) as proxy, ms.Store(path) as reader:
        recorder = spawn(command("record", path, "--url", proxy.url, "--stash", "all"))
        recorder.said("ready")
        reader["all"].wait_for("valve", after=0)
        for cuts in (1, 2):
            proxy.cut()
            until(lambda cuts=cuts: runs(reader) == [("valve", 1, 1, cuts)])
        reader["all"].archive(tmp_path / "archive")
        assert archived(tmp_path / "archive") == {("valve", 1): [gap.start for gap in reader.gaps()]}
        recorder.end()
        assert runs(reader) == [("valve", 1, 1, 2)]
        spawn(command("record", path, "--url", proxy.url, "--stash", "all")).said("ready")
        until(lambda: runs(reader) == [("valve", 1, 1, 3)])
        reader["all"].archive(tmp_path / "archive")
        assert archived(tmp_path / "archive") == {("valve", 1): [gap.start for gap in reader.gaps()]}


def test_a_confirmed_value_holds_again_for_every_reader(mosquitto, retain, spawn, path, tmp_path):
    def held(source):
        """At the first tick."""
        columns = {topic: (topic, "value") for topic in ("valve", "pump", "tick")}
        row = next(row for row in source.series(columns, fill="previous") if row["tick"] == 1)
        return row["valve"], row["pump"]

    retain("valve", "1")
    retain("pump", "2")
    with ms.Store(path) as store:
        record_snapshot(mosquitto, store, 2)
    retain("pump", "")
    recorder = spawn(
        command("record", path, "--url", mosquitto.url, "--stash", "all", "--name", "plant", "--qos", 0)
    )
    recorder.said("ready")
    with ms.Store(path) as reader:
        until(lambda: runs(reader))
        stash = reader["all"]
        # The gap of the kill may begin as early as the last message.
        for tick in (1, 2):
            retain("tick", str(tick))
            stash.wait_for("tick", where=f"value = {tick}", after=0)
        stash.archive(tmp_path / "archive")
        assert held(stash) == held(ms.Archive(tmp_path / "archive")) == (1, None)
        recorder.end()
        assert held(stash) == (1, None)
