"""Transports, logins, and what brokers announce or refuse."""

import random
import select
import socket
import threading

import pytest
import trustme

import mqttstash as ms
from support import EVERYTHING, free_port, pairs, until
from support.network import Server, packet, read_packet, scripted_broker, string


def round_trip(url, store, **options):
    payload = random.Random(1).randbytes(20_000)
    with ms.Client(url, store=store, rules=EVERYTHING, **options), ms.Client(url, **options) as sender:
        sender.publish("a", payload, qos=1)
        assert store["all"].wait_for("a").payload == payload


@pytest.fixture
def secured(start_mosquitto, tmp_path):
    """Starts Mosquitto with a second, secured listener, and returns its port."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("localhost", "client"):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")

    def start(*lines):
        port, own = free_port(), tmp_path / "localhost.pem"
        files = [f"cafile {tmp_path / 'ca.pem'}", f"certfile {own}", f"keyfile {own}"]
        start_mosquitto(f"listener {port} 127.0.0.1", "socket_domain ipv4", *files, *lines)
        return port

    return start


def test_tls_with_a_private_authority(secured, store, tmp_path, protocol):
    round_trip(f"mqtts://localhost:{secured()}", store, tls=ms.Tls(ca=tmp_path / "ca.pem"), protocol=protocol)


def test_tls_with_the_systems_authorities(secured, store, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    round_trip(f"mqtts://localhost:{secured()}", store)


def test_a_wrong_authority_or_host_name_is_refused(secured, store, tmp_path):
    port = secured()
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    for host, ca, cause in [
        ("localhost", None, "not signed by an authority that we trust"),
        ("localhost", "other.pem", "not signed by an authority that we trust"),
        ("127.0.0.1", "ca.pem", "not valid for name"),
    ]:
        with pytest.raises(ms.ConnectError, match=cause):
            ms.Client(f"mqtts://{host}:{port}", tls=ms.Tls(ca=ca and tmp_path / ca))
    round_trip(f"mqtts://127.0.0.1:{port}", store, tls=ms.Tls(verify=False))


def test_a_client_certificate(secured, store, tmp_path):
    url = f"mqtts://localhost:{secured('require_certificate true')}"
    with pytest.raises(ms.ConnectError):
        ms.Client(url, tls=ms.Tls(ca=tmp_path / "ca.pem"))
    own = tmp_path / "client.pem"
    round_trip(url, store, tls=ms.Tls(ca=tmp_path / "ca.pem", cert=own, key=own))


def test_websockets(start_mosquitto, store, protocol):
    port = free_port()
    start_mosquitto(f"listener {port} 127.0.0.1", "socket_domain ipv4", "protocol websockets")
    round_trip(f"ws://127.0.0.1:{port}/mqtt", store, protocol=protocol)


def test_secure_websockets(secured, store, tmp_path):
    round_trip(
        f"wss://localhost:{secured('protocol websockets')}/mqtt", store, tls=ms.Tls(ca=tmp_path / "ca.pem")
    )


def test_ipv6(start_mosquitto, store):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    port = free_port()
    start_mosquitto(f"listener {port} ::1")
    round_trip(f"mqtt://[::1]:{port}", store)


def test_passwords_work_and_never_show(start_mosquitto, path, protocol, caplog):
    caplog.set_level("INFO")
    broker = start_mosquitto("password_file {passwords}", passwords="ops:s3cr@t\n")
    with pytest.raises(ms.ConnectError, match="password") as refused:
        ms.Client(broker.url, username="ops", password="s3cr-wrong", protocol=protocol)
    with ms.Store(path) as store:
        client = ms.Client(
            f"mqtt://ops:s3cr%40t@127.0.0.1:{broker.port}", store=store, rules=EVERYTHING, protocol=protocol
        )
        stored = [dict(row) for table in ("events", "notes") for row in store.sql(f"FROM {table}")]
        until(lambda: "connected" in caplog.text)
        assert "s3cr" not in f"{refused.value} {client!r} {client._repr_html_()} {stored} {caplog.text}"


def test_a_closed_port():
    with pytest.raises(ConnectionError, match=r"127\.0\.0\.1.*refused"):
        ms.Client(f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    "url", ["", "http://127.0.0.1", "mqtt://", "mqtt://127.0.0.1:port", "mqtt://a b", "127.0.0.1:99999"]
)
def test_a_malformed_url(url):
    with pytest.raises(ValueError, match="invalid broker URL"):
        ms.Client(url)


def test_a_server_that_is_no_broker_or_is_silent():
    def web(connection):
        connection.recv(1000)
        connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with Server(web) as server, pytest.raises(ms.ConnectError, match="not MQTT"):
        ms.Client(server.url)
    with (
        Server(lambda connection: [read_packet(connection) for _ in range(2)]) as server,
        pytest.raises(ms.ConnectError, match="no answer"),
    ):
        ms.Client(server.url, timeout=0.2)


def test_closing_does_not_hang_up_on_an_unanswered_connect():
    """Mosquitto would then publish the session's released QoS 2 messages again."""
    is_reconnecting, after_connect = threading.Event(), []

    def handle(connection):
        read_packet(connection)
        if server.connections > 1:
            is_reconnecting.set()
            # Only a hang-up ends this early.
            after_connect.extend("hang-up" for _ in select.select([connection], [], [], 0.3)[0])
        connection.sendall(packet(0x20, b"\0\0\0"))
        while (first := read_packet(connection)[0]) == 0xC0:
            connection.sendall(packet(0xD0))
        after_connect.append(first)

    with Server(handle) as server:
        with ms.Client(server.url, protocol="5"):
            server.cut()
            assert is_reconnecting.wait(20)
        assert after_connect == [0xE0]


