"""Cases that need one particular broker."""

import socket

import pika
import pytest

import mqttstash as ms
from support import EVERYTHING, pairs, until, wait_for_count
from support.held_writer import writer_held
from support.network import Proxy


def under(root):
    return [ms.Rule(f"{root}/#", stash="all")]


def with_a_wildcard(root):
    """Routing keys or subjects with payloads. The second cannot be published over MQTT."""
    keys = [f"{root}.before", f"{root}.sms.+4917", *[f"{root}.behind"] * 50]
    return [(key, b"%d" % number) for number, key in enumerate(keys)]


def check_stored_as_it_came(client, stash, sent):
    until(lambda: len(stash) >= len(sent) or client.stats().reconnects)
    assert pairs(stash.read()) == [(key.replace(".", "/"), payload) for key, payload in sent]
    assert (client.stats().reconnects, client.stats().dropped) == (0, 0)


# Its successor, in pika 1.5.2, leaves sockets open.
@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
def test_rabbitmq_forwards_a_routing_key_with_a_wildcard(start, file_store, root, protocol):
    server, sent = start("rabbitmq"), with_a_wildcard(root)
    with (
        ms.Client(server.url, store=file_store, rules=under(root), protocol=protocol) as client,
        pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", server.amqp_port)) as amqp,
    ):
        channel = amqp.channel()
        channel.confirm_delivery()
        for key, payload in sent:
            channel.basic_publish("amq.topic", key, payload, pika.BasicProperties(delivery_mode=2))
        check_stored_as_it_came(client, file_store["all"], sent)


def test_nats_forwards_a_subject_with_a_wildcard(start, file_store, root):
    server, sent = start("nats"), with_a_wildcard(root)
    with (
        ms.Client(server.url, store=file_store, rules=under(root)) as client,
        socket.create_connection(("127.0.0.1", server.nats_port), 10) as nats,
    ):
        nats.sendall(b'CONNECT {"verbose": false}\r\n')
        for subject, payload in sent:
            nats.sendall(b"PUB %b %d\r\n%b\r\n" % (subject.encode(), len(payload), payload))
        check_stored_as_it_came(client, file_store["all"], sent)


def test_rabbitmqs_backlog_of_retained_messages_is_no_snapshot(start, paho, file_store, root, protocol):
    server, sent = start("rabbitmq"), [(f"{root}/{number % 5}", b"on") for number in range(100)]
    options = {"store": file_store, "rules": under(root), "protocol": protocol}
    ms.Client(server.url, **options).close()
    publisher = paho(server)
    publisher.publish_all(sent, 1, retain=True)
    publisher.publish(f"{root}/end")
    with ms.Client(server.url, **options):
        file_store["all"].wait_for(f"{root}/end", timeout=20)
    stored = file_store["all"].read()
    assert pairs(stored) == [*sent, (f"{root}/end", b"")]
    assert stored["delivery"] == ["backlog"] * 101


def test_rabbitmq_announces_that_it_cannot_share(start, store, root):
    server = start("rabbitmq")
    with pytest.raises(ms.ConnectError, match="shared subscriptions"):
        ms.Client(server.url, store=store, rules=under(root), protocol="5", share="group")


def test_nats_cannot_say_that_it_cannot_share(start, store, root, caplog):
    def warnings():
        return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]

    with ms.Client(start("nats").url, store=store, rules=under(root), share="group"):
        assert until(lambda: any("shared subscriptions" in warning for warning in warnings()), 5)


def test_rabbitmq_grants_qos_1_for_2(start, file_store, root, protocol):
    with ms.Client(start("rabbitmq").url, store=file_store, rules=under(root), protocol=protocol) as client:
        assert client.granted.qos == 1
    assert "downgraded" in file_store.sql("FROM events")["event"]


