"""Ten million stored messages: reading them, and the memory and disk that things take."""

import contextlib
import random
import re
import sqlite3
import statistics
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import mqttstash as ms
import traffic
from harness import apart, folder, peak_megabytes, process
from recording import INSERT, RULES, sqlite, timed

START = datetime(2026, 12, 1, tzinfo=UTC)
MINUTE = [START + timedelta(minutes=minutes) for minutes in (80, 81)]
ONE, WILDCARD, PATTERN = traffic.topic(123), "plant/+/machine7/reading", r'"temp":9\d\.\d+,"bar":5'
HFP = Path(__file__).parents[2] / "shared" / "data" / "hfp-5000.txt"

# Each read: our selection, the best SQL that we found by hand, and SQLite's.
READS = {
    "one topic": ({"topic": ONE}, f"topic = '{ONE}'", f"topic = '{ONE}'"),
    "a wildcard": ({"topic": WILDCARD}, "topic LIKE 'plant/%/machine7/reading'", "topic LIKE 'plant/%/machine7/reading'"),
    "`contains`": ({"include": ("payload", "contains", "alarm")}, "contains(decode(payload), 'alarm')", "instr(payload, CAST('alarm' AS BLOB))"),
    "a regex": ({"include": ("payload", "regex", PATTERN)}, f"regexp_matches(decode(payload), '{PATTERN}')", "payload REGEXP ''"),
    "a minute": ({"since": MINUTE[0], "until": MINUTE[1]}, f"time >= '{MINUTE[0]}' AND time < '{MINUTE[1]}'", f"time >= {MINUTE[0].timestamp()} AND time < {MINUTE[1].timestamp()}"),
    "`latest`": ({"latest": True}, "seq IN (SELECT max(seq) FROM messages GROUP BY topic) ORDER BY seq", "seq IN (SELECT max(seq) FROM messages GROUP BY topic)"),
    "everything": ({}, "true", "true"),
}  # fmt: skip


def _fill(place, count):
    import pyarrow

    block = traffic.messages(500_000)
    topics, payloads = (pyarrow.array(column) for column in zip(*block, strict=True))
    with ms.Store(place / "a.duckdb") as store, contextlib.closing(sqlite(place / "a.db")) as database:
        for first in range(0, count, len(block)):
            millis = range(
                int(START.timestamp() * 1000) + first, int(START.timestamp() * 1000) + first + len(block)
            )
            times = pyarrow.array(millis, pyarrow.timestamp("ms", "UTC"))
            store.stash("all").append(pyarrow.table({"time": times, "topic": topics, "payload": payloads}))
            with database:
                database.executemany(
                    INSERT, ((at / 1000, *message, 0, 0) for at, message in zip(millis, block, strict=True))
                )


def median_seconds(read, runs):
    """The median after one run that warms the caches, and the number of rows."""
    rows, taken = len(read()), []
    for _ in range(runs):
        started = time.perf_counter()
        result = read()
        taken.append(time.perf_counter() - started)
        del result
    return statistics.median(taken), rows


def _ours(place, name, runs):
    stash = ms.Store(place / "a.duckdb", read_only=True)["all"]
    return median_seconds(lambda: stash.read(**READS[name][0]).to_arrow(), runs)


def _duckdb(place, name, runs):
    import duckdb

    plain = duckdb.connect(place / "a.duckdb", read_only=True)
    plain.execute("SET enable_progress_bar = false")
    # As it stands, and as someone would write it who knows which columns hold nothing.
    blank = [
        f"NULL::{kind} AS {column}" for column, kind, *_ in plain.sql("DESCRIBE messages").fetchall()[12:]
    ]
    queries = [
        f"SELECT {columns} FROM messages WHERE stash = 'all' AND {READS[name][1]}"
        for columns in ("*", f"* REPLACE ('all' AS stash, {', '.join(blank)})")
    ]
    return min(
        median_seconds(lambda query=query: plain.sql(query).to_arrow_table(), runs) for query in queries
    )


def _sqlite(place, name):
    import pandas

    database, search = sqlite3.connect(place / "a.db"), re.compile(PATTERN.encode()).search
    database.create_function("regexp", 2, lambda _, payload: search(payload) is not None, deterministic=True)
    return median_seconds(
        lambda: pandas.read_sql(f"SELECT * FROM messages WHERE {READS[name][2]}", database), 1
    )


