"""Users' own SQL: what it may do, and how it reads payloads."""

import cbor2
import duckdb
import pytest

import mqttstash as ms
from support.service import Service
from support.values import table

ROWS = [("a", '{"t": 1, "l": [{"x": 5}]}'), ("b's", '{"t": 2}'), ("a", '{"t": 3}'), ("a", "on")]


@pytest.fixture
def plant(store):
    store.stash("all").append(ROWS)
    return store


def test_no_query_from_another_process_changes_the_recorder(spawn, tmp_path):
    service = Service(spawn, tmp_path).start('[broker]\nport = 0\nrules = [{ topic = "#", stash = "all" }]')
    logging = f"enable_logging(storage='file', storage_path='{tmp_path}/log')"
    refused = [
        f"FROM {logging}",
        f"FROM system.main.\"ENABLE_LOGGING\"(storage='file', storage_path='{tmp_path}/log')",
        f"SELECT (SELECT 1 FROM {logging})",
        f"WITH a AS (FROM {logging}) FROM a UNION ALL FROM a",
        f"FROM query($$FROM {logging}$$)",
        f"FROM json_execute_serialized_sql(json_serialize_sql($$FROM {logging}$$))",
        f"SELECT json_serialize_plan($$FROM {logging}$$)",
        f"SUMMARIZE FROM {logging}",
        f"EXPLAIN ANALYZE FROM {logging}",
        f"PIVOT (FROM {logging}) ON Success",
        f"PIVOT messages ON topic IN (FROM {logging})",
        f"CALL {logging}",
        "FROM force_checkpoint()",
        "FROM checkpoint()",
        "FROM enable_profiling()",
        "FROM truncate_duckdb_logs()",
        "PRAGMA enable_profiling",
        "SET threads = 1",
        "SELECT write_log('a')",
        "SELECT topic.write_log() FROM messages",
        "SELECT setseed(0.5)",
        "WITH gone AS (DELETE FROM notes RETURNING *) FROM gone",
        "EXPLAIN (ANALYZE) DELETE FROM notes",
        "PIVOT messages ON topic; DELETE FROM notes",
        "CREATE TABLE wide AS PIVOT messages ON topic",
    ]
    with ms.Store(service.store, read_only=True) as store:
        for query in refused:
            with pytest.raises(ms.QueryError, match=r"only reads|needs a SELECT"):
                store.sql(query)
        with ms.Client(f"mqtt://127.0.0.1:{service.port}") as client:
            client.publish("a", "still here", qos=1)
        assert store.sql("FROM messages")["payload"] == [b"still here"]
    assert service.status()["healthy"]
    assert not (tmp_path / "log").exists()


def test_each_function_with_side_effects_is_refused_or_known_to_be_harmless(store):
    harmless = {"currval", "error", "gen_random_uuid", "random", "stats", "vector_type"}
    found = store.sql("SELECT DISTINCT function_name AS name FROM duckdb_functions() WHERE has_side_effects")
    others = [name for name in found["name"] if not name.startswith(("current_", "uuid"))]
    assert "write_log" in others
    for name in set(others) - harmless:
        with pytest.raises(ms.QueryError, match="only reads"):
            store.sql(f"SELECT {name}()")


def test_views_and_macros_in_the_file_are_held_to_the_same(path):
    with ms.Store(path) as store:
        store.stash("all").append(ROWS)
    with duckdb.connect(path) as plain:
        plain.execute("""
            CREATE VIEW "as flush" AS FROM force_checkpoint();
            CREATE MACRO flushed() AS (SELECT count(*) FROM "as flush");
            CREATE MACRO flushing() AS TABLE SELECT flushed();
            CREATE VIEW blank AS SELECT payload->>'t' FROM messages;
            CREATE MACRO t(p) AS p->>'t';
            CREATE VIEW a (n) AS SELECT seq FROM messages WHERE topic = 'a';
            CREATE MACRO above(least) AS TABLE FROM a WHERE n > least;
        """)
    with ms.Store(path) as store:
        for query in (
            'FROM "AS FLUSH"',
            "SELECT flushed()",
            "FROM flushing()",
            "FROM query_table('as flush')",
        ):
            with pytest.raises(ms.QueryError, match="only reads"):
                store.sql(query)
        for query in ("FROM blank", "SELECT t(payload) FROM messages"):
            with pytest.raises(ms.QueryError, match=r"(decode|mqtt_json)\(payload\)"):
                store.sql(query)
        assert store.sql("FROM above(1)")["n"] == [3, 4]
        assert store.sql("SELECT t(mqtt_json(payload)) AS t FROM messages")["t"] == ["1", "2", "3", None]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT arg_max(payload, seq)->>'t' FROM messages WHERE seq < 4",
        "SELECT last(payload ORDER BY seq)->'t' FROM messages WHERE seq < 4 GROUP BY ALL",
        "SELECT lag(payload) OVER (ORDER BY seq)->>'t' FROM messages ORDER BY seq DESC LIMIT 1",
        "SELECT mqtt_value(max_by(payload, seq), 't') FROM messages WHERE seq < 4",
        "SELECT payload.json_extract_string('t') FROM messages WHERE seq = 3",
        "SELECT m.payload.json_extract_string('t') FROM messages m WHERE seq = 3",
        "SELECT json_object('p', payload)->'p'->>'t' FROM messages WHERE seq = 3",
        "SELECT json_group_array(payload)->2->>'t' FROM messages",
        "SELECT value FROM messages, json_each(payload) WHERE seq = 3",
        "SELECT payload->>'t' FROM messages GROUP BY payload->>'t' HAVING min(seq) = 3",
    ],
)
def test_a_payload_is_decoded_wherever_its_message_is_at_hand(store, query):
    stash = store.stash("all", decode={"#": "msgpack"})
    stash.append([("a", b"\x81\xa1t" + bytes([number])) for number in (1, 2, 3)] + [("a", b"\xc1")])
    assert table(store.sql(query)) == [("3",)]


