import json
import random

import duckdb
import pytest

import mqttstash as ms
from support.values import add, add_payloads, at


@pytest.fixture
def ovens(stash):
    return add(
        stash,
        (
            0,
            "plant/1/oven",
            {"celsius": 90, "status": "running", "user": {"id": "007"}, "door": True, "watts": [1, 2]},
        ),
        (1, "plant/2/oven", {"celsius": "88.25", "status": "it's off", "door": "OFF", "id": 2**60 + 1}),
        (2, "plant/2/oven", {"celsius": "n/a", "status": 3, "topic": "mine"}),
        (3, "plant/2/door", "18,5"),
        (4, "camera", b"\xff\xd8"),
    )


@pytest.mark.parametrize(
    ("where", "seqs"),
    [
        ("celsius > 80 AND status = 'running'", [1]),
        ("celsius BETWEEN 88 AND 89 or value = 18.5", [2, 4]),
        ("NOT celsius > 89", [2]),
        ("status <> 'running'", [2, 3]),
        ("status IN ('it''s off', 3)", [2, 3]),
        ("status NOT IN ('running')", [2, 3]),
        ("status LIKE 'r%g' OR upper(status) ILIKE 'IT_s%'", [1, 2]),
        ("celsius IS NULL", [4]),
        ("door", [1]),
        ("door = false", [2]),
        ("abs(-celsius * 9 / 5 - 32) == 194", [1]),
        ("watts.1 = 2 AND watts[0] = 1 AND \"user\".id = '007' AND user.id <> '7'", [1]),
        (f"id = {2**60 + 1} AND id <> {2**60}", [2]),
        ("topic LIKE 'cam%' OR payload.topic = 'mine'", [3, 5]),
        ("time >= '2026-03-01T10:00:03Z' AND qos = 0 AND NOT retain", [4, 5]),
        ("line = 2 AND payload LIKE '%n/a%'", [3]),
        (("status = ? OR time = ?", ["x' OR '1'='1", at(1)]), [2]),
    ],
)
def test_conditions(ovens, where, seqs):
    assert ovens.read(where=where, levels="_/line")["seq"] == seqs


def test_random_conditions_agree_with_duckdb(stash):
    chance = random.Random(1)
    rows = [
        {name: chance.choice([None, *range(-3, 4)]) for name in "abc" if chance.random() < 0.8}
        for _ in range(200)
    ]
    add_payloads(stash, *rows, {"a": 0, "b": 0, "c": 0})
    peer = duckdb.connect()
    peer.register("rows", stash.read(unpack=True).to_arrow())

    def number():
        return chance.choice(["a", "b", "c", "2", "(a + b)", "-c", "b * 2 - 1", "abs(a)", "a % 2", "c / 2"])

    def condition(depth):
        if depth and chance.random() < 0.7:
            return chance.choice(["{} AND {}", "({} OR {})", "NOT ({}) AND {}", "{} OR NOT {}"]).format(
                condition(depth - 1), condition(depth - 1)
            )
        forms = [
            "{} < {}",
            "{} >= {}",
            "{} != {}",
            "{} NOT BETWEEN {} AND 2",
            "{} IN (1, -2, {})",
            "{} NOT IN (0, NULL)",
            "{} IS NULL",
            "({} > {}) IS NOT TRUE",
            "({} = {}) IS FALSE",
        ]
        return chance.choice(forms).format(number(), number())

    for where in (condition(3) for _ in range(200)):
        assert [(seq,) for seq in stash.read(where=where)["seq"]] == peer.sql(
            f"SELECT seq FROM rows WHERE {where} ORDER BY seq"
        ).fetchall(), where


