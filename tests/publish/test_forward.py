import random
from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import EVERYTHING, free_port, until
from support.foreign import properties_of
from support.network import Proxy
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


def test_an_age_counts_from_the_first_start(stash, mosquitto, paho):
    def row(text, seconds_ago):
        return {"topic": "a", "payload": text, "time": datetime.now(UTC) - timedelta(seconds=seconds_ago)}

    watcher = paho(mosquitto).subscribe()
    stash.append([row("before", 3600)])
    ms.Forward(stash, f"127.0.0.1:{free_port()}", name="cloud", since="0.2s").start().stop()
    stash.append("a", "during the stop")
    until(lambda: not stash.read(since="0.2s"))
    with ms.Forward(stash, mosquitto.url, name="cloud", since="0.2s") as forward:
        forward.wait(30)
    assert watcher.drained() == [("a", b"during the stop")]


def test_a_message_goes_with_the_rest_of_its_expiry(stash, mosquitto, paho, protocol):
    watcher, now = paho(mosquitto).subscribe(), datetime.now(UTC)
    times = {
        "expired": now - timedelta(hours=2),
        "half": now - timedelta(minutes=30),
        "clock ahead": now + timedelta(hours=5),
        "clock not set": datetime.fromtimestamp(60, UTC),
    }
    stash.append(
        [{"topic": name, "payload": "", "time": at, "message_expiry": 3600} for name, at in times.items()]
    )
    stash.append([{"topic": "no expiry", "payload": "", "time": times["expired"]}])
    with (
        ms.Client(mosquitto.url, protocol=protocol) as client,
        ms.Forward(stash, client, name="cloud") as forward,
    ):
        stats = forward.wait(30)
    arrived = [topic for topic, _ in watcher.drained()]
    assert (arrived, stats.forwarded, stats.expired) == ([*list(times)[1:], "no expiry"], 4, 1)
    if protocol == "5":
        expiries = [properties_of(message).get("message_expiry") for message in watcher.messages]
        assert expiries == pytest.approx([1750, 3550, 3550, None], abs=50)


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


def test_a_connection_that_has_left_the_target_is_forwarded(stash, start_mosquitto, paho):
    cloud, edge = start_mosquitto(), start_mosquitto()
    recording = {"store": stash.store, "rules": EVERYTHING, "name": "plant"}
    watcher = paho(cloud).subscribe()
    with ms.Client(cloud.url, name="plant") as client, ms.Forward(stash, client, name="up") as forward:
        with ms.Client(cloud.url, **recording):
            paho(cloud).publish("from/cloud", qos=1)
            until(lambda: forward.stats().skipped == 1)
        paho(edge).publish("from/edge", b"1", qos=1, retain=True)
        with ms.Client(edge.url, **recording):
            until(lambda: len(stash) == 2)
            assert forward.wait(30).forwarded == 1
    with ms.Forward(stash, cloud.url, name="later") as forward:
        assert forward.wait(30).skipped == 1
    assert [topic for topic, _ in watcher.drained()] == ["from/cloud", "from/edge", "from/edge"]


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