def test_the_newest_payload_stays_the_newest_if_it_does_not_decode(store):
    store.stash("all", decode={"#": "cbor"}).append([("a", cbor2.dumps({"t": 1})), ("a", b"\xff")])
    assert table(store.sql("SELECT arg_max(payload, seq)->>'t' FROM messages")) == [(None,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT p->>'t' FROM (SELECT payload AS p FROM messages WHERE seq = 3)",
        "SELECT p::JSON->>'t' FROM (SELECT payload FROM messages WHERE seq = 3) AS m (p)",
        "SELECT mqtt_value(p, 't') FROM (SELECT payload AS p FROM messages WHERE seq = 3)",
        "WITH m AS (SELECT payload FROM messages WHERE seq = 3) SELECT json_extract(payload, 't') FROM m",
        "SELECT (SELECT payload FROM messages WHERE seq = 3)->>'t'",
        "SELECT coalesce(payload, ''::BLOB)->>'t' FROM messages WHERE seq = 3",
        "SELECT to_json(max(payload))->>'t' FROM messages WHERE seq = 3",
        "SELECT list_transform(list(payload), lambda p: p->>'t')[1] FROM messages WHERE seq = 3",
        "SELECT unnest(list(payload))->>'t' FROM messages WHERE seq = 3",
    ],
)
def test_a_payload_without_its_message_gives_the_value_or_an_error(plant, query):
    assert table(plant.sql(query)) == [("3",)]
    plant.stash("all", decode={"a": "text"})
    with pytest.raises(ms.QueryError, match="select them in the subquery"):
        plant.sql(query)
    plant.drop_stash("all")
    plant.stash("all").append(
        [{"topic": "a", "payload": cbor2.dumps({"t": 3}), "content_type": "application/cbor"}] * 3
    )
    with pytest.raises(ms.QueryError, match="select them in the subquery"):
        plant.sql(query)


