"""Replay, latency, idling and start-up."""

import csv
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from paho.mqtt import client as mqtt

import mqttstash as ms
import traffic
from harness import folder, process
from recording import RULES

PACED = 10_000


def _tape(store, count):
    start, stash = datetime(2026, 12, 1, tzinfo=UTC), store.stash("all")
    block = traffic.messages(min(count, 50_000))
    for first in range(0, count, len(block)):
        stash.append(
            {"topic": topic, "payload": payload, "time": start + timedelta(milliseconds=first + number)}
            for number, (topic, payload) in enumerate(block)
        )
    return stash


def _lateness(play):
    """In milliseconds, at the receiving socket: of the last message, and the 99th percentile."""
    with process(traffic.sink, PACED, True) as pipe:
        play(pipe.recv())
        arrivals = pipe.recv()
    offsets = [1000 * arrival - number for number, arrival in enumerate(arrivals)]
    # The schedule starts with the first message, or earlier if another shows that that one was late.
    late = [offset - min(offsets) for offset in [offsets[-1], statistics.quantiles(offsets, n=100)[98]]]
    return tuple(late)


def _paho_loop(port, count):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
    client.connect("127.0.0.1", port)
    client.loop(1)
    for topic, payload in traffic.messages(count):
        client.publish(topic, payload)
    while client.want_write():
        client.loop(0.01)
    return client


def _flat_out(count, send):
    traffic.messages(50_000)
    with process(traffic.sink, count, False) as pipe:
        port, started = pipe.recv(), time.perf_counter()
        _open = send(port)
        return count / (pipe.recv()[-1] - started)


def replay(report):
    with folder() as place, ms.Store(place / "a.duckdb") as store:
        stash = _tape(store, 2_000_000)
        with (place / "tape.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                (topic, payload.decode(), 0, False, number / 1000, 0.001 * bool(number))
                for number, (topic, payload) in enumerate(traffic.messages(PACED))
            )

        def recorder(port):
            options = f"--host 127.0.0.1 --port {port} --mode replay --file {place / 'tape.csv'}".split()
            subprocess.run(
                [Path(sys.executable).with_name("mqtt-recorder"), *options], check=True, capture_output=True
            )

        contenders = [lambda port: stash.replay(f"127.0.0.1:{port}", limit=PACED, progress=False), recorder]
        runs = [[_lateness(play) for play in contenders] for _ in range(report.runs)]
        for index, (work, limit) in enumerate(
            [("the last one's lateness", 5), ("99% are late by less than", 1)]
        ):
            ours, peer = (statistics.median(run[who][index] for run in runs) for who in (0, 1))
            report.line(
                f"Replay 10,000 messages 1 ms apart: {work}",
                f"{ours:.2f} ms",
                f"`mqtt-recorder`: {peer:,.0f} ms",
                "",
                f"< {limit} ms",
                ours < limit,
            )
        ours, peer = report.medians(
            lambda: _flat_out(
                2_000_000, lambda port: stash.replay(f"127.0.0.1:{port}", speed=None, progress=False)
            ),
            lambda: _flat_out(50_000, lambda port: _paho_loop(port, 50_000)),
        )
        report.rates("Replay flat out", ours, "a paho loop", peer, 15)


def _wait_latency():
    with (
        folder() as place,
        process(traffic.source, 5000, 1, {}, 1000) as pipe,
        ms.Store(place / "a.duckdb") as store,
    ):
        client, taken = ms.Client(f"127.0.0.1:{pipe.recv()}", store=store, rules=RULES, keep_alive=600), []
        stash = store["all"]
        pipe.send("go")
        # Each time for a message that has not arrived yet.
        while (after := client.stats().received) < 4990:
            message = stash.wait_for("plant/#", after=after)
            taken.append(1000 * (time.time() - message.time.timestamp()))
        return statistics.quantiles(taken, n=100)[98]


def latency(report):
    [p99] = report.medians(_wait_latency)
    report.line(
        "Arrival to `wait_for` returning at 1,000 a second, 99%", f"{p99:.1f} ms", "", "", "< 2 ms", p99 < 2
    )


def _import_seconds(module):
    script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def at_rest(report):
    with folder() as place, process(traffic.source, 1, 1, {}) as pipe, ms.Store(place / "a.duckdb") as store:
        store.stash("all", max_age="30d")
        ms.Client(f"127.0.0.1:{pipe.recv()}", store=store, rules=RULES)
        before = time.process_time()
        time.sleep(20)
        share = 100 * (time.process_time() - before) / 20
    report.line("An idle recorder with retention", f"{share:.2f}% CPU", "", "", "< 0.5%", share < 0.5)
    ours, peer = report.medians(lambda: _import_seconds("mqttstash"), lambda: _import_seconds("duckdb"))
    report.line(
        "`import mqttstash`",
        f"{ours * 1000:.0f} ms",
        f"`import duckdb`: {peer * 1000:.0f} ms",
        "",
        "< 50 ms more",
        ours - peer < 0.05,
    )

    def fixtures():
        started = time.perf_counter()
        with ms.Store() as store, ms.Client(ms.Broker(store=store, rules=RULES).url):
            return 1000 * (time.perf_counter() - started)

    [ready] = report.medians(fixtures)
    report.line("The pytest fixtures are ready in", f"{ready:.0f} ms", "", "", "< 50 ms", ready < 50)
