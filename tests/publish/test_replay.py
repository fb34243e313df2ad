"""Replay. Its timing is tested on a virtual clock, in `crates/net/src/replay/schedule.rs`."""

import itertools
import signal
import sys

import pytest

import mqttstash as ms
from support import EVERYTHING, PROPERTIES, pairs, until
from support.foreign import properties_of
from support.network import Proxy, scripted_broker
from support.processes import command, run


def numbered(count, **fields):
    return [{"topic": "n", "payload": b"%d" % number, **fields} for number in range(count)]


def hourly(stash, *messages):
    stash.append(
        {"time": f"2026-01-01T{hour:02}:00Z", "payload": "x", **message}
        for hour, message in enumerate(messages)
    )


def test_real_traffic_arrives_identical_and_in_order(stash, sample, hfp, mosquitto, paho, protocol):
    stash.import_file(sample("hfp-5000.txt"), payload_starts='{"')
    subscriber = paho(mosquitto, protocol).subscribe()
    report = stash.replay(mosquitto.url, speed=10)
    assert (subscriber.received(5000), report.sent, report.ok) == (hfp, 5000, True)


def test_flags_and_properties_arrive(stash, mosquitto, paho):
    sent = [
        {"topic": "binary", "payload": bytes(range(256)), "qos": 0, "retain": False},
        {"topic": "empty", "payload": b"", "qos": 1, "retain": False},
        {"topic": "retained", "payload": b"on", "qos": 1, "retain": True},
        {"topic": "properties", "payload": b"{}", "qos": 2, "retain": False, **PROPERTIES},
    ]
    stash.append(sent)
    subscriber = paho(mosquitto).subscribe()
    report = ms.Replay(stash, mosquitto.url).run()
    subscriber.received(4)
    found = [
        {name: getattr(got, name) for name in ("topic", "payload", "qos", "retain")} | properties_of(got)
        for got in subscriber.messages
    ]
    found[3]["message_expiry"] = 3600
    assert (found, report.sent, report.acknowledged) == (sent, 4, 3)


