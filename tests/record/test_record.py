"""A Client records what Mosquitto delivers."""

import logging
import shutil
from datetime import UTC, datetime

import pytest

import mqttstash as ms
from support import EVERYTHING, PROPERTIES, pairs, until, wait_for_count
from support.foreign import properties_of


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_real_traffic_is_read_back_in_order_byte_for_byte(mosquitto, paho, file_store, hfp, protocol, qos):
    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, protocol=protocol) as client:
        paho(mosquitto, protocol).publish_all(hfp, qos)
        stored = wait_for_count(file_store["all"], len(hfp))
    assert pairs(stored) == hfp
    assert stored["seq"] == list(range(1, 5001))
    assert set(stored["qos"]) == {qos}
    assert client.stats() == ms.Stats(5000, 0, 5000, 0, 0, 0, 0, 0, 0)


def test_awkward_topics_and_payloads(mosquitto, paho, file_store, protocol):
    jpeg = bytes.fromhex("ffd8ffe000104a46494600") + bytes(range(256)) + b"\xff\xd9"
    topics = ["a b/ c", 'it\'s/"quoted"', "100%/_", "🌡️/ü", "/a//b/", "/"]
    sent = [("empty", b""), ("jpeg", jpeg), ("nul", b"\0\0a\0"), ("large", bytes(range(250)) * 80_000)]
    sent += [(topic, topic.encode()) for topic in topics]
    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, protocol=protocol):
        paho(mosquitto, protocol).publish_all(sent, 1)
        assert pairs(wait_for_count(file_store["all"], len(sent))) == sent
    for topic in topics:
        assert file_store["all"].read(topic)["topic"] == [topic]


def test_a_payload_over_the_limit_is_counted_and_the_next_is_stashed(mosquitto, paho, store):
    with ms.Client(mosquitto.url, store=store, rules=EVERYTHING) as client:
        paho(mosquitto).publish_all([("over", bytes(2**26 + 1)), ("at", bytes(2**26))], 1)
        assert len(store["all"].wait_for().payload) == 2**26
        with pytest.raises(ms.InvalidInput, match="64 MiB"):
            client.publish("over", bytes(2**26 + 1))
    assert client.stats().dropped == 1
    assert store.sql("SELECT count FROM events WHERE event = 'dropped'")["count"] == [1]


def test_every_column(mosquitto, paho, store):
    before = datetime.now(UTC)
    with ms.Client(mosquitto.url, store=store, rules=EVERYTHING):
        paho(mosquitto).publish("a", b"{}", qos=2, retain=True, **PROPERTIES)
        message = dict(store["all"].wait_for("a"))
    assert before <= message.pop("time") <= datetime.now(UTC)
    assert message.pop("message_expiry") in (3599, 3600)
    assert message | {"message_expiry": 3600} == PROPERTIES | {
        "stash": "all", "seq": 1, "topic": "a", "payload": b"{}", "qos": 2, "retain": True, "dup": False,
        "delivery": "live", "direction": "received", "connection": f"127.0.0.1:{mosquitto.port}",
        "verdict": "accept", "client_id": None, "username": None, "source_ip": None, "source_port": None,
    }  # fmt: skip


def test_publish_carries_every_property(mosquitto, paho):
    subscriber = paho(mosquitto).subscribe()
    with ms.Client(mosquitto.url) as client:
        client.publish("a", "ü", qos=2, retain=True, **PROPERTIES)
    assert subscriber.received(1) == [("a", "ü".encode())]
    assert properties_of(subscriber.messages[0]) | {"message_expiry": 3600} == PROPERTIES


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_an_own_message_is_stashed_once_and_its_twin_from_elsewhere_too(
    mosquitto, paho, store, protocol, qos
):
    with ms.Client(mosquitto.url, store=store, rules=EVERYTHING, protocol=protocol) as client:
        client.publish("a", "same", qos=qos)
        assert len(store["all"]) == 1
        client.flush()
        paho(mosquitto).publish_all([("a", b"same"), ("end", b"")], 2)
        store["all"].wait_for("end")
    assert store["all"].read("a")["direction"] == ["published", "received"]


def test_a_refused_publish_raises_and_is_not_stashed(start_mosquitto, store):
    broker = start_mosquitto("acl_file {acl}", acl="topic read #\n")
    with ms.Client(broker.url, store=store, rules=EVERYTHING) as client:
        for qos in (1, 2):
            with pytest.raises(ms.PublishError, match="not authorized"):
                client.publish("a", "x", qos=qos)
    assert len(store["all"]) == 0


@pytest.mark.parametrize("filters", [["#", "a/+/c"], ["a/+/c", "a/b/+"]])
def test_overlapping_filters_give_one_row_and_twins_stay_two(mosquitto, paho, store, protocol, filters):
    rules = [ms.Rule(topic, stash="all") for topic in filters]
    with ms.Client(mosquitto.url, store=store, rules=rules, protocol=protocol):
        paho(mosquitto).publish_all([("a/b/c", b"x"), ("a/b/c", b"x"), ("a/b/end", b"")], 1)
        store["all"].wait_for("a/b/end")
    assert store["all"].read()["topic"] == ["a/b/c", "a/b/c", "a/b/end"]


def test_sys_topics_only_when_asked_for(mosquitto, store):
    with ms.Client(mosquitto.url, store=store, rules=[*EVERYTHING, ms.Rule("$SYS/#", stash="sys")]):
        assert store["sys"].wait_for("$SYS/broker/version").text.startswith("mosquitto")
    assert len(store["all"]) == 0


