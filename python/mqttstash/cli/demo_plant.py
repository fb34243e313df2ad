"""A simulated plant for the demo, whose cooling pump fails. Its pumps speak Sparkplug B."""

from __future__ import annotations

import json
import math
import random
import struct
from collections.abc import Iterator

STEP_SECONDS = 2
HISTORY_SECONDS = 2 * 3600
# The bearing of pump 1 wears, the pump trips and floods its room, and the spare is started by hand.
_WEARS, _TRIPS, _SPARE_STARTS = 3300, 4380, 5220
_METRICS = ("rpm", "bar", "vibration", "running")
_DOUBLE, _BOOLEAN = 10, 11

Sent = tuple[str, bytes]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _metric(name: str, value: float | bool, is_birth: bool) -> bytes:
    """A birth names the metric. Data has only its alias, as real devices send it."""
    is_flag = isinstance(value, bool)
    declaration = (
        _nested(1, name.encode()) + _number(4, _BOOLEAN if is_flag else _DOUBLE) if is_birth else b""
    )
    return declaration + (
        _number(14, int(value)) if is_flag else _varint(13 << 3 | 1) + struct.pack("<d", value)
    )


class Plant:
    def __init__(self, start: float) -> None:
        self.start, self._chance = start, random.Random(1)
        self._celsius = {1: 220.0, 2: 235.0}
        self._last: dict[tuple[str, str], object] = {}
        self._kwh = {1: 48_210.0, 2: 61_875.0}
        self._sparkplug_seq = 0

    def _has_changed(self, topic: str, name: str, value: object) -> bool:
        before, self._last[topic, name] = self._last.get((topic, name)), value
        return before != value

    def _on_change(self, topic: str, value: object) -> Iterator[Sent]:
        if self._has_changed(topic, "value", value):
            yield topic, str(value).encode()

    def _sparkplug(self, second: int, metrics: list[bytes]) -> bytes:
        seq, self._sparkplug_seq = self._sparkplug_seq, (self._sparkplug_seq + 1) % 256
        millis = int((self.start + second) * 1000)
        return _number(1, millis) + b"".join(_nested(2, metric) for metric in metrics) + _number(3, seq)

    def _pump(self, second: int, number: int, is_running: bool, wear: float) -> Iterator[Sent]:
        noise = self._chance.gauss
        readings = (
            (
                1450.0,
                round(3.2 - 0.5 * wear + noise(0, 0.03), 1),
                round(1.8 + 9 * wear**2 + noise(0, 0.06), 1),
                True,
            )
            if is_running
            else (0.0, 0.0, 0.0, False)
        )
        metrics = [
            _number(2, 10 * number + place) + _metric(name, value, second == 0)
            for place, (name, value) in enumerate(zip(_METRICS, readings, strict=True))
            if self._has_changed(f"pump{number}", name, value)
        ]
        if metrics:
            yield (
                f"spBv1.0/cooling/{'DDATA' if second else 'DBIRTH'}/plc1/pump{number}",
                self._sparkplug(second, metrics),
            )

    def _line(self, second: int, number: int, is_cooled: bool) -> Iterator[Sent]:
        noise, prefix = self._chance.gauss, f"plant/line{number}"
        setpoint = 235 if number == 2 else 220 if second < 1500 else 210
        self._celsius[number] += (setpoint + 55 * (not is_cooled) - self._celsius[number]) * 0.006 + noise(
            0, 0.12
        )
        is_hot = self._celsius[number] > setpoint + 25
        readings = {
            "oven": {"celsius": round(self._celsius[number], 1), "status": "alarm" if is_hot else "baking"},
            "press": {
                "bar": round(
                    142 + 4 * math.sin(second / 300) + noise(0, 0.5) + 70 * (second == 900 * number), 1
                ),
                "motor": {
                    "rpm": 0 if is_hot else round(noise(980, 4)),
                    "amps": 0 if is_hot else round(noise(31, 0.4), 1),
                },
            },
        }
        for machine, reading in readings.items():
            yield f"{prefix}/{machine}", json.dumps(reading).encode()
        yield from self._on_change(f"{prefix}/setpoint", setpoint)
        yield from self._on_change(f"{prefix}/conveyor", "stopped" if is_hot else "running")
        kw = round(0.2 * setpoint + 18 * (not is_hot) + 2 * math.sin(second / 200 + number), 1)
        self._kwh[number] += kw * STEP_SECONDS / 3600
        if second % 10 == 0:
            yield f"meters/line{number}", json.dumps({"kw": kw, "kwh": round(self._kwh[number], 2)}).encode()

    def step(self, second: int) -> Iterator[Sent]:
        """What the plant sends at this second. Each must be asked for in turn."""
        if second == 0:
            yield "spBv1.0/cooling/NBIRTH/plc1", self._sparkplug(0, [])
        has_tripped, has_spare = second >= _TRIPS, second >= _SPARE_STARTS
        if second % 10 == 0:
            yield from self._pump(second, 1, not has_tripped, max(0, (second - _WEARS) / (_TRIPS - _WEARS)))
            yield from self._pump(second, 2, has_spare, 0)
            for room, usual in [
                ("hall", 24),
                ("store", 16),
                *([] if second > _TRIPS + 120 else [("pumproom", 21)]),
            ]:
                humidity = 97 if room == "pumproom" and has_tripped else round(self._chance.gauss(45, 0.6))
                climate = {"celsius": round(usual + math.sin(second / 2000), 1), "humidity": humidity}
                yield f"building/{room}/climate", json.dumps(climate).encode()
        yield from self._line(second, 1, True)
        yield from self._line(second, 2, has_spare or not has_tripped)