def test_mixed_qos_keeps_its_order_within_a_small_window(stash, start_mosquitto, store, protocol):
    broker = start_mosquitto("max_inflight_messages 20")
    stash.append(
        [message | {"qos": [2, 2, 1, 0][number // 50 % 4]} for number, message in enumerate(numbered(1000))]
    )
    with (
        ms.Client(broker.url, store=store, rules=[ms.Rule("#", stash="copy")]),
        ms.Client(broker.url, protocol=protocol) as client,
    ):
        assert stash.replay(client, speed=None).ok
        store["copy"].wait_for(after=999)
    assert pairs(store["copy"].read()) == pairs(stash.read())


def test_it_honours_receive_maximum_and_gives_up_on_a_mute_broker(stash):
    stash.append(numbered(10, qos=1))
    seen = []
    with scripted_broker(announced=b"\x21\x00\x03", seen=seen) as server, pytest.raises(ms.Timeout) as raised:
        stash.replay(server.url, speed=None, timeout=0.3)
    assert (sum(first == 0x32 for first, _ in seen), raised.value.report.sent) == (3, 3)


def test_a_filtered_replay_calls_a_function_or_a_task_once_per_message(stash):
    hourly(
        stash, {"topic": "a/1"}, {"topic": "b"}, {"topic": "a/2"}, {"topic": "a/denied", "verdict": "deny"}
    )
    for source in (ms.Reader(stash, "a/#"), stash.read("a/#")):
        called, triggered = [], []
        for target in (called.append, ms.Task().branch(triggered.append)):
            assert (
                ms.Replay(source, target, max_gap=0, loop=2, remap={"a/": "x/", "a/2": "y"}).run().sent == 4
            )
        assert (
            [message.topic for message in called]
            == [message.topic for message in triggered]
            == ["x/1", "y"] * 2
        )


def test_prime_sends_the_retained_state_from_before_the_window(stash):
    hourly(
        stash,
        *(
            {"topic": topic, "retain": retain}
            for topic, retain in [("a", True), ("a", True), ("a", False), ("b", False), ("c", True)]
        ),
    )
    for window in ({"since": "2026-01-01T04:00Z"}, {"after": 4}):
        called = []
        stash.replay(called.append, prime=True, **window)
        assert [message.seq for message in called] == [2, 5]


def test_a_clock_that_stepped_back_neither_reorders_nor_stalls(stash):
    stash.append(
        {"topic": "a", "payload": "", "time": f"{time}Z"}
        for time in ["2026-01-01T00:00:00", "2020-01-01T00:00:00", "2020-01-01T00:00:00.01"]
    )
    called = []
    stash.replay(called.append)
    assert [message.seq for message in called] == [1, 2, 3]


def test_pause_step_and_stop(stash, broker):
    tape = stash.store.stash("tape")
    hourly(tape, *[{"topic": "a", "qos": 1}] * 5)
    with ms.Replay(tape, broker.url).start() as playback:
        stash.wait_for()
        playback.pause()
        playback.step(2)
        stash.wait_for(after=2)
        playback.resume()
        with pytest.raises(ms.Timeout):
            playback.wait(0.05)
        report = playback.stop()
    assert (report.sent, report.last_seq, report.stopped, len(stash)) == (3, 3, True, 3)
    assert tape.replay(broker.url, after=report.last_seq, speed=None).sent == 2


def test_into_the_broker_it_came_from_it_ends_and_keeps_current_values(mosquitto, paho, store):
    publisher = paho(mosquitto)
    with ms.Client(mosquitto.url, store=store, rules=EVERYTHING, name="plant"):
        for value in (b"old", b"current"):
            publisher.publish("state", value, retain=True)
        store["all"].wait_for(after=1)
        for source in (ms.Reader(store["all"], limit=1), store["all"].read(limit=1)):
            assert ms.Replay(source, f"localhost:{mosquitto.port}").run().changed == 1
        assert paho(mosquitto).subscribe("state").received(1) == [("state", b"current")]
        store["all"].wait_for(after=3)
        assert store["all"].replay(mosquitto.url, speed=None).sent == 4
        store["all"].replay(mosquitto.url, limit=1, retain=True)
        assert paho(mosquitto).subscribe("state").received(1) == [("state", b"old")]


def test_it_never_replaces_a_retained_value_that_the_target_held(stash, mosquitto, paho, protocol):
    def retained():
        return dict(paho(mosquitto).subscribe("test/#").drained("test/fence"))

    for topic in ("test/held", "test/cleared"):
        paho(mosquitto).publish(topic, b"current", retain=True)
    stash.append(
        {"topic": topic, "payload": payload, "retain": True, "qos": 1}
        for topic, payload in [("held", "old"), ("cleared", ""), ("free", "first"), ("free", "second")]
    )
    with ms.Client(mosquitto.url, protocol=protocol) as client:
        report = stash.replay(client, speed=None, remap={"": "test/"}, after=1, prime=True)
        assert report.reasons == {"changed: retain cleared: the broker holds a retained value": 2}
        assert retained() == {"test/held": b"current", "test/cleared": b"current", "test/free": b"second"}
        stash.replay(client, speed=None, remap={"": "test/"}, retain=True)
        assert retained() == {"test/held": b"old", "test/free": b"second"}


def test_where_retained_values_cannot_be_read_it_sets_none(stash):
    stash.append([{"topic": "state", "payload": "old", "retain": True}])
    seen = []
    with scripted_broker(granted=0x87, seen=seen) as server:
        assert "could not be read" in repr(stash.replay(server.url))
    assert [first for first, _ in seen if first >> 4 == 3] == [0x30]


def test_the_report_and_exit_status_show_what_was_not_delivered(file_store, path, start_mosquitto):
    broker = start_mosquitto("acl_file {acl}", "max_packet_size 500", acl="topic ok\n")
    topics = [
        {"topic": "ok", **PROPERTIES},
        {"topic": "$SYS/x"},
        {"topic": "forbidden"},
        {"topic": "ok", "payload": bytes(500)},
    ]
    file_store.stash("all").append({"payload": "", "qos": 1, **message} for message in topics)
    report = file_store["all"].replay(broker.url)
    assert (report.acknowledged, report.left_out, report.refused, report.ok) == (1, 1, 2, False)
    assert all(word in repr(report) for word in ("$SYS", "not authorized", "too large"))
    assert run(command("replay", path, "--url", broker.url)).returncode == 1
    old = run(command("replay", path, "--url", broker.url, "--limit", 1, "--protocol", "3.1.1"))
    assert (old.returncode, "properties dropped" in old.stderr) == (0, True)


@pytest.mark.parametrize("qos", [1, 2])
def test_it_rides_out_a_reconnect(stash, mosquitto, paho, qos):
    stash.append(numbered(3000, qos=qos))
    subscriber, chunks = paho(mosquitto).subscribe(qos=1), itertools.count()
    with Proxy(mosquitto) as proxy:
        proxy.upward = lambda chunk: chunk[:-3] if next(chunks) == 5 else chunk
        report = stash.replay(proxy.url, speed=None)
    assert list(dict.fromkeys(subscriber.drained())) == pairs(stash.read())
    assert (report.acknowledged, report.resent > 0, report.ok) == (3000, True, True)


def test_progress(stash, capsys):
    stash.append(numbered(3))
    calls = []
    stash.replay(print, progress=lambda *counts: calls.append(counts))
    stash.replay(print, progress=True)
    assert (calls[-1], "3 of 3 messages" in capsys.readouterr().err) == ((3, 3), True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_command_names_its_target_and_ctrl_c_says_where_it_stopped(
    file_store, path, broker, stash, spawn
):
    hourly(file_store.stash("tape"), {"topic": "a"}, {"topic": "b"}, {"topic": "c"})
    dry = run(command("replay", path, "--url", broker.url, "--dry-run"))
    assert (dry.stderr, len(stash)) == (f"would replay 3 messages from stash 'tape' to {broker.url}\n", 0)
    process = spawn(command("replay", path, "--url", broker.url))
    until(lambda: len(stash))
    process.send_signal(signal.SIGINT)
    assert (process.finish(), process.lines[-1]) == (
        130,
        "The replay stopped after seq 1; resume with --after 1.",
    )