def test_a_retained_message_is_stashed_again_only_when_changed(mosquitto, paho, file_store, protocol):
    publisher = paho(mosquitto)
    for number in range(50):
        publisher.publish(f"state/{number}", b"on", retain=True)
    for _ in range(2):
        with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, protocol=protocol) as client:
            assert file_store["all"].read()["delivery"] == ["retained"] * 50
    assert (client.stats().stashed, client.stats().duplicates) == (0, 50)
    publisher.publish("state/7", b"off", qos=0, retain=True)
    publisher.publish("state/8", b"off", qos=1, retain=True)
    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, protocol=protocol) as client:
        client.flush()
    new = file_store["all"].read(after=50)
    assert [(row.topic, row.delivery) for row in new] == [("state/8", "backlog"), ("state/7", "retained")]


@pytest.mark.parametrize("qos", [1, 2])
def test_the_broker_keeps_messages_until_the_session_is_ended(
    start_mosquitto, paho, file_store, protocol, qos
):
    # Only with a queue limit does Mosquitto keep to its window of 20.
    mosquitto = start_mosquitto("max_queued_messages 1000")

    def recorder():
        return ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, protocol=protocol)

    publisher = paho(mosquitto)
    recorder().close()
    publisher.publish_all([("a", b"same")] * 100, qos)
    client = recorder()
    wait_for_count(file_store["all"], 100)
    client.flush()
    publisher.publish("a", b"now")
    assert wait_for_count(file_store["all"], 101)["delivery"] == ["backlog"] * 100 + ["live"]
    client.close(end_session=True)
    publisher.publish("a", b"unseen")
    recorder().close()
    assert len(file_store["all"]) == 101
    assert file_store.sql("FROM events WHERE event = 'session_lost'")["event"] == []


def test_what_the_rules_no_longer_want_is_unsubscribed(mosquitto, paho, file_store, protocol):
    ms.Client(
        mosquitto.url, store=file_store, rules=[ms.Rule("old/#", stash="all")], protocol=protocol
    ).close()
    with ms.Client(
        mosquitto.url, store=file_store, rules=[ms.Rule("new/#", stash="all")], protocol=protocol
    ) as client:
        paho(mosquitto).publish_all([("old/a", b""), ("new/a", b"")], 1)
        file_store["all"].wait_for("new/a")
    assert client.stats().received == 1


def test_set_rules_under_load_neither_loses_nor_doubles(mosquitto, paho, store, protocol):
    publisher, sent = paho(mosquitto), []
    with ms.Client(mosquitto.url, store=store, rules=EVERYTHING, protocol=protocol) as client:
        for topic in ["a/+", "a/#", "+/b", "#", "a/b"] * 4:
            for number in range(len(sent), len(sent) + 300):
                sent.append(b"%d" % (number // 2))
                publisher.client.publish("a/b", sent[-1], 1)
            client.set_rules([ms.Rule(topic, stash="all")])
        publisher.publish("a/b", b"end")
        store["all"].wait_for(include=[("payload", "matches", "end")])
    assert store["all"].read()["payload"] == [*sent, b"end"]


def test_a_copy_of_the_store_has_a_session_of_its_own(mosquitto, path):
    def client_id(file):
        with ms.Store(file) as store:
            return ms.Client(mosquitto.url, store=store, rules=EVERYTHING).client_id

    original = client_id(path)
    assert client_id(path) == original != client_id(shutil.copy(path, path.with_name("copy.duckdb")))


def test_a_second_recorder_in_one_process_replaces_the_first(mosquitto, paho, path, caplog):
    with ms.Store(path) as one, ms.Store(path) as other:
        first = ms.Client(mosquitto.url, store=one, rules=EVERYTHING)
        second = ms.Client(mosquitto.url, store=other, rules=EVERYTHING)
        paho(mosquitto).publish("a")
        second.flush()
        assert (len(one["all"]), first.connected, second.stats().reconnects) == (1, False, 0)
    assert "replaces" in caplog.text


def test_a_lost_session_is_logged_resubscribed_and_shown_as_a_gap(mosquitto, paho, file_store, caplog):
    caplog.set_level(logging.INFO, "mqttstash")
    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING) as client:
        assert file_store.gaps() == []
        mosquitto.stop()
        until(lambda: not client.connected)
        down = datetime.now(UTC)
        mosquitto.start()
        until(lambda: not file_store.gaps(at=datetime.now(UTC)))
        paho(mosquitto).publish("a")
        recorded = file_store["all"].wait_for("a").time
        [gap] = file_store.gaps(at=down)
        assert (gap.start < down < gap.end, gap.kept, file_store.gaps(at=recorded)) == (True, False, [])
    assert [gap.cause for gap in file_store.gaps(at="2020-01-01")] == ["not yet recording"]
    assert (file_store.gaps()[-1].cause, file_store.gaps()[-1].end) == ("closed", None)
    until(lambda: all(word in caplog.text for word in ("connected to", "disconnected", "lost our session")))


def test_stats_account_for_unmatched_and_denied(mosquitto, paho, store):
    rules = [
        ms.Rule("a/b/secret", action="deny"),
        ms.Rule("a/+/c", stash="all"),
        ms.Rule("a/b/+", stash="all"),
    ]
    with ms.Client(mosquitto.url, store=store, rules=rules) as client:
        paho(mosquitto).publish_all([("a/x/y", b""), ("a/b/secret", b""), ("a/b/c", b"")], 1)
        with pytest.raises(ms.PublishError, match="denies"):
            client.publish("a/b/secret")
        client.publish("elsewhere")
        client.flush()
        assert client.stats() == ms.Stats(3, 2, 1, 0, 1, 2, 1, 0, 0)
