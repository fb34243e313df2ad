"""The session on real sockets: what may be skipped, what must be finished, and who keeps the client id."""

import json
import shutil
import socket
import subprocess
import uuid

import duckdb
import pytest

import mqttstash as ms
from support import EVERYTHING, pairs, until, wait_for_count
from support.network import Proxy, Server, packet, read_packet, scripted_broker, string
from support.processes import output, python

DEFAULT_QUEUE = "max_queued_messages 1000"
PUBACK, PUBREC, PUBCOMP = 0x40, 0x50, 0x70


def test_no_publish_whose_id_can_be_read_blocks_those_behind_it(store, tmp_path):
    bad_property = b"\x05\x26\0\1\xff\0"
    odd = [
        string("a/+4917") + b"\0\1\0kept",
        string("a/#") + b"\0\2\0kept",
        string("a/\0") + b"\0\3\0kept",
        string("a") + b"\0\4" + bad_property + b"kept",
        b"\0\2a\xff" + b"\0\5\0lost",
        string("") + b"\0\6\x03\x23\0\x09lost",
        string("a") + b"\0\7\x7flost",
        string("last") + b"\0\x08\0kept",
    ]
    seen = []
    said = b"".join(packet(0x32, body) for body in odd)
    with (
        scripted_broker(said, seen=seen) as server,
        ms.Client(server.url, store=store, rules=EVERYTHING) as client,
    ):
        until(lambda: sum(first == PUBACK for first, _ in seen) == len(odd))
    kept = [(topic, b"kept") for topic in ("a/+4917", "a/#", "a/\0", "a", "last")]
    assert (pairs(store["all"].read()), client.stats()) == (kept, ms.Stats(8, 0, 5, 0, 0, 0, 0, 3, 0))
    assert store.sql("SELECT sum(count) AS n FROM events WHERE event = 'dropped'")[0].n == 3
    for suffix in ("parquet", "jsonl", "csv"):
        store["all"].export(file := tmp_path / f"odd.{suffix}")
        store.stash(suffix).import_file(file)
        assert pairs(store[suffix].read()) == kept


def swallow(proxy, kind):
    """Cuts the connection at the next such packet from the broker."""

    def once(chunk):
        if chunk[0] != kind:
            return chunk
        proxy.downward = bytes
        return b""

    proxy.downward = once


@pytest.mark.parametrize("lost", [PUBREC, PUBCOMP])
def test_qos_2_publishes_survive_more_cuts_than_the_brokers_quota(
    start_mosquitto, paho, file_store, protocol, lost
):
    broker = start_mosquitto(DEFAULT_QUEUE)
    subscriber, sent = paho(broker).subscribe("own"), [("own", b"%d" % number) for number in range(25)]
    rules = [ms.Rule("other", stash="all")]
    with Proxy(broker) as proxy:
        for first in range(0, len(sent), 5):
            with ms.Client(proxy.url, store=file_store, rules=rules, protocol=protocol) as client:
                for topic, payload in sent[first : first + 5]:
                    swallow(proxy, lost)
                    client.publish(topic, payload, qos=2)
    assert subscriber.drained("own") == sent


@pytest.mark.parametrize("stashes", [True, False])
def test_a_restart_finishes_the_exchanges_of_a_killed_process(
    start_mosquitto, paho, spawn, path, protocol, stashes
):
    broker = start_mosquitto(DEFAULT_QUEUE)
    subscriber = paho(broker).subscribe("own")
    script = """
        rules = [ms.Rule("other", stash="all")] * (sys.argv[4] == "True")
        store = ms.Store(sys.argv[2]) if rules else None
        client = ms.Client(sys.argv[1], store=store, rules=rules, protocol=sys.argv[3], client_id="plc", name="plant", persistent=True)
        print("ready")
        if input():
            tape = ms.Store().stash("tape")
            tape.append({"topic": "own", "payload": str(number), "qos": 2} for number in range(10))
            tape.replay(client, speed=None)
    """
    with Proxy(broker) as proxy:
        first, pubrecs = spawn(python(script, proxy.url, path, protocol, stashes)), bytearray()
        first.said("ready")
        # Each PUBREC becomes two PINGRESPs, so that no PUBREL follows.
        proxy.downward = lambda chunk: (
            (pubrecs.extend(chunk) or b"\xd0\0" * len(chunk)) if chunk[0] == PUBREC else chunk
        )
        first.tell("go")
        until(lambda: pubrecs.count(bytes([PUBREC, 2])) == 10)
        if stashes:
            until(lambda: ms.Store(path, read_only=True).sql("FROM notes WHERE key LIKE 'published/%'"))
        first.end()
    assert subscriber.drained("own") == []
    spawn(python(script, broker.url, path, protocol, stashes)).said("ready")
    assert subscriber.received(10) == [("own", b"%d" % number) for number in range(10)]


