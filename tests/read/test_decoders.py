"""Each decoder, against other people's encoders."""

import gzip
import json
import pickle
import random
import struct
from datetime import UTC, datetime
from decimal import Decimal

import cbor2
import msgpack
import pytest
from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    struct_pb2,
    wrappers_pb2,
)

import mqttstash as ms
from support.values import add, add_payloads, table

METER = """syntax = "proto3";
package acme;
import "units.proto";
import "google/protobuf/timestamp.proto";
message Reading { sint32 watts = 1; repeated float volts = 2; Unit unit = 3; google.protobuf.Timestamp at = 4; }
"""


def random_value(chance, depth=0):
    scalars = [
        None,
        True,
        chance.randrange(-(2**63), 2**63),
        chance.randrange(-30, 30),
        chance.uniform(-1e9, 1e9),
        'é"\\\n𝄞' * chance.randrange(3),
    ]
    if depth > 3 or chance.random() < 0.5:
        return chance.choice(scalars)
    items = [random_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return items if chance.random() < 0.5 else {f"k{place}": item for place, item in enumerate(items)}


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("name", "encode"),
    [("json", lambda value: json.dumps(value).encode()), ("cbor", cbor2.dumps), ("msgpack", msgpack.packb)],
)
def test_what_was_encoded_is_decoded(store, name, encode, packed):
    chance = random.Random(1)
    sent = [random_value(chance) for _ in range(300)]
    stash = add_payloads(store.stash("a", decode={"#": name}), *(packed(encode(value)) for value in sent))
    assert [message.decoded() for message in stash.read()] == sent


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (
            b'{"a":nan,"b":NaN,"c":-inf,"d":Infinity,"e":"nan","f":1}',
            {"a": None, "b": None, "c": None, "d": None, "e": "nan", "f": 1},
        ),
        (b'\xef\xbb\xbf{"a":1}', {"a": 1}),
        (b'{"a":1}\0\0junk', {"a": 1}),
        (b'{"unit":"\xb0C","a":1}', {"unit": "\ufffdC", "a": 1}),
        (b'{"path":"C:\\data\n","half":"\\ud800","a":1}', {"path": "C:\\data\n", "half": "\ufffd", "a": 1}),
        (b'{"a":1,"a":2}', {"a": 2}),
        (b'{"a":18446744073709551615,"b":1e999}', {"a": 2**64 - 1, "b": None}),
        (b"4.25\0\0", 4.25),
        (b" -7\r\n", -7),
        (b"nan", None),
        (b"007", "007"),
        (b"[warn] hot", "[warn] hot"),
        (b"", None),
    ],
)
def test_one_flaw_costs_no_other_field_and_every_feature_agrees(stash, payload, expected):
    add_payloads(stash, payload)
    assert stash.read()[0].decoded() == expected
    for name, value in (expected if isinstance(expected, dict) else {"value": expected}).items():
        if isinstance(value, int | float) and value < 2**53:
            assert (
                stash.read(unpack=True)[name]
                == stash.read(unpack=[name])[name]
                == stash.series(None, name)["shed/a"]
                == [value]
            )
            assert len(stash.read(where=(f"{name} = ?", [value]))) == 1
            assert stash.store.sql("SELECT mqtt_number(payload, ?) AS n FROM messages", [name])["n"] == [
                value
            ]
    assert stash.read()[0].payload == payload


def test_times_and_decimals(store):
    moment = datetime(2026, 3, 1, 10, 0, 0, 250000, UTC)
    stash = store.stash("a", decode={"c": "cbor", "m": "msgpack"})
    add(
        stash,
        (0, "c", cbor2.dumps({"at": moment, "n": Decimal("1.25"), 7: b"\xff"})),
        (1, "c", cbor2.dumps({"at": moment}, datetime_as_timestamp=True)),
        (2, "m", msgpack.packb({"at": moment, "n": 0.1}, datetime=True, use_single_float=True)),
    )
    rows = stash.read(unpack=True)
    assert (rows["at"], rows["n"], rows["7"]) == ([moment] * 3, [1.25, None, 0.1], [b"\xff", None, None])


@pytest.mark.parametrize("order", ["<", ">", "=", "!", "@", ""])
def test_structs_read_as_python_packs_them(store, order):
    values = [-5, True, -300, 200, 1.5, -(2**31), 2**63, 0.25, -2.5e100, b"ab", 65535, 7]
    format, names = f"{order}b?hBx ei Q f d 4s 2H", list("abcdefghijkl")
    stash = add_payloads(
        store.stash("a", decode={"#": ms.Struct(format, names)}), struct.pack(format, *values), b"short"
    )
    assert stash.read()[0].decoded() == dict(zip(names, values, strict=True)) | {"j": "ab"}
    assert stash.read(unpack=True).skipped == 1


