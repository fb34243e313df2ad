"""What each answer means, written to be read and not to be quick. Times are microseconds since 1970."""

import json
import statistics
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise

from paho.mqtt.client import topic_matches_sub

SECOND, HOUR, DAY = 10**6, 3600 * 10**6, 86_400 * 10**6
EPOCH, FOREVER, YEAR_1990 = datetime(1970, 1, 1, tzinfo=UTC), 2**62, 631_152_000 * SECOND
ABSENT = object()
# The texts that histories use, with the number and the unit that each spells.
QUANTITIES = {"7": (7, None), "5 W": (5, "W"), "2 kW": (2, "kW")}
SWITCHES = {"ON": 1, "OFF": 0}
PLACEHOLDER = "unavailable"
WIDTHS = {"5ms": 5000, "100ms": 100_000, "10s": 10 * SECOND, "15m": HOUR // 4, "1h": HOUR, "6h": 6 * HOUR}
WIDTHS |= {"1d": DAY}


class Refusal(Exception):
    """Its argument is the name of the error that the answer must be."""


@dataclass(eq=False)
class Row:
    recorder: str
    seq: int
    time: int
    topic: str
    payload: bytes
    qos: int
    delivery: str
    connection: str
    live: bool
    confirmed_after: list = field(default_factory=list)
    """The gaps after which the broker's retained message repeated it."""


@dataclass(frozen=True)
class Gap:
    connection: str
    start: int
    latest_start: int
    end: int
    kept: bool


@dataclass
class History:
    rows: list
    gaps: list
    archived: list = field(default_factory=list)
    """The rows that retention has left only in an archive."""
    trimmed: list = field(default_factory=list)
    """All that it has deleted."""

    def for_call(self, earliest):
        """A call that names a time before what retention has left reaches back."""
        if earliest is None or not self.archived:
            return self
        last_seq, last_time = max(row.seq for row in self.trimmed), max(row.time for row in self.trimmed)
        first_left = next((row.time for row in self.rows if row.seq > last_seq), FOREVER)
        is_before = earliest <= last_time or earliest < first_left
        return (
            History(sorted(self.rows + self.archived, key=lambda row: row.seq), self.gaps)
            if is_before
            else self
        )


def moment(time):
    return EPOCH + timedelta(microseconds=time)


def micros(value):
    return (value - EPOCH if isinstance(value, datetime) else value) // timedelta(microseconds=1)


# Newest


def oldest_first(things):
    """Of rows or readings. A live one goes on top, and any other above the topmost that is not later."""
    stacks = {}
    for thing in sorted(things, key=lambda thing: thing.seq):
        stack = stacks.setdefault(thing.recorder, [])
        place = len(stack)
        while not thing.live and place and stack[place - 1].time > thing.time:
            place -= 1
        stack.insert(place, thing)
    merged = []
    while tops := [stack for stack in stacks.values() if stack]:
        merged.append(max(tops, key=lambda stack: (stack[-1].time, stack[-1].seq)).pop())
    return merged[::-1]


def newest(things):
    return oldest_first(things)[-1] if things else None


def grouped(things, key):
    groups = {}
    for thing in things:
        groups.setdefault(key(thing), []).append(thing)
    return dict(sorted(groups.items()))


# Values


@cache
def decoded(payload):
    try:
        return json.loads(payload or "null")
    except ValueError:
        return payload.decode()


def is_unknown(value):
    return value in (None, PLACEHOLDER, [])


def leaves(value, name=""):
    if not isinstance(value, dict):
        return {name or "value": value} if name or value is not None else {}
    inner = [leaves(member, f"{name}.{key}".lstrip(".")) for key, member in value.items()]
    return {name: leaf for found in inner for name, leaf in found.items()}


def said(root, name):
    """What a payload says of a field. An unknown object is unknown in all of its fields."""
    if not isinstance(root, dict):
        return root if name == "value" or is_unknown(root) else ABSENT
    key, _, rest = name.partition(".")
    value = root.get(key, ABSENT)
    return said(value, rest) if rest and value is not ABSENT else value


def elements(row, each):
    root = decoded(row.payload)
    if each is None or is_unknown(root):
        return [root]
    return [root | element for element in root.get(each, [])] if isinstance(root, dict) else []


def number(value):
    if isinstance(value, str):
        return SWITCHES.get(value, QUANTITIES.get(value, [None])[0])
    return None if value is None else float(value)


def is_switch(value):
    return isinstance(value, bool) or value in SWITCHES


def text(value):
    return value if isinstance(value, str | None) else json.dumps(value, separators=(",", ":"))


def truth(where, root):
    """The conditions that questions use. None is unknown."""
    if where is None:
        return True
    name, test = {"w > 1": ("w", lambda w: w > 1), "id = 'a'": ("id", lambda name: name == "a")}[where]
    return test(root[name]) if isinstance(root, dict) and name in root else None


def selected(history, topic, since=None, until=None):
    filters = [topic] if isinstance(topic, str) else topic
    matches = cache(lambda name: filters is None or any(topic_matches_sub(one, name) for one in filters))
    return [
        row
        for row in history.rows
        if matches(row.topic) and (since or -FOREVER) <= row.time < (until or FOREVER)
    ]


def check_names(history, topic, names, each=None):
    payloads = {row.payload: row for row in selected(history, topic)}.values()
    roots = [root for row in payloads for root in [decoded(row.payload), *elements(row, each)]]
    known = {name for root in roots for name in leaves(root)}
    if known and any(name.split()[0] not in known for name in names if name):
        raise Refusal("NotFound")


# Holds


def holds_at(history, row, time, across_gaps):
    """Whether nothing that may have been lost since the message can have changed its values."""
    lossy = [
        gap
        for gap in history.gaps
        if gap.connection == row.connection and (row.qos == 0 or not gap.kept) and not across_gaps
    ]
    since = [gap for gap in lossy if row.time <= gap.latest_start and gap.start <= time]
    last = max(since, key=lambda gap: gap.start, default=None)
    return last is None or (last in row.confirmed_after and last.end <= time)


def recorded(history, connection, start, end):
    missed = (
        min(gap.end, end) - max(gap.start, start) for gap in history.gaps if gap.connection == connection
    )
    return max(0, end - start - sum(max(0, part) for part in missed))


# The calls


def read(history, topic, since, until, where, latest, newest_first, limit):
    """In `seq` order unless it is `newest_first`."""
    check_names(history, topic, [where])
    rows = selected(history, topic, since, until)
    if latest:
        last = {newest(own) for own in grouped(rows, lambda row: row.topic).values()}
        rows = [row for row in rows if row in last]
    rows = oldest_first(rows)[::-1] if newest_first else rows
    return [row for row in rows if truth(where, decoded(row.payload))][:limit]


def topics(history, topic, since, until, where):
    by_topic = grouped(read(history, topic, since, until, where, False, False, None), lambda row: row.topic)
    return [(name, len(rows), newest(rows).time, newest(rows).payload) for name, rows in by_topic.items()]


def fields(history, topic, since, until, where):
    rows = read(history, topic, since, until, where, False, False, None)
    pairs = [(name, row, value) for row in rows for name, value in leaves(decoded(row.payload)).items()]
    found = []
    for name, own in grouped(pairs, lambda pair: pair[0]).items():
        values = {row: value for _, row, value in own if value is not None}
        found.append((name, len(values), text(values.get(newest(list(values))))))
    return found


def diff(history, before, after, topic, where, across_gaps):
    check_names(history, topic, [where])
    changes = []
    for name, rows in grouped(selected(history, topic, until=after + 1), lambda row: row.topic).items():
        for leaf in sorted(
            {leaf for payload in {row.payload for row in rows} for leaf in leaves(decoded(payload))}
        ):

            def value_at(time, rows=rows, leaf=leaf):
                words = {}
                for row in rows:
                    value, matches = said(root := decoded(row.payload), leaf), truth(where, root)
                    is_word = value is not ABSENT and not isinstance(value, dict) and row.time <= time
                    if is_word and (matches or (matches is None and is_unknown(value))):
                        words[row] = value
                row = newest(list(words))
                is_known = row and not is_unknown(words[row]) and holds_at(history, row, time, across_gaps)
                return text(words[row]) if is_known else None

            if value_at(before) != value_at(after):
                changes.append((name, leaf, value_at(before), value_at(after)))
    return changes


def is_overdue(intervals, silence):
    if len(intervals := sorted([interval for interval in intervals if interval][-100:])) < 5:
        return False
    usual, allowed = statistics.median_low(intervals), 3 * intervals[(len(intervals) - 1) * 95 // 100]
    is_regular = sum(usual / 2 <= one <= usual * 2 for one in intervals) * 10 >= 7 * len(intervals)
    is_burst = len(intervals) < 50 and sum(one for one in intervals if one <= allowed) < 5 * SECOND
    return (is_regular or len(intervals) >= 20) and not is_burst and silence > max(allowed, SECOND)


def silent(history, topic, at, longer_than, where):
    found = []
    for name, rows in grouped(
        read(history, topic, None, at + 1, where, False, False, None), lambda row: row.topic
    ).items():
        last = newest([row for row in rows if row.delivery != "retained"] or rows)
        times = sorted({row.time for row in rows if row.delivery == "live"})[-101:]
        intervals = [recorded(history, last.connection, *pair) for pair in pairwise(times)]
        silence = recorded(history, last.connection, last.time, at)
        if silence > longer_than if longer_than else is_overdue(intervals, silence):
            found.append((name, last.time, silence))
    return sorted(found, key=lambda row: -row[2])
