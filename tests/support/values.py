"""Messages at known times, and Sparkplug payloads from Eclipse Tahu's schema as pysparkplug has compiled it."""

import json
from datetime import UTC, datetime, timedelta

from pysparkplug import _protobuf as tahu

START = datetime(2026, 3, 1, 10, tzinfo=UTC)
INT16, INT32, UINT64, FLOAT, DOUBLE, BOOLEAN, STRING, DATA_SET, TEMPLATE = 2, 3, 8, 9, 10, 11, 12, 16, 19


def at(seconds):
    return START + timedelta(seconds=seconds)


def millis(seconds):
    return round(at(seconds).timestamp() * 1000)


def add(stash, *rows):
    """Each row is seconds after START, a topic, and a payload or what becomes its JSON."""
    encoded = lambda value: value if isinstance(value, str | bytes) else json.dumps(value)  # noqa: E731
    stash.append(
        [{"time": at(seconds), "topic": topic, "payload": encoded(value)} for seconds, topic, value in rows]
    )
    return stash


def add_payloads(stash, *payloads, topic="shed/a"):
    return add(stash, *((number, topic, payload) for number, payload in enumerate(payloads)))


def table(result):
    return [tuple(row.values()) for row in result]


def sparkplug(seconds, topic, *metrics):
    """A row for `add`. `topic` begins with the message type, and each metric is a dict."""
    payload = tahu.Payload(timestamp=millis(seconds), metrics=metrics).SerializeToString()
    return seconds, f"spBv1.0/plant/{topic}", payload


def declare(name, alias, value):
    return {"name": name, "alias": alias, "datatype": DOUBLE, "double_value": value}


def change(alias, value, **more):
    return {"alias": alias, "double_value": value, **more}


def session(number):
    return {"name": "bdSeq", "datatype": UINT64, "long_value": number}
