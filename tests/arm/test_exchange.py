"""What one processor has written, the other reads. `make test-arm` runs this."""

import json
import os
import sys

import pytest

from support.processes import output, python, run

ARM = os.environ["ARM_PYTHON"]
WRITE = """
    import os
    store = ms.Store("plant.duckdb")
    stash = store.stash("all")
    stash.append(store.sql(
        "SELECT make_timestamptz(1772359200000000 + range * 1000000) AS time, 'n/' || range % 4 AS topic, "
        "json_object('v', range / 8)::VARCHAR AS payload FROM range(36000)"
    ))
    stash.index()
    stash.archive("archive")
    broker = ms.Broker(store=store, rules=[ms.Rule("#", stash=stash)])
    ms.Client(broker.url).publish("last", "only in the journal", qos=1)
    os._exit(9)
"""
READ = """
    import json, platform
    stash = ms.Store("plant.duckdb")["all"]
    stash.append("more", "")
    sums = [source.series("n/1", "v", every="all", agg="sum")["n/1"] for source in (stash, ms.Archive("archive"))]
    print(json.dumps([platform.machine(), len(stash), stash.read("last")[0].text, sums]))
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("writer", "reader", "machine"), [(ARM, sys.executable, "x86_64"), (sys.executable, ARM, "aarch64")]
)
def test_a_killed_store_its_index_and_its_archive_open_on_the_other_processor(
    tmp_path, writer, reader, machine
):
    written = run([writer, *python(WRITE)[1:]], cwd=tmp_path)
    assert (written.returncode, written.stderr) == (9, "")
    total = [sum(range(1, 36_000, 4)) / 8]
    found = json.loads(output([reader, *python(READ)[1:]], cwd=tmp_path))
    assert found == [machine, 36_002, "only in the journal", [total, total]]
