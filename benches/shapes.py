"""Histories of several shapes. Each yields tables of messages, with the typed values that the peers get instead."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import duckdb
import numpy
import pyarrow

from reading import HFP

START = int(datetime(2026, 1, 5, tzinfo=UTC).timestamp()) * 1_000_000
BATCH = 1_000_000


class Shape(NamedTuple):
    title: str
    count: int
    tables: Callable
    field: str
    """The one that the column `value` has."""


def _rounds(count, topics, interval, jitter, fields, batch=BATCH):
    """Each topic sends in every interval. Its numbers wander, in whole steps. Yields times, topics and numbers."""
    chance = numpy.random.default_rng(1)
    levels, phases = chance.integers(2000, 9000, (fields, 1, topics)), chance.integers(0, interval, topics)
    for first in range(0, count // topics, batch // topics):
        rounds = numpy.arange(first, min(count // topics, first + batch // topics))[:, None]
        times = (
            START + rounds * interval + phases + chance.integers(0, jitter, (len(rounds), topics))
        ).ravel()
        levels = levels[:, -1:] + chance.normal(0, 5, (fields, len(rounds), topics)).round().astype(
            int
        ).cumsum(1)
        order = times.argsort(kind="stable")
        yield times[order], order % topics, levels.reshape(fields, -1)[:, order]


def _timestamps(micros):
    return pyarrow.array(micros, pyarrow.timestamp("us", "UTC"))


def machines(topics, interval, jitter):
    def tables(count):
        for times, numbers, (temp, bar, rpm) in _rounds(count, topics, interval, jitter, 3):
            rows = pyarrow.table(
                {"time": _timestamps(times), "number": numbers, "temp": temp, "bar": bar, "rpm": rpm}
            )
            yield (
                duckdb.from_arrow(rows)
                .query(
                    "rows",
                    """SELECT *, json_object('temp', value, 'bar', bar, 'rpm', rpm, 'status', status)::VARCHAR AS payload FROM (
                    SELECT time, 'plant/line' || number // 100 || '/machine' || number % 100 AS topic, temp / 100 AS value,
                        bar / 1000 AS bar, rpm, if(hash(time) % 1000 = 0, 'alarm', 'ok') AS status FROM rows)""",
                )
                .to_arrow_table()
            )

    return tables


def _wide(count):
    for times, numbers, levels in _rounds(count, 100, 10_000_000, 16_000, 200, 50_000):
        fields = {f"tag{place}": level / 100 for place, level in enumerate(levels)}
        rows = pyarrow.table({"time": _timestamps(times), "number": numbers, **fields})
        members = ", ".join(f"'{name}', {name}" for name in fields)
        yield (
            duckdb.from_arrow(rows)
            .query(
                "rows",
                f"SELECT time, 'plc/' || number AS topic, tag117 AS value, json_object({members})::VARCHAR AS payload FROM rows",
            )
            .to_arrow_table()
        )


def _sparkplug(count):
    import pysparkplug as psp

    nodes, before = 1000, START // 1000 - 1000
    declared = [
        psp.Metric(before, f"m{alias}", psp.DataType.DOUBLE, alias=alias, is_null=True) for alias in range(5)
    ]
    yield pyarrow.table(
        {
            "time": _timestamps([before * 1000] * nodes),
            "topic": [f"spBv1.0/plant/NBIRTH/n{node}" for node in range(nodes)],
            "value": pyarrow.nulls(nodes, pyarrow.float64()),
            "payload": [psp.NBirth(before, 0, declared).encode()] * nodes,
        }
    )
    topics = pyarrow.array([f"spBv1.0/plant/NDATA/n{node}" for node in range(nodes)])
    for times, numbers, levels in _rounds(count, nodes, 10_000_000, 16_000, 5):
        fixed = lambda *bytes_: numpy.tile(numpy.array(bytes_, numpy.uint8), (len(times), 1))  # noqa: B023, E731
        # Protobuf by hand, as a library takes minutes. These times are varints of six bytes.
        stamp = ((times[:, None] // 1000 >> numpy.arange(0, 42, 7)) & 127 | [128] * 5 + [0]).astype(
            numpy.uint8
        )
        parts = [fixed(0x08), stamp]
        for alias, level in enumerate(levels):
            value = (level / 100).view(numpy.uint8).reshape(-1, 8)
            parts += [fixed(0x12, 18, 0x10, alias, 0x18), stamp, fixed(0x69), value]
        payloads = numpy.hstack(parts)
        kind = pyarrow.binary(payloads.shape[1])
        yield pyarrow.table(
            {
                "time": _timestamps(times),
                "topic": topics.take(numbers),
                "value": levels[3] / 100,
                "payload": pyarrow.Array.from_buffers(
                    kind, len(times), [None, pyarrow.py_buffer(payloads)]
                ).cast("binary"),
            }
        )


def _transport(count):
    """The capture lasts five seconds. It is played again and again."""
    lines = [line.partition(" {") for line in HFP.read_text().splitlines()]
    topics, payloads = [head.split(" ", 1)[1] for head, _, _ in lines], ["{" + rest for _, _, rest in lines]
    speeds = pyarrow.array([json.loads(payload)["VP"]["spd"] for payload in payloads], pyarrow.float64())
    capture = pyarrow.table({"topic": topics, "value": speeds, "payload": payloads})
    for first in range(0, count, BATCH // 4):
        numbers = numpy.arange(first, min(count, first + BATCH // 4))
        yield capture.take(numbers % len(lines)).append_column(
            "time", _timestamps(START + numbers * 1000 + numbers % 7)
        )


_PLANT = machines(1000, 10_000_000, 16_000)
SHAPES = {
    "plant": Shape("1,000 topics", 10_000_000, _PLANT, "temp"),
    "large": Shape("1,000 topics", 100_000_000, _PLANT, "temp"),
    "slow": Shape("100,000 slow topics", 10_000_000, machines(100_000, 300_000_000, 16_000), "temp"),
    "fast": Shape("One topic at 1 kHz", 10_000_000, machines(1, 1000, 100), "temp"),
    "wide": Shape("200 fields in a message", 500_000, _wide, "tag117"),
    "sparkplug": Shape("Sparkplug", 10_000_000, _sparkplug, "m3"),
} | ({"transport": Shape("Public transport", 3_000_000, _transport, "VP.spd")} if HFP.exists() else {})
