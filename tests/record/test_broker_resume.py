"""A subscriber that reconnects to the embedded broker gets all of its messages, in order."""

import socket
import threading

import pytest

import mqttstash as ms
from support import until
from support.network import Proxy, packet, read_packet, string

PUBLISH, PUBREC, PUBREL = 0x30, 0x50, 0x62


@pytest.fixture
def broker():
    with ms.Broker() as broker:
        yield broker


@pytest.fixture
def connect(broker, cleanup):
    """Continues a persistent MQTT 5 session on a bare socket, which acknowledges nothing by itself."""

    def connect(max_packet_size=10_000):
        connection = cleanup.enter_context(socket.create_connection(("127.0.0.1", broker.port), timeout=30))
        properties = b"\x11" + (600).to_bytes(4) + b"\x27" + max_packet_size.to_bytes(4)
        header = string("MQTT") + bytes([5, 0, 0, 60, len(properties)])
        connection.sendall(packet(0x10, header + properties + string("bare")))
        assert read_packet(connection)[0] == 0x20
        return connection

    return connect


def subscribed(connection):
    connection.sendall(packet(0x82, b"\0\1\0" + string("a") + b"\2"))
    assert read_packet(connection)[0] == 0x90
    return connection


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("old_connection", ["cut", "still open"])
def test_unacknowledged_messages_are_resent_oldest_first(
    broker, paho, cleanup, protocol, qos, old_connection
):
    proxy, publisher = cleanup.enter_context(Proxy(broker)), paho(broker)
    paho(proxy, protocol, client_id="away", clean=False).subscribe()
    proxy.stall()
    sent = [("a", b"%d" % number) for number in range(20)]
    publisher.publish_all(sent[:10], qos)
    if old_connection == "cut":
        proxy.cut()
    publisher.publish_all(sent[10:], qos)
    back = paho(broker, protocol, client_id="away", clean=False)
    assert (back.drained(), back.messages[0].dup) == (sent, True)


def test_pubrels_are_resent_in_order_and_before_later_messages(broker, paho, connect):
    first = subscribed(connect())
    paho(broker).publish_all([("a", b"")] * 10, 2)
    packet_ids = [read_packet(first)[1][3:5] for _ in range(10)]
    for packet_id in packet_ids[:5]:
        first.sendall(packet(PUBREC, packet_id))
        assert read_packet(first)[0] == PUBREL
    second = connect()
    resent = [read_packet(second) for _ in range(10)]
    assert [(kind, body[:2]) for kind, body in resent[:5]] == [(PUBREL, each) for each in packet_ids[:5]]
    assert [(kind & 0xF0, body[3:5]) for kind, body in resent[5:]] == [
        (PUBLISH, each) for each in packet_ids[5:]
    ]


@pytest.mark.parametrize("old_connection", ["cut", "still open"])
def test_reconnects_under_load_neither_reorder_nor_lose(broker, paho, protocol, rounds, old_connection):
    subscribers = [paho(broker, protocol, client_id="busy", clean=False).subscribe(qos=1)]
    publisher, enough, sent = paho(broker), threading.Event(), []

    def flood():
        while not enough.is_set():
            numbers = range(len(sent), len(sent) + 100)
            publisher.publish_all([("a", b"%d" % number) for number in numbers], 1)
            sent.extend(numbers)

    flooding = threading.Thread(target=flood)
    flooding.start()
    try:
        for _ in range(rounds * 3):
            subscribers[-1].received(50)
            if old_connection == "cut":
                subscribers[-1].die()
            subscribers.append(paho(broker, protocol, client_id="busy", clean=False))
            # paho uses select(), which fails beyond 1,024 descriptors.
            subscribers[-2].__exit__()
    finally:
        enough.set()
        flooding.join()
    subscribers[-1].drained()
    received = [[int(payload) for _, payload in each.received(0)] for each in subscribers]
    assert all(numbers == sorted(set(numbers)) for numbers in received)
    assert (set(sent).difference(*received), broker.stats().dropped) == (set(), 0)


def test_a_message_whose_write_is_cut_is_resent(broker, paho, connect):
    first = subscribed(connect(max_packet_size=64 << 20))
    # More than the sockets hold, so the write is still under way at the cut.
    paho(broker).publish("a", payload := bytes(32 << 20))
    assert first.recv(1)[0] & 0xF0 == PUBLISH
    first.close()
    assert paho(broker, client_id="bare", clean=False).drained("a") == [("a", payload)]


def test_a_message_that_is_too_large_for_a_subscriber_blocks_no_others(broker, paho, connect):
    first = subscribed(connect(max_packet_size=200))
    paho(broker).publish_all([("a", bytes(300)), ("a", b"small")], 1)
    until(lambda: not first.recv(1000))
    assert read_packet(connect(max_packet_size=200))[1].endswith(b"small")
