"""Line protocol, key-value, delimited, XML and SenML payloads, and payloads inside fields."""

import base64
import gzip
import struct
from datetime import UTC, datetime

import cbor2
import pytest

import mqttstash as ms
from mqttstash.read.decoders import parse_decode
from support.values import add, add_payloads, at, table

NANOS = round(at(0).timestamp()) * 10**9
WEATHER = ms.Delimited(";", ["c", "sky", "hpa"])
FRAME = ms.Struct(">hB", ["tenths", "rh"])


def decoded(stash, payload, decoder=None, **properties):
    stash.append("a", payload, **properties)
    return stash.read(decode={"a": decoder} if decoder else None)[-1].decoded()


@pytest.mark.parametrize(
    ("decoder", "payload", "expected"),
    [
        ("key-value", "a=1,b=-2.5;mode=half auto", {"a": 1, "b": -2.5, "mode": "half auto"}),
        ("key-value", 'T: 21,5 at: 12:30 note: "a, b"\r\n', {"T": "21,5", "at": "12:30", "note": "a, b"}),
        ("key-value", "id=007&on=true&x=", {"id": "007", "on": True, "x": ""}),
        (WEATHER, '4.5; "sun; wind";998;\r\n', {"c": 4.5, "sky": "sun; wind", "hpa": 998}),
        (
            "xml",
            '<m xmlns="u" n="3"><t u="C">4</t><v>1</v><v>a&lt;b</v></m>',
            {"n": 3, "t": {"u": "C", "value": 4}, "v": [1, "a<b"]},
        ),
        (
            "line-protocol",
            r'm\ 1,at=a\,b s="x \"y\"",n=2i,on=F',
            {"s": 'x "y"', "n": 2, "on": False, "measurement": "m 1", "at": "a,b"},
        ),
        (
            ms.Nested("d", FRAME, "base64"),
            '{"rssi": -80, "d": "/9gy"}',
            {"rssi": -80, "d": {"tenths": -40, "rh": 50}},
        ),
        (
            ms.Nested("up.d", FRAME, "hex"),
            '{"up": {"d": "00D7 30"}}',
            {"up": {"d": {"tenths": 215, "rh": 48}}},
        ),
        (ms.Nested("d", "json"), '{"d": "{\\"c\\": 1}"}', {"d": {"c": 1}}),
        (ms.Nested("d", FRAME, outer="cbor"), cbor2.dumps({"d": b"\0\1\2"}), {"d": {"tenths": 1, "rh": 2}}),
        (ms.Nested("d", FRAME, "base64"), '{"rssi": -80, "d": "AA=="}', {"rssi": -80, "d": None}),
        (
            None,
            repr({"a": None, "b": (True, "it's"), "c": 'q"\n'}),
            {"a": None, "b": [True, "it's"], "c": 'q"\n'},
        ),
        ("cbor", cbor2.dumps({"a": cbor2.CBORTag(85, struct.pack("<2f", 0.1, 2))}), {"a": [0.1, 2]}),
        ("cbor", cbor2.dumps(cbor2.CBORTag(73, struct.pack(">2h", -3, 4))), [-3, 4]),
    ],
)
def test_what_each_decoder_reads(stash, decoder, payload, expected):
    assert decoded(stash, payload, decoder) == expected


@pytest.mark.parametrize(
    ("decoder", "payload", "reason"),
    [
        (WEATHER, "4.5;sun", "more or fewer values"),
        ("key-value", "no pairs", "not pairs"),
        ("line-protocol", "m v=", "not line protocol"),
        ("senml", '[{"n": "a", "v": 1, "must_": 1}]', "must be understood"),
        ("xml", "<a><b></a>", "not XML"),
        ("xml", "<a>" * 100 + "</a>" * 100, "nested more than 64 deep"),
    ],
)
def test_what_does_not_decode_says_why(stash, decoder, payload, reason):
    with pytest.raises(ms.InvalidInput, match=reason):
        decoded(stash, payload, decoder)


def test_xml_resolves_no_entity(stash, tmp_path):
    (tmp_path / "own.txt").write_text("private")
    with pytest.raises(ms.InvalidInput, match="an entity of its own"):
        decoded(
            stash, f'<!DOCTYPE a [<!ENTITY x SYSTEM "{(tmp_path / "own.txt").as_uri()}">]><a>&x;</a>', "xml"
        )


