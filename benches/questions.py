"""Counters, energy, percentiles, states and episodes beside databases, and the scan's rate with each decoder."""

import contextlib
import math

import duckdb
import numpy
import pyarrow.compute
import pyarrow.parquet

import mqttstash as ms
from databases import ClickHouse, DuckDB, VictoriaMetrics
from harness import apart, folder, milliseconds, timed
from shapes import SHAPES, START

COUNT, DAY, HOUR, LIMIT = 10_000_000, 86_400_000_000, 3_600_000_000, 97
# Every reading lies before this. So the last values hold for as long in each database.
END = START + COUNT // 1000 * 10_000_000 + 20_000
_EACH = "(PARTITION BY topic ORDER BY time)"
_NEXT = (
    f"SELECT *, epoch_us(time) AS since, lead(epoch_us(time), 1, {END}) OVER {_EACH} AS until FROM readings"
)
_BY_DAY = f"""SELECT *, least(until, day * {DAY} + {DAY}) - greatest(since, day * {DAY}) AS held
    FROM (SELECT *, unnest(if(since // {DAY} = (until - 1) // {DAY}, [since // {DAY}], [since // {DAY}, until // {DAY}])) AS day FROM ({_NEXT}))"""
_DAY = {"every": "1d", "tz": "UTC", "until": numpy.datetime64(END, "us").item()}

# Each has our call, the column to sum up unless that is all but the time, DuckDB's query and the target.
QUESTIONS = {
    "Daily `increase`": (
        lambda stash: stash.series(None, "parts", agg="increase", **_DAY),
        None,
        f"""SELECT topic, epoch_us(time) // {DAY}, sum(if(rise < 0, parts, rise)) AS value
        FROM (SELECT *, parts - lag(parts) OVER {_EACH} AS rise FROM readings) GROUP BY ALL""",
        5,
    ),
    "Daily `integral`": (
        lambda stash: stash.series(None, "temp", agg="integral", **_DAY),
        None,
        f"SELECT topic, day, sum(value * held) / {HOUR} AS value FROM ({_BY_DAY}) GROUP BY ALL",
        5,
    ),
    "Hourly `p95`": (
        lambda stash: stash.series(None, "temp", agg="p95", every="1h", tz="UTC"),
        None,
        f"SELECT topic, epoch_us(time) // {HOUR}, quantile_cont(value, 0.95) AS value FROM readings GROUP BY ALL",
        2,
    ),
    "`states` by the day": (
        lambda stash: stash.states(None, "status", **_DAY),
        "duration",
        f"SELECT topic, day, status, sum(held)::DOUBLE AS value FROM ({_BY_DAY}) GROUP BY ALL",
        2,
    ),
    "`episodes` of a rare condition": (
        lambda stash: stash.episodes(where=f"temp > {LIMIT}"),
        "temp:max",
        f"""SELECT topic, min(time), max(value) AS value FROM (SELECT *, sum(begins::INT) OVER {_EACH} AS episode
            FROM (SELECT *, lag(value, 1, 0) OVER {_EACH} <= {LIMIT} AS begins FROM readings QUALIFY value > {LIMIT}))
        GROUP BY topic, episode""",
        5,
    ),
}


def _fill(place):
    """The plant of the index's benchmark, with a counter that is reset on one topic in ten."""
    writer, columns = None, ["time", "topic", "value", "parts", "status"]
    with ms.Store(place / "a.duckdb") as store:
        for table in SHAPES["plant"].tables(COUNT):
            counted = (
                f"(epoch_us(time) - {START}) // 1_000_000 % if(hash(topic) % 10 = 0, 70_000, 1_000_000) * 3"
            )
            rows = duckdb.from_arrow(table).query(
                "plant",
                f"""SELECT * REPLACE (payload[:-2] || ',"parts":' || parts || '}}' AS payload)
                FROM (SELECT *, {counted}::BIGINT AS parts FROM plant)""",
            )
            table = rows.to_arrow_table()
            store.stash("all").append(table.select(["time", "topic", "payload"]))
            writer = writer or pyarrow.parquet.ParquetWriter(
                place / "values.parquet", table.select(columns).schema
            )
            writer.write_table(table.select(columns))
        store["all"].index()
    writer.close()
    counters = f"SELECT time, topic, parts::DOUBLE AS value FROM '{place / 'values.parquet'}'"
    duckdb.execute(f"COPY ({counters}) TO '{place / 'counters.parquet'}'")


def _checksum(numbers):
    return len(numbers), float(numbers.sum())


