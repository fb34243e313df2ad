"""Fields: their names and types in `unpack`, and `fields`, `diff`, `silent` and `topics`."""

from datetime import timedelta

import cbor2
import pyarrow
import pytest

import mqttstash as ms
from support.values import add, add_payloads, at, table


@pytest.mark.parametrize(
    ("sent", "kind", "expected", "skipped"),
    [
        ([1, "2", "unavailable", "", [], None], "int64", [1, 2, None, None, None, None], 3),
        ([1, "2.5", "NaN"], "double", [1, 2.5, None], 1),
        (["1", "2"], "string", ["1", "2"], 0),
        ([1, "fault"], "string", ["1", "fault"], 0),
        ([1, "007"], "string", ["1", "007"], 0),
        ([True, 1], "string", ["true", "1"], 0),
        ([2**60 + 1, 0.5], "string", [str(2**60 + 1), "0.5"], 0),
        ([[1, 2.5], [], None], "list<item: double>", [[1, 2.5], [], None], 0),
        ([[[1], [2, 3]]], "list<item: list<item: int64>>", [[[1], [2, 3]]], 0),
        ([[1, "a"], [{"b": 1}]], "string", ['[1,"a"]', '[{"b":1}]'], 0),
    ],
)
def test_the_type_of_a_field_loses_nothing(stash, sent, kind, expected, skipped):
    add_payloads(stash, *({"v": value} for value in sent))
    for rows in (stash.read(unpack=True), stash.read(unpack=["v"]), *ms.Reader(stash, unpack=True).batches()):
        assert (str(pyarrow.table(rows)["v"].type), rows["v"], rows.skipped) == (kind, expected, skipped)


def test_every_name_that_is_shown_works_everywhere(stash):
    add_payloads(
        stash,
        {
            "a.b": 1,
            "a": {"b": 2},
            "time": 3,
            "payload": {"time": 4},
            "T": 5,
            "t": 6,
            'x "y"': 7,
            "select": 8,
            "n": {"pm2.5": 9},
        },
    )
    row, fields = stash.read(unpack=True)[0], stash.fields()
    unpacked = {name: row[name] for name in list(row)[22:]}
    assert sorted(unpacked.values()) == list(range(1, 10))
    assert unpacked == {field.field: field.min for field in fields}
    for name, value in unpacked.items():
        quoted = name.replace('"', '""')
        assert stash.read(unpack=[name], where=f'"{quoted}" = {value}')[name] == [value]
        assert stash.series("#", name)["shed/a"] == [value]
        assert table(stash.store.sql("SELECT mqtt_number(payload, ?) FROM messages", [name])) == [(value,)]


def test_elements_of_arrays(stash):
    add_payloads(
        stash,
        {"site": "x", "watts": [10, 20], "all": [{"id": "a", "v": 1}, {"id": "b", "v": 2}]},
        {"all": []},
        {"all": [{"id": "a", "v": 3}]},
    )
    assert table(stash.read(unpack=["watts.1", "watts[0]", "all[1].v"]))[0][22:] == (20, 10, 2)
    assert [(row.seq, row.site, row.id, row.v) for row in stash.read(each="all")] == [
        (1, "x", "a", 1),
        (1, "x", "b", 2),
        (3, None, "a", 3),
    ]
    assert stash.read(each="watts")["value"] == [10, 20]
    reader = ms.Reader(stash, each="all", where="v > 1")
    assert (reader.run()["v"], reader.count(), stash.read(each="all", limit=1)["v"]) == ([2, 3], 2, [1])


def test_a_cursor_passes_a_message_only_after_its_last_element(stash):
    add_payloads(stash, [1, 2], [3])
    follow = stash.follow(each="value", cursor="c")
    assert [(next(follow).value, stash.cursors["c"]) for _ in range(3)] == [(1, 0), (2, 0), (3, 1)]


def test_following_gives_none_for_a_field_that_a_message_lacks(stash):
    follow = stash.follow(unpack=True)
    for payload, expected in [({"a": 1}, (1, None)), ({"b": 2}, (None, 2))]:
        add_payloads(stash, payload)
        message = next(follow)
        assert (message.a, message["b"]) == expected
    assert dict(message)["a"] is None


def test_too_many_fields_name_their_topic(stash):
    add(stash, (0, "narrow", {"t": 20}), (1, "wide", {f"k{number}": 0 for number in range(2500)}))
    with pytest.raises(ms.InvalidInput, match="the most on 'wide'"):
        stash.read(unpack=True)
    assert stash.read(unpack=["t"])["t"] == [20, None]
    assert len(stash.fields()) == 2501