@pytest.mark.parametrize(
    ("content_type", "encoding"),
    [
        ("text/plain", "utf-8"),
        ("application/json; charset=ISO-8859-1", "latin-1"),
        ('text/plain;charset="utf-16"', "utf-16"),
    ],
)
def test_a_content_type_costs_no_field(stash, content_type, encoding):
    assert decoded(stash, '{"°C": 5}'.encode(encoding), content_type=content_type) == {"°C": 5}


def test_each_line_is_a_reading_with_its_own_time_and_tags(store):
    stash = store.stash("all", decode={"a": "line-protocol"})
    lines = f"tank,site=n level=3 {NANOS}\ntank,site=s level=1,temp=7 {NANOS}\ntank,site=n level=4 {NANOS + 10**9}"
    add(
        stash,
        (60, "a", lines),
        (61, "a", gzip.compress(b"tank,site=s level=2")),
        (62, "a", "tank,site=s level=9 5"),
    )
    found = stash.series("a", "level", by="site")
    assert (table(found), found.skipped) == ([(at(0), 3, 1), (at(1), 4, None), (at(61), None, 2)], 1)
    assert stash.series("a", "level", where="site = 'n'", until=at(1))["a"] == [3]
    assert not stash.read(where="site = 'n' AND temp = 7")


@pytest.mark.parametrize(
    "encode",
    [
        lambda pack: pack,
        lambda pack: cbor2.dumps([{LABELS[key]: value for key, value in record.items()} for record in pack]),
    ],
)
def test_senml_as_rfc_8428_resolves_its_examples(store, encode):
    """Those of its sections 5.1.2 and 5.1.3, in short."""
    stash, device = store.stash("all", decode={"#": "senml"}), "urn:dev:ow:10e2073a0108006:"
    currents = [
        {"n": "current", "t": -5, "v": 1.2},
        {"n": "current", "t": -1, "v": 1.6},
        {"n": "current", "v": 1.7},
    ]
    first = {
        "bn": device,
        "bt": 1.276020076001e09,
        "bu": "A",
        "bver": 5,
        "n": "voltage",
        "u": "V",
        "v": 120.1,
    }
    by_unit = [
        {"bn": "dev", "bt": 1.320067464e09, "bu": "%RH", "v": 20},
        {"u": "lon", "v": 24.30621},
        {"t": 60, "v": 20.3},
    ]
    add(
        stash,
        (0, "a", encode([first, *currents])),
        (0, "b", encode(by_unit)),
        (9, "c", encode([{"n": "x", "t": -2, "v": 1}])),
    )
    start = lambda seconds: datetime.fromtimestamp(seconds, UTC)  # noqa: E731
    assert table(stash.series("a", [f"{device}voltage", f"{device}current"])) == [
        (start(1276020071.001), None, 1.2),
        (start(1276020075.001), None, 1.6),
        (start(1276020076.001), 120.1, 1.7),
    ]
    assert table(stash.series("b", "dev:%RH")) == [(start(1320067464), 20), (start(1320067524), 20.3)]
    assert table(stash.series("c", "x")) == [(at(7), 1)]


LABELS = {"bver": -1, "bn": -2, "bt": -3, "bu": -4, "n": 0, "u": 1, "v": 2, "t": 6}


@pytest.mark.parametrize(
    ("payload", "advice"),
    [
        ("a=1,b=2", "'key-value'"),
        (f"m,t=a v=1 {NANOS}", "'line-protocol'"),
        ("<a><b>1</b></a>", "'xml'"),
        ([{"n": "a", "v": 1}], "'senml'"),
        ("21.5;48;1013", "Delimited(';', names)"),
        ({"d": '{"c": 1}'}, "Nested('d', 'json')"),
        ({"d": base64.b64encode(b'{"c": 1}').decode()}, "Nested('d', 'json', encoding='base64')"),
        ("21,5", None),
        ({"note": "pump 2 is off, again"}, None),
    ],
)
def test_fields_suggests_a_decoder(stash, payload, advice):
    shown = repr(add_payloads(stash, payload).fields())
    assert f"try decode={{'shed/a': {advice}}}" in shown if advice else "try decode" not in shown


def test_decoders_as_the_command_line_writes_them_are_saved(path):
    with ms.Store(path) as store:
        stash = store.stash("all", decode=parse_decode(["a=delimited:::x,y", "b=nested:d:hex:>hB:tenths,rh"]))
        add(stash, (0, "a", "1:2"), (0, "b", {"d": "000102"}))
    with ms.Store(path, read_only=True) as store:
        assert [row.decoded() for row in store["all"].read()] == [
            {"x": 1, "y": 2},
            {"d": {"tenths": 1, "rh": 2}},
        ]
