import random
from datetime import datetime

import pytest

import mqttstash as ms
from support import EVERYTHING, free_port, until
from support.foreign import properties_of
from support.network import Proxy, Server, packet, read_packet
from support.processes import command, output, run
from support.service import first_arrivals


def fill(stash, count, start=0):
    stash.append([(f"plant/{number % 7}", str(number)) for number in range(start, start + count)])
    return stash


def numbers(messages):
    return [int(message.payload) for message in messages]


def test_stored_and_live_messages_go_in_order_with_their_time(stash, mosquitto, paho, protocol):
    watcher = paho(mosquitto).subscribe()
    stash.append("other", "not selected")
    stash.append("plant/valve", "-1", retain=True, content_type="text/plain")
    with (
        ms.Client(mosquitto.url, protocol=protocol) as client,
        ms.Forward(
            fill(stash, 500), client, "plant/#", name="cloud", remap={"plant/": "site7/"}
        ).start() as forward,
    ):
        fill(stash, 500, 500).append("other", "not selected")
        stats = forward.wait(30)
    assert (stats.forwarded, stats.position, stash.forwards) == (1001, 1003, {"cloud": 1003})
    watcher.drained()
    first = watcher.messages[0]
    assert (numbers(watcher.messages), first.topic, first.qos, first.retain) == (
        list(range(-1, 1000)),
        "site7/valve",
        1,
        True,
    )
    if protocol == "5":
        time = dict(properties_of(first)["user_properties"])["mqttstash-time"]
        assert (datetime.fromisoformat(time), properties_of(first)["content_type"]) == (
            stash.read()[1].time,
            "text/plain",
        )


def test_retention_waits_for_a_target_that_is_down_at_the_start(store, mosquitto, cleanup, paho):
    watcher, link, stash = (
        paho(mosquitto).subscribe(),
        cleanup.enter_context(Proxy(mosquitto)),
        store.stash("all"),
    )
    link.refusing = True
    with ms.Forward(stash, link.url, name="cloud") as forward:
        fill(store.stash("all", max_messages=10), 100)
        with pytest.raises(ms.Timeout, match="at seq 0 of 100"):
            forward.wait(0.1)
        assert (len(stash), forward.trouble is None) == (100, False)
        link.refusing = False
        forward.wait(60)
    assert (numbers(watcher.messages[: len(watcher.received(100))]), len(stash)) == (list(range(100)), 10)
    assert len(fill(stash, 100)) == 100
    stash.forget_forward("cloud")
    assert (len(stash), stash.forwards) == (10, {})


def test_cuts_lose_nothing_and_keep_the_order(stash, mosquitto, cleanup, paho, protocol):
    watcher, link, chance = (
        paho(mosquitto).subscribe(qos=0),
        cleanup.enter_context(Proxy(mosquitto)),
        random.Random(1),
    )
    cuts = []

    def sometimes_cut(chunk):
        if len(cuts) < 8 and b"plant/" in chunk and chance.random() < 0.5:
            cuts.append(chunk)
            return chunk[: chance.randrange(len(chunk))]
        return chunk

    link.upward = sometimes_cut
    with (
        ms.Client(link.url, protocol=protocol) as client,
        ms.Forward(fill(stash, 5000), client, name="cloud") as forward,
    ):
        stats = forward.wait(100)
    watcher.drained(qos=0)
    assert (len(cuts), first_arrivals(numbers(watcher.messages)), stats.refused) == (8, list(range(5000)), 0)
    assert len(watcher.messages) - 5000 <= stats.resent


def test_kills_of_either_end_double_only_what_was_in_flight(path, tmp_path, spawn):
    count, port = 6000, free_port()
    with ms.Store(path) as store:
        fill(store.stash("all"), count)
    serve = command("serve", tmp_path / "cloud.duckdb", "--port", port)
    forward = command("forward", path, "--url", f"127.0.0.1:{port}", "--name", "cloud", "--once")
    ends = {"target": spawn(serve), "forward": spawn(forward)}
    ends["target"].said("ready")
    with ms.Store(tmp_path / "cloud.duckdb", read_only=True) as cloud:
        for after, end in [(300, "forward"), (900, "target"), (2000, "forward"), (3000, "target")]:
            cloud["messages"].wait_for(after=after, timeout=60)
            ends[end].end()
            ends[end] = spawn(serve if end == "target" else forward)
        assert ends["forward"].finish() == 0, ends["forward"].lines
        arrived = numbers(cloud["messages"].read())
    assert (first_arrivals(arrived), len(arrived) - count <= 4 * 1024) == (list(range(count)), True)


