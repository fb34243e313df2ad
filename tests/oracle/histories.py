"""What may happen to a stash: how to draw it, and to play it while noting what the model needs."""

import json
from datetime import UTC, datetime

from hypothesis import strategies as st

from oracle import model
from oracle.model import HOUR, SECOND, Row
from oracle.questions import mostly, now

# Berlin's clocks go back three hours later.
LONG_AGO = model.micros(datetime(2025, 10, 25, 22, tzinfo=UTC))

values = st.sampled_from(
    [1, 2, 3, 0, 2.5, 1, 2, 3, None, None, "7", model.PLACEHOLDER, "ON", True, "5 W"] * 3
    + ["idle", "21B"] * 2
    + ["2 kW"]
)
states = st.sampled_from(["idle", "21B", "OFF", None])
# A payload's own time is drawn as its distance from the message's. Two of them come from a clock that is not set.
delays = st.sampled_from([0, 0, HOUR // 4, HOUR, 4 * HOUR, -HOUR // 4, -40 * HOUR, LONG_AGO - 9 * SECOND])
members = {"w": st.integers(0, 3), "id": st.sampled_from("ab"), "at": delays}
element = st.fixed_dictionaries({"v": values}, optional=members)
nested = {"m": st.none() | st.fixed_dictionaries({"x": values})}
payloads = st.one_of(
    st.fixed_dictionaries({"v": values} | members),
    element,
    st.fixed_dictionaries({}, optional={"v": values | states} | members | nested),
    st.fixed_dictionaries({"list": st.lists(element, max_size=3)}),
    st.sampled_from([1, 2, "ON", "idle", model.PLACEHOLDER, ""]),
)
topics = st.sampled_from(mostly("p/a", "p/b", "p/c"))
message = {"topic": topics, "payload": payloads, "qos": st.sampled_from([0, 0, 1])}
published = st.lists(
    st.fixed_dictionaries(message | {"retain": st.sampled_from([True, False])}), min_size=1, max_size=5
)
# A quarter of an hour after LONG_AGO, or some microseconds before the present.
times = st.integers(0, 24).map(lambda step: LONG_AGO + step * HOUR // 4) | st.sampled_from(
    [-3000, -20_000, HOUR]
)
imported = st.fixed_dictionaries(
    message | {"time": times, "delivery": st.sampled_from(mostly("live", "retained"))}
)


def step(name, *arguments):
    return st.tuples(st.just(name), *arguments)


without_broker = [
    step("backfill", st.lists(imported, min_size=1, max_size=8)),
    step("append", st.lists(st.fixed_dictionaries(message), min_size=1, max_size=4)),
    step("backfill", st.lists(imported, min_size=3, max_size=8)),
    step(
        "backfill_run",
        topics,
        st.integers(0, 12),
        st.sampled_from([SECOND // 10, 10 * SECOND, 600 * SECOND]),
        st.integers(3, 25) | st.just(300),
    ),
    step("index"),
    step("delete", topics, st.none() | times),
    step("trim", st.integers(1, 12), st.sampled_from([True, True, False])),
]
with_broker = [
    step("publish", published),
    step("outage", st.sampled_from(["resumed", "new session", "killed"]), published),
]
clock_step = step("set_clock", st.sampled_from([-7200, 3600, 0, -2]))
stored_histories = st.lists(st.one_of(without_broker), min_size=4, max_size=9)
with_clock_steps = st.lists(
    st.one_of(without_broker + [*with_broker, clock_step] * 2), min_size=6, max_size=12
)
# Only these retain messages, and they begin with some that an outage then finds unchanged.
retained = st.lists(
    st.fixed_dictionaries({"topic": topics, "payload": element, "qos": st.just(0), "retain": st.just(True)}),
    min_size=3,
    max_size=5,
)
with_snapshots = st.builds(
    lambda first, outage, rest: [first, outage, *rest],
    step("publish", retained),
    with_broker[1],
    st.lists(st.one_of(without_broker[:5] + with_broker * 2), min_size=2, max_size=6),
)
recorded_histories = with_snapshots | with_clock_steps


def encoded(payload, time):
    def dated(value):
        if isinstance(value, list):
            return [dated(element) for element in value]
        if not isinstance(value, dict):
            return value
        # Whole quarters of an hour, so that instants repeat.
        own = (
            {"at": max(1, (time - value["at"]) // (HOUR // 4) * (HOUR // 4) // 1000)} if "at" in value else {}
        )
        return {key: dated(member) for key, member in value.items()} | own

    return payload if isinstance(payload, str) else json.dumps(dated(payload))


class Stored:
    """One recorder, with the rows that it should have."""

    def __init__(self, name, recorder, folder, shift=0):
        """Imported times are later by `shift`, so that two recorders' never tie."""
        self.name, self.recorder, self.shift, self.rows, self._last_seq = name, recorder, shift, [], 0
        self.folder, self._has_archive, self.archived, self.trimmed = folder, False, [], []

    def _take_new_rows(self):
        new = [
            Row(self.name, *row, live=row[-1] != "imported")
            for row in self.recorder.rows_after(self._last_seq)
        ]
        self._last_seq = new[-1].seq if new else self._last_seq
        self.rows += new
        return new

    def history(self):
        return model.History(self.rows, [], self.archived, self.trimmed)

    def _time(self, drawn):
        return (drawn if drawn >= LONG_AGO else now() + drawn) + self.shift

    def _add(self, messages):
        self.recorder.append(
            [row | {"payload": encoded(row["payload"], row.get("time", now()))} for row in messages]
        )
        assert [row.topic for row in self._take_new_rows()] == [row["topic"] for row in messages]

    def append(self, messages):
        self._add([row | {"connection": "appended"} for row in messages])

    def backfill(self, messages):
        self._add([row | {"time": self._time(row["time"]), "connection": "imported"} for row in messages])

    def backfill_run(self, topic, start, interval, count):
        times = [LONG_AGO + start * HOUR // 4 + number * interval for number in range(count)]
        self.backfill([{"topic": topic, "payload": {"v": time % 7, "w": 2}, "time": time} for time in times])

    def add_noise(self, count):
        self.recorder.add_noise(count, LONG_AGO + HOUR + 1 + self.shift * 200_000)
        self._take_new_rows()

    def index(self):
        self.recorder.index()

    def delete(self, topic, since):
        since = since and self._time(since)
        self.recorder.delete(topic, since)
        self.rows = [row for row in self.rows if row.topic != topic or (since and row.time < since)]
        assert sorted(self.recorder.seqs()) == [row.seq for row in self.rows]

    def trim(self, count, archives):
        # Once there is an archive, retention waits for it.
        self._has_archive |= archives
        if self._has_archive:
            self.recorder.archive(self.folder)
        self.recorder.trim(count)
        left = set(self.recorder.seqs())
        spared = {model.newest(rows).seq for rows in model.grouped(self.rows, lambda row: row.topic).values()}
        assert left >= spared | {row.seq for row in self.rows[-count:]}
        assert len(left - spared) <= count
        gone = [row for row in self.rows if row.seq not in left]
        self.rows = [row for row in self.rows if row.seq in left]
        self.trimmed += gone
        self.archived += gone if self._has_archive else []
