"""The narrow tables and the totals by topic must not show in any result."""

import random
from datetime import UTC, datetime

import duckdb
import pyarrow
import pytest

import mqttstash as ms
from support import PROPERTIES

WIDENING = [
    {},
    {"delivery": "backlog"},
    {"direction": "published"},
    {"verdict": "deny"},
    {"client_id": "plc", "source_port": 1},
    {"content_type": "text/plain"},
    {"user_properties": PROPERTIES["user_properties"]},
    {"payload": bytes(300_000)},
]


def tables(store):
    return store.sql(
        "SELECT column_count AS n FROM duckdb_tables() WHERE table_name LIKE '\\_messages%' ESCAPE '\\' ORDER BY 1"
    )["n"]


def test_rows_keep_their_order_and_values_across_tables(path):
    plain = [{"topic": f"t/{number % 7}", "payload": b"%d" % number} for number in range(3000)]
    with ms.Store(path) as store:
        stash = store.stash("all")
        for fields in WIDENING:
            stash.append([plain[0] | fields, *plain])
        assert (tables(store)[0], len(tables(store))) == (9, len(WIDENING))
        rows = stash.read()
        assert rows["seq"] == list(range(1, 3001 * len(WIDENING) + 1))
        for row, fields in zip(rows[::3001], WIDENING, strict=True):
            assert dict(row) == dict(rows[0]) | {"seq": row.seq, "time": row.time} | fields
        streamed = pyarrow.concat_tables(batch.to_arrow() for batch in ms.Reader(stash).batches())
        backward = pyarrow.concat_tables(
            batch.to_arrow() for batch in ms.Reader(stash, newest_first=True).batches()
        )
        assert streamed == rows.to_arrow()
        assert backward == stash.read(newest_first=True).to_arrow() == rows[::-1].to_arrow()
        assert stash.read(after=3000, limit=3)["seq"] == [3001, 3002, 3003]
    with duckdb.connect(path) as database:
        database.execute("SET TimeZone = 'UTC'")
        assert database.sql("FROM messages").to_arrow_table() == rows.to_arrow()


def test_a_deletion_that_spans_tables_takes_what_a_read_gives_and_frees_them(path):
    with ms.Store(path) as store:
        stash = store.stash("all")
        for fields in WIDENING[:4]:
            stash.append([{"topic": "a", "payload": ""} | fields] * 2)
        assert (stash.delete(limit=3), stash.read()["seq"]) == (3, [4, 5, 6, 7, 8])
    with ms.Store(path) as store:
        assert (len(tables(store)), store["all"].read()["seq"]) == (3, [4, 5, 6, 7, 8])


@pytest.mark.parametrize("seed", [1, 2])
def test_topics_and_latest_agree_with_a_scan(store, seed):
    chance, stash = random.Random(seed), store.stash("all")

    def append(count):
        # Some topics fall silent, so that their last message lies in an old block.
        first = stash.last_seq
        stash.append(duckdb.sql(f"""SELECT 't/' || (hash(range) % 20 + range // 300000) AS topic, repeat('x', range % 5) AS payload,
            if(range % 3 = 0, 'deny', 'accept') AS verdict, 'c' || range % 2 AS connection,
            to_timestamp(1.8e9 + hash(range) % 1000) AS time FROM range({first}, {first + count})"""))  # fmt: skip

    def check():
        after = chance.randrange(stash.last_seq)
        for selection, where in [
            ({"verdict": "any"}, "true"),
            (
                {"topic": "t/+", "verdict": "accept", "connection": "c1"},
                "verdict = 'accept' AND connection = 'c1'",
            ),
            ({"verdict": "any", "after": after}, f"seq > {after}"),
            (
                {"verdict": "any", "since": datetime.fromtimestamp(1.8e9 + 990, UTC)},
                "epoch(time) >= 1.8e9 + 990",
            ),
        ]:
            scanned = store.sql(f"""SELECT topic, count(*), sum(octet_length(payload))::BIGINT, min(time), max(time),
                arg_max(payload, (time, seq)), arg_max(seq, (time, seq)) AS last
                FROM messages WHERE {where} GROUP BY topic ORDER BY topic""")  # fmt: skip
            assert [list(row.values())[:6] for row in stash.topics(**selection)] == [
                list(row.values())[:-1] for row in scanned
            ]
            assert stash.read(latest=True, **selection)["seq"] == sorted(scanned["last"])

    steps = [
        lambda: append(chance.randrange(40_000)),
        lambda: append(100_000),
        lambda: store.stash("all", max_messages=len(stash) - chance.randrange(100_000)),
        lambda: stash.delete("t/5", limit=chance.randrange(1, 1000)),
    ]
    append(2_300_000)
    assert len(store.sql("SELECT DISTINCT block_after FROM _topic_totals")) == 2
    for step in [*chance.sample(steps, len(steps)), *steps[:2]]:
        check()
        step()
    check()


def test_totals_are_not_kept_where_topics_never_repeat(store, stash):
    stash.append(duckdb.sql("SELECT 't/' || range AS topic, '' AS payload FROM range(600000)"))
    assert (len(store.sql("FROM _topic_totals")), len(stash.topics())) == (0, 600_000)


def test_the_newest_few_are_found_near_the_end_or_not(stash):
    stash.append([("rare", "")] * 2)
    stash.append(duckdb.sql("SELECT 'a' AS topic, '' AS payload, 'backlog' AS delivery FROM range(60000)"))
    stash.append("rare", "")
    newest = [stash.read(topic, newest_first=True, limit=2)["seq"] for topic in ("a", "rare")]
    assert newest == [[60_002, 60_001], [60_003, 2]]


def test_a_long_list_of_topics(stash):
    stash.append([(f"t/{number}", "") for number in range(5000)] + [("$a/b", ""), ("a/b", ""), ("c", "")])
    wanted = [f"t/{number}" for number in range(0, 5000, 2)]
    assert stash.read([*wanted, "+/b", "c/#"])["topic"] == [*wanted, "a/b", "c"]
    assert stash.read([*wanted[1:], "t/1"])["topic"] == ["t/1", *wanted[1:]]


def test_large_payloads_come_in_small_batches(stash):
    stash.append(pyarrow.table({"topic": ["a", "b"] * 20, "payload": [bytes(5_000_000), b"small"] * 20}))
    for newest_first in (False, True):
        batches = list(ms.Reader(stash, newest_first=newest_first).batches())
        assert max(sum(map(len, batch["payload"])) for batch in batches) < 25e6
        assert [seq for batch in batches for seq in batch["seq"]] == sorted(
            range(1, 41), reverse=newest_first
        )
    assert stash.topics()["bytes"] == [100_000_000, 100]
