"""A target that does not take a message. Only a fault of the message itself lets a forward pass it over."""

import itertools
import time

import pytest

import mqttstash as ms
from support import until
from support.network import Server, packet, read_packet
from support.service import first_arrivals


def puback(code):
    return lambda packet_id: packet(0x40, packet_id + bytes([code, 0]))


def disconnect(code):
    return lambda _: packet(0xE0, bytes([code, 0]))


def hang_up(_):
    raise EOFError


def silence(_):
    return b""


class Target(Server):
    """An MQTT 5 broker. `refusal(topic, number)` gives one of the answers above, or None to take the message."""

    def __init__(self, refusal, announced=b""):
        self.refusal, self.taken, self.refusals, self._announced = refusal, [], 0, announced
        super().__init__(self._talk)

    def _talk(self, connection):
        while True:
            first, body = read_packet(connection)
            connack = packet(0x20, bytes([0, 0, len(self._announced)]) + self._announced)
            answer = {0x10: connack, 0xC0: packet(0xD0)}.get(first, b"")
            if first >> 4 == 3:
                end = 2 + int.from_bytes(body[:2])
                if refusal := self.refusal(body[2:end].decode(), int(body[-4:])):
                    self.refusals += 1
                else:
                    self.taken.append(int(body[-4:]))
                answer = (refusal or puback(0))(body[end : end + 2])
            connection.sendall(answer)
            if 0xE0 in (first, *answer[:1]):
                # Closing with unread bytes would reset the connection before the client has read the answer.
                while connection.recv(1 << 16):
                    pass
                return


def fill(stash, topics):
    stash.append([(topic, f"{number:04}") for number, topic in enumerate(topics)])
    return stash


def test_a_wrong_acl_only_delays(store, start_mosquitto, paho):
    broker = start_mosquitto("acl_file {acl}", acl="topic read #\ntopic readwrite open/#\n")
    watcher, stash = paho(broker).subscribe(qos=0), store.stash("all")
    with ms.Forward(stash, broker.url, name="cloud") as forward:
        fill(store.stash("all", max_messages=10), ["open/a"] + ["plant/oven"] * 499)
        until(
            lambda: "seq 2 on 'plant/oven': the broker refused it: not authorized" in (forward.trouble or "")
        )
        with pytest.raises(ms.Timeout, match=r"at seq 1 of 500.*plant/oven"):
            forward.wait(0.5)
        assert len(stash) >= 499
        broker.reload(acl="topic readwrite #\n")
        stats = forward.wait(60)
        assert (stats.forwarded, stats.refused, forward.trouble) == (500, 0, None)
    assert [int(payload) for _, payload in watcher.drained(qos=0)] == list(range(500))


PASSING = {
    **{f"puback {code:#x}": puback(code) for code in (0x80, 0x83, 0x87, 0x91, 0x97, 0xFE)},
    **{f"disconnect {code:#x}": disconnect(code) for code in (0x81, 0x82, 0x87, 0x89, 0x96, 0x97, 0x9A)},
    "hang-up": hang_up,
}


@pytest.mark.parametrize("answer", PASSING.values(), ids=PASSING)
def test_it_waits_where_the_message_is_not_blamed(stash, cleanup, answer):
    target = cleanup.enter_context(Target(lambda topic, _: answer if topic == "hard" else None))
    with ms.Forward(fill(stash, ["easy", "hard"]), target.url, name="cloud") as forward:
        until(lambda: target.refusals >= 3)
        assert (forward.stats().position, "seq 2 on 'hard'" in forward.trouble) == (1, True)
        target.refusal = lambda *_: None
        assert (forward.wait(30).refused, first_arrivals(target.taken)) == (0, [0, 1])


@pytest.mark.parametrize("code", [0x90, 0x95, 0x99])
@pytest.mark.parametrize("way", [puback, disconnect])
def test_it_passes_over_just_the_message_that_is_blamed(stash, cleanup, way, code):
    target = cleanup.enter_context(Target(lambda topic, _: way(code) if topic == "bad" else None))
    with ms.Forward(
        fill(stash, ["good", "good", "bad", "good", "good"]), target.url, name="cloud"
    ) as forward:
        stats = forward.wait(30)
        assert (stats.refused, first_arrivals(target.taken), forward.trouble) == (1, [0, 1, 3, 4], None)
    assert stats.last_refusal.startswith("seq 3 on 'bad': the broker refused it")


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_what_is_too_large_or_no_topic_for_publishing_blocks_nothing(stash, start_mosquitto, paho, limit):
    broker = start_mosquitto(f"{limit} 2000")
    watcher = paho(broker).subscribe()
    stash.append([("plant/a", "1"), ("plant/big", "-" * 3000), ("$SYS/a", "-"), ("plant/a", "2")])
    with ms.Forward(stash, broker.url, name="cloud") as forward:
        stats = forward.wait(30)
    assert (stats.forwarded, stats.refused, watcher.drained()) == (
        2,
        2,
        [("plant/a", b"1"), ("plant/a", b"2")],
    )


