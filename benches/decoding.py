"""From payloads to values without the index: `series`, `where` and `unpack`, beside the usual ways."""

import json
import random
import statistics
import time
from pathlib import Path

import mqttstash as ms
import traffic
from harness import apart, folder, peak_megabytes, process
from reading import START, median_seconds

START_MILLIS = int(START.timestamp() * 1000)
HOURLY = """SELECT topic, time_bucket(INTERVAL 1 HOUR, time), avg((decode(payload)->>'temp')::DOUBLE) FROM messages GROUP BY ALL"""
HOT = "FROM messages WHERE (decode(payload)->>'temp')::DOUBLE > 100"


def _fill(file, block, count, hours=3):
    import pyarrow

    topics, payloads = (pyarrow.array(column) for column in zip(*block, strict=True))
    step = hours * 3_600_000_000 // count
    # A file takes the place of the index's folder.
    Path(f"{file}.index").touch()
    with ms.Store(file) as store:
        for first in range(0, count, len(block)):
            micros = range(
                START_MILLIS * 1000 + first * step, START_MILLIS * 1000 + (first + len(block)) * step, step
            )
            times = pyarrow.array(micros, pyarrow.timestamp("us", "UTC"))
            store.stash("all").append(pyarrow.table({"time": times, "topic": topics, "payload": payloads}))


def _fill_json(file, count):
    _fill(file, traffic.messages(500_000), count)


def _fill_sparkplug(file):
    import pysparkplug as psp

    chance = random.Random(1)

    def metrics(named):
        return [
            psp.Metric(
                START_MILLIS,
                f"m{alias}" if named else None,
                psp.DataType.DOUBLE,
                value=chance.random(),
                alias=alias,
            )
            for alias in range(5)
        ]

    births = [
        (f"spBv1.0/plant/NBIRTH/n{node}", psp.NBirth(START_MILLIS, 0, metrics(True)).encode())
        for node in range(100)
    ]
    data = [
        (f"spBv1.0/plant/NDATA/n{number % 100}", psp.NData(START_MILLIS, 1, metrics(False)).encode())
        for number in range(49_900)
    ]
    _fill(file, births + data, 1_000_000)


def _fill_sparse(file):
    chance = random.Random(1)
    _fill(
        file,
        [
            ("t", json.dumps({f"k{chance.randrange(1900)}": 1.5 for _ in range(3)}).encode())
            for _ in range(200_000)
        ],
        200_000,
    )


def _with_pandas(stash):
    frame = stash.read().to_arrow().select(["time", "topic", "payload"]).to_pandas()
    frame["temp"] = [json.loads(payload)["temp"] for payload in frame.pop("payload")]
    return frame.groupby([frame["time"].dt.floor("1h"), "topic"])["temp"].mean().unstack()


def _with_polars(stash):
    import polars

    frame = stash.read().to_polars()
    fields = frame["payload"].cast(polars.String).str.json_decode().struct.unnest()
    return frame.hstack(fields)


def _with_pysparkplug(stash):
    import pysparkplug as psp

    births, found, rows = {}, [], stash.read().to_arrow()
    for topic, payload in zip(rows["topic"].to_pylist(), rows["payload"].to_pylist(), strict=True):
        _, _, kind, node = topic.split("/")
        if kind == "NBIRTH":
            message = births[node] = psp.NBirth.decode(payload)
        else:
            message = psp.NData.decode(payload, birth=births[node])
        found += [(node, metric.timestamp, metric.value) for metric in message.metrics if metric.name == "m3"]
    return found


WORK = {
    "series": lambda stash: stash.series("#", "temp", every="1h"),
    "series of history": lambda stash: stash.series("#", "temp", every="1h", since=START),
    "series by hand": lambda stash: stash.store.sql(HOURLY),
    "series with pandas": _with_pandas,
    "where": lambda stash: stash.read(where="temp > 100"),
    "where by hand": lambda stash: stash.store.sql(HOT),
    "unpack": lambda stash: stash.read(unpack=True),
    "unpack with polars": _with_polars,
    "sparkplug": lambda stash: stash.series("spBv1.0/#", "m3", every="1h"),
    "sparkplug in a loop": _with_pysparkplug,
    "sparse": lambda stash: [len(rows) for rows in ms.Reader(stash, unpack=True).batches()],
}


def _checksum(work, found):
    """The same for our answer and its peer's. It is left out of the time."""
    if work.startswith("series"):
        frame = found if work == "series with pandas" else found.to_pandas()
        means = frame.iloc[:, 2:] if work == "series by hand" else frame
        return int(means.count().sum()), round(means.sum().sum(), 3)
    return sum(found["seq"]) if work.startswith("where") else None


