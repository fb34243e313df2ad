"""Export and import."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta

import pyarrow.parquet
import pytest

import mqttstash as ms
from support import pairs

AWKWARD = [
    "",
    "=1+1",
    "-3.5",
    "'",
    "''=",
    " +x",
    "@a",
    'a,"b"\r\n',
    "\t",
    "ü🌡",
    "\u2028",
    "\ufeff",
    "\x1b[2J",
    "\0",
    "9A==",
    "null",
    "topic",
    "\\",
]
NOON = datetime(2026, 12, 31, 12, tzinfo=UTC)


def random_message(chance):
    def text():
        return "".join(chance.choices(AWKWARD, k=chance.randint(1, 3)))

    def data():
        return chance.choice([text().encode(), chance.randbytes(chance.randrange(20))])

    optional = {
        "client_id": text(), "username": text(), "source_ip": "::1", "source_port": chance.randrange(65536),
        "content_type": text(), "response_topic": text(), "correlation_data": data(),
        "message_expiry": chance.choice([0, 2**32 - 1]), "payload_is_utf8": chance.random() < 0.5,
        "user_properties": [(text(), text()) for _ in range(chance.randint(1, 3))],
    }  # fmt: skip
    return {name: value for name, value in optional.items() if chance.random() < 0.5} | {
        "time": NOON - timedelta(microseconds=chance.randrange(3 * 10**15)),
        "topic": text().replace("+", "").replace("\0", "") or "/", "payload": data(), "qos": chance.randrange(3),
        "retain": chance.random() < 0.5, "dup": chance.random() < 0.5, "connection": text() or "c",
        "delivery": chance.choice(["live", "retained", "backlog"]),
        "direction": chance.choice(["received", "published"]), "verdict": chance.choice(["accept", "deny"]),
    }  # fmt: skip


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("count", [0, 3000])
def test_arbitrary_messages_round_trip(store, stash, tmp_path, format, count):
    chance, file = random.Random(7), tmp_path / f"out.{format}"
    sent = [random_message(chance) for _ in range(count)]
    stash.append(sent)
    assert stash.export(file) == store.stash("copy").import_file(file).messages == count
    for original, copy in zip(sent, store["copy"].read(), strict=True):
        # CSV cannot tell empty text from none.
        expected = {name: value for name, value in original.items() if value != "" or format != "csv"}
        assert {
            name: value for name, value in copy.items() if value is not None and name not in ("stash", "seq")
        } == expected


def test_exports_suit_their_readers(stash, tmp_path):
    stash.append([("a", "=1+1"), ("-x", "-3.5"), ("a", '{"ts": "@ü"}')])
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        stash.export(tmp_path / name, unpack=True)
        assert stash.store.stash(name).import_file(tmp_path / name).messages == 3
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert ([row["payload"] for row in rows[:2]], rows[1]["topic"], rows[2]["ts"]) == (
        ["'=1+1", "-3.5"],
        "'-x",
        "'@ü",
    )
    assert json.loads((tmp_path / "out.jsonl").read_bytes().splitlines()[2])["payload"] == '{"ts": "@ü"}'
    assert (
        pyarrow.parquet.read_metadata(tmp_path / "out.parquet").row_group(0).column(4).compression == "ZSTD"
    )


def test_a_failed_export_leaves_the_old_file(file_store, path, tmp_path):
    stash, target = file_store.stash("all"), tmp_path / "out" / "old.csv"
    stash.append("a", json.dumps(dict.fromkeys(range(3000), 1)))
    target.parent.mkdir()
    target.write_text("old")
    with pytest.raises(ms.InvalidInput):
        stash.export(target, unpack=True)
    assert (target.read_text(), list(target.parent.iterdir())) == ("old", [target])
    with pytest.raises(ms.InvalidInput, match="the store itself"):
        stash.export(path, format="csv")
    with pytest.raises(ms.InvalidInput, match="the store itself"):
        stash.read().export(path, format="csv")


MOSQUITTO_SAMPLE = [
    ("r/kept", b"on"), ("a/json", b'{"t": 21.50, "big":12345678901234567890}'), ("a/with space", b"hello world"),
    ("a/empty", b""), ("a/multi", b"l1\nl2"), ("a/bin", b"\x08\xff\x00A"), ("a/ip", b"192.168.1.5"), ("a/v5", b"1"),
]  # fmt: skip


def test_the_hex_sample(stash, sample):
    assert stash.import_file(sample("mosquitto-sub-hex.txt")).format == "mosquitto-hex"
    first = stash.read()[0]
    assert (pairs(stash.read()), first.qos, first.retain) == (MOSQUITTO_SAMPLE, 1, True)
    assert first.time == datetime(2026, 12, 31, 6, 5, 0, 983790, UTC)


def test_the_json_sample(stash, sample):
    with pytest.raises(ms.InvalidInput, match=r"line 6: .*cut short.*2 of 4"):
        stash.import_file(sample("mosquitto-sub-json.txt"))
    assert stash.import_file(sample("mosquitto-sub-json.txt"), on_truncated="skip").truncated == [6]
    first, *_, last = rows = stash.read()
    assert (pairs(rows), first.time) == (
        MOSQUITTO_SAMPLE[:5] + MOSQUITTO_SAMPLE[6:],
        datetime(2026, 12, 31, 6, 5, 0, 979935, UTC),
    )
    assert list(last.values())[16:] == ["text/plain", "r/t", b"abc", 60, True, [("k", "v1"), ("k", "v2")]]


def test_the_verbose_sample(stash, sample):
    with pytest.raises(ms.InvalidInput, match=r"line 3: .*unclear"):
        stash.import_file(sample("mosquitto-sub-verbose.txt"))
    stash.import_file(sample("mosquitto-sub-verbose.txt"), topics=["+/+", "a/with space"])
    assert pairs(stash.read()) == MOSQUITTO_SAMPLE


def test_the_recorder_sample(stash, sample):
    with pytest.raises(ms.InvalidInput, match="payload_encoding"):
        stash.import_file(sample("mqtt-recorder-base64.csv"))
    assert (
        stash.import_file(sample("mqtt-recorder-base64.csv"), payload_encoding="base64").messages
        == len(stash)
        == 175
    )
    assert (stash.read()[1].payload, stash.read()[1].time) == (
        b"\xf4",
        datetime(2025, 6, 17, 8, 2, 52, 3673, UTC),
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("time,topic,payload\n2026-12-31T12:00:00Z,a/b,21.5\n", {}),
        ("\ufeffExport of line 1\r\n\r\nTopic;Payload;Time Stamp;\r\n;;;\r\na/b;21.5;31.12.2026 13:00;\r\n", {"tz": "Europe/Berlin"}),
        ("sep=\t\nTOPIC\tPAYLOAD\tts\nTOPIC\tPAYLOAD\tts\na/b\t21.5\t1798718400000", {}),
        ("date, time, topic, payload\n2026-12-31, 12:00:00, a/b, 21.5\n", {"tz": "UTC"}),
        ("Zeit|Thema|Wert\n31/12/2026 12:00|a/b|32312e35\n", {"columns": {"time": "Zeit", "topic": "Thema", "payload": "Wert"}, "time_format": "%d/%m/%Y %H:%M", "tz": UTC, "payload_encoding": "hex"}),
        ("a/b,21.5,0,False,1798718400.0,0.0\n", {}),
        ('\n{"Topic": "a/b", "payload": 21.5, "timestamp": 1798718400}\r\n\r\n', {}),
        ('{"tst":1798718400,"topic":"a/b","qos":0,"retain":0,"payloadlen":4,"payload":"21.5"}', {}),
        ('{"tst":"2026-12-31T13:00:00.000000+0100","topic":"a/b","retain":false,"payloadlen":4,"payload":"21.5"}', {}),
        ("2026-12-31T13:00:00+0100 a/b 21.5\r\n", {}),
    ],
)  # fmt: skip
def test_each_spelling_gives_the_same_message(imported, content, options):
    assert [(row.time, row.topic, row.text) for row in imported(content, **options)] == [
        (NOON, "a/b", "21.5")
    ]


def test_newer_user_properties_and_a_binary_payload_from_mosquitto(imported):
    [row] = imported(
        b'{"topic":"a","payloadlen":3,"properties":{"user-properties":[{"k":"1"},{"k":"2"}]},"payload":"\\b\xff\xc3"}'
    )
    assert (row.payload, row.user_properties) == (b"\b\xff\xc3", [("k", "1"), ("k", "2")])


def test_a_long_field_of_many_lines(imported):
    payload = 'a "line",\n' * 20_000
    assert imported('topic,payload\na,"' + payload.replace('"', '""') + '"\nb,\n')["payload"] == [
        payload.encode(),
        b"",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('title\ntopic,payload\na,"two\nlines"\n\nb,1,2\n', "line 6: it has 3 fields"),
        ("topic,payload\r\na,1\r\n\r\nb\r\n", "line 4: it has 1 fields"),
        ('topic,payload\na,1\nb,"open\nc,3\n', "line 3: a quote is left open"),
        ("topic,payload,qos\na,1,0\nb,2,3\n", "line 3: qos"),
        ("topic,payload\na,1\na/#,2\n", "line 3: invalid topic"),
        (b"topic,payload\na,1\nb,\xfc\n", "line 3: it is not UTF-8"),
        ("topic,payload\na,1\n".encode("utf-16"), "UTF-16"),
        ("topic,payload\na,9A==\n", "'9A==' could be text or base64"),
        ("topic,payload,time\na,1,03/04/2026 12:00\n", "line 2: .*ambiguous"),
        ("topic,payload,time\na,1,2026-04-03 12:00\n", "line 2: .*no zone"),
        ("topic,payload,time\na,1,46387.5\n", "line 2: the unit"),
        ("topic,payload,time\na,1,1798718400\nb,1,\n", "line 3: some messages have a time"),
        ("topic,payload,Zeit\na,1,31.12.2026 12:00\n", "'Zeit' looks like the time"),
        ("topic,PAYLOAD,Payload\na,1,2\n", "both"),
        ("topic,payload,payload\na,1,2\n", "two columns are named 'payload'"),
        ('{"topic": "a", "payload": 1, "topic": "b"}', "two columns are named 'topic'"),
        ('{"recorder": "hall"}\n', "line 1: it has no topic"),
        ('{"t": "a", "m": 1}\n{"t": "a", "m": 2}\n', "line 1: it has no topic"),
        ('{"topic": "a"}\n{"topic": "a", "payload": 1}', "line 1: it has no payload"),
        ('load": 1}\n{"topic": "a", "payload": 1}', "line 1: it is not one JSON object"),
        ('{"topic": "a", "payload": 1}\n{"recorder": "hall"}', "line 2: it has no topic"),
        ("topic,value\na,1\n", "no columns named topic and payload"),
        ('{"topic": "a", "payload": ""}\n{"topic": "a", "pay', "line 2: it is not one JSON object"),
        ('[{"topic": "a", "payload": ""},\n{"topic": "b"}]', "line 2: message 2: it has no payload"),
        ('[{"topic": "a", "payload": ""},\n{"topic": "b", "pay', "EOF.*line 2"),
        ("[{}, 1]", "no topic"),
        ('[{"topic": "a", "payload": ""}, ' + "[" * 100_000, "recursion limit"),
        ("a/b,1,0.0,False,1798718400.0,0\nTotal,,0,,1798718400.0,0\n", "line 2: it has no retain flag"),
        (" \n", "the file is empty"),
        (bytes.fromhex("d4c3b2a102000400") + bytes(16), "packet capture"),
        (bytes.fromhex("0a0d0d0a1c0000004d3c2b1a"), "packet capture"),
        ("a/b,1,0,Fals,1798718400.0,0\na/b,1,0,False,1798718400.0,0\n", "line 1: retain"),
        ("1798718400 0 0 31 a\r1798718401 0 0 32 b\r", "carriage return"),
        (b"PAR1 and nothing else", "Parquet"),
    ],
)
def test_an_import_is_all_or_nothing_and_names_the_cause(imported, stash, content, cause):
    with pytest.raises(ms.Error, match=cause):
        imported(content)
    assert (len(stash), stash.last_seq) == (0, 0)
