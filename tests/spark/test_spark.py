"""Spark reads an archive as it is. Run by `make spark`."""

import json

from support.processes import output, python
from support.sharing import fill_archive

READ = """
    import json
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
    spark.read.parquet(sys.argv[1]).createTempView("archive")
    query = "SELECT stash, count(*), count(DISTINCT n), min(n), max(n), typeof(max(time)), typeof(max(date))"
    rows = spark.sql(query + " FROM (SELECT *, int(string(payload)) AS n FROM archive) GROUP BY stash").collect()
    print(json.dumps(rows))
"""


def test_spark_finds_each_message_once(mosquitto, spawn, tmp_path):
    archive = fill_archive(mosquitto, spawn, tmp_path, 300_000)
    printed = output(python(READ, archive), env={"SPARK_LOCAL_IP": "127.0.0.1"}, cwd=tmp_path)
    assert json.loads(printed.splitlines()[-1]) == [
        ["line 1/ü", 300_000, 300_000, 0, 299_999, "timestamp", "date"]
    ]
