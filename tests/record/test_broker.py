"""The embedded broker, against paho's and Mosquitto's clients."""

import contextlib
import sys
from pathlib import Path

import pytest

import mqttstash as ms
from support import EVERYTHING, PROPERTIES, pairs, until
from support.foreign import properties_of
from support.processes import command, output, python, run

NOT_AUTHORIZED = 0x87


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_it_delivers_in_order_and_stashes(broker, stash, paho, protocol, qos):
    sent = [
        (["a/b", "/a//b c", "homie/device/$state"][number % 3], b"%d\0" % number) for number in range(300)
    ]
    subscriber = paho(broker, protocol).subscribe()
    paho(broker, protocol).publish_all(sent, qos)
    assert subscriber.received(300) == pairs(stash.read()) == sent


def test_a_row_has_its_publisher_and_properties(broker, stash, paho):
    subscriber, publisher = paho(broker).subscribe(), paho(broker, client_id="plc", login=("ops", "any"))
    publisher.publish("a", b"{}", **PROPERTIES)
    [row] = stash.read()
    assert (row.client_id, row.username) == ("plc", "ops")
    assert (row.source_ip, row.source_port) == publisher.client.socket().getsockname()
    assert {name: row[name] for name in PROPERTIES} == PROPERTIES
    subscriber.received(1)
    assert properties_of(subscriber.messages[0]) | {"message_expiry": 3600} == PROPERTIES


def test_messages_are_listed_in_arrival_order(store, paho):
    sent = [(f"test/messages/{topic}", b"%d" % number) for number in range(3) for topic in (1, 2, 3)]
    with ms.Broker(store=store, rules=[ms.Rule("test/messages/#", stash="log")]) as broker:
        paho(broker).publish_all([*sent, ("test/other", b"")], 1)
    rows = store["log"].read()
    assert (pairs(rows), set(rows["source_ip"]), sorted(rows["time"])) == (sent, {"127.0.0.1"}, rows["time"])
    assert broker.stats() == ms.Stats(10, 0, 9, 0, 1, 0, 0, 0, 0)


def test_an_allow_list_with_three_stashing_rules(store, paho, protocol):
    rules = [
        ms.Rule("#", stash="all", priority=1),
        ms.Rule("ok/#", action="accept"),
        ms.Rule("#", action="deny"),
        ms.Rule("#", stash="accepted", when="accepted"),
        ms.Rule("#", stash="denied", when="denied"),
    ]
    with ms.Broker(store=store, rules=rules) as broker:
        subscriber, publisher = paho(broker).subscribe(), paho(broker, protocol)
        reasons = [publisher.publish(topic, b"x", retain=True) for topic in ("ok/1", "bad/1")]
        assert reasons == [0, NOT_AUTHORIZED if protocol == "5" else 0]
        assert {stash.name: stash.read()["topic"] for stash in store} == {
            "all": ["ok/1", "bad/1"],
            "accepted": ["ok/1"],
            "denied": ["bad/1"],
        }
        assert (
            subscriber.drained("ok/fence") == paho(broker).subscribe().drained("ok/fence") == [("ok/1", b"x")]
        )
        assert store["all"].read("+/1")["verdict"] == ["accept", "deny"]


def test_wills_go_through_the_rules(store, paho, protocol):
    with ms.Broker(
        store=store, rules=[*EVERYTHING, ms.Rule("#", client_id="rogue", action="deny")]
    ) as broker:
        subscriber = paho(broker).subscribe()
        for name in ("rogue", "plc"):
            paho(broker, protocol, client_id=name, will=(f"{name}/$state", b"lost", 1, True)).die()
            assert store["all"].wait_for(f"{name}/$state", verdict="any").client_id == name
        subscriber.received(1)
        assert subscriber.drained() == paho(broker).subscribe().drained() == [("plc/$state", b"lost")]
        assert (broker.stats().denied, broker.stats().dropped) == (1, 0)


def test_retained_messages_are_replaced_and_cleared(broker, paho, protocol):
    publisher = paho(broker, protocol)
    for topic, payload in [("a", b"1"), ("a", b"2"), ("b", b"1"), ("b", b"")]:
        publisher.publish(topic, payload, retain=True)
    late = paho(broker, protocol).subscribe()
    assert (late.drained(), late.messages[0].retain) == ([("a", b"2")], True)


def test_a_persistent_session_keeps_messages(broker, paho, protocol):
    broker.set_rules([])
    paho(broker, protocol, client_id="away", clean=False).subscribe().__exit__()
    sent = [("a", b"%d" % number) for number in range(1500)]
    paho(broker).publish_all(sent, 1)
    back = paho(broker, protocol, client_id="away", clean=False)
    assert (back.flags.session_present, back.received(1500)) == (True, sent)


@pytest.mark.parametrize("version", ["mqttv5", "mqttv311"])
def test_mosquittos_clients(broker, stash, program, spawn, version):
    def tool(name, *arguments):
        return [
            program(f"mosquitto_{name}"),
            "-h",
            broker.host,
            "-p",
            str(broker.port),
            "-V",
            version,
            *arguments,
        ]

    output(tool("pub", "-t", "t/kept", "-m", "r", "-r", "-q", "1"))
    session = tool("sub", "-t", "t/#", "-q", "2", "-c", "-i", "keeper", "-F", "%t %q %p")
    assert output([*session, "-C", "1"]) == "t/kept 1 r\n"
    for qos in "12":
        output(tool("pub", "-t", "t/queued", "-m", qos, "-q", qos))
    assert {"t/queued 1 1", "t/queued 2 2"} < set(run([*session, "-C", "3"]).stdout.splitlines())
    output(tool("pub", "-t", "u", "-m", "0"))
    doomed = spawn(tool("sub", "-t", "ready", "--will-topic", "will", "--will-payload", "gone"))
    broker.wait_for_subscription("ready")
    doomed.kill()
    assert (stash.wait_for("will").text, stash.wait_for("u").qos) == ("gone", 0)