def test_aedes_hangs_up_on_a_forbidden_subscription(start, file_store):
    server = start("aedes", forbidden_filters=["secret/#"])
    with pytest.raises(ms.ConnectError, match=r"(?i)subscri") as raised:
        ms.Client(server.url, store=file_store, rules=under("secret"), client_id="fixed", timeout=5)
    assert "secret/#" in str(raised.value)
    assert "taking over" not in str(raised.value)


def test_aedes_never_releases_some_qos_2_messages(start, paho, file_store):
    # Of PUBRECs that arrive together, it answers all with the last one's packet id, so the
    # others stay open for ever.
    server, sent = start("aedes"), [("n", b"%d" % number) for number in range(4000)]
    options = {"store": file_store, "rules": EVERYTHING, "protocol": "3.1.1"}
    ms.Client(server.url, **options).close()
    publisher = paho(server, "3.1.1")
    publisher.publish_all(sent[:3000], 2)
    with ms.Client(server.url, **options):
        wait_for_count(file_store["all"], 3000, 20)
    with ms.Client(server.url, **options):
        publisher.publish_all([*sent[3000:], ("end", b"")], 2)
        file_store["all"].wait_for("end", timeout=20)
    assert set(pairs(file_store["all"].read("n"))) == set(sent)


def test_amqtt_never_answers_mqtt_5(start, file_store):
    with ms.Client(start("amqtt").url, store=file_store, rules=EVERYTHING) as client:
        assert (client.connected, client.protocol) == (True, "3.1.1")


@pytest.fixture(params=["mosquitto", "mosquitto-2.0.20"])
def crowded(request, start, paho):
    """A Mosquitto with three times as many retained messages as it queues for a client."""
    server = start(request.param)
    paho(server).publish_all([(f"state/{n}", b"on") for n in range(3000)], 1, retain=True)
    return server


def test_mosquittos_snapshot_is_longer_than_its_queue(crowded, paho, file_store):
    with ms.Client(crowded.url, store=file_store, rules=EVERYTHING, protocol="3.1.1"):
        wait_for_count(file_store["all"], 3000, 15)
    assert sorted(file_store["all"].read()["topic"]) == sorted(f"state/{n}" for n in range(3000))


def test_mosquittos_snapshot_pushes_out_no_live_message(crowded, paho, file_store):
    publisher, sent, owed = paho(crowded), [], 0

    def publish_first(chunk):
        # The client cannot acknowledge a chunk that is held, so this meets the broker's queue at its fullest.
        if len(sent) < owed:
            publisher.publish("live", payload := b"%d" % len(sent))
            sent.append(payload)
        return chunk

    def caught_up():
        publisher.publish("fence", sent[-1])
        return sent[-1] in file_store["all"].read("fence")["payload"]

    with (
        Proxy(crowded) as proxy,
        ms.Client(proxy.url, store=file_store, rules=EVERYTHING, protocol="3.1.1") as client,
    ):
        proxy.downward = publish_first
        for _ in range(3):
            proxy.refusing = True
            proxy.cut()
            until(lambda: not client.connected)
            owed += 30
            proxy.refusing = False
            until(lambda owed=owed: len(sent) >= owed)
            until(caught_up)
    assert set(file_store["all"].read("live")["payload"]) == set(sent)


@pytest.mark.parametrize("name", ["mosquitto", "mosquitto-2.0.20"])
@pytest.mark.parametrize("qos", [1, 2])
def test_mosquittos_queue_does_not_fill_while_duckdb_is_busy(start, paho, file_store, tmp_path, name, qos):
    server, sent = start(name), [("n", b"%d" % number) for number in range(5000)]
    publisher = paho(server)
    with ms.Client(server.url, store=file_store, rules=EVERYTHING, protocol="3.1.1") as client:
        with writer_held(file_store.stash("other"), tmp_path):
            for count in range(500, len(sent) + 1, 500):
                publisher.publish_all(sent[count - 500 : count], qos)
                until(lambda count=count: client.stats().stashed == count)
        assert pairs(file_store["all"].read()) == sent
