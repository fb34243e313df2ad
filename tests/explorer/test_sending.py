"""Publishing and replaying from the page do what was confirmed, and say how it ended."""

import socket

from playwright.sync_api import expect

import mqttstash as ms
from support import EVERYTHING, until, wait_for_count
from support.values import change, declare, session, sparkplug


def prepare_replay(screen, url, speed="0"):
    screen.button("Replay").click()
    screen.dialog.get_by_label("Speed").select_option(speed)
    screen.enter("Broker", url)


def test_it_says_what_would_go_where_first(explore, plant, broker, stash):
    screen = explore(plant, "--allow-publish")
    screen.topic("plant/probe").click()
    screen.enter("Cursor time", "10:00:50")
    prepare_replay(screen, broker.url)
    confirmation = screen.dialog.locator("form:visible")
    for fact in [
        f"This sends 10 messages to {broker.url}",
        "Topicsplant/probe",
        "To2026-03-01 10:00:50",
        "Retainno",
    ]:
        expect(confirmation).to_contain_text(fact)
    expect(screen.button("Back")).to_be_focused()
    assert len(stash) == 0
    screen.button("Send 10 messages").click()
    expect(confirmation).to_contain_text("sent 10")
    screen.button("Close").click()
    screen.button("Publish").click()
    screen.dialog.get_by_label("Payload").fill("on")
    screen.dialog.get_by_label("Retain").check()
    screen.enter("Broker", broker.url)
    expect(confirmation).to_contain_text("Topicplant/probePayloadonQoS1Retainyes")
    screen.button("Send 1 message").click()
    expect(screen.dialog).to_contain_text("Published")
    wait_for_count(stash, 11)
    assert [(row.text, row.retain) for row in stash.read(after=9)] == [("45", False), ("on", True)]


def test_a_replay_outlasts_a_double_click_and_a_reload_and_can_be_stopped(explore, plant, broker, stash):
    screen = explore(plant, "--allow-publish")
    prepare_replay(screen, broker.url, speed="10")
    screen.button("Send 1,024 messages").dblclick(delay=100)
    stash.wait_for(after=5)
    screen.page.reload()
    expect(screen.page.get_by_text(f"of 1,024 messages to {broker.url}")).to_be_visible()
    stash.wait_for(after=stash.last_seq)
    screen.button("Stop").click()
    expect(screen.page.get_by_text("Stopped after")).to_be_visible()
    screen.button("Dismiss").click()
    expect(screen.page.get_by_text("Stopped after")).to_have_count(0)


def test_a_replay_that_is_refused_is_a_failure(explore, stored, start_mosquitto):
    broker = start_mosquitto("acl_file {acl}", acl="topic read #\n")
    screen = explore(
        stored({"time": "2026-03-01T10:00Z", "topic": "a", "payload": "1", "qos": 1}), "--allow-publish"
    )
    prepare_replay(screen, broker.url)
    screen.button("Send 1 message").click()
    expect(screen.dialog.get_by_role("alert")).to_contain_text("refused 1")


def test_a_target_that_does_not_answer_shows_at_once(explore, plant):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        screen = explore(plant, "--allow-publish")
        prepare_replay(screen, url := f"mqtt://127.0.0.1:{deaf.getsockname()[1]}")
        screen.button("Send 1,024 messages").click()
        expect(screen.dialog).to_contain_text(f"Waiting for {url}")
    expect(screen.dialog.get_by_role("alert")).to_contain_text(f"Sending to {url} failed")


def test_what_was_confirmed_is_sent_though_it_has_left_the_memory(explore, mosquitto, paho, broker, stash):
    screen, publisher = explore(mosquitto.url, "--allow-publish", "--max-messages", 54), paho(mosquitto)
    publisher.publish_all([("n", b"%d" % number) for number in range(54)], 1)
    expect(screen.page.get_by_text("54 messages")).to_be_visible()
    prepare_replay(screen, broker.url)
    expect(screen.button("Send 54 messages")).to_be_visible()
    publisher.publish_all([("n", b"later")] * 99 + [("n", b"last")], 1)
    until(lambda: "last" in screen.page.locator(".tree").text_content())
    screen.button("Send 54 messages").click()
    expect(screen.dialog).to_contain_text("sent 54")
    wait_for_count(stash, 54)
    assert stash.read()["payload"] == [b"%d" % number for number in range(54)]


def test_a_replay_offers_sparkplugs_births(explore, stored, broker, stash):
    rows = [
        sparkplug(0, "NBIRTH/edge", session(1)),
        sparkplug(1, "DBIRTH/edge/pump", declare("bar", 1, 2)),
        sparkplug(10, "DDATA/edge/pump", change(1, 3)),
    ]
    screen = explore(stored(*rows), "--allow-publish")
    screen.topic("spBv1.0/plant/DDATA/edge/pump").click()
    screen.button("Replay").click()
    screen.dialog.get_by_label("Sparkplug births").check()
    screen.enter("Broker", broker.url)
    screen.button("Send 3 messages").click()
    wait_for_count(stash, 3)
    assert stash.read("spBv1.0/+/DDATA/#", unpack=True)["bar"] == [3]


def test_the_confirmation_counts_commands_and_their_broker_gets_none(explore, path, mosquitto, paho):
    topics = ["spBv1.0/hall/DDATA/plc/pump", "spBv1.0/hall/DCMD/plc/pump"]
    with ms.Store(path) as store, ms.Client(mosquitto.url, store=store, rules=EVERYTHING):
        paho(mosquitto).publish_all([(topic, b"") for topic in topics], 1)
        wait_for_count(store["all"], 2)
    watcher, screen = paho(mosquitto).subscribe(), explore(path, "--allow-publish")
    screen.button("Replay").click()
    screen.enter("Broker", mosquitto.url)
    expect(screen.dialog).to_contain_text("1 command. They may be from this broker, and are left out.")
    screen.button("Send 1 message").click()
    expect(screen.dialog).to_contain_text("left out 1")
    assert watcher.drained() == [(topics[0], b"")]
