"""The fixtures, used in this suite's own process."""

import socket
import unittest

import cbor2
import pytest

import mqttstash as ms
from mqttstash.testing import ExternalBroker, Pattern
from support import until


def test_expect_matches_on_values_and_flags(mqtt_client, mqtt_expect):
    mqtt_client.publish("t", '{"celsius": 70}', qos=0)
    mqtt_client.publish(
        "t", cbor2.dumps({"celsius": 90}), qos=1, retain=True, content_type="application/cbor"
    )
    mqtt_client.publish("t", '{"celsius": 95}', qos=2)
    assert mqtt_expect.message(where="celsius > 80").seq == 2
    assert mqtt_expect.message(json={"celsius": 90}).seq == 2
    assert mqtt_expect.message("t", where="celsius > 80", retain=False).seq == 3
    assert [one.seq for one in mqtt_expect.in_order(Pattern(qos=0), Pattern(qos=2))] == [1, 3]
    mqtt_expect.none(qos=0, retain=True, within=0)
    with pytest.raises(AssertionError, match=r"(?s)qos=0, retain=True.*#1 t qos=0 retain=False"):
        mqtt_expect.message(qos=0, retain=True, timeout=0)
    for wrong in ({"qos": 3}, {"retain": "yes"}, {"where": "celsius >"}):
        with pytest.raises(ms.InvalidInput):
            mqtt_expect.none(**wrong)


def test_expect_waits_for_a_count(mqtt_client, mqtt_expect):
    for number in range(6):
        mqtt_client.publish("n", str(number))
    assert [one.text for one in mqtt_expect.messages("n", where="value > 1", count=3)] == ["2", "3", "4"]
    mqtt_expect.message("n", "5")
    with pytest.raises(AssertionError, match="Only 6 of 7 messages"):
        mqtt_expect.messages("n", count=7, timeout=0)


def test_a_dropped_client_fires_its_will_and_the_others_stay(mqtt_broker, mqtt_client, mqtt_expect, protocol):
    will = ms.Will("pump/state", "offline")
    with ms.Client(mqtt_broker.url, client_id="pump", will=will, protocol=protocol) as pump:
        assert mqtt_broker.client_ids() == sorted(["pump", mqtt_client.client_id])
        mqtt_broker.drop_client("pump")
        mqtt_expect.message("pump/state", "offline", timeout=0)
        until(lambda: pump.stats().reconnects == 1)
    assert mqtt_client.stats().reconnects == 0
    with pytest.raises(ms.NotFound, match=mqtt_client.client_id):
        mqtt_broker.drop_client("valve")


def test_the_broker_goes_away_and_comes_back(mqtt_broker, mqtt_client, mqtt_stash, stash):
    rules = [ms.Rule("a", stash=stash)]
    with ms.Client(mqtt_broker.url, store=stash.store, rules=rules, will=ms.Will("will", "x")):
        mqtt_client.publish("a", "before", qos=1)
        stash.wait_for()
        mqtt_broker.go_away()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((mqtt_broker.host, mqtt_broker.port)).close()
        mqtt_broker.come_back()
        mqtt_broker.wait_for_subscription("a")
        mqtt_client.publish("a", "after", qos=1)
        stash.wait_for(after=1)
    assert mqtt_stash.read()["payload"] == stash.read()["payload"] == [b"before", b"after"]
    with pytest.raises(ms.InvalidInput, match="not gone away"):
        mqtt_broker.come_back()
    mqtt_broker.go_away()


def test_another_broker_skips_the_tests_that_make_it_fail(mosquitto, stash, cleanup):
    broker = ExternalBroker(mosquitto.url, stash, "")
    cleanup.callback(broker.close)
    with pytest.raises(unittest.SkipTest):
        broker.go_away()