def test_a_size_limit_on_3_1_1_must_be_named(stash, start_mosquitto, paho):
    broker = start_mosquitto("max_packet_size 2000")
    watcher = paho(broker).subscribe()
    stash.append([("plant/a", "1"), ("plant/big", "-" * 3000), ("plant/a", "2"), ("plant/big", "3")])
    with ms.Client(broker.url, protocol="3.1.1") as client:
        with ms.Forward(stash, client, name="cloud") as forward:
            until(lambda: "seq 2 on 'plant/big'" in (forward.trouble or ""))
        with ms.Forward(stash, client, name="cloud", max_payload="1kB") as forward:
            stats = forward.wait(60)
    arrived = first_arrivals(payload for _, payload in watcher.drained())
    assert (stats.forwarded, stats.refused, arrived) == (3, 1, [b"1", b"2", b"3"])


def test_a_rule_of_its_own_client_only_delays(stash, mosquitto):
    with (
        ms.Client(mosquitto.url, rules=[ms.Rule("b", action="deny")]) as client,
        ms.Forward(fill(stash, "abc"), client, name="cloud") as forward,
    ):
        until(lambda: "seq 2 on 'b': a rule" in (forward.trouble or ""))
        client.set_rules([])
        assert forward.wait(30).forwarded == 3


def test_a_quota_slows_it_down(stash, cleanup):
    free_at = [0.0]

    def one_now_and_then(*_):
        if time.monotonic() < free_at[0]:
            return puback(0x97)
        free_at[0] = time.monotonic() + 0.1

    target = cleanup.enter_context(Target(one_now_and_then))
    with ms.Forward(fill(stash, ["plant/a"] * 40), target.url, name="cloud") as forward:
        stats = forward.wait(100)
    assert (stats.forwarded, stats.refused, sorted(set(target.taken))) == (40, 0, list(range(40)))
    assert target.refusals < 200


def test_rights_that_count_from_the_login_are_read_again(stash, cleanup):
    target = cleanup.enter_context(Target(lambda *_: puback(0x87) if target.connections == 1 else None))
    with (
        ms.Client(target.url, protocol="5") as client,
        ms.Forward(fill(stash, "a"), client, name="cloud") as forward,
    ):
        assert forward.wait(60).forwarded == 1


def test_a_publish_without_an_answer_is_sent_again(stash, cleanup):
    lost = {5, 60}
    target = cleanup.enter_context(Target(lambda _, number: silence if number in lost else None))
    with (
        ms.Client(target.url, timeout=1) as client,
        ms.Forward(fill(stash, ["plant/a"] * 100), client, name="cloud") as forward,
    ):
        for number in (5, 60):
            until(lambda at=f"seq {number + 1} on 'plant/a'": at in (forward.trouble or ""))
            assert "has not acknowledged" in forward.trouble
            lost.remove(number)
        stats = forward.wait(60)
        assert (stats.forwarded, set(target.taken), forward.trouble) == (100, set(range(100)), None)
    assert len(target.taken) - 100 <= stats.resent


def test_it_stays_below_a_rate_that_is_enforced_in_silence(stash, cleanup):
    room, at = 100, time.monotonic()

    def hundred_a_second(*_):
        nonlocal room, at
        room, at = min(100, room + 100 * (time.monotonic() - at)), time.monotonic()
        if room < 1:
            return silence
        room -= 1

    target = cleanup.enter_context(Target(hundred_a_second))
    with (
        ms.Client(target.url, protocol="5", timeout=1) as client,
        ms.Forward(fill(stash, ["plant/a"] * 600), client, name="cloud") as forward,
    ):
        assert (forward.wait(100).forwarded, set(target.taken)) == (600, set(range(600)))
    # At full speed it would take six.
    assert target.connections <= 3


def test_a_replay_sends_again_what_gets_no_answer(stash, cleanup):
    publishes = itertools.count()
    target = cleanup.enter_context(Target(lambda *_: silence if next(publishes) == 3 else None))
    with ms.Client(target.url, timeout=1) as client:
        report = fill(stash, "abcdef").replay(client, speed=None, qos=1)
    assert (report.ok, report.resent, sorted(target.taken)) == (True, 1, list(range(6)))


def test_unanswered_publishes_do_not_fill_a_clients_window_for_good(cleanup):
    receive_maximum_1 = b"\x21\0\1"
    target = cleanup.enter_context(
        Target(lambda topic, _: silence if topic == "lost" else None, receive_maximum_1)
    )
    with ms.Client(target.url, timeout=1) as client:
        for number in itertools.takewhile(lambda _: not target.taken, range(10)):
            try:
                client.publish("next" if number else "lost", f"{number:04}", qos=1)
            except ms.PublishError:
                continue
    assert len(target.taken) == 1