def reads(report):
    with folder() as place:
        apart(_fill, place, 10_000_000)
        for name in READS:
            # Each result is a time and a number of rows. Taking turns evens out the machine's drift.
            turns = [
                [apart(reader, place, name, 3) for reader in (_ours, _duckdb)] for _ in range(report.runs)
            ]
            (ours, rows), (plain, plain_rows) = map(statistics.median_low, zip(*turns, strict=True))
            slow, slow_rows = apart(_sqlite, place, name)
            assert rows == plain_rows == slow_rows > 0
            work, took = f"Read {name} of 10 million ({rows:,} rows)", f"{ours * 1000:,.0f} ms"
            report.line(
                work,
                took,
                f"DuckDB by hand: {plain * 1000:,.0f} ms",
                f"{ours / plain:.2f} × the time",
                "≤ 1.2 ×",
                ours / plain <= 1.2,
            )
            report.line(
                work,
                took,
                f"SQLite + pandas: {slow * 1000:,.0f} ms",
                f"{slow / ours:.1f} ×",
                "≥ 10 ×",
                slow / ours >= 10,
            )


def _peak(work, place, count):
    with ms.Store(place / "a.duckdb") as store:
        if work == "recording":
            with process(traffic.source, count, 1, {}) as pipe:
                timed(
                    pipe,
                    ms.Client(f"127.0.0.1:{pipe.recv()}", store=store, rules=RULES, keep_alive=600),
                    count,
                )
        elif work == "replaying":
            with process(traffic.sink, count, False) as pipe:
                assert (
                    store["all"].replay(f"127.0.0.1:{pipe.recv()}", speed=None, qos=0, progress=False).sent
                    == count
                )
        elif work == "streaming":
            assert sum(map(len, ms.Reader(store["all"]).batches())) == count
        elif work == "exporting":
            assert store["all"].export(place / "a.parquet", progress=False) == count
        else:
            assert store.stash("copy").import_file(place / "a.parquet", progress=False).messages == count
    return peak_megabytes()


def memory(report):
    with folder() as small, folder() as large:
        for work in ("recording", "replaying", "streaming", "exporting", "importing"):
            few, many = apart(_peak, work, small, 2_000_000), apart(_peak, work, large, 20_000_000)
            met = max(few, many) < 400 and many <= 1.2 * few
            report.line(
                f"Peak memory {work} 20 million",
                f"{many:.0f} MB",
                f"2 million: {few:.0f} MB",
                f"{many / few:.2f} ×",
                "< 400 MB, ≤ 1.2 ×",
                met,
            )


def _like_hfp(count):
    """The capture over and over, with other digits each time, so that nothing compresses by mere repetition."""
    chance, lines = random.Random(1), [line.partition(b" ")[2] for line in HFP.read_bytes().splitlines()]
    varying = re.compile(rb'("(?:spd|lat|long|acc)":-?\d+\.\d*)\d\d|("(?:hdg|dl|odo|tsi)":-?\d*)\d\d')
    lines = [
        varying.sub(
            lambda found: (found[1] or found[2]) + b"%02d" % chance.randrange(100), lines[number % 5000]
        )
        for number in range(count)
    ]
    return [(line[: line.index(b' {"')].decode(), line[line.index(b' {"') + 1 :]) for line in lines]


def _sizes(messages, per_commit):
    with folder() as place:
        with ms.Store(place / "a.duckdb") as store, contextlib.closing(sqlite(place / "a.db")) as database:
            stash = store.stash("all")
            for first in range(0, len(messages), per_commit):
                stash.append(group := messages[first : first + per_commit])
                with database:
                    database.executemany(INSERT, [(time.time(), *message, 0, 0) for message in group])
        return [(place / name).stat().st_size / len(messages) for name in ("a.duckdb", "a.db")]


def disk(report):
    cases = [("a trickle of one message a commit", traffic.messages(50_000), 1)]
    cases += [("public transport traffic", _like_hfp(500_000), 1000)] if HFP.exists() else []
    for name, messages, per_commit in cases:
        ours, peer = _sizes(messages, per_commit)
        report.line(
            f"Disk for {name}",
            f"{ours:.0f} B a message",
            f"SQLite: {peer:.0f} B",
            f"{ours / peer:.2f} ×",
            "≤ 0.5 ×",
            ours <= peer / 2,
        )
