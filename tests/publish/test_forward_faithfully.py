"""A centre's stash equals the site's: the same times and order, and each message once."""

import itertools
import json
import random
import shutil
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import EVERYTHING, until, wait_for_count
from support.network import Proxy
from support.processes import python

YESTERDAY = datetime.now(UTC) - timedelta(days=1)


def backlog(first, last):
    return [
        {"topic": "oven", "payload": json.dumps({"c": n}), "time": YESTERDAY + timedelta(seconds=n)}
        for n in range(first, last)
    ]


def essence(stash):
    return [(message.time, message.topic, message.payload) for message in stash.read()]


def forward_all(stash, url, name="centre"):
    with ms.Forward(stash, url, name=name).start() as forward:
        return forward.wait(timeout=60)


def test_a_backlog_keeps_its_times_and_takes_its_place_by_them(stash, broker):
    with ms.Store() as site, ms.Client(broker.url) as client:
        client.publish("oven", '{"c": -1}', qos=1)
        site.stash("all").append(
            [*backlog(0, 3), {"topic": "ahead", "payload": "", "time": "2200-01-01T00:00Z"}]
        )
        began = datetime.now(UTC)
        forward_all(site["all"], broker.url)
        assert essence(stash)[1:4] == essence(site["all"])[:3]
    live, *old, ahead = stash.read()
    assert {message.delivery for message in (*old, ahead)} == {"forwarded"}
    arrivals = [
        datetime.fromisoformat(dict(message.user_properties)["mqttstash-arrival"])
        for message in (*old, ahead)
    ]
    assert began <= arrivals[0] <= arrivals[-1] == ahead.time <= datetime.now(UTC)
    assert stash.read("oven", latest=True)["seq"] == [live.seq]
    assert stash.series("oven", "c")["oven"] == [0, 1, 2, -1]


def test_sending_all_again_adds_nothing_but_what_the_centre_lacks(path):
    with ms.Store() as site:
        site.stash("all").append(
            [*backlog(0, 50), {"topic": "ahead", "payload": "", "time": "2200-01-01T00:00Z"}]
        )
        for duplicates in (0, 50):
            rules = [*EVERYTHING, ms.Rule("oven", stash="ovens")]
            with ms.Store(path) as centre, ms.Broker(store=centre, rules=rules) as broker:
                forward_all(site["all"], broker.url)
                site["all"].forget_forward("centre")
                assert (len(centre["all"]), until(lambda: broker.stats().pending == 0)) == (51, True)
                assert broker.stats().duplicates >= duplicates
                centre["all"].delete(where="c = 7")


def test_a_site_that_was_put_back_unnoticed_loses_nothing_new(stash, broker):
    with ms.Client(broker.url) as client:
        for moment in ("2026-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"):
            properties = [("mqttstash-time", moment), ("mqttstash-id", "site-1"), ("mqttstash-forward", "f")]
            client.publish("oven", "1", qos=1, user_properties=properties)
    assert [message.time.day for message in stash.read()] == [1, 2]


def test_a_site_restored_from_a_backup(stash, broker, path, tmp_path):
    with ms.Store(path) as site:
        site.stash("all").append(backlog(0, 10))
        site.backup(tmp_path / "backup.duckdb")
        site["all"].append(backlog(10, 20))
        forward_all(site["all"], broker.url)
    shutil.copy(tmp_path / "backup.duckdb", path)
    with ms.Store(path) as site:
        site["all"].append(backlog(20, 30))
        assert forward_all(site["all"], broker.url).forwarded == 20
    assert stash.series("oven", "c")["oven"] == list(range(30))


def test_a_chain_of_two_forwards_through_cuts(stash, broker, mosquitto):
    def losing_acknowledgements():
        """Cuts the link three times, and so has messages sent again."""
        chunks = itertools.count(1)
        return lambda chunk: chunk[: 0 if next(chunks) in (3, 8, 14) else None]

    with ms.Store() as site, ms.Store() as middle, Proxy(mosquitto) as first, Proxy(broker) as second:
        site.stash("all").append(backlog(0, 3000))
        ms.Client(mosquitto.url, store=middle, rules=EVERYTHING)
        first.downward, second.downward = losing_acknowledgements(), losing_acknowledgements()
        with (
            ms.Forward(site["all"], first.url, name="up").start() as up,
            ms.Forward(middle["all"], second.url, name="on").start(),
        ):
            up.wait(timeout=90)
            wait_for_count(stash, 3000, timeout=90)
        assert up.stats().resent > 0
        assert essence(stash) == essence(middle["all"]) == essence(site["all"])
    assert [key for key, _ in stash.read(limit=1)[0].user_properties].count("mqttstash-arrival") == 1


@pytest.mark.soak
def test_kills_of_either_end(spawn, tmp_path, mosquitto, rounds):
    scripts = {
        "centre": """
            client = ms.Client(sys.argv[2], store=ms.Store(sys.argv[1]), rules=[ms.Rule("#", stash="all")])
            print("ready")
            input()
        """,
        "site": """
            import time
            stash = ms.Store(sys.argv[1]).stash("all")
            ms.Forward(stash, sys.argv[2], name="centre").start()
            print("ready")
            while True:
                # Few enough for Mosquitto's queue of 1,000, however slowly the centre starts.
                stash.append([("oven", str(time.time_ns()))] * 3)
                time.sleep(0.02)
        """,
    }

    def start(name):
        (process := spawn(python(scripts[name], tmp_path / f"{name}.duckdb", mosquitto.url))).said("ready")
        return process

    running, chance = {name: start(name) for name in scripts}, random.Random(4)
    for _ in range(rounds):
        # The random moment of the kill.
        time.sleep(chance.uniform(0.05, 0.3))
        running[name := chance.choice([*scripts])].end()
        running[name] = start(name)
    running["site"].end()
    with (
        ms.Store(tmp_path / "site.duckdb") as site,
        ms.Store(tmp_path / "centre.duckdb", read_only=True) as centre,
    ):
        forward_all(site["all"], mosquitto.url)
        wait_for_count(centre["all"], len(site["all"]))
        assert essence(centre["all"]) == essence(site["all"])


def test_a_late_message_fires_no_trigger_and_raises_an_alarm_as_late(stash, broker):
    fired, events, told = [], [], threading.Event()
    trigger = ms.Trigger(stash, "#", where="c > 250", do=fired.append)
    alarm = ms.Alarm(
        stash, "#", name="hot", where="c > 250", do=lambda event: (events.append(event), told.set())
    )
    with ms.Store() as site, trigger.start(), alarm.start():
        site.stash("all").append("late", '{"c": 300}', time=YESTERDAY)
        forward_all(site["all"], broker.url)
        until(told.is_set)
        site["all"].append("fresh", '{"c": 300}')
        forward_all(site["all"], broker.url)
        until(lambda: fired and len(events) == 2)
    assert [message.topic for message in fired] == ["fresh"]
    assert [(event.source, event.late) for event in events] == [("late", True), ("fresh", False)]


def test_a_replay_leaves_the_forwards_properties_out(stash, broker):
    with ms.Store() as site:
        site.stash("all").append("oven", "1", time=YESTERDAY, user_properties=[("k", "v")])
        forward_all(site["all"], broker.url)
    stash.replay(broker.url, speed=None)
    again = wait_for_count(stash, 2)[1]
    assert (again.delivery, again.user_properties) == ("live", [("k", "v")])
