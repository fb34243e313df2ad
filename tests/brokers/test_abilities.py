"""What servers.py says of each broker holds for paho, so the contract excuses nothing that is our fault."""

import socket

import pytest

from brokers.servers import SERVERS
from support.network import packet, string


def test_protocols(server, paho):
    # paho would try again on 3.1, so this is a bare CONNECT.
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
        connection.sendall(packet(0x10, string("MQTT") + b"\5\2\0\0\0" + string("five")))
        accepted = connection.recv(4, socket.MSG_WAITALL)[3] == 0
    assert accepted == ("5" in server.protocols)
    assert paho(server, "3.1.1").reason == 0


def test_qos(server, paho, root):
    subscriber = paho(server, "3.1.1").subscribe(root)
    assert subscriber.granted == server.max_qos
    paho(server, "3.1.1").publish(root, qos=0)
    subscriber.received(1)
    assert subscriber.messages[0].qos == (server.max_qos if server.raises_qos else 0)


def test_backlog(server, paho, root):
    publisher, witness = paho(server, "3.1.1"), paho(server, "3.1.1").subscribe(root, 1)
    paho(server, "3.1.1", client_id=root, clean=False).subscribe(root, 1).leave()
    publisher.publish(root, b"away")
    witness.received(1)
    back = paho(server, "3.1.1", client_id=root, clean=False).subscribe(root, 1)
    assert back.drained(root, qos=1) == [(root, b"away")] * server.keeps_backlog


def test_snapshots(server, paho, root):
    publisher = paho(server, "3.1.1").subscribe(f"{root}/a", 1)
    publisher.publish(f"{root}/a", b"on", retain=True)
    publisher.received(1)
    subscriber = paho(server, "3.1.1").subscribe(f"{root}/#", 1)
    assert bool(subscriber.drained(f"{root}/fence", qos=1)) == server.wildcard_snapshots
    assert paho(server, "3.1.1").subscribe(f"{root}/a", 1).received(1)[0] == (f"{root}/a", b"on")


@pytest.mark.parametrize(
    "server", [name for name, kind in SERVERS.items() if kind.max_qos == 2], indirect=True
)
def test_doubles_at_qos_2(server, paho, root):
    subscriber = paho(server, "3.1.1", client_id=root, clean=False).subscribe(root)
    paho(server, "3.1.1").publish_all([(root, b"")] * 500, 2)
    subscriber.drained(root, qos=1)
    subscriber.leave()
    back = paho(server, "3.1.1", client_id=root, clean=False).subscribe(root)
    # Twice, because paho hands over a QoS 2 message a round trip later than the fence.
    back.drained(root, qos=1)
    assert ((root, b"") in back.drained(root, qos=1)) == server.doubles_qos_2
