"""How a user tests a service with the plug-in."""

import json

import pytest

from thermostat import Thermostat


@pytest.fixture(autouse=True)
def thermostat(mqtt_broker):
    with Thermostat(mqtt_broker.host, mqtt_broker.port):
        yield


def test_it_heats_a_cold_room_until_it_is_warm(mqtt_broker, mqtt_client, mqtt_expect):
    mqtt_broker.wait_for_subscription("home/bath/temperature")
    for celsius in (18, 20, 21):
        mqtt_client.publish("home/bath/temperature", json.dumps({"celsius": celsius}), qos=1)
    _, off = mqtt_expect.in_order(("home/bath/heating", {"on": True}), ("home/bath/heating", {"on": False}))
    mqtt_expect.none("home/+/heating", after=off.seq, within=0.02)


@pytest.mark.mqtt_cassette
def test_a_recorded_morning(mqtt_cassette):
    mqtt_cassette.play("home/+/temperature")
    mqtt_cassette.assert_matches("home/+/heating", ignore="at")
