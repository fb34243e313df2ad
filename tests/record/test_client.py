"""What a service needs from a Client: starting early, a will, requests, and JSON."""

import threading
from datetime import timedelta

import numpy
import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.network import Proxy, packet, scripted_broker
from support.processes import command, output, run


def test_without_waiting_it_connects_when_it_can(mosquitto, paho, file_store):
    mosquitto.stop()
    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, wait=False) as client:
        assert (client.connected, client.granted, "connecting" in repr(client)) == (False, None, True)
        (early := threading.Thread(target=client.publish, args=["early", "x", 1])).start()
        mosquitto.start()
        early.join()
        until(lambda: not file_store.gaps(at=timedelta(0)))
        paho(mosquitto).publish("a")
        file_store["all"].wait_for("a")
        assert (file_store["all"].read()["topic"], client.stats().reconnects) == (["early", "a"], 0)
    mosquitto.stop()
    ms.Client(mosquitto.url, wait=False).close()
    with pytest.raises(ms.InvalidInput, match="invalid broker URL"):
        ms.Client("http://host", wait=False)


def test_the_will_fires_on_a_cut_and_not_on_close(mosquitto, paho, protocol):
    subscriber, will = paho(mosquitto).subscribe(), ms.Will("status", {"up": False}, qos=1, retain=True)
    with Proxy(mosquitto) as proxy, ms.Client(proxy.url, will=will, protocol=protocol) as client:
        proxy.cut()
        until(lambda: client.stats().reconnects and client.connected)
    assert subscriber.drained() == [("status", b'{"up":false}')]
    assert (subscriber.messages[0].qos, subscriber.messages[0].retain) == (1, True)


@pytest.mark.parametrize(
    ("will", "cause"),
    [
        ("status", "will must be Will"),
        (("a/#",), "the will: invalid topic"),
        (("a", bytes(70_000)), "65,535"),
    ],
)
def test_a_bad_will(will, cause):
    with pytest.raises(ms.InvalidInput, match=cause):
        ms.Client("127.0.0.1:1", will=will)


def test_mappings_lists_and_numbers_go_as_json(mosquitto, paho):
    subscriber = paho(mosquitto).subscribe()
    values = [{"ü": [1, None]}, [1.5, "a"], (), 21.5, 7, True, numpy.float32(0.5), numpy.arange(2), "text"]
    with ms.Client(mosquitto.url) as client:
        for value in values:
            client.publish("a", value, qos=1)
        for value, cause in [(None, "must be text"), (float("nan"), "JSON"), ({"a": {1}}, "cannot hold set")]:
            with pytest.raises(ms.InvalidInput, match=cause):
                client.publish("a", value)
    sent = [payload.decode() for _, payload in subscriber.drained()]
    assert sent == ['{"ü":[1,null]}', '[1.5,"a"]', "[]", "21.5", "7", "true", "0.5", "[0,1]", "text"]


def test_the_publish_command_takes_any_legal_topic(mosquitto, paho):
    subscriber, publish = paho(mosquitto).subscribe(), command("publish", "--url", mosquitto.url, "-m", "x")
    output([*publish, "-t", "/leading/slash"])
    for refused in (["-t", "a/+"], ["-t", "plantation/a", "--slot", "plant"]):
        assert "invalid topic" in run([*publish, *refused]).stderr
    assert subscriber.drained() == [("/leading/slash", b"x")]


def respond(responder, answer):
    responder.client.on_message = lambda client, _, request: answer(client, request)
    responder.subscribe("ask")


def test_requests_get_their_own_replies(mosquitto, paho):
    def answer(client, request):
        client.publish(
            request.properties.ResponseTopic, request.payload * 2, 1, properties=request.properties
        )

    respond(paho(mosquitto), answer)
    with ms.Client(mosquitto.url) as client:
        for reply_to in (None, "replies"):
            replies = {}

            def ask(number, replies=replies, reply_to=reply_to):
                replies[number] = client.request("ask", number, reply_to=reply_to).text

            threads = [threading.Thread(target=ask, args=[number]) for number in range(10)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            assert replies == {number: f"{number}{number}" for number in range(10)}


@pytest.mark.parametrize("rules", [[], EVERYTHING])
async def test_a_reply_on_a_given_topic_is_not_the_retained_one(mosquitto, paho, store, protocol, rules):
    responder = paho(mosquitto, protocol)
    responder.publish("answer", b"stale", retain=True)
    respond(responder, lambda client, request: client.publish("answer", b'{"fresh": true}', 1))
    with ms.Client(mosquitto.url, store=store, rules=rules, protocol=protocol) as client:
        reply = await client.request_async("ask", reply_to="answer")
        assert (reply.topic, reply.json()) == ("answer", {"fresh": True})
        with pytest.raises(ms.Timeout, match="no reply to the request on 'nobody'"):
            client.request("nobody", reply_to="nothing", timeout=0.1)
        client.flush()
        received = client.stats().received
        responder.publish("nothing")
        client.flush()
        assert client.stats().received == received + len(rules)


def test_a_request_on_3_1_1_needs_reply_to(mosquitto):
    with (
        ms.Client(mosquitto.url, protocol="3.1.1") as client,
        pytest.raises(ms.InvalidInput, match="reply_to"),
    ):
        client.request("ask")


def test_what_the_broker_grants_is_shown_logged_and_stored(file_store, caplog):
    one_hour = b"\x11" + (3600).to_bytes(4)
    with (
        scripted_broker(announced=one_hour, granted=1) as server,
        ms.Client(server.url, store=file_store, rules=EVERYTHING) as client,
    ):
        assert client.granted == ms.Granted("5", 1, timedelta(hours=1))
        assert "connected with MQTT 5, QoS 1, session kept for 1:00:00" in repr(client)
    detail = "the broker grants QoS 1 instead of 2 and a session of 1h instead of 24h, on MQTT 5"
    assert file_store.sql("FROM events WHERE event = 'downgraded'")["detail"] == [detail]
    until(lambda: detail in caplog.text)


def test_a_redirect_names_its_target(store, caplog):
    target = b"\x1c\0\x0bother:18830"
    moved = packet(0xE0, bytes([0x9D, len(target)]) + target)
    with scripted_broker(moved) as server, ms.Client(server.url, store=store, rules=EVERYTHING, wait=False):
        until(lambda: "server moved; it points to 'other:18830'" in caplog.text)
    with (
        scripted_broker(announced=target, accepted=0x9C) as server,
        pytest.raises(ms.ConnectError, match="points to 'other:18830'"),
    ):
        ms.Client(server.url)