def test_a_refused_message_is_counted_and_blocks_nothing(stash, start_mosquitto, paho):
    broker = start_mosquitto("acl_file {acl}", "max_packet_size 2000", acl="topic readwrite plant/#\n")
    watcher = paho(broker).subscribe("plant/#")
    stash.append(
        [("plant/a", "1"), ("secret", "-"), ("plant/big", "-" * 3000), ("$SYS/a", "-"), ("plant/a", "2")]
    )
    with ms.Forward(stash, broker.url, name="cloud") as forward:
        stats = forward.wait(30)
    assert (stats.forwarded, stats.refused, watcher.received(2)) == (
        2,
        3,
        [("plant/a", b"1"), ("plant/a", b"2")],
    )


def test_a_refusal_by_hanging_up_blocks_nothing(stash, start_mosquitto, paho):
    broker = start_mosquitto("max_packet_size 2000")
    watcher = paho(broker).subscribe()
    stash.append([("plant/a", "1"), ("plant/big", "-" * 3000), ("plant/a", "2"), ("plant/big", "3")])
    with (
        ms.Client(broker.url, protocol="3.1.1") as client,
        ms.Forward(stash, client, name="cloud") as forward,
    ):
        stats = forward.wait(100)
    watcher.drained()
    assert (stats.forwarded, stats.refused, first_arrivals(numbers(watcher.messages))) == (3, 1, [1, 2, 3])


def test_a_quota_that_is_used_up_only_delays(stash, cleanup):
    taken, refusals = [], iter(range(5))

    def handle(connection):
        while True:
            first, body = read_packet(connection)
            if first >> 4 == 3:
                is_refused = len(taken) == 3 and next(refusals, None) is not None
                taken.extend([] if is_refused else [int(body[-1:])])
                at = 2 + int.from_bytes(body[:2])
                connection.sendall(packet(0x40, body[at : at + 2] + bytes([0x97 * is_refused, 0])))
            connection.sendall({0x10: packet(0x20, b"\0\0\0"), 0xC0: packet(0xD0)}.get(first, b""))

    with ms.Forward(fill(stash, 6), cleanup.enter_context(Server(handle)).url, name="cloud") as forward:
        assert (forward.wait(60).refused, first_arrivals(taken)) == (0, list(range(6)))


@pytest.mark.parametrize("remap", [{"plant/": "site7/plant/"}, {"": "mirror/"}])
def test_what_it_sent_does_not_come_round(stash, mosquitto, paho, protocol, remap):
    with (
        ms.Client(mosquitto.url, store=stash.store, rules=EVERYTHING, protocol=protocol, name="north"),
        ms.Client(mosquitto.url, protocol=protocol) as client,
        ms.Forward(stash, client, name="copy", remap=remap) as forward,
    ):
        paho(mosquitto).publish_all([("plant/a", b"same")] * 3, 1)
        until(lambda: forward.stats().skipped == 3)
        assert (forward.wait(30).forwarded, len(stash)) == (3, 6)


def test_two_forwards_between_two_brokers_end(cleanup, paho):
    stashes = [cleanup.enter_context(ms.Store()).stash("all") for _ in range(2)]
    brokers = [cleanup.enter_context(ms.Broker(store=stash.store, rules=EVERYTHING)) for stash in stashes]
    there = cleanup.enter_context(ms.Forward(stashes[0], brokers[1].url, name="out"))
    cleanup.enter_context(ms.Forward(stashes[1], brokers[0].url, name="out"))
    paho(brokers[0]).publish("a")
    until(lambda: there.stats().skipped)
    assert [len(stash) for stash in stashes] == [2, 1]


def test_a_name_runs_once_and_keeps_its_place(file_store, path, mosquitto, paho):
    stash, watcher = fill(file_store.stash("all"), 3), paho(mosquitto).subscribe()
    once = command("forward", path, "--url", mosquitto.url, "--name", "cloud", "--once")
    with ms.Forward(stash, mosquitto.url, name="cloud", after=1) as forward:
        forward.wait(30)
        assert "the forward 'cloud' of 'all' is running" in run(once).stderr
    fill(stash, 2, 3)
    output(once)
    watcher.drained()
    assert (numbers(watcher.messages), stash.forwards) == ([1, 2, 3, 4], {"cloud": 5})
    output(command("forward", path, "--name", "cloud", "--forget"))
    assert stash.forwards == {}


def test_wrong_arguments(stash):
    with pytest.raises(ms.InvalidInput, match=r"Forward\(\) does not take 'latest'"):
        ms.Forward(stash, "127.0.0.1:1", name="a", latest=True)
    with pytest.raises(ms.InvalidInput, match="wildcards"):
        ms.Forward(stash, "127.0.0.1:1", name="a", remap={"#": "a"})
    with pytest.raises(ms.NotFound, match="no forward named 'a'"):
        stash.forget_forward("a")