def _timed(file, work, runs):
    """With the answer's checksum. With no runs, the time of a single cold one."""
    with ms.Store(file) as store:
        started, found = time.perf_counter(), WORK[work](store["all"])
        cold, checksum = time.perf_counter() - started, _checksum(work, found)
        del found
        return median_seconds(lambda: WORK[work](store["all"]), runs)[0] if runs else cold, checksum


def _own(pipe, file):
    with ms.Store(file) as store, ms.Broker(store=store, rules=[ms.Rule("#", stash="live")]):
        pipe.send(True)
        pipe.recv()


def _add_a_large_payload(file):
    with ms.Store(file) as store:
        store["all"].append("camera", random.randbytes(300_000), time=START)


def _archive_and_trim(file):
    with ms.Store(file) as store:
        store["all"].archive(file.with_suffix(""))
        store.stash("all", max_messages=100_000).read(limit=1)


def _peak(file, work):
    with ms.Store(file) as store:
        WORK[work](store["all"])
    return peak_megabytes()


def values(report):
    def compare(title, file, work, peer, peer_name, at_least, runs=1):
        if runs:
            turns = [[apart(_timed, file, name, 1) for name in (work, peer)] for _ in range(report.runs)]
            (ours, answer), (theirs, expected) = map(statistics.median_low, zip(*turns, strict=True))
        else:
            (ours, answer), (theirs, expected) = (
                apart(_timed, file, work, report.runs),
                apart(_timed, file, peer, 0),
            )
        assert answer == expected, title
        report.line(
            title,
            f"{ours:.2f} s",
            f"{peer_name}: {theirs:.2f} s",
            f"{theirs / ours:.1f} ×",
            f"≥ {at_least} ×",
            theirs / ours >= at_least,
        )

    with folder() as place:
        small, large, sparkplug, sparse = (
            place / f"{name}.duckdb" for name in ("small", "large", "sparkplug", "sparse")
        )
        apart(_fill_json, small, 1_000_000)
        apart(_fill_json, large, 10_000_000)
        apart(_fill_sparkplug, sparkplug)
        apart(_fill_sparse, sparse)
        hourly = "One field's hourly mean for 1,000 topics, 10 million"
        compare(hourly, large, "series", "series by hand", "DuckDB's JSON functions", 1)
        compare(hourly, large, "series", "series with pandas", "`json.loads` + pandas", 50, runs=0)
        compare(
            "`where` on a number, 10 million", large, "where", "where by hand", "DuckDB's JSON functions", 1
        )
        with process(_own, large) as pipe:
            pipe.recv()
            for work, title in [("series", "The hourly mean"), ("where", "The `where`")]:
                compare(
                    f"{title} through a recorder",
                    large,
                    work,
                    f"{work} by hand",
                    "DuckDB's JSON functions",
                    1,
                )
        compare(
            "`unpack` of 1 million with six fields",
            small,
            "unpack",
            "unpack with polars",
            "polars' `json_decode`",
            1,
        )
        compare(
            "One metric of 1 million Sparkplug messages",
            sparkplug,
            "sparkplug",
            "sparkplug in a loop",
            "`pysparkplug`",
            30,
            runs=0,
        )
        few, many = apart(_peak, small, "series"), apart(_peak, large, "series")
        report.line(
            "Peak memory of `series`, 10 million",
            f"{many:.0f} MB",
            f"1 million: {few:.0f} MB",
            f"{many / few:.2f} ×",
            "≤ 1.2 ×",
            many <= 1.2 * few,
        )
        peak = apart(_peak, sparse, "sparse")
        report.line(
            "Peak memory streaming `unpack` of 200,000 rows with 1,900 sparse keys",
            f"{peak:.0f} MB",
            target="< 400 MB",
            met=peak < 400,
        )
        plain, expected = apart(_timed, small, "series", report.runs)
        for title, change, work in [
            ("beside a payload of 300 KB", _add_a_large_payload, "series"),
            ("of which nine tenths are only in the archive", _archive_and_trim, "series of history"),
        ]:
            apart(change, small)
            seconds, answer = apart(_timed, small, work, report.runs)
            assert answer == expected, title
            report.line(
                f"The hourly mean of 1 million, {title}",
                f"{seconds:.2f} s",
                f"without that: {plain:.2f} s",
                f"{plain / seconds:.1f} ×",
            )