def test_it_falls_back_to_3_1_1():
    def old_broker(connection):
        is_old = read_packet(connection)[1][6] == 4
        connection.sendall(packet(0x20, b"\0\0" if is_old else b"\0\1"))
        while is_old and read_packet(connection)[0] == 0xC0:
            connection.sendall(packet(0xD0))

    with Server(old_broker) as server, ms.Client(server.url) as client:
        assert client.protocol == "3.1.1"


@pytest.mark.parametrize(
    ("granted", "cause"), [(0x87, "refused the subscription to '#': not authorized"), (None, "qos=1")]
)
def test_a_refused_or_ignored_subscription_raises(store, granted, cause):
    with scripted_broker(granted=granted) as server, pytest.raises(ms.ConnectError, match=cause):
        ms.Client(server.url, store=store, rules=EVERYTHING, timeout=0.5)


def test_topic_aliases_are_resolved(store):
    alias = b"\x03\x23\x00\x05"
    said = packet(0x30, string("long/topic") + alias + b"1") + packet(0x30, string("") + alias + b"2")
    with scripted_broker(said) as server, ms.Client(server.url, store=store, rules=EVERYTHING):
        assert pairs(store["all"].read()) == [("long/topic", b"1"), ("long/topic", b"2")]


def test_the_brokers_limits_are_kept(start_mosquitto, store):
    broker = start_mosquitto("max_qos 1", "retain_available false", "max_packet_size 200")
    with ms.Client(broker.url, store=store, rules=EVERYTHING) as client:
        for options, cause in [
            ({"qos": 2}, "at most QoS 1"),
            ({"retain": True}, "retained"),
            ({"payload": bytes(200)}, "too large"),
        ]:
            with pytest.raises(ms.PublishError, match=cause):
                client.publish("a", **options)
        client.publish("a", qos=1)
        assert (client.stats().reconnects, len(store["all"])) == (0, 1)


def test_garbage_from_a_broker_ends_in_a_reconnect_or_an_error(store, capfd):
    chance, good = random.Random(3), packet(0x32, string("a/b") + b"\0\1\x05\x02\0\0\0\x09payload")
    cases = [good[:length] for length in range(1, len(good), 3)]
    cases += [
        b"\x30\xff\xff\xff\x7f",
        b"\x30\xff\xff\xff\xff\x01",
        packet(0x30, b"\0\x02\xff\xfe\0"),
        packet(0x30, b"\0\0\0"),
    ]
    cases += [chance.randbytes(chance.randrange(1, 60)) for _ in range(30)]
    cases += [good[:at] + chance.randbytes(1) + good[at + 1 :] for at in range(len(good))]
    for garbage in cases:
        said = iter([garbage])
        with scripted_broker(lambda said=said: next(said, good), hang_up=True) as server:
            after = store.stash("all").last_seq
            with ms.Client(server.url, store=store, rules=EVERYTHING) as client:
                until(lambda client=client: client.stats().reconnects)
                store["all"].wait_for("a/b", after=after, include=[("payload", "matches", "payload")])
    assert "panic" not in capfd.readouterr().err


@pytest.mark.parametrize(("flag", "rows"), [(0, 2), (0x08, 1)])
def test_a_packet_id_in_use_is_a_new_message_unless_it_is_flagged_as_sent_again(store, flag, rows):
    body = string("a") + b"\0\7\0same"
    said = packet(0x34, body) + packet(0x34 | flag, body)
    with scripted_broker(said) as server, ms.Client(server.url, store=store, rules=EVERYTHING) as client:
        assert (client.stats().received, len(store["all"])) == (2, rows)


def test_closing_acknowledges_all_at_qos_1_while_a_backlog_still_pours_in(file_store):
    """Pongs and releases are behind the backlog, and so do not come."""
    ids, acknowledged = range(1, 5001), []

    def handle(connection):
        resumed = server.connections > 1
        while (read := read_packet(connection))[0] != 0xE0:
            first, body = read
            if first == 0x10:
                flood = (
                    packet(0x34 if id == 1 else 0x32, string("a") + id.to_bytes(2) + b"\0") for id in ids
                )
                connection.sendall(packet(0x20, bytes([resumed, 0, 0])) + b"".join(flood) * resumed)
            elif first == 0x82:
                connection.sendall(packet(0x90, body[:2] + b"\0\2"))
            elif first == 0xC0 and not resumed:
                connection.sendall(packet(0xD0))
            elif first == 0x40:
                acknowledged.append(int.from_bytes(body))

    with Server(handle) as server:
        ms.Client(server.url, store=file_store, rules=EVERYTHING).close()
        with ms.Client(server.url, store=file_store, rules=EVERYTHING):
            file_store["all"].wait_for(after=len(ids) - 1)
    assert acknowledged == list(ids[1:])
