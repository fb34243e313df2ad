"""Histories that are too long for the plain model, with enough messages for the index's summaries and several blocks."""

import json
from datetime import UTC, datetime, timedelta

from pysparkplug import _protobuf as tahu

import mqttstash as ms
from support.values import DOUBLE, TEMPLATE

HOURS = 12
NODE = "spBv1.0/plant"


class Plant:
    """Most senders are regular for thousands of messages, and each has a habit that breaks that now and then."""

    def __init__(self, chance):
        self.chance, self.start = (
            chance,
            datetime.now(UTC).replace(microsecond=0) - timedelta(hours=HOURS - 2),
        )

    def at(self, seconds):
        return self.start + timedelta(seconds=seconds)

    def _rarely(self, share=0.0004):
        return self.chance.random() < share

    def _number(self):
        return self.chance.choice([round(self.chance.uniform(-5, 90), 2)] * 5 + [20, 20])

    def _oven(self, seconds):
        odd = self.chance.choice(
            [None, "unavailable", "7", True, [1, 2], {}, {"x": 1}, "idle", 2**60, "x" * 600]
        )
        payload = {
            "v": odd if self._rarely() else self._number(),
            "id": self.chance.choice("ab"),
            "m": {"x": 1.5},
        }
        payload["at"] = round(self.at(seconds - 3 - 900 * self._rarely()).timestamp() * 1000)
        payload |= {"w": self.chance.randrange(4)} if self.chance.random() < 0.3 else {}
        payload |= (
            self.chance.choice([{"m": None}, {"m.x": 9}, {"at": 5}, {"v.0": 3}]) if self._rarely() else {}
        )
        return (
            self.chance.choice(["", '{"v":', b"\xff\x00", "5"])
            if self._rarely(0.0002)
            else json.dumps(payload)
        )

    def _steady(self, seconds):
        return json.dumps({"v": self._number(), "w": 2, "at": self.at(seconds - 1).isoformat()})

    def _state(self, _):
        return json.dumps(
            {"v": self.chance.choice(["idle", "running", "OFF", 3] if self._rarely(0.2) else ["idle"])}
        )

    def _mostly_text(self, seconds):
        return json.dumps({"v": self.chance.choice([1, 2.0]) if seconds < 3600 else "auto"})

    def _bare(self, _):
        return (
            self.chance.choice(["unavailable", "", "ON", "5 W"])
            if self._rarely(0.002)
            else str(self._number())
        )

    def _meter(self, seconds):
        """It begins again every few hours, and now and then dips."""
        count = round(seconds % 15_000 // 20 * 0.37, 2)
        return json.dumps({"v": self.chance.choice([0, count - 1]) if self._rarely(0.0002) else count})

    def _batch(self, _):
        return json.dumps(
            {"list": [{"v": self._number(), "w": place} for place in range(self.chance.randrange(3))]}
        )

    def _lines(self, seconds):
        nanos = 5 if self._rarely() else round(self.at(seconds - 2).timestamp()) * 10**9
        lines = [f"m,id=a v={self._number()},w=1i {nanos}", f"m,id=b v=7,w=3i {nanos}", "m,id=b w=2i"]
        return "\n".join(lines[: self.chance.choice([2, 3]) if self._rarely(0.001) else 1])

    def _sparkplug(self, seconds, node):
        millis, sender = round(self.at(seconds).timestamp() * 1000) - 5, f"edge{node}"
        metric = lambda **fields: {"timestamp": millis - 1, "double_value": self._number(), **fields}  # noqa: E731
        if self._rarely():
            return f"{NODE}/NDEATH/{sender}", b"\x18\x00"
        if seconds < 25 or self._rarely(0.0008):
            names = self.chance.sample(["v", "w"], 2)
            kind, metrics = (
                "NBIRTH",
                [metric(name=name, alias=alias, datatype=DOUBLE) for alias, name in enumerate(names)],
            )
        else:
            kind, metrics = "NDATA", [metric(alias=alias) for alias in range(self.chance.choice([1, 2, 2]))]
        if node == 0 and self._rarely(0.002):
            metrics += self.chance.choice(
                [
                    [metric(alias=0, is_historical=True, timestamp=millis - 7_000_000)],
                    [metric(alias=0, timestamp=millis - 500)],
                    [{"alias": 1, "is_null": True}],
                    [{"name": "m", "datatype": TEMPLATE, "template_value": {"metrics": [metric(name="x")]}}],
                ]
            )
        return f"{NODE}/{kind}/{sender}", tahu.Payload(timestamp=millis, metrics=metrics).SerializeToString()

    def messages(self, start, end):
        """Those of these seconds, in the order of time."""
        named = lambda topic, payload: lambda seconds: (topic, payload(seconds))  # noqa: E731
        senders = [
            (2, named("p/1/oven", self._oven)),
            (9, named("p/2/oven", self._oven)),
            (5, named("p/1/steady", self._steady)),
            (7, named("p/2/steady", self._steady)),
            (30, named("p/1/state", self._state)),
            (11, named("p/2/mode", self._mostly_text)),
            (10, named("p/1/bare", self._bare)),
            (2, named("p/1/meter", self._meter)),
            (6, named("p/2/meter", self._meter)),
            (20, named("lines/1", self._lines)),
            (60, named("p/2/batch", self._batch)),
            *((900, named(f"p/slow/{number}", self._steady)) for number in range(40)),
            *((12, lambda seconds, node=node: self._sparkplug(seconds, node)) for node in range(2)),
        ]
        rows = []
        for interval, send in senders:
            for step in range(-(-start // interval), -(-end // interval)):
                seconds = step * interval + self.chance.choice([0, self.chance.random()])
                for _ in range(1 + self._rarely(0.001)):
                    row = dict(zip(("topic", "payload"), send(seconds), strict=True))
                    unusual = [
                        {"delivery": "retained"},
                        {"qos": 1},
                        {"verdict": "deny"},
                        {"connection": "other"},
                    ]
                    row |= {"time": self.at(seconds), "connection": "plant"}
                    rows.append(row | (self.chance.choice(unusual) if self._rarely(0.0002) else {}))
        return sorted(rows, key=lambda row: row["time"])

    def question(self):
        """The name of a call, and its arguments."""
        choice = self.chance.choice
        moment = lambda: self.at(self.chance.uniform(-600, HOURS * 3600 + 600))  # noqa: E731
        first, second = sorted([moment(), moment()])
        topics = [
            None,
            "p/#",
            "p/+/oven",
            "p/+/steady",
            "p/1/oven",
            "p/+/meter",
            "p/1/meter",
            "lines/#",
            "p/1/bare",
            "p/2/mode",
            "spBv1.0/#",
            f"{NODE}/NDATA/+",
        ]
        conditions = [
            "v > 89.5",
            "v = 20 AND w > 2",
            "NOT v <= 89",
            "v = 'OFF' OR m.x > 5",
            "v IS NULL",
            "v + 1 > 90",
            "value > 89",
        ]
        conditions += [
            "v IN (3, 'running')",
            "v LIKE 'run%'",
            "(w > 2) IS NOT FALSE AND 89 < v",
            "v > 89 AND qos = 0",
            "m = 1",
        ]
        selection = {"topic": choice(topics), "where": choice([None] * 30 + conditions)}
        selection |= choice(
            [{}] * 12 + [{"connection": "plant"}, {"verdict": "any"}, {"decode": {"p/1/bare": "text"}}]
        )
        period = {"since": choice([None, first]), "until": choice([None, second])}
        readings = {
            "field": "value"
            if selection["topic"] == "p/1/bare"
            else choice(["v", "v", "v", "w", ["v", "w"], "m.x"]),
            "time": choice([None, None, None, "at"]),
            "by": choice(["topic", "topic", "topic", "topic", None, "line", "id"]),
            "levels": "_/line",
            "each": choice([None] * 20 + ["list"]),
        }
        agg = choice([None, None, "mean", "min", "max", "first", "last", "sum", "count", "time_mean"])
        agg = choice(
            [agg, choice(["increase"] * 3 + ["integral", "coverage", "p95", "std", ["increase", "max"]])]
        )
        selection |= choice(
            [{}] * 4 + [{"fields": {"#": {"v": ms.Field(max_hold=choice([6, 1000]), wraps_at=300)}}}]
        )
        series = {
            "agg": agg,
            "every": choice(["1m", "7m", "15m", "1h", "1h", "1d", "all", None]),
            "fill": choice([None, "previous", "linear"])
            if agg in (None, "mean", "min", "max", "last", "p95")
            else None,
            "tz": choice(["UTC", "Asia/Kathmandu"]),
            "across_gaps": choice([False, False, True]),
        }
        episodes = {
            "where": choice(
                ["v > 89.9", "v > 250", "v < 100", "v > 85 AND w > 1", "v = 'running'", "v * 2 > 400"]
            ),
            "clear": choice([None, None, "v < -4.9", "v > 260"]),
            "hold": choice([None, 8, 600]),
        }
        of_conditions = {name: value for name, value in readings.items() if name != "field"}
        states = {"field": choice("vw"), "every": series["every"]}
        return choice(
            [("episodes", selection | period | of_conditions | episodes)] * 3
            + [("states", selection | period | readings | states)] * 2
            + [("series", selection | period | readings | series)] * 6
            + [("lines", selection | period | readings | {"fills_range": choice([False, True])})] * 2
            + [
                ("read", selection | period | {"where": choice(conditions)}),
                ("fields", selection | period),
                ("silent", selection | {"at": second, "longer_than": choice([None, 1])}),
                ("diff", selection | {"before": first, "after": second}),
                ("timeline", selection | period),
            ]
        )