def test_fields_says_what_there_is_and_what_to_try(stash):
    add(
        stash,
        (0, "a", {"t": 3, "s": "on"}),
        (1, "b", {"t": -1.5}),
        (2, "b", {"t": None}),
        *((3, f"lora/{n}", cbor2.dumps({"rssi": -n})) for n in (1, 2)),
    )
    found = stash.fields()
    assert table(found) == [
        ("s", "text", 1, 1, None, None, "on", None, None),
        ("t", "float", 2, 2, -1.5, 3, "-1.5", None, None),
    ]
    assert (found.skipped, [(topic.topic, topic.suggestion) for topic in found.undecoded]) == (
        2,
        [("lora/1", "cbor"), ("lora/2", "cbor")],
    )
    assert "try decode={'lora/#': 'cbor'}" in repr(found)
    assert stash.fields(decode={"lora/#": "cbor"})["field"] == ["rssi", "s", "t"]


def test_diff(stash):
    add(
        stash,
        (0, "a", {"t": 20, "mode": "run", "old": 1}),
        (0, "same", 1),
        (10, "a", {"t": 20.0, "mode": "stop"}),
        (10, "new", "ON"),
        (11, "same", 2),
    )
    assert table(stash.diff(at(5), at(10))) == [
        ("a", "mode", "run", "stop"),
        ("new", "value", None, "ON"),
    ]
    assert stash.diff(at(5), at(11), "same")["after"] == ["2"]
    with pytest.raises(ms.InvalidInput, match="is later than after"):
        stash.diff(at(5), at(0))


def test_silent_goes_by_each_topics_own_rhythm(stash):
    rows = [(seconds, "fast", 1) for seconds in range(0, 3000, 10)] + [
        (seconds, "hourly", 1) for seconds in range(-36000, 1, 3600)
    ]
    add(stash, *sorted(rows), *((seconds, "alive", 1) for seconds in range(3000, 4000, 10)), (0, "once", 1))
    assert table(stash.silent(at=at(3600))) == [
        ("fast", at(2990), timedelta(seconds=610), timedelta(seconds=10))
    ]
    assert stash.silent(at=at(2995))["topic"] == []
    assert stash.silent(at=at(3600), longer_than="30m")["topic"] == ["hourly", "once"]


def test_topics_have_rate_and_age_and_can_be_sorted_and_folded(stash):
    add(stash, (0, "a/x/1", 1), (1, "a/x/2", 2), (2, "a/x/2", 3), (4, "a/x/2", 4), (3, "a/y", 50))
    found = stash.topics(sort="count")
    assert (found["topic"], found["rate"]) == (["a/x/2", "a/x/1", "a/y"], [pytest.approx(2 / 3), None, None])
    assert found[1].age - found[0].age == timedelta(seconds=4)
    assert stash.topics(sort="age")["topic"] == ["a/x/1", "a/y", "a/x/2"]
    folded = stash.topics(depth=2)
    assert [(row.topic, row.topics, row["count"], row.rate, row.last_payload) for row in folded] == [
        ("a/x/#", 2, 4, 0.75, b"4"),
        ("a/y", 1, 1, None, b"50"),
    ]
    assert [(row.topic, row["count"]) for row in stash.topics(where="value > 2")] == [
        ("a/x/2", 2),
        ("a/y", 1),
    ]


async def test_each_has_an_async_twin(stash):
    add_payloads(stash, 1, 2, 3)
    assert (await stash.fields_async())["field"] == ["value"]
    assert (await stash.series_async("#"))["shed/a"] == [1, 2, 3]
    assert (await stash.diff_async(at(0), at(1)))["after"] == ["2"]
    assert (await stash.silent_async(longer_than="1h"))["topic"] == ["shed/a"]
    with pytest.raises(TypeError, match=r"^series_async\(\) does not take 'sicne'; did you mean 'since'"):
        await stash.series_async(sicne="1h")


@pytest.mark.parametrize(
    "call", ["read", "topics", "fields", "series", "silent", "follow", "wait_for", "plot", "delete"]
)
def test_a_wrong_keyword_names_the_call(stash, call):
    with pytest.raises(ms.InvalidInput, match=rf"^{call}\(\) does not take 'were'; did you mean 'where'"):
        getattr(stash, call)(were="a > 1")
