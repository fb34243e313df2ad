"""A year of ten sites in a bucket that adds 20 ms to each request."""

import math
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb

import mqttstash as ms
import recording
from harness import apart, folder, milliseconds
from shapes import START, machines

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.buckets import Bucket, S3Server

SITES, TOPICS, INTERVAL, DAYS = 10, 10, 300_000_000, 365
COUNT = TOPICS * DAYS * 86_400_000_000 // INTERVAL
TOPIC = "site3/plant/line0/machine7"
HOUR = datetime.fromtimestamp(START / 1e6, UTC) + timedelta(days=200, hours=9)


def _archive(place, site, tables, url, options):
    """Returns the messages archived per second."""
    with ms.Store(place / f"{site}.duckdb") as store:
        for table in tables:
            query = f"SELECT time, '{site}/' || topic AS topic, payload FROM rows"
            store.stash("plant").append(duckdb.from_arrow(table).query("rows", query).to_arrow_table())
        started = time.perf_counter()
        count = store["plant"].archive(url, storage_options=options)
        return count / (time.perf_counter() - started)


def _timed(ask):
    started, answer = time.perf_counter(), ask()
    return time.perf_counter() - started, answer


def _ours(url, options):
    def ask():
        plant = ms.Archive(url, storage_options=options)["plant"]
        return plant.series(TOPIC, "temp", every="1d", tz="UTC").to_arrow().column(1).to_pylist()

    return _timed(ask)


def _polars(url, options):
    import polars as pl

    def ask():
        rows = pl.scan_parquet(f"{url}/stash=plant/*/[0-9a-f]*.parquet", storage_options=options)
        value = pl.col("payload").cast(pl.String).str.json_path_match("$.temp").cast(pl.Float64)
        days = rows.filter(pl.col("topic") == TOPIC).group_by(pl.col("time").dt.date()).agg(value.mean())
        return days.sort("time").collect()["payload"].to_list()

    return _timed(ask)


def _one_hour(url, options):
    plant = ms.Archive(url, storage_options=options)["plant"]
    return _timed(lambda: len(plant.read(TOPIC, since=HOUR, until=HOUR + timedelta(hours=1))))


def in_a_bucket(report):
    with folder() as place, S3Server(place) as server, Bucket(server) as bucket:
        where = bucket.url, bucket.options
        direct = bucket.url, bucket.options | {"aws_endpoint_url": f"http://127.0.0.1:{server.port}"}
        for site in range(SITES):
            _archive(place, f"site{site}", machines(TOPICS, INTERVAL, 16_000)(COUNT), *direct)
        size, bucket.delay = sum(bucket.sizes().values()), 0.02

        ours, means = apart(_ours, *where)
        share = bucket.downloaded / size
        peer, expected = apart(_polars, bucket.url, bucket.options | {"aws_allow_http": "true"})
        assert (len(means), all(map(math.isclose, means, expected))) == (DAYS, True)
        work = f"One field by the day, of {SITES * COUNT:,} messages"
        ratio = peer / ours
        report.line(
            work, milliseconds(ours), f"polars: {milliseconds(peer)}", f"{ratio:.1f} ×", "10 ×", ratio >= 10
        )
        report.line("Of the archive's bytes, it fetches", f"{share:.2%}", target="2%", met=share < 0.02)

        bucket.requests.clear()
        seconds, count = apart(_one_hour, *where)
        assert count == 3_600_000_000 // INTERVAL
        requests = len(bucket.requests)
        ours = f"{milliseconds(seconds)}, {requests} requests"
        report.line("One topic's messages in one hour", ours, target="20 requests", met=requests < 20)

        busy = machines(1000, 1_000_000, 16_000)(3_000_000)
        rate = _archive(place, "busy", busy, bucket.url + "-busy", bucket.options)
    report.rates(
        "Archiving 3 million, with their index", rate, "recording", recording.ours(3_000_000, 0), at_least=5
    )