def _ours(place, title, runs):
    ask, column, _, _ = QUESTIONS[title]
    with ms.Store(place / "a.duckdb", read_only=True) as store:
        _, seconds, answer = timed(lambda: ask(store["all"]).to_arrow(), runs)
    if column == "duration":
        answer = answer.filter(answer["state"].is_valid())
    columns = [answer[column]] if column else answer.columns[1:]
    return seconds, _checksum(
        numpy.concatenate([one.drop_null().to_numpy().astype(float) for one in columns])
    )


def _peers(place, runs):
    """For each question and peer, its seconds and its answer's count and sum."""
    found, span = {title: {} for title in QUESTIONS}, (START, END)

    def ask(peer, title, call):
        _, seconds, answer = timed(call, runs)
        found[title][peer.name] = seconds, _checksum(peer.numbers(answer))

    with contextlib.closing(DuckDB(place, place / "values.parquet")) as peer:
        for title, (_, _, sql, _) in QUESTIONS.items():
            ask(peer, title, lambda sql=sql: peer.connection.sql(sql).to_arrow_table())
    with contextlib.closing(ClickHouse(place, place / "values.parquet")) as peer:
        ask(peer, "Hourly `p95`", lambda: peer.by_bucket("quantileExactInclusive(0.95)", 3600, None, span))
    with contextlib.closing(VictoriaMetrics(place, place / "counters.parquet")) as peer:
        ask(peer, "Daily `increase`", lambda: peer.by_bucket("increase", 86_400, None, span))
    return found


def questions(report):
    with folder() as place:
        apart(_fill, place)
        peers = apart(_peers, place, report.runs)
        for title, (*_, at_least) in QUESTIONS.items():
            ours, (count, total) = apart(_ours, place, title, report.runs)
            for name, (_, theirs) in peers[title].items():
                # VictoriaMetrics takes a counter's first value for a rise if it is small.
                tolerance = 1e-3 if name == VictoriaMetrics.name else 1e-9
                assert (count, math.isclose(total, theirs[1], rel_tol=tolerance)) == (theirs[0], True), (
                    title,
                    name,
                    count,
                    total,
                    theirs,
                )
            ratio = min(seconds for seconds, _ in peers[title].values()) / ours
            others = ", ".join(
                f"{name} {milliseconds(seconds)}" for name, (seconds, _) in peers[title].items()
            )
            report.line(
                title, milliseconds(ours), others, f"{ratio:.1f} ×", f"≥ {at_least} ×", ratio >= at_least
            )


# Each has its decoder, the field, and the same four values as DuckDB's `format` takes them.
FORMATS = {
    "JSON": ("json", "temp", "payload"),
    "Line protocol": (
        "line-protocol",
        "temp",
        """format('m temp={},bar={},rpm={}i,status="{}"', value, bar, rpm, status)""",
    ),
    "Key-value": ("key-value", "temp", "format('temp={},bar={},rpm={},status={}', value, bar, rpm, status)"),
    "`Delimited`": (
        ms.Delimited(";", ["temp", "bar", "rpm", "status"]),
        "temp",
        "concat_ws(';', value, bar, rpm, status)",
    ),
    "XML": (
        "xml",
        "temp",
        "format('<m><temp>{}</temp><bar>{}</bar><rpm>{}</rpm><status>{}</status></m>', value, bar, rpm, status)",
    ),
    "SenML": (
        "senml",
        "temp",
        """format('[{{"n":"temp","v":{}}},{{"n":"bar","v":{}}},{{"n":"rpm","v":{}}},{{"n":"status","vs":"{}"}}]', value, bar, rpm, status)""",
    ),
    "`Nested`, JSON in Base64": (
        ms.Nested("data", "json", "base64"),
        "data.temp",
        "json_object('data', base64(encode(payload)))::VARCHAR",
    ),
}


def _scan(title, runs):
    """A store in memory has no index."""
    decoder, field, payload = FORMATS[title]
    with ms.Store() as store:
        stash = store.stash("all", decode={} if decoder == "json" else {"#": decoder})
        for table in SHAPES["plant"].tables(COUNT // 5):
            rows = duckdb.from_arrow(table).query(
                "plant", f"SELECT time, topic, {payload} AS payload FROM plant"
            )
            stash.append(rows.to_arrow_table())
        _, seconds, answer = timed(lambda: stash.series(None, field, every="1h").to_arrow(), runs)
    return seconds, [pyarrow.compute.sum(column).as_py() for column in answer.columns[1:]]


def decoders(report):
    json_seconds, expected = apart(_scan, "JSON", report.runs)
    for title in list(FORMATS)[1:]:
        seconds, answer = apart(_scan, title, report.runs)
        assert answer == expected, title
        report.rates(title, COUNT / 5 / seconds, "JSON", COUNT / 5 / json_seconds, 0.5)
