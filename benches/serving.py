"""Dashboards beside a recording, `connect` beside a local read, and what alarms cost."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.parse
from datetime import UTC, datetime

import aiohttp
import duckdb
import numpy

import mqttstash as ms
import recording
import traffic
from databases import VictoriaMetrics
from harness import folder, milliseconds, process, timed

TOKEN, TOPICS, SECONDS, RATE = "0123456789abcdef", 100, 8, 10_000
START, DAY = 1_772_323_200, 86_400


def _history(place):
    """A day of a reading every five seconds, as a store and as values for the peer."""
    with duckdb.connect() as database, ms.Store(place / "a.duckdb") as store:
        database.execute(f"""SET enable_progress_bar = false; CREATE TABLE readings AS SELECT 'hall/' || range % {TOPICS} AS topic,
            to_timestamp({START} + range // {TOPICS} * 5) AS time, round(50 + 20 * sin(range / 1e5) + hash(range) % 100 / 100, 2) AS value
            FROM range({DAY // 5 * TOPICS}); COPY readings TO '{place / "values.parquet"}'""")
        messages = database.sql(
            "SELECT topic, time, json_object('temp', value)::VARCHAR AS payload FROM readings"
        )
        store.stash("live").append(messages.to_arrow_table())
        store["live"].index()


@contextlib.contextmanager
def _service(place, broker_port):
    arguments = [
        "record",
        place / "a.duckdb",
        "--url",
        f"127.0.0.1:{broker_port}",
        "--stash",
        "live",
        "-t",
        "plant/#",
    ]
    arguments += ["--http", "127.0.0.1:0", "--http-token-env", "TOKEN"]
    line = [sys.executable, "-m", "mqttstash", *arguments]
    with subprocess.Popen(
        line, stderr=subprocess.PIPE, text=True, env=os.environ | {"TOKEN": TOKEN}
    ) as service:
        try:
            yield next(said for said in service.stderr if "the API" in said).split()[-1]
        finally:
            service.kill()


async def _refresh(urls):
    """Twenty clients that each ask for ten charts, again and again. Returns requests a second, and an answer."""
    end, answered = time.monotonic() + SECONDS, []

    async def client(number):
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
            while time.monotonic() < end:
                for url in urls[number % 10 * 10 :][:10]:
                    async with session.get(
                        url, headers={"Accept-Encoding": "identity"}, raise_for_status=True
                    ) as response:
                        answered.append((url, await response.read()))

    started = time.monotonic()
    await asyncio.gather(*map(client, range(20)))
    return len(answered) / (time.monotonic() - started), json.loads(dict(answered)[urls[0]])


def _dashboards_on_victoria(victoria):
    query = {"step": 120, "nocache": 1, "start": START + 119.999, "end": START + DAY - 0.0005}
    charts = [
        query | {"query": f'avg_over_time(value{{topic="hall/{number}"}}[120s])'} for number in range(TOPICS)
    ]
    rate, answer = asyncio.run(
        _refresh([f"{victoria.url}/api/v1/query_range?{urllib.parse.urlencode(one)}" for one in charts])
    )
    return rate, [float(value) for _, value in answer["data"]["result"][0]["values"]]


def dashboards(report):
    """Both answer beside the same recording, which goes into the stash that is asked."""
    count = RATE * (2 * SECONDS + 4)
    with folder() as place, process(traffic.source, count, 1, {}, RATE) as source:
        _history(place)
        victoria = VictoriaMetrics(place, place / "values.parquet")
        with (
            contextlib.closing(victoria),
            _service(place, source.recv()) as address,
            ms.connect(address, TOKEN) as remote,
        ):
            source.recv()
            source.send("go")
            day = f"field=temp&since={START * 1000}&until={(START + DAY) * 1000}&points=800"
            urls = [
                f"{address}/api/v1/stashes/live/series?topic=hall/{number}&{day}" for number in range(TOPICS)
            ]
            ours, rows = asyncio.run(_refresh(urls))
            peer, values = _dashboards_on_victoria(victoria)
            assert numpy.allclose([row["hall/0"] for row in rows], values)
            deadline = time.monotonic() + 60
            while len(remote["live"]) < count + DAY // 5 * TOPICS:
                assert time.monotonic() < deadline, "messages were lost"
                time.sleep(0.2)
            report.rates(
                "Twenty dashboards of ten charts, beside 10,000 messages a second",
                ours,
                "VictoriaMetrics",
                peer,
                2,
            )
            with ms.Store(place / "a.duckdb", read_only=True) as local:
                for work, ask in [
                    ("A million messages", lambda store: store["live"].read(limit=1_000_000)),
                    ("A series of 1.7 million values", lambda store: store["live"].series("hall/#", "temp")),
                ]:
                    (_, far, got), (_, near, expected) = (
                        timed(lambda store=store, ask=ask: ask(store), report.runs)
                        for store in (remote, local)
                    )
                    assert got.to_arrow().equals(expected.to_arrow())
                    beside = f"on the recorder's machine: {milliseconds(near)}"
                    report.line(
                        f"{work} through `connect`",
                        milliseconds(far),
                        beside,
                        f"{far / near:.1f} × the time",
                        "< 1.5 ×",
                        far < 1.5 * near,
                    )


def _recording_with_alarms(alarms, count, per_second=None):
    """Each alarm watches 1,000 of 100,000 topics. Returns the rate, and each start's delay."""
    delays = []

    def note(event):
        delays.extend([(datetime.now(UTC) - event.start).total_seconds()] * (event.state == "active"))

    with (
        folder() as place,
        process(traffic.source, count, 1, {"topics": 100_000}, per_second) as pipe,
        ms.Store(place / "a.duckdb") as store,
    ):
        client, stash = (
            ms.Client(f"127.0.0.1:{pipe.recv()}", store=store, rules=recording.RULES, keep_alive=600),
            store.stash("all"),
        )
        rule = {"where": "status = 'alarm'"}
        running = [
            ms.Alarm(stash, f"plant/+/machine{number}/#", name=f"{number}", **rule, do=note).start()
            for number in range(alarms)
        ]
        pipe.recv()
        rate = recording.timed(pipe, client, count)
        expected, deadline = len(stash.episodes(**rule)) if running else 0, time.monotonic() + 120
        while len(delays) < expected:
            assert time.monotonic() < deadline, f"{len(delays)} of {expected} were announced"
            time.sleep(0.01)
        assert len(delays) == expected
    return rate, delays


def alarms(report):
    watched, plain = report.medians(
        *(lambda count=count: _recording_with_alarms(count, 3_000_000)[0] for count in (100, 0))
    )
    report.rates("Recording flat out with 100 alarms on 100,000 topics", watched, "without", plain, 0.9)
    for rate in (10_000, 50_000):
        delay = numpy.percentile(_recording_with_alarms(100, 20 * rate, rate)[1], 99)
        report.line(
            f"99% of their starts are announced within, at {rate:,} messages a second",
            milliseconds(delay),
            target="100 ms",
            met=delay < 0.1,
        )
