"""Real brokers, clients, proxies and processes for the tests."""

import socket
import time

import mqttstash as ms

EVERYTHING = [ms.Rule("#", stash="all")]

PROPERTIES = {
    "content_type": "application/json",
    "response_topic": "reply/here",
    "correlation_data": b"\x00\xff id",
    "message_expiry": 3600,
    "payload_is_utf8": True,
    "user_properties": [("k", "1"), ("other", "ü"), ("k", "2")],
}


def until(condition, timeout=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(0.005)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def pairs(messages):
    return [(message.topic, message.payload) for message in messages]


def wait_for_count(stash, count, timeout=60):
    stash.wait_for(after=count - 1, verdict="any", timeout=timeout)
    return stash.read()