def test_a_replay_across_cuts_reports_what_arrived(start_mosquitto, paho, stash, protocol):
    broker = start_mosquitto(DEFAULT_QUEUE)
    stash.append({"topic": "n", "payload": b"%d" % number, "qos": 2} for number in range(100))
    subscriber, chunks = paho(broker).subscribe(), iter(range(1, 1000))
    with Proxy(broker) as proxy, ms.Client(proxy.url, persistent=True, protocol=protocol) as client:
        proxy.downward = lambda chunk: chunk[:-1] if chunk[0] == PUBREC and next(chunks) % 3 == 0 else chunk
        report = stash.replay(client, speed=None)
        assert client.stats().reconnects > 0
    assert (subscriber.drained(), report.acknowledged, report.resent, report.ok) == (
        pairs(stash.read()),
        100,
        0,
        True,
    )


def test_overlapping_rules_subscribe_to_no_more_than_they_ask(start_mosquitto, paho, file_store, protocol):
    broker = start_mosquitto(DEFAULT_QUEUE)
    options = {
        "store": file_store,
        "rules": [ms.Rule(topic, stash="all") for topic in ("a/#", "+/status")],
        "protocol": protocol,
    }
    ms.Client(broker.url, **options).close()
    wanted = [("a/status", b"same")] * 8 + [("a/x", b""), ("b/status", b"")]
    paho(broker).publish_all([("other/x", b"")] * 1100 + wanted, 2)
    with ms.Client(broker.url, **options) as client:
        file_store["all"].wait_for("b/status")
    assert (pairs(file_store["all"].read()), client.stats().unmatched) == (wanted, 0)


def test_twins_of_own_messages_that_an_acl_discarded_are_stored(start_mosquitto, paho, store):
    acl = "user reader\ntopic read #\nuser writer\ntopic #\n"
    broker = start_mosquitto(
        "acl_file {acl}", "password_file {passwords}", acl=acl, passwords="reader:a\nwriter:b\n"
    )
    writer = paho(broker, login=("writer", "b"))
    with ms.Client(
        broker.url, store=store, rules=EVERYTHING, protocol="3.1.1", username="reader", password="a"
    ) as client:
        for _ in range(5):
            client.publish("a", "same", qos=1)
            writer.publish("a", b"same")
            client.flush()
    assert store["all"].read()["direction"] == ["published", "received"] * 5


def test_in_a_share_group_every_delivery_has_a_row(mosquitto, paho, store):
    member = paho(mosquitto).subscribe("$share/group/#")
    with ms.Client(mosquitto.url, store=store, rules=EVERYTHING, share="group") as client:
        for _ in range(6):
            client.publish("a", "same", qos=1)
        paho(mosquitto).publish_all([("a", b"same")] * 20, 1)
        member.received(13)
        until(lambda: client.stats().received == 13)
    assert store["all"].read()["direction"] == ["published"] * 6 + ["received"] * 10


def hanging_up_broker(is_refused, seen):
    """A 3.1.1 broker that refuses by closing the connection."""

    def handle(connection):
        while not is_refused(*(read := read_packet(connection))):
            seen.append(read)
            first, body = read
            answer = {
                0x10: packet(0x20, b"\0\0"),
                0x82: packet(0x90, body[:2] + b"\2" * 2),
                0xC0: packet(0xD0),
            }
            connection.sendall(answer.get(first, b""))

    return Server(handle)


def test_a_filter_over_which_the_broker_hangs_up_is_named_and_the_others_record(store, caplog):
    rules = [ms.Rule(topic, stash="all") for topic in ("allowed", "secret")]
    options = {"store": store, "rules": rules, "protocol": "3.1.1", "client_id": "fixed"}
    with hanging_up_broker(lambda first, body: b"secret" in body, []) as server:
        with pytest.raises(
            ms.ConnectError, match="hung up instead of answering the subscription to 'secret'"
        ):
            ms.Client(server.url, **options)
        assert server.connections < 8
    with (
        hanging_up_broker(lambda first, body: b"secret" in body, seen := []) as server,
        ms.Client(server.url, wait=False, **options) as client,
    ):
        until(lambda: store.sql("FROM events WHERE event = 'connected'"))
        assert (client.connected, any(b"allowed" in body for _, body in seen)) == (True, True)
    assert "client id" not in caplog.text


def test_hang_ups_over_a_publish_never_stop_a_recorder(store, caplog):
    with (
        hanging_up_broker(lambda first, body: first >> 4 == 3, []) as server,
        ms.Client(server.url, store=store, rules=EVERYTHING, protocol="3.1.1", client_id="fixed") as client,
    ):
        for _ in range(6):
            with pytest.raises(ms.PublishError, match="which is how some brokers refuse one"):
                client.publish("a", qos=1)
        until(lambda: client.stats().reconnects == 6)
        client.flush()
    assert "client id" not in caplog.text


def test_two_clients_under_one_id_are_told_and_neither_gives_up(mosquitto, protocol, caplog):
    with ms.Client(mosquitto.url, client_id="same", protocol=protocol) as one:
        with ms.Client(mosquitto.url, client_id="same", protocol=protocol):
            until(lambda: "client id 'same'" in caplog.text)
        until(lambda: one.connected)
        one.publish("a", qos=1)


