"""Spark reads an archive as it is. Run by `make spark`."""

import json

import mqttstash as ms
from support.processes import output, python
from support.sharing import fill_archive

READ = """
    import json
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
    spark.read.parquet(sys.argv[1]).createTempView("files")
    print(json.dumps(spark.sql(sys.argv[2]).collect()))
"""


def in_spark(path, query, folder):
    printed = output(python(READ, path, query), env={"SPARK_LOCAL_IP": "127.0.0.1"}, cwd=folder)
    return json.loads(printed.splitlines()[-1])


def test_spark_finds_each_message_once(mosquitto, spawn, tmp_path):
    archive = fill_archive(mosquitto, spawn, tmp_path, 300_000)
    query = """SELECT stash, count(*), count(DISTINCT n), min(n), max(n), typeof(max(time)), typeof(max(date))
        FROM (SELECT *, int(string(payload)) AS n FROM files) GROUP BY stash"""
    assert in_spark(archive, query, tmp_path) == [
        ["line 1/ü", 300_000, 300_000, 0, 299_999, "timestamp", "date"]
    ]


def test_spark_reads_merged_days_and_typed_columns(tmp_path):
    with ms.Store() as store:
        stash = store.stash("plant")
        for number in range(4):
            payload = {"celsius": number / 2, "running": True, "batch": "4117A"}
            stash.append("oven", payload, time=f"2026-03-01T10:0{number}Z")
            stash.archive(tmp_path / "archive")
    assert ["merged" in file.name for file in tmp_path.glob("archive/*/date=2026*/*")] == [True]
    typed = tmp_path / "typed.parquet"
    ms.Archive(tmp_path / "archive").export(typed, unpack=["celsius", "running", "batch"])
    queries = {
        tmp_path / "archive": "SELECT count(*), sum(seq) FROM files",
        typed: "SELECT sum(celsius), bool_and(running), max(batch), typeof(max(celsius)) FROM files",
    }
    assert [in_spark(*each, tmp_path) for each in queries.items()] == [
        [[4, 10]],
        [[3, True, "4117A", "double"]],
    ]