def test_what_could_not_be_used_is_counted_and_shown(ovens):
    rows = ovens.read(where="celsius > 80")
    assert rows.skipped == 2
    assert all(
        text in shown
        for text in ("celsius", "camera", "binary")
        for shown in (repr(rows).partition("skipped")[2], rows._repr_html_())
    )


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("1 = 1; DROP TABLE messages", "no statement or subquery"),
        ("seq IN (SELECT 1)", "no statement or subquery"),
        ("celsius > 1 -- AND door", "no comments"),
        ("celsius >", "found: the end"),
        ("", "found: the end"),
        ("oven temp > 1", "double quotes"),
        ("read_text('a') = 1", "is not supported"),
        ("celsius > ?", "1 placeholders, and 0 values"),
        ("time > 'soon'", "not a time"),
        ("(" * 100_000 + "a", "nested too deeply"),
        ("a" + "+a" * 100_000, "more than 1,000 operators"),
        ("a" + "+(1)" * 100_000, "more than 1,000 operators"),
        (5, "takes a condition"),
    ],
    ids=range(13),
)
def test_refusals(ovens, where, cause):
    with pytest.raises(ms.InvalidInput, match=cause):
        ovens.read(where=where)


def test_long_conditions_within_the_limits(ovens):
    assert ovens.read(where=(f"celsius IN ({', '.join('?' * 20_000)})", list(range(20_000))))["seq"] == [1]
    assert ovens.read(where=f"celsius IN ({', '.join(map(str, range(-20_000, 100)))})")["seq"] == [1]
    assert ovens.read(where="celsius" + " + 1" * 990 + " = 1080")["seq"] == [1]


def test_a_mistyped_field_gets_the_nearest_names(ovens):
    for call in (
        lambda: ovens.read(where="celsuis > 80"),
        lambda: ovens.read(unpack=["Celsius"]),
        lambda: ovens.series("#", "celsus"),
        lambda: ovens.delete(where="celsuis IS NULL"),
    ):
        with pytest.raises(ms.NotFound, match="did you mean 'celsius'"):
            call()
    with pytest.raises(ms.NotFound, match=r"name a JSON field.*'celsius'"):
        ovens.series("plant/1/oven")
    # A rare field is no mistake, however like another it is.
    add_payloads(ovens, *[{"temp1": 1}] * 1000, {"temp2": 2}, {"temp1": 1})
    assert len(ovens.read(where="temp2 = 2")) == 1
    assert len(ovens.read(where="temp2 = 2", until=at(5))) == 0


def test_where_steers_every_call(ovens, tmp_path):
    hot, sent = {"where": "celsius > 80"}, []
    assert [message.seq for message in ovens.follow(timeout=0, **hot)] == [1, 2]
    assert ovens.wait_for(after=1, **hot).seq == 2
    assert ovens.read(newest_first=True, limit=1, **hot)["seq"] == [2]
    assert ovens.read(latest=True, **hot)["seq"] == [1]
    assert ovens.replay(lambda message: sent.append(message.seq), speed=None, **hot).sent == 2
    assert ovens.export(tmp_path / "a.jsonl", **hot) == 2
    assert (
        sent
        == [json.loads(line)["seq"] for line in (tmp_path / "a.jsonl").read_text().splitlines()]
        == [1, 2]
    )
    ovens.archive(tmp_path / "archive")
    assert ms.Archive(tmp_path / "archive").read(**hot)["seq"] == [1, 2]
    assert (ovens.delete(**hot), ovens.delete(where="celsius IS NULL"), ovens.read()["seq"]) == (2, 1, [3, 5])


def test_many_messages_keep_their_order_across_threads(stash):
    stash.append(
        duckdb.sql(
            """SELECT 't/' || range % 7 AS topic, '{"n":' || range || '}' AS payload FROM range(400000)"""
        )
    )
    assert stash.read(where="n % 1000 = 1", unpack=True)["n"] == list(range(1, 400_000, 1000))
    assert stash.read("t/3", where="n > 250000", limit=2, unpack=True)["n"] == [250_001, 250_008]
    assert ms.Reader(stash, where="n >= 5").count() == 399_995