@pytest.mark.parametrize("client_id", [None, "given"])
def test_the_first_stashing_rule_from_set_rules_gets_the_constructors_session(
    mosquitto, paho, file_store, protocol, client_id
):
    sent, publisher = [("a", b"%d" % number) for number in range(200)], paho(mosquitto)
    with Proxy(mosquitto) as proxy:
        options = {"store": file_store, "protocol": protocol, "client_id": client_id}
        with ms.Client(proxy.url, rules=EVERYTHING, **options) as recorder:
            pass
        publisher.publish_all(sent[:100], 2)
        with ms.Client(proxy.url, **options) as client:
            client.publish("before", qos=1)
            client.set_rules(EVERYTHING)
            assert client.client_id == recorder.client_id
            proxy.refusing = True
            proxy.cut()
            publisher.publish_all(sent[100:], 2)
            proxy.refusing = False
            file_store["all"].wait_for(include=("payload", "matches", "199"))
    assert pairs(file_store["all"].read("a")) == sent


def test_one_dropped_connection_does_not_cost_mqtt_5(mosquitto):
    with Proxy(mosquitto) as proxy:
        chunks = iter([b""])
        proxy.upward = lambda chunk: next(chunks, chunk)
        with ms.Client(proxy.url) as client:
            assert client.protocol == "5"


def test_a_broker_that_forces_the_client_id_is_found_out_by_one_cut(start_mosquitto, paho, file_store):
    broker, login = start_mosquitto("use_username_as_clientid true"), {"username": "recorder"}
    ms.Client(broker.url, store=file_store, rules=EVERYTHING, **login).close()
    publisher = paho(broker, login=("publisher", None))
    publisher.publish("a", b"retained", qos=2, retain=True)
    with ms.Client(broker.url, store=file_store, rules=EVERYTHING, **login) as client:
        # Without a second connection, it subscribes again, and so stores the retained message.
        until(lambda: "retained" in file_store["all"].read()["delivery"] or client.stats().duplicates)
        assert client.stats().reconnects == 1


def test_a_broker_that_forces_the_client_id_keeps_its_session(start_mosquitto, paho, file_store, protocol):
    broker = start_mosquitto("use_username_as_clientid true")
    options = {"store": file_store, "rules": EVERYTHING, "protocol": protocol, "username": "recorder"}
    publisher = paho(broker, login=("publisher", None))
    for number in range(2):
        ms.Client(broker.url, **options).close()
        publisher.publish("a", b"%d" % number, qos=2)
    with ms.Client(broker.url, **options):
        assert wait_for_count(file_store["all"], 2)["payload"] == [b"0", b"1"]
    assert len(file_store.sql("FROM events WHERE event = 'session_lost'")) == 0


ID_OF = """
    with ms.Store(sys.argv[2]) as store:
        print(ms.Client(sys.argv[1], store=store, rules=[ms.Rule("#", stash="all")], name="plant").client_id)
"""


def test_the_file_keeps_its_session_under_a_new_host_name_and_a_copy_does_not(mosquitto, path):
    def client_id(file, host):
        rename = f"import socket; socket.sethostname({host!r})\n" + python(ID_OF)[2]
        return output(
            ["unshare", "--user", "--map-root-user", "--uts", *python("")[:2], rename, mosquitto.url, file]
        )

    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "--user", "--map-root-user", "--uts", "true"]).returncode
    ):
        pytest.skip("this machine cannot give a process a host name of its own")
    original = client_id(path, "one")
    assert client_id(path, "two") == original
    moved = path.rename(path.with_name("moved.duckdb"))
    assert client_id(moved, "three") == original
    assert client_id(shutil.copy(moved, path), "one") != original
    shutil.copy(moved, path).replace(moved)
    assert client_id(moved, "four") != original


def test_a_store_without_a_saved_id_keeps_the_one_that_it_was_given_before(mosquitto, paho, path):
    """The first release derived the id, and subscribed to one wide filter for rules that overlap."""
    ms.Store(path).stash("all").store.close()
    with duckdb.connect(path) as connection:
        [(store_id,)] = connection.sql("SELECT store_id FROM mqttstash").fetchall()
        parts = json.dumps([store_id, socket.gethostname(), str(path), "plant"], separators=(",", ":"))
        old_id = "ms" + uuid.uuid5(uuid.NAMESPACE_OID, parts).hex[:21]
        connection.execute(
            "INSERT INTO notes VALUES (1000, ?, ?)", [f"subscriptions/{old_id}/plant", '{"+/#":0}']
        )
    old = paho(mosquitto, client_id=old_id, clean=False).subscribe("+/#")
    old.client.disconnect()
    publisher = paho(mosquitto)
    publisher.publish("a/status", b"kept", qos=2)
    rules = [ms.Rule(topic, stash="all") for topic in ("a/#", "+/status")]
    with ms.Store(path) as store, ms.Client(mosquitto.url, store=store, rules=rules, name="plant") as client:
        publisher.publish_all([("other/x", b""), ("a/status", b"new")], 2)
        client.flush()
        assert (client.client_id, store["all"].read()["payload"], client.stats().unmatched) == (
            old_id,
            [b"kept", b"new"],
            0,
        )
