"""Each step of an Action, under both verbs, as a subscriber to Mosquitto sees it."""

import json
import types

import numpy
import pytest

import mqttstash as ms
from support import PROPERTIES, until
from support.foreign import properties_of
from support.network import Proxy


@pytest.fixture(params=["stop", "continue"])
def attempt(request):
    def attempt(client, saved="plant/cmd", settings=None, **inputs):
        action = ms.Action(client, saved, on_error=request.param, **(settings or {}))
        try:
            outcome = action.run(**inputs)
        except ms.ActionError as error:
            outcome, raised = ms.Outcome("failed", error.failure), str(error)
            assert (request.param, raised) == ("stop", outcome.failure.message)
        else:
            assert request.param == "continue" or outcome.status != "failed"
        return outcome

    return attempt


@pytest.fixture
def client(mosquitto):
    with ms.Client(mosquitto.url) as client:
        yield client


@pytest.fixture
def subscriber(mosquitto, paho):
    return paho(mosquitto).subscribe()


def test_the_gate(attempt, client, subscriber):
    for closed in (None, False, numpy.False_):
        assert attempt(client, gate=closed, topic=5) == ms.Outcome("skipped")
    assert subscriber.drained() == []
    for opened in ({}, *({"gate": value} for value in (True, numpy.True_, 0, "", [], numpy.zeros(2)))):
        assert attempt(client, payload="x", **opened) == ms.Outcome("published")
    assert subscriber.drained() == [("plant/cmd", b"x")] * 7


def test_the_topic(attempt, client, subscriber):
    for other in (5, b"plant/x", ["plant/x"]):
        failure = attempt(client, payload="x", topic=other).failure
        assert (failure.message, failure.port) == ("MqttAction: Topic input is not a String", "topic")
    attempt(client, payload="x", topic=None)
    attempt(client, payload="x", topic="other")
    assert subscriber.drained() == [("plant/cmd", b"x"), ("other", b"x")]


def test_the_topic_check(attempt, client, subscriber):
    cases = [(topic, None) for topic in ("", "/a", "a/+", "a/#", "a\0")] + [
        (topic, "plant") for topic in ("plantation/x", "plant", "cmd")
    ]
    for topic, slot in cases:
        failure = attempt(client, settings={"slot": slot}, topic=topic).failure
        assert (failure.message, failure.port) == (f"MqttAction: invalid topic '{topic}'", "topic")
    assert attempt(client, "", payload="x").failure.message == "MqttAction: invalid topic ''"
    with pytest.raises(ValueError, match="MqttAction: invalid topic 'plantation/x'"):
        ms.Action(client, "plantation/x", slot="plant")
    attempt(client, "", {"slot": "plant"}, payload="x", topic="plant/x")
    assert subscriber.drained() == [("plant/x", b"x")]


def test_payloads_that_are_published(attempt, client, subscriber, stash):
    stash.append("a", "ü")
    failure = attempt(client, payload=1).failure
    raw = ["ü", "ü".encode(), bytearray("ü".encode()), memoryview("ü".encode()), stash.read()[0]]
    for payload in [
        *raw,
        types.MappingProxyType({"a": numpy.int8(1)}),
        [1, None],
        (1,),
        failure,
        stash.read(),
    ]:
        assert attempt(client, payload=payload).status == "published"
    payloads = [payload for _, payload in subscriber.drained()]
    *plain, sent_failure, [row] = map(json.loads, payloads[5:])
    assert (payloads[:5], plain) == (["ü".encode()] * 5, [{"a": 1}, [1, None], [1]])
    assert (ms.Failure(**sent_failure), row["topic"], row["payload"]) == (failure, "a", "ü")


