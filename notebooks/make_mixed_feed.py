"""Writes mixed-feed.parquet: four simulated hours of a bakery, whose cooling pump trips at 11:20."""

import json
import math
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cbor2
import pysparkplug as psp

import mqttstash as ms

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
TRIP, RESTART = 140 * 60, 175 * 60
chance, messages = random.Random(1), []


def send(second, topic, payload):
    messages.append({"time": START + timedelta(seconds=second), "topic": topic, "payload": payload})


def pump(second, kind, **readings):
    millis, is_birth = int(START.timestamp() + second) * 1000, kind == "DBIRTH"
    types = {"rpm": psp.DataType.INT32, "bar": psp.DataType.FLOAT, "running": psp.DataType.BOOLEAN}
    metrics = [
        psp.Metric(
            millis, name if is_birth else None, types[name], value=value, alias=list(types).index(name)
        )
        for name, value in readings.items()
    ]
    payload = (psp.DBirth if is_birth else psp.DData)(millis, len(messages) % 256, metrics).encode()
    send(second, f"spBv1.0/bakery/{kind}/plc1/pump", payload)


send(0, "spBv1.0/bakery/NBIRTH/plc1", psp.NBirth(int(START.timestamp()) * 1000, 0, []).encode())
pump(0, "DBIRTH", rpm=1450, bar=3.2, running=True)
send(0, "bakery/oven/setpoint", "220")
celsius, setpoint = 220.0, 220
for second in range(0, 4 * 3600, 20):
    is_tripped = TRIP <= second < RESTART
    if second == 3600:
        setpoint = 235
        send(second, "bakery/oven/setpoint", "235")
    if second in (TRIP, RESTART):
        pump(
            second,
            "DDATA",
            rpm=0 if is_tripped else 1450,
            bar=0.1 if is_tripped else 3.2,
            running=not is_tripped,
        )
    elif not is_tripped and chance.random() < 0.04:
        pump(second, "DDATA", bar=round(chance.gauss(3.2, 0.1), 2))
    celsius += (setpoint + 45 * is_tripped - celsius) * 0.04 + chance.gauss(0, 0.3)
    send(
        second,
        "bakery/oven",
        json.dumps({"celsius": round(celsius, 1), "status": "alarm" if celsius > 260 else "baking"}),
    )
    if second % 120 == 0:
        for room, usual in [("cellar", 12), ("pumproom", 24)]:
            if room == "cellar" or not TRIP <= second < RESTART + 1200:
                send(
                    second,
                    f"lora/{room}",
                    cbor2.dumps(
                        {
                            "celsius": round(usual + math.sin(second / 3000), 1),
                            "rssi": chance.randrange(-95, -80),
                        }
                    ),
                )

stash = ms.Store().stash("feed")
stash.append(messages)
stash.export(Path(__file__).with_name("mixed-feed.parquet"))
