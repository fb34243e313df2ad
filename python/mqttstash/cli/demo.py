"""`mqttstash demo`: the whole product on a simulated plant, over real sockets."""

from __future__ import annotations

import asyncio
import itertools
import json
import math
import tempfile
import time
from argparse import Namespace
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import mqttstash as ms
from mqttstash._base.display import text_table
from mqttstash.cli import explore
from mqttstash.cli.demo_plant import HISTORY_SECONDS, STEP_SECONDS, Plant

_ROUNDS = 200
_MACHINES = [f"plant/line{line}/{machine}" for line in (1, 2) for machine in ("oven", "press")]


def _simulate(plant: ms.Client) -> None:
    for machine in _MACHINES:
        plant.publish(f"{machine}/state", "running", qos=1, retain=True)
    for turn in range(_ROUNDS):
        for index, machine in enumerate(_MACHINES):
            overheats = machine == "plant/line2/oven" and 150 <= turn < 153
            celsius = round(70 + 5 * index + 3 * math.sin(turn / 15 + index) + 40 * overheats, 1)
            reading = {"celsius": celsius, "status": "alarm" if overheats else "ok"}
            plant.publish(f"{machine}/temp", json.dumps(reading))
        time.sleep(0.005)
    plant.publish("plant/line2/oven/state", "cooling", qos=1, retain=True)


def _show(title: str, rows: ms.Messages, *names: str) -> None:
    print(f"\n{title}\n{text_table(names, [[row[name] for name in names] for row in rows])}")


def _store_history(store: ms.Store) -> Plant:
    """Puts the plant's last hours into the stash `plant`."""
    plant = Plant(time.time() - HISTORY_SECONDS)
    store.stash("plant", description="Two hours of a simulated plant").append(
        {
            "time": datetime.fromtimestamp(plant.start + second + place / 1000, UTC),
            "topic": topic,
            "payload": payload,
        }
        for second in range(0, HISTORY_SECONDS, STEP_SECONDS)
        for place, (topic, payload) in enumerate(plant.step(second))
    )
    return plant


def _explore(arguments: Namespace) -> None:
    """Records the plant live, from where its history ends."""
    explore.check_installation()
    with (
        tempfile.TemporaryDirectory() as folder,
        ms.Store(arguments.store or Path(folder, "plant.duckdb")) as store,
        ms.Broker() as broker,
        ms.Client(broker.url) as devices,
    ):
        plant = _store_history(store)

        async def keep_running() -> None:
            for second in itertools.count(HISTORY_SECONDS, STEP_SECONDS):
                await asyncio.sleep(plant.start + second - time.time())
                for topic, payload in plant.step(second):
                    await devices.publish_async(topic, payload)

        with ms.Client(broker.url, store=store, rules=[ms.Rule("#", stash="plant")]) as recorder:
            print("Line 2 stood still about 40 minutes ago. Can you find out why?")
            subject = replace(store._subject("plant"), title="a simulated plant", recorder=recorder)
            explore.serve(subject, arguments, keep_running)


def run(arguments: Namespace) -> None:
    if arguments.store and Path(arguments.store).exists():
        raise ms.InvalidInput(f"{arguments.store} exists; the demo records into a new file")
    if arguments.explore:
        _explore(arguments)
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        ms.Store(arguments.store or Path(folder, "plant.duckdb")) as store,
        ms.Broker() as broker,
        ms.Client(broker.url, store=store, rules=[ms.Rule("plant/#", stash="sensors")]) as recorder,
        ms.Client(broker.url) as plant,
    ):
        sensors = store.stash("sensors", description="A simulated plant")
        print(f"Recording a simulated plant through the embedded broker at {broker.url}")
        _simulate(plant)
        sensors.wait_for("plant/line2/oven/state", include=[("payload", "matches", "cooling")])
        recorder.flush()
        stats = recorder.stats()
        print(f"{stats.received} received, {stats.stashed} stashed, {stats.dropped} dropped")
        _show("Topics", sensors.topics(), "topic", "count", "last_payload")

        alarms = sensors.read(
            "plant/+/+/temp", include=[("payload", "contains", "alarm")], unpack=True, levels="_/line/machine"
        )
        _show(
            "Alarms, with JSON fields and topic levels as columns",
            alarms,
            "seq",
            "time",
            "line",
            "machine",
            "celsius",
        )

        print("\nActions, confined to the slot 'plant'")
        command = ms.Action(recorder, slot="plant", on_error="continue")
        for topic in ("plant/line2/oven/cmd", "plantation/cmd"):
            outcome = command.run({"stop": True}, topic=topic, gate=len(alarms) > 0)
            print(f"{topic}: {outcome.status}" + (f" ({outcome.failure.message})" if outcome.failure else ""))

        with ms.Broker(store=store, rules=[ms.Rule("#", stash="replayed")]) as bench:
            print("\nReplaying line 2 into a second broker, ten times as fast")
            print(sensors.replay(bench.url, "plant/line2/#", speed=10, remap={"plant/": "test/"}))
        _show("The last values there", store["replayed"].read(latest=True), "topic", "payload", "source_ip")
        if arguments.store:
            _store_history(store)