def test_users_and_passwords(paho, protocol):
    with ms.Broker(users={"ops": "secret"}) as broker:
        logins = [("ops", "secret"), ("ops", "wrong"), ("ops", None), ("other", "secret"), None]
        assert [paho(broker, protocol, login=login).reason.is_failure for login in logins] == [
            False,
            *[True] * 4,
        ]


def test_listening_beyond_loopback_needs_a_decision():
    with pytest.raises(ms.InvalidInput, match="allow_anonymous"):
        ms.Broker(host="0.0.0.0")


def test_a_port_in_use_is_an_error_and_free_after_close(paho):
    with ms.Broker() as first:
        paho(first)
        with pytest.raises(ms.ConnectError, match="in use"):
            ms.Broker(first.port)
    with ms.Broker(first.port) as second:
        assert not paho(second).reason.is_failure


def test_what_breaks_a_limit_is_counted_and_not_delivered(store, paho):
    with ms.Broker(store=store, rules=EVERYTHING, max_qos=1, retain=False, max_publish_rate=0.001) as broker:
        old = paho(broker, "3.1.1")
        old.publish("qos", qos=2)
        old.publish("retain", b"x", retain=True)
        assert [publisher.publish("rate") for publisher in [paho(broker)] * 2 + [paho(broker)]] == [
            0,
            0x97,
            0,
        ]
    assert (store["all"].read()["topic"], broker.stats().dropped) == (["rate", "rate"], 3)
    assert sum(store.sql("FROM events WHERE event = 'dropped'")["count"]) == 3


def test_an_oversized_packet_is_counted(store, paho, protocol):
    with ms.Broker(store=store, rules=EVERYTHING, max_packet_size=200) as broker:
        paho(broker, protocol).client.publish("a", bytes(300))
        until(lambda: broker.stats().dropped == 1)
        assert len(store["all"]) == 0


def test_a_packet_that_it_cannot_read_is_counted(broker):
    with ms.Client(broker.url) as client, pytest.raises(ms.PublishError):
        client.publish("a", qos=1, message_expiry=0)
    until(lambda: broker.stats().dropped == 1)


def test_set_rules_takes_effect_at_once(broker, paho):
    publisher = paho(broker)
    broker.set_rules([ms.Rule("#", source_ip="127.0.0.0/8", action="deny")])
    assert publisher.publish("a") == NOT_AUTHORIZED
    broker.set_rules([ms.Rule("#", source_ip="10.0.0.0/8", action="deny")])
    assert publisher.publish("a") == 0


def test_a_read_sees_this_processs_qos_0_publish(broker, stash):
    with ms.Client(broker.url) as client:
        for count in range(1, 30):
            client.publish("a")
            assert len(stash) == count


def test_a_client_records_from_it_without_repeating_retained_messages(broker, file_store, paho, protocol):
    publisher = paho(broker)
    for number in range(300):
        publisher.publish(f"state/{number}", b"on", retain=True)
    for _ in range(3):
        ms.Client(broker.url, store=file_store, rules=EVERYTHING, protocol=protocol).close()
    assert file_store["all"].read()["delivery"] == ["retained"] * 300


@pytest.mark.parametrize("qos", [1, 2])
def test_a_kill_loses_nothing_that_it_acknowledged(spawn, path, qos):
    server = spawn(command("serve", path, "--port", 0))
    acknowledged = []
    with (
        ms.Client(server.said("listening on").split()[-1], timeout=1) as client,
        contextlib.suppress(ms.PublishError),
    ):
        while True:
            client.publish("n", payload := b"%d" % len(acknowledged), qos=qos)
            acknowledged.append(payload)
            if len(acknowledged) == 200:
                server.kill()
    with ms.Store(path) as store:
        assert store["messages"].read(limit=len(acknowledged))["payload"] == acknowledged
    assert len(acknowledged) >= 200


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_closed_broker_holds_no_descriptors_threads_or_memory():
    script = """
        import contextlib, gc, os
        from support import until
        from support.foreign import Paho

        closed = []

        def use_a_broker():
            broker = ms.Broker()
            with contextlib.ExitStack() as clients:
                def connect(protocol="5", **options):
                    return clients.enter_context(Paho(broker.port, protocol, **options))

                connect(clean=False).subscribe().__exit__()
                connect("3.1.1", will=("will", b"gone", 1, True)).subscribe("$share/group/small")
                subscriber, publisher = connect(clean=False).subscribe("small"), connect()
                publisher.publish("retained", bytes(2 << 20), retain=True)
                publisher.publish("queued", bytes(2 << 20))
                publisher.publish("small")
                subscriber.received(1)
                broker.close()
                closed.append(broker)

        def held():
            gc.collect()
            return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

        def megabytes():
            with open("/proc/self/statm") as numbers:
                return int(numbers.read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

        for _ in range(3):
            use_a_broker()
        before, memory = held(), megabytes()
        for _ in range(8):
            use_a_broker()
        until(lambda: all(now <= then for now, then in zip(held(), before)) and megabytes() < memory + 10)
    """
    # With a fixed threshold, glibc returns each large block to the system as it is freed.
    output(python(script), env={"MALLOC_MMAP_THRESHOLD_": "65536"}, cwd=Path(__file__).parents[1])


def test_a_payload_that_cannot_be_stored_is_not_acknowledged(store, paho):
    with ms.Broker(store=store, rules=EVERYTHING) as broker:
        assert paho(broker).publish("over", bytes(2**26 + 1), qos=1) == 0x83
    assert (len(store["all"]), broker.stats().dropped) == (0, 1)
