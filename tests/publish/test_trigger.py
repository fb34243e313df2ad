from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import EVERYTHING, pairs, until

HOT = "celsius > 250"


def feed(stash, *readings):
    stash.append([(topic, f'{{"celsius": {value}}}') for topic, value in readings])


def seen(fired, count):
    until(lambda: len(fired) >= count)
    return [(message.topic, message.decoded()["celsius"]) for message in fired]


def test_it_fires_once_each_time_a_topic_enters(stash):
    feed(stash, ("old", 300))
    fired = []
    with ms.Trigger(stash, "#", where=HOT, do=fired.append):
        feed(stash, ("a", 300), ("a", 301), ("b", 302), ("a", 20), ("a", 303))
        stash.append([("a", '{"door": "open"}'), ("a", b"\xff")])
        stash.append("imported", '{"celsius": 300}', time=datetime.now(UTC) - timedelta(hours=1))
        feed(stash, ("a", 304), ("last", 305))
        assert seen(fired, 4) == [("a", 300), ("b", 302), ("a", 303), ("last", 305)]


def test_hold_passes_by_the_clock_and_leaving_ends_it(stash):
    fired, times = [], []
    with ms.Trigger(
        stash,
        "#",
        where=HOT,
        hold=0.3,
        do=lambda message: (times.append(datetime.now(UTC)), fired.append(message)),
    ):
        feed(stash, ("spike", 300), ("spike", 20), ("stays", 301), ("stays", 302))
        assert seen(fired, 1) == [("stays", 301)]
    assert times[0] - fired[0].time >= timedelta(seconds=0.3)


def test_a_cooldown_is_per_topic_and_delays_an_alarm_that_stays(stash):
    fired = []
    with ms.Trigger(stash, "#", where=HOT, cooldown=0.3, do=fired.append):
        feed(stash, ("a", 300), ("a", 20), ("a", 301), ("a", 20), ("a", 302), ("b", 303))
        assert seen(fired, 3) == [("a", 300), ("b", 303), ("a", 302)]


@pytest.mark.parametrize(("cooldown", "expected"), [(None, [1, 2, 3]), ("1h", [1, 3])])
def test_without_a_condition_each_message_fires(stash, cooldown, expected):
    fired = []
    with ms.Trigger(stash, "#", cooldown=cooldown, do=fired.append):
        feed(stash, ("a", 1), ("a", 2), ("b", 3))
        assert [value for _, value in seen(fired, len(expected))] == expected


def test_neither_a_snapshot_nor_a_backlog_fires(file_store, mosquitto, paho, protocol):
    publisher, stash, fired = paho(mosquitto), file_store.stash("all"), []
    publisher.publish("retained", '{"celsius": 300}', retain=True)
    with ms.Trigger(stash, "#", where=HOT, do=fired.append):
        ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, protocol=protocol).close()
        publisher.publish("queued", '{"celsius": 301}')
        with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, protocol=protocol):
            publisher.publish("queued", '{"celsius": 302}')
            assert (seen(fired, 1), len(stash)) == ([("queued", 302)], 3)


def test_it_does_not_feed_itself(stash, mosquitto, paho, protocol):
    with (
        ms.Client(mosquitto.url, store=stash.store, rules=EVERYTHING, protocol=protocol),
        ms.Client(mosquitto.url, protocol=protocol) as client,
        ms.Trigger(stash, "#", do=ms.Action(client, "alarm")) as trigger,
    ):
        paho(mosquitto).publish_all([("a", b"1"), ("a", b"1")], 1)
        until(lambda: trigger.stats().suppressed == 2)
    assert (trigger.stats().fired, sorted(stash.read()["topic"])) == (2, ["a", "a", "alarm", "alarm"])


def test_a_chain_of_triggers_runs_once_round(stash, broker):
    with (
        ms.Client(broker.url) as client,
        ms.Trigger(stash, "a", do=lambda message: client.publish("b", message.text + "b")) as first,
        ms.Trigger(stash, "b", do=lambda message: stash.append("a", message.text + "a")),
    ):
        client.publish("a", "a")
        until(lambda: first.stats().suppressed)
    assert pairs(stash.read()) == [("a", b"a"), ("b", b"ab"), ("a", b"aba")]


def test_failures_are_counted_and_stop_nothing(stash, broker):
    async def divide(message):
        return 1 / int(message.text)

    with ms.Client(broker.url) as client:
        task = ms.Task().branch(lambda message: None, ms.Action(client, "out"))
        triggers = [ms.Trigger(stash, "in", do=do).start() for do in (divide, task)]
        stash.append([("in", "0"), ("in", "1")])
        until(lambda: all(trigger.stats().fired == 2 for trigger in triggers))
    assert [trigger.stats().failed for trigger in triggers] == [1, 2]
    assert "ZeroDivisionError" in triggers[0].stats().last_failure
    stash.store.close()
    assert [trigger.running for trigger in triggers] == [False, False]


def test_wrong_arguments(stash):
    for arguments, cause in [
        ({"hold": 1}, "needs a condition"),
        ({"where": "a >"}, "where"),
        ({"do": 1}, "do must be"),
    ]:
        with pytest.raises(ms.InvalidInput, match=cause):
            ms.Trigger(stash, "#", **{"do": print} | arguments)


def test_with_clear_a_flapping_value_fires_once(stash):
    fired = []
    with ms.Trigger(stash, "#", where=HOT, clear="celsius < 240", do=fired.append):
        feed(stash, *(("a", value) for value in (251, 249, 252, 245, 253, 239, 245, 254)))
        assert seen(fired, 2) == [("a", 251), ("a", 254)]
    with pytest.raises(ms.InvalidInput, match="clear needs a condition"):
        ms.Trigger(stash, "#", clear="celsius < 240", do=print)


def test_a_message_may_have_only_the_field_that_clears(stash):
    fired = []
    with ms.Trigger(stash, "#", where=HOT, clear="reset = true", do=fired.append):
        feed(stash, ("a", 251), ("a", 20), ("a", 252))
        stash.append("a", '{"reset": true}')
        feed(stash, ("a", 253))
        assert seen(fired, 2) == [("a", 251), ("a", 253)]


def test_by_and_each_watch_the_devices_of_one_topic(stash):
    fired = []
    with ms.Trigger(stash, "gateway", where=HOT, by="id", each="ovens", do=fired.append):
        for first, second in [(260, 20), (261, 270), (20, 271), (262, 272)]:
            stash.append(
                "gateway",
                f'{{"ovens": [{{"id": "a", "celsius": {first}}}, {{"id": "b", "celsius": {second}}}]}}',
            )
        until(lambda: len(fired) >= 3)
    assert [(message.id, message.seq) for message in fired] == [("a", 1), ("b", 2), ("a", 4)]