@pytest.fixture
def meter(tmp_path):
    """The .proto file, and Google's class for the same message."""
    (tmp_path / "units.proto").write_text('syntax = "proto3"; package acme; enum Unit { W = 0; KW = 1; }')
    (tmp_path / "meter.proto").write_text(METER)
    file = descriptor_pb2.FileDescriptorProto(name="m.proto", package="acme", syntax="proto3")
    file.enum_type.add(name="Unit", value=[{"name": "W", "number": 0}, {"name": "KW", "number": 1}])
    file.message_type.add(name="Stamp", field=[{"name": "seconds", "number": 1, "type": "TYPE_INT64"}])
    fields = [
        {"name": "watts", "number": 1, "type": "TYPE_SINT32"},
        {"name": "volts", "number": 2, "type": "TYPE_FLOAT", "label": "LABEL_REPEATED"},
        {"name": "unit", "number": 3, "type": "TYPE_ENUM", "type_name": ".acme.Unit"},
        {"name": "at", "number": 4, "type": "TYPE_MESSAGE", "type_name": ".acme.Stamp"},
    ]
    file.message_type.add(name="Reading", field=fields)
    (tmp_path / "meter.desc").write_bytes(descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return tmp_path / "meter.proto", message_factory.GetMessageClass(
        pool.FindMessageTypeByName("acme.Reading")
    )


def test_a_protobuf_schema_is_saved_with_the_stash_and_its_archive(path, tmp_path, meter):
    file, reading = meter
    sent = [reading(watts=-40, volts=[230.1, 229], unit="KW", at={"seconds": 60}), reading()]
    with ms.Store(path) as store:
        stash = add_payloads(
            store.stash("a"), *(message.SerializeToString() for message in sent), b"\xff\xff"
        )
        assert stash.read(unpack=["watts"], decode={"#": ms.Protobuf(file.with_suffix(".desc"), "Reading")})[
            "watts"
        ] == [-40, 0, None]
        store.stash("a", decode={"shed/#": ms.Protobuf(file, "acme.Reading")}).archive(tmp_path / "archive")
    file.unlink()
    with ms.Store(path, read_only=True) as store:
        assert store["a"].decoders == {"shed/#": "protobuf"}
        for source in (store["a"], ms.Archive(tmp_path / "archive")):
            rows = source.read(unpack=True)
            assert [(row.watts, row.volts, row.unit, row.at) for row in rows[:2]] == [
                (-40, [230.1, 229], "KW", datetime(1970, 1, 1, 0, 1, tzinfo=UTC)),
                (0, [], "W", None),
            ]
            assert rows.skipped == 1


def test_wrong_decoders_are_named(store, meter, tmp_path):
    (tmp_path / "bad.proto").write_text("message A {\n int32 = ; }")
    for make, cause in [
        (lambda: "cbro", "'cbro' is not a decoder"),
        (lambda: ms.Protobuf(meter[0], "acme.Readings"), "it has .*'acme.Reading'"),
        (lambda: ms.Protobuf(tmp_path / "bad.proto", "A"), "bad.proto:2"),
        (lambda: ms.Protobuf(tmp_path / "none.proto", "A"), "none.proto"),
        (lambda: ms.Struct("<hH", ["a"]), "2 values, and 1 names"),
        (lambda: ms.Struct("<z", ["a"]), "unknown character 'z'"),
        (lambda: ms.Struct("99999999999999999999h", ["a"]), "longer than"),
    ]:
        with pytest.raises(ms.Error, match=cause):
            store.stash("a", decode={"#": make()})
    with pytest.raises(ms.InvalidInput, match="invalid topic filter"):
        store.stash("a", decode={"a/#/b": "cbor"})
    assert "a" not in store


def test_which_decoder_a_message_gets(store):
    stash = store.stash("a", decode={"a/text": "text", "a/#": "cbor"})
    add(stash, (0, "a/text", "12"), (1, "a/1", cbor2.dumps(-18)), (2, "b", cbor2.dumps(-18)))
    stash.append("c", cbor2.dumps(-18), content_type="application/cbor")
    assert [message.decoded() for message in stash.read()] == ["12", -18, 1, -18]
    assert [message.decoded() for message in stash.read(decode={"a/1": "json", "b": "cbor"})] == [
        "12",
        1,
        -18,
        -18,
    ]
    assert store.stash("a", "other settings leave them").decoders == {"a/text": "text", "a/#": "cbor"}
    assert store.stash("a", decode={}).decoders == {}


def test_a_decoded_value_is_told_from_a_failure_where_it_is_shown(store):
    stash = add(store.stash("a", decode={"#": "cbor"}), (0, "good", cbor2.dumps(-18)), (1, "bad", "19"))
    for shown in (
        repr(stash.read()),
        stash.read()._repr_html_(),
        repr(stash.topics()),
        stash.topics()._repr_html_(),
        repr(store.sql("FROM messages")),
    ):
        assert "cbor: -18" in shown
        assert "not cbor: 0x 31 39" in shown
    with pytest.raises(ms.InvalidInput, match="on 'bad' is not CBOR"):
        stash.read()[1].decoded()
    assert pickle.loads(pickle.dumps(stash.read()[0])) == stash.read()[0]


def test_a_payload_past_a_limit_costs_only_itself(store):
    stash = store.stash("a", decode={"c": "cbor", "m": "msgpack"})
    bombs = [
        ("c", b"\x81" * 100_000 + b"\0"),
        ("m", b"\x91" * 100_000 + b"\0"),
        ("c", b"\x9b" + b"\xff" * 8),
        ("m", b"\xdd\xff\xff\xff\xff"),
    ]
    bombs += [("z", gzip.compress(b" " * (65 << 20), 1)), ("j", b"[" + b"0," * 4_100_000 + b"0]")]
    add(
        stash,
        *((0, *bomb) for bomb in bombs),
        (1, "j", '{"deep":' + "[" * 100_000 + "]" * 100_000 + ',"t":1}'),
    )
    rows = stash.read(unpack=True)
    assert (rows["t"], rows.skipped) == ([None] * 6 + [1], 6)
    assert all(
        cause in repr(rows) for cause in ("nested more than 64", "larger than 64 MiB", "4,000,000 values")
    )


def test_sql_decodes(store):
    stash = store.stash("a", decode={"c": "cbor"})
    add(
        stash,
        (0, "j", '{"t": 1.5, "s": {"é": "x"}}'),
        (1, "c", cbor2.dumps({"t": -18})),
        (2, "j", b"\xff"),
        (3, "j", "on"),
    )
    for expression in (
        "payload->>'t'",
        "m.payload ->> '$.t'",
        "json_extract_string(payload, 't')",
        "mqtt_value(payload, 't')",
        "mqtt_json(payload)->>'t'",
        "payload::JSON->>'t'",
    ):
        rows = store.sql(f"SELECT {expression} FROM messages m WHERE stash = ?", ["a"])
        assert table(rows) == [("1.5",), ("-18",), (None,), (None,)], expression
        assert "mqttstash" not in rows.column_names[0]
    assert table(store.sql("SELECT mqtt_value(payload, 's.é'), 'payload->>1' FROM messages LIMIT 1")) == [
        ("x", "payload->>1")
    ]
    assert table(
        store.sql("SELECT topic, sum(mqtt_number(payload, 't')) FROM messages GROUP BY ALL ORDER BY 1")
    ) == [("c", -18), ("j", 1.5)]
    assert table(store.sql("""SELECT payload->>'a' FROM (SELECT '{"a": 1}' AS payload)""")) == [("1",)]
    narrow = "SELECT payload->>'t' FROM (SELECT payload FROM messages) LIMIT 1"
    with pytest.raises(ms.QueryError, match="select them in the subquery"):
        store.sql(narrow)


def test_protobufs_well_known_types_give_plain_values(stash, tmp_path):
    imports = "".join(f'import "google/protobuf/{name}.proto";' for name in ("any", "struct", "wrappers"))
    (tmp_path / "known.proto").write_text(
        f'syntax = "proto3"; {imports} message Known {{ google.protobuf.Struct tags = 1; '
        "google.protobuf.DoubleValue celsius = 2; google.protobuf.Any extra = 3; }"
    )
    tags, extra = struct_pb2.Struct(), any_pb2.Any()
    tags.update({"line": "A", "limits": [1.5, None]})
    extra.Pack(wrappers_pb2.Int32Value(value=7))
    parts = [part.SerializeToString() for part in (tags, wrappers_pb2.DoubleValue(value=21.5), extra)]
    add_payloads(
        stash, b"".join(bytes([number << 3 | 2, len(part)]) + part for number, part in enumerate(parts, 1))
    )
    (message,) = stash.read(decode={"#": ms.Protobuf(tmp_path / "known.proto", "Known")})
    assert message.decoded() == {"tags": {"line": "A", "limits": [1.5, None]}, "celsius": 21.5, "extra": 7}