def test_other_blobs_and_texts(plant):
    plant.stash("all", decode={"x": "cbor"})
    query = "SELECT from_base64('eyJ0IjozfQ==')->>'t', ?->>'t', ?->>'t', mqtt_value('{\"t\": 3}', 't')"
    assert table(plant.sql(query, [b'{"t": 3}', '{"t": 3}'])) == [("3",) * 4]
    with pytest.raises(ms.QueryError, match=r"BLOB\[\] cannot be read as JSON"):
        plant.sql("SELECT list(payload)->0->>'t' FROM messages")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT payload->>'t', (payload->>'t')::INT * 1e3, 0.30000000000000004e0, 1.5, 'it''s' FROM messages",
        "SELECT payload->>'t' AS t, t || '!' FROM messages ORDER BY payload->>'t' DESC LIMIT 2",
        "SELECT unnest(json_extract(payload, '$.l[*]'))->>'x' FROM messages",
        "SELECT json_object(topic, sum(seq), 'n', {'a': 1}), json_valid(topic) FROM messages GROUP BY topic ORDER BY 1",
        "SELECT s->>'a', s::JSON, to_json(s), json_array(s, NULL, 1) FROM (SELECT {'a': 1} AS s)",
        "SELECT j->>'a' AS a, a || 'x', json_keys(j) FROM (SELECT '{\"a\": ' || range || '}' AS j FROM range(2))",
        "FROM json_each('[1' || ']')",
        "SELECT [x + 1 FOR x IN [seq] IF x > 1] AS l, payload->'t' FROM messages",
        "SELECT * REPLACE (payload->>'t' AS payload) FROM (SELECT seq, payload FROM messages)",
        "SELECT COLUMNS('^payload$')->>'t' FROM messages",
        "SELECT a.seq, b.payload->>'t' FROM messages a ASOF JOIN messages b ON a.seq > b.seq ORDER BY 1",
        "SELECT sum((payload->>'t')::INT) FILTER ((payload->>'t') != '2') OVER w AS s FROM messages WINDOW w AS (ORDER BY seq)",
        "SELECT payload->>'t' FROM messages UNION ALL BY NAME SELECT 1 AS b ORDER BY ALL",
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT to_json(n) FROM r",
        "SELECT to_json(" + " + ".join(["seq"] * 60) + ") AS n FROM messages",
        "PIVOT messages ON topic USING count(*) GROUP BY stash",
        "pivot messages on topic, seq % 2, using min(seq) AS low, max(seq) -- no more\ngroup by stash;",
        "PIVOT messages ON topic IN ('a'), stash -- é\n USING sum(seq) GROUP BY qos",
        "PIVOT messages ON topic IN (SELECT 'b''s' UNION ALL SELECT 'a' ORDER BY 1 DESC) USING sum(seq) GROUP BY qos",
        "PIVOT messages ON topic USING max(payload->>'t'), min(payload->>'t') GROUP BY stash",
        "PIVOT messages ON (payload->>'t') USING count(*) GROUP BY topic ORDER BY topic",
        "PIVOT (SELECT seq, topic, payload FROM messages) ON topic USING first(payload->>'t') ORDER BY seq",
        "PIVOT (FROM messages WHERE false) ON topic USING count(*) GROUP BY stash",
        "WITH s AS (SELECT stash, topic, seq FROM messages), w AS (PIVOT s ON topic USING sum(seq)) PIVOT w ON a",
        "FROM (SELECT topic, seq FROM messages) PIVOT (sum(seq) FOR topic IN ('a')) p JOIN (PIVOT messages ON stash GROUP BY qos) ON true",
        "UNPIVOT (SELECT 'x' AS a, payload->>'t' AS b FROM messages) ON a, b",
        "FROM histogram(messages, topic)",
    ],
)
def test_a_query_means_what_it_does_in_duckdb_on_json_text(plant, query):
    plant["all"].delete(after=3)
    with duckdb.connect() as plain:
        plain.register("rows", plant["all"].read().to_arrow())
        plain.execute("CREATE TABLE messages AS SELECT * REPLACE (decode(payload) AS payload) FROM rows")
        expected = plain.sql(query).to_arrow_table()
    found = plant.sql(query).to_arrow()
    assert found.column_names == expected.column_names
    assert found.to_pylist() == expected.to_pylist()


def test_a_pivot_takes_parameters_and_leaves_no_type_behind(plant):
    query = "PIVOT (FROM messages WHERE seq >= ?) ON topic USING sum(seq + ?) GROUP BY stash"
    assert table(plant.sql(query, [2, 10])) == [("all", 27, 12)]
    assert len(plant.sql("FROM duckdb_types() WHERE type_name LIKE 'mqttstash%'")) == 0


def test_parameters_keep_their_places(plant):
    query = (
        "FROM messages m JOIN (SELECT $low AS low) ON seq > low SELECT payload->>$name WHERE seq < $low + 2"
    )
    assert table(plant.sql(query, [1, "t"])) == [("2",)]
    with pytest.raises(ms.QueryError, match="has 2 parameters, but 1"):
        plant.sql(query, [1])


@pytest.mark.parametrize(
    "query",
    [
        "EXPLAIN SELECT payload->>'t' FROM messages",
        "/* é */ EXPLAIN ANALYZE PIVOT messages ON topic",
        "EXPLAIN (FORMAT json) FROM messages",
        "DESCRIBE messages",
        "SHOW TABLES",
        "SUMMARIZE SELECT payload->>'t' FROM messages",
        "FROM information_schema.columns",
    ],
)
def test_statements_that_describe(plant, query):
    assert len(plant.sql(query)) > 0


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("", "found 0"),
        ("SELECT 1; SELECT 2", "found 2"),
        ("SELECT 'a", "Parser Error"),
        ("PIVOT messages ON", "Parser Error"),
        ("SELECT payload->>'t', nothing_here FROM messages", "SELECT payload->>'t', nothing_here"),
        ("PIVOT messages ON nothing_here", "nothing_here"),
        ("PIVOT (FROM range(200000)) ON range", "more than 100000 columns"),
        ("SELECT " + "1 + " * 900 + "1", "nested too deeply"),
        ("SELECT " + "to_json(lower(" * 30 + "topic" + "))" * 30 + " FROM messages", "too deeply"),
    ],
    ids=range(9),
)
def test_a_wrong_query_names_its_fault(plant, query, cause):
    with pytest.raises(ms.QueryError, match=cause):
        plant.sql(query)
