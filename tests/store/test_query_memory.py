"""Other processes' queries, to a recorder that is told that its container has little memory.

Nothing enforces the limit, so the tests look at the most that the recorder has held.
"""

import contextlib
import re
from pathlib import Path

import duckdb
import pytest

import mqttstash as ms
from support.service import Service

LIMIT = 512 << 20
ROWS = 600_000


@pytest.fixture(scope="module")
def large_store(tmp_path_factory):
    """600 MB of payloads."""
    folder = tmp_path_factory.mktemp("large")
    with ms.Store(folder / "plant.duckdb") as store:
        rows = f"SELECT 'a' AS topic, hash(range) || repeat('x', 1000) AS payload FROM range({ROWS})"
        store.stash("large").append(duckdb.sql(rows))
    return folder


@pytest.fixture
def reader(large_store, spawn, with_faults, tmp_path):
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "memory.max").write_text(f"{LIMIT}\n")
    service = Service(spawn, large_store).start(
        '[broker]\nport = 0\nrules = [{ topic = "#", stash = "live" }]',
        env=with_faults | {"FAULTS_CONTAINER": str(tmp_path)},
    )
    with ms.Store(service.store, read_only=True) as store:
        yield store
        with ms.Client(f"mqtt://127.0.0.1:{service.port}") as client:
            client.publish("a", str(tmp_path), qos=1)
        assert store["live"].read()[-1].text == str(tmp_path)
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 < LIMIT
    service.stop()


def test_a_sort_spills(reader):
    """DuckDB 1 takes so much beyond its limit that it may be stopped instead."""
    query = f"SELECT payload FROM messages WHERE stash = 'large' ORDER BY payload OFFSET {ROWS - 1}"
    try:
        assert len(reader.sql(query)) == 1
    except ms.QueryError as error:
        if not (duckdb.__version__.startswith("1.") and "Out of Memory" in str(error)):
            raise


def test_a_distinct_count_spills_or_fails(reader):
    """DuckDB 1 cannot spill it in so little memory."""
    is_old = duckdb.__version__.startswith("1.")
    with pytest.raises(ms.QueryError, match="Out of Memory") if is_old else contextlib.nullcontext():
        assert reader.sql("SELECT count(DISTINCT payload) AS n FROM messages WHERE stash = 'large'")["n"] == [
            ROWS
        ]


def test_a_result_larger_than_the_memory_arrives(reader):
    assert len(reader.sql("SELECT payload FROM messages WHERE stash = 'large'")) == ROWS


@pytest.mark.parametrize(
    "query",
    [
        "SELECT list(payload) FROM messages",
        "SELECT string_agg(decode(payload)) FROM messages",
        # DuckDB 1 does not count this against its limit.
        "SELECT median(hash(range)) FROM range(100000000) GROUP BY hash(range) % 1000",
    ],
)
def test_what_cannot_spill_fails(reader, query):
    with pytest.raises(ms.QueryError, match="Out of Memory"):
        reader.sql(query)
