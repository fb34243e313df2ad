"""Three databases with typed values, as peers of the index. They keep no payloads.

Each has `by_bucket` and `above`, which return their answer as it comes, and `numbers`, which takes the values out of one.
"""

import contextlib
import json
import socket
import subprocess
import time
import urllib.parse
import urllib.request

import duckdb
import pyarrow


class DuckDB:
    name = "DuckDB"

    def __init__(self, place, values):
        self.connection = duckdb.connect(place / "typed.duckdb")
        self.connection.execute("SET enable_progress_bar = false")
        self.connection.execute(f"CREATE TABLE readings AS FROM '{values}' ORDER BY topic, time; CHECKPOINT")

    def by_bucket(self, function, seconds, topic, _span):
        only = f"WHERE topic = '{topic}'" if topic else ""
        bucket = f"epoch_us(time) // {seconds * 1_000_000}"
        sql = f"SELECT topic, {bucket}, {function}(value) AS value FROM readings {only} GROUP BY ALL"
        return self.connection.sql(sql).to_arrow_table()

    def above(self, limit):
        return self.connection.sql(f"FROM readings WHERE value > {limit}").to_arrow_table()

    def numbers(self, answer):
        return answer["value"].drop_null().to_numpy()

    def close(self):
        self.connection.close()


class ClickHouse:
    name = "ClickHouse"

    def __init__(self, place, values):
        from chdb.session import Session

        self.session = Session(str(place / "clickhouse"))
        self.session.query(
            f"""CREATE TABLE readings ENGINE = MergeTree ORDER BY (topic, time) AS
            SELECT * REPLACE (toLowCardinality(topic) AS topic) FROM file('{values}')
            SETTINGS schema_inference_make_columns_nullable = 0"""
        )
        self.session.query("OPTIMIZE TABLE readings FINAL")

    def _ask(self, sql):
        return self.session.query(
            f"{sql} SETTINGS output_format_arrow_compression_method = 'none'", "ArrowTable"
        )

    def by_bucket(self, function, seconds, topic, _span):
        only = f"WHERE topic = '{topic}'" if topic else ""
        bucket = f"toStartOfInterval(time, INTERVAL {seconds} SECOND)"
        return self._ask(
            f"SELECT topic, {bucket} AS start, {function}(value) AS found FROM readings {only} GROUP BY ALL"
        )

    def above(self, limit):
        return self._ask(f"SELECT *, value AS found FROM readings WHERE value > {limit}")

    def numbers(self, answer):
        return answer["found"].to_numpy()

    def close(self):
        self.session.close()


class VictoriaMetrics:
    """Its answer is timed as JSON, before it is parsed. It has no query for single readings by their value."""

    name = "VictoriaMetrics"
    above = None

    def __init__(self, place, values):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        options = [
            "-retentionPeriod=100y",
            "-search.disableCache",
            "-loggerLevel=ERROR",
            f"-httpListenAddr={address}",
        ]
        self.server = subprocess.Popen(
            ["victoria-metrics", f"-storageDataPath={place / 'victoria'}", *options]
        )
        self.url = f"http://{address}"
        self._until(lambda: self._call("/health"))
        by_topic = f"""SELECT json_object('metric', {{__name__: 'value', topic: topic}}, 'values', list(value ORDER BY time),
            'timestamps', list(epoch_us(time) // 1000 ORDER BY time))::VARCHAR FROM '{values}'
            GROUP BY topic, epoch_us(time) // 60_000_000 // (SELECT if(count(DISTINCT topic) > 10, 1440, 1) FROM '{values}')"""
        lines = duckdb.connect().execute(f"SET enable_progress_bar = false; {by_topic}")
        while some := lines.fetchmany(100):
            self._call("/api/v1/import", "\n".join(line for (line,) in some).encode())
        self._call("/internal/force_flush")
        self._call("/internal/force_merge")
        is_idle = lambda line: not line.startswith("vm_active_") or line.endswith(" 0")  # noqa: E731
        # Its counters are up to a second old.
        time.sleep(2)
        self._until(lambda: all(map(is_idle, self._call("/metrics").decode().splitlines())))

    def _until(self, is_so):
        for _ in range(3000):
            with contextlib.suppress(OSError):
                if is_so():
                    return
            time.sleep(0.1)
        raise TimeoutError("VictoriaMetrics is not ready")

    def _call(self, path, body=None):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            self.url + path, body
        ) as answer:
            return answer.read()

    def by_bucket(self, function, seconds, topic, span):
        only = f'{{topic="{topic}"}}' if topic else ""
        # Its windows end at their time, and include it.
        first, last = ((micros // 1_000_000 // seconds + 1) * seconds - 0.001 for micros in span)
        function = function if function == "increase" else f"{function}_over_time"
        query = {"query": f"{function}(value{only}[{seconds}s])", "step": seconds, "nocache": 1}
        return self._call(
            "/api/v1/query_range?" + urllib.parse.urlencode(query | {"start": first, "end": last + 0.0005})
        )

    def numbers(self, answer):
        found = [
            float(value) for series in json.loads(answer)["data"]["result"] for _, value in series["values"]
        ]
        return pyarrow.array(found).to_numpy()

    def close(self):
        self.server.kill()
        self.server.wait()


PEERS = [ClickHouse, VictoriaMetrics, DuckDB]
