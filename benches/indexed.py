"""Answers from the index of values, beside time-series databases."""

import contextlib
import math
import shutil
import time

import mqttstash as ms
from databases import PEERS
from harness import apart, folder, milliseconds, peak_megabytes, process, rounded, timed
from shapes import SHAPES

# The title, the aggregate as we and the peers call it, the bucket's seconds, whether it is of one topic, and the target.
BY_BUCKET = [
    ("Hourly mean, all topics", "mean", "avg", 3600, False, 5),
    ("7-minute mean, all topics", "mean", "avg", 420, False, 2),
    ("Maximum by the minute, one topic", "max", "max", 60, True, 2),
]
ABOVE = "The 1,000 messages above a limit"


def fill(place, name):
    """Makes a store without an index, and a Parquet file of typed values. Returns what the questions need."""
    import duckdb
    import pyarrow.parquet

    shape, writer = SHAPES[name], None
    with ms.Store(place / "a.duckdb") as store:
        for table in shape.tables(shape.count):
            store.stash("all").append(table.select(["time", "topic", "payload"]))
            values = table.drop_columns("payload").drop_null()
            writer = writer or pyarrow.parquet.ParquetWriter(place / "values.parquet", values.schema)
            writer.write_table(values)
    writer.close()
    shutil.rmtree(place / "a.duckdb.index", ignore_errors=True)
    ask = lambda sql: duckdb.connect().execute(sql, [str(place / "values.parquet")]).fetchall()[0]  # noqa: E731
    topic, *span = ask("SELECT mode(topic), epoch_us(min(time)), epoch_us(max(time)) FROM read_parquet(?)")
    (limit,) = ask("SELECT value FROM read_parquet(?) ORDER BY value DESC LIMIT 1 OFFSET 1000")
    return topic, limit, span


def _build(place):
    with ms.Store(place / "a.duckdb") as store:
        started = time.perf_counter()
        store["all"].index()
        return time.perf_counter() - started, peak_megabytes()


def questions(stash, field, topic, limit):
    def by_bucket(agg, seconds, only):
        return lambda: stash.series(only, field, every=seconds, agg=agg, tz="UTC").to_arrow()

    asked = {
        title: by_bucket(agg, seconds, topic if one else None) for title, agg, _, seconds, one, _ in BY_BUCKET
    }
    return asked | {ABOVE: lambda: stash.read(where=f'"{field}" > {limit}').to_arrow()}


def _ours(place, field, facts, title, runs):
    """In a new process. With the answer's count and sum, or for messages only their count."""
    import pyarrow.compute

    with ms.Store(place / "a.duckdb", read_only=True) as store:
        first, warm, answer = timed(questions(store["all"], field, *facts[:2])[title], runs)
    if title == ABOVE:
        return first, warm, (len(answer), None)
    numbers = pyarrow.chunked_array([chunk for column in answer.columns[1:] for chunk in column.chunks])
    return first, warm, (len(numbers) - numbers.null_count, pyarrow.compute.sum(numbers).as_py())


def _peer(kind, place, facts, runs):
    """For each question, its seconds and the answer's count and sum."""
    (topic, limit, span), found = facts, {}
    with contextlib.closing(kind(place, place / "values.parquet")) as peer:
        asked = {
            title: lambda arguments=(function, seconds, topic if one else None): peer.by_bucket(
                *arguments, span
            )
            for title, _, function, seconds, one, _ in BY_BUCKET
        }
        for title, ask in (asked | ({ABOVE: lambda: peer.above(limit)} if peer.above else {})).items():
            _, warm, answer = timed(ask, runs)
            numbers = peer.numbers(answer)
            found[title] = warm, (len(numbers), float(numbers.sum()))
    return found


def _own(pipe, place):
    with ms.Store(place / "a.duckdb") as store, ms.Broker(store=store, rules=[ms.Rule("#", stash="live")]):
        pipe.send(True)
        pipe.recv()


def _overviews(place, name, runs):
    """Each one's seconds, and something of its answer."""
    import matplotlib
    from matplotlib import pyplot

    matplotlib.use("agg")
    with ms.Store(place / "a.duckdb", read_only=True) as store:
        stash = store["all"]
        first, last = (
            store.sql("SELECT min(time), max(time) FROM messages").to_arrow().to_pylist()[0].values()
        )

        def plot():
            drawn = [line.get_ydata().tobytes() for line in stash.plot(None, SHAPES[name].field).lines]
            pyplot.close("all")
            return drawn

        asked = {
            "A plot of one field": plot,
            "`silent`": lambda: stash.silent(at=last + (last - first) / 20).to_arrow(),
            "`fields`": lambda: stash.fields().to_arrow(),
            "`diff`": lambda: stash.diff(first + (last - first) / 3, first + (last - first) / 2).to_arrow(),
        }
        return {title: timed(ask, runs)[1:] for title, ask in asked.items()}


def _compare(report, name):
    shape = SHAPES[name]
    report.line(f"**{shape.title}, {shape.count:,} messages**", "")
    with folder() as place:
        facts = apart(fill, place, name)
        scanned = apart(_overviews, place, name, 1) if name in ("slow", "fast") else {}
        seconds, peak = apart(_build, place)
        size, stored = (
            sum(file.stat().st_size for file in place.glob("*.index/*")),
            (place / "a.duckdb").stat().st_size,
        )
        report.line("Indexing", f"{rounded(shape.count / seconds)}/s, in {peak:.0f} MB")
        sizes = (
            f"{size / shape.count:.1f} B a message",
            f"the store: {stored / shape.count:.1f} B",
            f"{size / stored:.2f} ×",
        )
        report.line("The index's size", *sizes, "< 0.5 ×", size < stored / 2)
        peers = {kind.name: apart(_peer, kind, place, facts, report.runs) for kind in PEERS}
        for title, at_least in [*((row[0], row[-1]) for row in BY_BUCKET), (ABOVE, 2)]:
            first, ours, (count, total) = apart(_ours, place, shape.field, facts, title, report.runs)
            answers = {peer: found[title] for peer, found in peers.items() if title in found}
            for peer, (_, theirs) in answers.items():
                assert count == theirs[0], (title, peer, count, theirs)
                assert total is None or math.isclose(total, theirs[1], rel_tol=1e-9), (
                    title,
                    peer,
                    total,
                    theirs,
                )
            ratio = min(warm for warm, _ in answers.values()) / ours
            others = ", ".join(f"{peer} {milliseconds(warm)}" for peer, (warm, _) in answers.items())
            report.line(
                title, milliseconds(ours), others, f"{ratio:.1f} ×", f"≥ {at_least} ×", ratio >= at_least
            )
            if name == "plant":
                with process(_own, place) as pipe:
                    pipe.recv()
                    _, remote, _ = apart(_ours, place, shape.field, facts, title, report.runs)
                for how, taken, extra in [
                    ("a new process's first call", first, 0.05),
                    ("through a recorder", remote, 0.002),
                ]:
                    report.line(
                        f"The same, {how}",
                        milliseconds(taken),
                        target=f"< 3 × warm + {extra} s",
                        met=taken < 3 * ours + extra,
                    )
        for title, (ours, answer) in apart(_overviews, place, name, report.runs).items() if scanned else ():
            by_scan, expected = scanned[title]
            assert answer == expected, title
            report.line(
                title,
                milliseconds(ours),
                f"without the index {milliseconds(by_scan)}",
                f"{by_scan / ours:.0f} ×",
            )


PARTS = {f"index-{name}": lambda report, name=name: _compare(report, name) for name in SHAPES}
