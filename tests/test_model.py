"""Random rule chains and selections, against a naive model that matches topics with paho."""

import random
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from paho.mqtt.client import topic_matches_sub

import mqttstash as ms

START = datetime(2026, 10, 24, 23, 30, tzinfo=UTC)
ZONE = ZoneInfo("Europe/Berlin")
VALUES = {
    "topic": ["a", "a/b", "/", "ü"],
    "payload": ["", "on", "1", "ü"],
    "qos": ["0", "1", "2"],
    "direction": ["received", "Published"],
    "timestamp": ["25.10.2026 02:30:00:000", "25.10.2026 01:40:00:000"],
}
PATTERNS = ["^a", "b$", "[12]", "o.", "e[cd]", "02:.0"]


def random_topic(chance, extra=()):
    levels = [chance.choice(["a", "b", "", "ü", "$s", *extra]) for _ in range(chance.randint(1, 3))]
    return "/".join(levels) or "a"


def random_filter(chance):
    return chance.choice(["#", random_topic(chance, "++"), random_topic(chance, "++") + "/#"])


def text_of(message, field):
    if field == "timestamp":
        return message["time"].astimezone(ZONE).strftime("%d.%m.%Y %H:%M:%S:000").encode()
    return message[field] if field == "payload" else str(message[field]).encode()


def passes(message, field, kind, value):
    text, wanted = text_of(message, field), (value.lower() if field == "direction" else value).encode()
    return {
        "contains": wanted in text,
        "matches": wanted == text,
        "regex": re.search(wanted, text.replace(b"\xff", b"\n")),
    }[kind]


def select(
    messages, topic, include, exclude, connection, verdict, since, until, after, latest, limit, newest_first
):
    verdict = verdict or ("accept" if latest else "any")
    rows = [
        row
        for row in messages
        if (topic is None or any(topic_matches_sub(one, row["topic"]) for one in topic))
        and connection in (None, row["connection"])
        and verdict in ("any", row["verdict"])
        and (since or START) <= row["time"] < (until or datetime.max.replace(tzinfo=UTC))
        and row["seq"] > (after or 0)
    ]
    # Each brought its own time, and so takes its place by that.
    by_age = sorted(rows, key=lambda row: (row["time"], row["seq"]))
    newest = {row["topic"]: row for row in by_age}
    rows = by_age[::-1] if newest_first else rows
    if latest:
        rows = [row for row in rows if row is newest[row["topic"]]]
    rows = [row for row in rows if not include or any(passes(row, *filter) for filter in include)]
    rows = [row for row in rows if not any(passes(row, *filter) for filter in exclude)]
    return [row["seq"] for row in rows][:limit]


@pytest.mark.parametrize("seed", range(3))
def test_selections(store, seed):
    chance = random.Random(seed)

    def moment():
        return START + timedelta(minutes=10 * chance.randrange(18))

    def sometimes(value):
        return value if chance.random() < 0.25 else None

    def filters():
        kinds = [
            (chance.choice(list(VALUES)), chance.choice(["contains", "matches", "regex"]))
            for _ in range(chance.choice([0, 0, 1, 2]))
        ]
        return [
            (field, kind, chance.choice(PATTERNS if kind == "regex" else VALUES[field]))
            for field, kind in kinds
        ]

    messages = [
        {
            "seq": seq,
            "time": moment(),
            "topic": random_topic(chance),
            "payload": chance.choice([b"", b"on", b"21.5", "ü".encode(), b"\xffon\0"]),
            "qos": chance.randrange(3),
            "direction": chance.choice(["received", "published"]),
            "connection": chance.choice("xy"),
            "verdict": chance.choice(["accept", "accept", "deny"]),
        }
        for seq in range(1, 201)
    ]
    stash = store.stash("all")
    store.stash("other").append(messages[::-1])
    stash.append(messages)
    matched = 0
    for _ in range(200):
        since, until = sorted([moment(), moment()])
        selection = {
            "topic": chance.choice([None, [random_filter(chance) for _ in range(chance.randint(1, 3))]]),
            "include": filters(),
            "exclude": filters(),
            "connection": sometimes("x"),
            "verdict": sometimes(chance.choice(["accept", "deny", "any"])),
            "since": sometimes(since),
            "until": sometimes(until),
            "after": sometimes(chance.randrange(200)),
            "latest": bool(sometimes(True)),
            "limit": sometimes(chance.randrange(20)),
            "newest_first": bool(sometimes(True)),
        }
        expected = select(messages, **selection)
        assert stash.read(**selection, tz=ZONE)["seq"] == expected, selection
        matched += bool(expected)
    assert matched > 80


def decide(rules, topic, client_id):
    def matches(rule):
        from_publisher = rule.client_id in (None, client_id) and rule.username in (None, client_id.upper())
        return (
            rule.enabled
            and topic_matches_sub(rule.topic, topic)
            and from_publisher
            and rule.source_ip != "10.0.0.0/8"
        )

    matching, verdict, stashes = (
        [rule for rule in sorted(rules, key=lambda rule: rule.priority) if matches(rule)],
        "accept",
        set(),
    )
    for rule in matching:
        stashes |= {rule.stash} if rule.when is None else set()
        if rule.action != "continue":
            verdict = rule.action
            break
    stashes |= {
        rule.stash for rule in matching if rule.when == {"accept": "accepted", "deny": "denied"}[verdict]
    }
    return {(stash, topic, client_id, verdict) for stash in stashes - {None}}


def random_rule(chance):
    when = chance.choice([None, None, None, "accepted", "denied"])
    return ms.Rule(
        random_filter(chance),
        stash=chance.choice(["x", "y", "z"] if when else ["x", "y", "z", None]),
        action="continue" if when else chance.choice(["continue", "continue", "accept", "deny"]),
        priority=chance.randrange(3),
        when=when,
        client_id=chance.choice([None, None, None, "p"]),
        username=chance.choice([None, None, None, "Q"]),
        source_ip=chance.choice([None, None, None, "127.0.0.1", "10.0.0.0/8"]),
        enabled=chance.random() < 0.9,
    )


def test_rule_chains(store):
    chance, expected = random.Random(1), []
    with ms.Broker(store=store) as broker:
        clients = [ms.Client(broker.url, client_id=name, username=name.upper()) for name in "pq"]
        for _ in range(60):
            broker.set_rules(rules := [random_rule(chance) for _ in range(chance.randint(1, 8))])
            for client in clients:
                for _ in range(15):
                    client.publish(topic := random_topic(chance))
                    expected += decide(rules, topic, client.client_id)
        for client in clients:
            client.close()
    found = [
        tuple(row.values()) for row in store.sql("SELECT stash, topic, client_id, verdict FROM messages")
    ]
    assert sorted(found) == sorted(expected)
    assert len(expected) > 500
