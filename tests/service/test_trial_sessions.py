"""The trial of whether a login allows two connections, on a real broker, with what it leaves there."""

import sys
import threading

import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.network import Proxy
from support.processes import command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


class Connects(Proxy):
    """Notes each CONNECT. `after_connack` gets its number once the broker has accepted it, and may cut."""

    def __init__(self, broker):
        super().__init__(broker)
        self.seen, self.after_connack = [], lambda number: False
        self.upward, self.downward = self._note, self._answer

    def _note(self, chunk):
        if chunk[0] == 0x10 and chunk[4:8] == b"MQTT":
            is_v5 = chunk[8] == 5
            at = 12 + (1 + chunk[12] if is_v5 else 0)
            expiry = int.from_bytes(chunk[14:18]) if is_v5 and chunk[13] == 0x11 else None
            self.seen.append((chunk[at + 2 : at + 2 + chunk[at + 1]].decode(), not chunk[9] & 2, expiry))
        return chunk

    def _answer(self, chunk):
        return b"" if chunk[0] == 0x20 and self.after_connack(len(self.seen)) else chunk


@pytest.fixture
def link(mosquitto, cleanup):
    return cleanup.enter_context(Connects(mosquitto))


@pytest.fixture
def sessions(link, mosquitto, paho):
    """The ids, of all that have passed the link, for which the broker has a session."""
    ids = lambda: {client_id for client_id, _, _ in link.seen}  # noqa: E731
    return lambda: {
        each for each in ids() if paho(mosquitto, client_id=each, clean=False).flags.session_present
    }


def recording(link, protocol):
    return f"""
        [[connections]]
        url = "{link.url}"
        client_id = "plant"
        username = "ops"
        protocol = "{protocol}"
        rules = [{{ topic = "plant/#", stash = "plant" }}]
    """


def record_once(service):
    service.start()
    until(lambda: service.status()["healthy"])
    service.stop()


@pytest.mark.parametrize("cut_at", [None, 2, 3, 4])
def test_it_leaves_no_session_also_when_cut(service, link, sessions, protocol, cut_at):
    link.after_connack = lambda number: number == cut_at
    service.write(recording(link, protocol))
    record_once(service)
    assert sessions() == {"plant"}


def test_the_next_start_ends_what_kills_have_left(service, spawn, link, sessions, protocol):
    service.write(recording(link, protocol))
    for kill_at in (3, 1):
        reached, killed, last = threading.Event(), threading.Event(), len(link.seen) + kill_at
        link.after_connack = lambda number: number == last and (reached.set() or killed.wait(60))  # noqa: B023
        process = spawn(command("record", "--config", service.file))
        assert reached.wait(60)
        process.kill()
        process.finish()
        killed.set()
    if protocol == "5":
        assert {expiry for _, is_persistent, expiry in link.seen if is_persistent} == {60}
    record_once(service)
    assert sessions() == {"plant"}


def test_a_fetch_of_retained_messages_tries_once_and_leaves_none(file_store, link, sessions, protocol):
    options = {"store": file_store, "rules": EVERYTHING, "protocol": protocol, "client_id": "plant"}
    ms.Client(link.url, **options).close()
    fetches = lambda: len({each for each, is_persistent, _ in link.seen if not is_persistent})  # noqa: E731
    with ms.Client(link.url, **options) as client:
        until(lambda: fetches() == 2)
        client.flush()
        link.cut()
        until(lambda: fetches() == 3)
    assert [is_persistent for each, is_persistent, _ in link.seen if each != "plant"].count(True) == 1
    assert sessions() == {"plant"}
