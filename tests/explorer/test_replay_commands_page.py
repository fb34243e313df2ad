"""The confirmation of a replay that has Sparkplug commands."""

from playwright.sync_api import expect

import mqttstash as ms
from support import EVERYTHING, wait_for_count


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
