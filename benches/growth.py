"""Reads whose cost must not grow with the stash, with the list of topics, or with the payloads."""

import os

import mqttstash as ms
from acknowledging import rows
from harness import apart, folder, peak_megabytes, process
from reading import median_seconds


def _compare(report, work, ours, peer_name, peer):
    shown = (f"{ours * 1000:,.0f} ms", f"{peer_name}: {peer * 1000:,.0f} ms", f"{ours / peer:.2f} × the time")
    report.line(work, *shown, "≤ 2 ×", ours <= 2 * peer)


def by_topic(report):
    with folder() as place, ms.Store(place / "a.duckdb") as store:
        stash, times = store.stash("all"), []
        for count in (10_000_000, 90_000_000):
            for first in range(0, count, 10_000_000):
                stash.append(rows(10_000_000, first))
            times.append(
                [median_seconds(read, 9)[0] for read in (stash.topics, lambda: stash.read(latest=True))]
            )
        for name, few, many in zip(["`topics()`", "`latest`"], *times, strict=True):
            _compare(report, f"{name} of 100 million", many, "10 million", few)
        listed = store.stash("listed")
        listed.append(
            store.sql(
                "SELECT 'hall' || range % 2 || '/' || hash(range) % 3000 AS topic, range AS payload FROM range(1000000)"
            )
        )
        (exact, count), (wildcard, wildcard_count) = (
            median_seconds(lambda topic=topic: listed.read(topic), 9)
            for topic in ([f"hall0/{number}" for number in range(3000)], "hall0/+")
        )
        assert count == wildcard_count
        _compare(report, "Read a list of 3,000 topics of 1 million", exact, "one wildcard", wildcard)


def _fill_with_large(place):
    import pyarrow

    with ms.Store(place / "a.duckdb") as store:
        block = pyarrow.record_batch(
            {"topic": ["camera/1", "camera/2"], "payload": [os.urandom(30_000_000)] * 2}
        )
        store.stash("all").append(pyarrow.Table.from_batches([block] * 30))


def _broker(pipe):
    pipe.send(ms.Broker().url)
    pipe.recv()


def _peak(work, place):
    stash = ms.Store(place / "a.duckdb", read_only=True)["all"]
    if work == "replaying":
        with process(_broker) as pipe:
            assert stash.replay(pipe.recv(), speed=None, qos=1, progress=False).acknowledged == 60
    elif work == "streaming":
        assert sum(map(len, ms.Reader(stash).batches())) == 60
    elif work == "exporting":
        assert stash.export(place / "a.parquet", progress=False) == 60
    else:
        assert stash.topics()["count"] == [30, 30]
    return peak_megabytes()


def large_payloads(report):
    with folder() as place:
        apart(_fill_with_large, place)
        for work in ("streaming", "replaying", "exporting", "listing the topics of"):
            peak = apart(_peak, work, place)
            report.line(
                f"Peak memory {work} 60 payloads of 30 MB", f"{peak:.0f} MB", "", "", "< 550 MB", peak < 550
            )