def test_payloads_that_are_not(attempt, client, subscriber):
    circular = []
    circular.append(circular)
    wrong = [None, 1, 1.5, True, numpy.float64(1), {1}, {"t": float("nan")}, [b"x"], circular, "\ud800"]
    for inputs in ({}, *({"payload": payload} for payload in wrong)):
        failure = attempt(client, **inputs).failure
        assert (failure.message, failure.port) == ("MqttAction: payload type not publishable", "payload")
    lenient = [
        attempt(client, settings={"written_ever": True}, **inputs).status
        for inputs in ({}, {"payload": None}, {"payload": 1})
    ]
    assert (lenient, subscriber.drained()) == (["skipped", "skipped", "failed"], [])


def test_the_options(attempt, client, subscriber, caplog):
    valid = {name: value for name, value in PROPERTIES.items() if name != "payload_is_utf8"}
    invalid = {
        "retain": "yes",
        "message_expiry": 2**32,
        "response_topic": "a/#",
        "correlation_data": 5,
        "user_properties": {"k": 1},
        "content_type": b"x",
    }
    assert attempt(client, payload="x", retain=True, **valid).ignored == []
    assert attempt(client, payload="x", **invalid) == ms.Outcome("published", None, list(invalid))
    assert attempt(
        client, settings={"retain": True}, payload="x", retain=False, message_expiry=-1
    ).ignored == ["message_expiry"]
    subscriber.received(3)
    first, second, third = subscriber.messages
    assert (properties_of(first) | {"message_expiry": 3600}, properties_of(second)) == (valid, {})
    assert (first.retain, second.retain, third.retain, "ignored response_topic" in caplog.text) == (
        True,
        False,
        False,
        True,
    )


def test_on_3_1_1_properties_are_ignored(attempt, mosquitto, subscriber):
    with ms.Client(mosquitto.url, protocol="3.1.1") as client:
        assert attempt(client, payload="x", content_type="text/plain").ignored == ["content_type"]
    assert subscriber.drained() == [("plant/cmd", b"x")]


def assert_publish_failed(outcome, reason, maybe_delivered=False):
    failure = outcome.failure
    assert (failure.message, failure.port, failure.maybe_delivered) == (
        "MqttAction: publish failed",
        None,
        maybe_delivered,
    )
    assert reason in failure.reason


def test_a_refusal_and_an_oversized_packet(attempt, start_mosquitto, paho):
    broker = start_mosquitto(
        "acl_file {acl}", "max_packet_size 300", acl="topic read #\ntopic fence\ntopic big\n"
    )
    subscriber = paho(broker).subscribe()
    with ms.Client(broker.url) as client:
        assert_publish_failed(attempt(client, payload="x"), "not authorized")
        assert_publish_failed(attempt(client, "big", payload=bytes(300)), "too large")
    assert subscriber.drained() == []


def test_a_broker_that_has_gone_gets_nothing_later(attempt, mosquitto, subscriber):
    with Proxy(mosquitto) as proxy, ms.Client(proxy.url) as client:
        proxy.refusing = True
        proxy.cut()
        until(lambda: not client.connected)
        assert_publish_failed(attempt(client, payload="x"), "not connected")
        proxy.refusing = False
        client.publish("back", qos=1)
    assert subscriber.drained() == [("back", b"")]


def test_a_cut_before_the_acknowledgement_is_not_resent(attempt, mosquitto, subscriber):
    with Proxy(mosquitto) as proxy, ms.Client(proxy.url, persistent=True) as client:
        proxy.downward = lambda chunk: b"" if chunk[0] == 0x40 else chunk
        assert_publish_failed(attempt(client, payload="x"), "connection was lost", maybe_delivered=True)
        proxy.downward = bytes
        client.publish("back", qos=1)
    assert subscriber.drained() == [("plant/cmd", b"x"), ("back", b"")]


def test_a_timeout(attempt, mosquitto):
    with Proxy(mosquitto) as proxy, ms.Client(proxy.url, timeout=1) as client:
        proxy.stall()
        assert_publish_failed(attempt(client, payload="x"), "no answer", maybe_delivered=True)
        proxy.cut()


def test_no_other_verb_exists(client):
    with pytest.raises(ms.InvalidInput, match="ignore"):
        ms.Action(client, on_error="ignore")
