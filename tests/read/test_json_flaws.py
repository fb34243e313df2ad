"""JSON as devices print it. A read of a few fields skims a payload, and must agree with a read of all."""

import pytest

from support.values import add_payloads


def readings(stash, payload):
    """`v` and `ok`, by each way of reading them."""
    add_payloads(stash, payload)
    ways = [(True, True), (["v", "ok"], ["v", "ok"]), (["v"], ["ok"])]
    value = lambda unpack, name: dict(stash.read(unpack=unpack)[0]).get(name)  # noqa: E731
    return [(value(for_v, "v"), value(for_ok, "ok")) for for_v, for_ok in ways]


@pytest.mark.parametrize(
    ("written", "number"),
    [
        ("9.", 9.0),
        ("-9.", -9.0),
        (".5", 0.5),
        ("-.5", -0.5),
        ("+5", 5),
        ("+0.25", 0.25),
        ("007", 7),
        ("010", 10),
        ("00", 0),
        ("-007.50", -7.5),
        ("+9.e+02", 900.0),
        ("+09007199254740993", 9007199254740993),
    ],
)
def test_a_number_as_printf_writes_it(stash, written, number):
    found = readings(stash, f'{{"v": {written}, "ok": "+007."}}')
    assert (found, type(found[0][0])) == ([(number, "+007.")] * 3, type(number))


@pytest.mark.parametrize(
    "written", ["1+2", "1.2.3", ".", "+", "+-1", "1 000", "0x10", "2026-03-01", "1e", "1,05"]
)
def test_what_is_no_number_does_not_become_one(stash, written):
    add_payloads(stash, '{"v": 1}', f'{{"v": {written}}}')
    for unpack in (True, ["v"]):
        rows = stash.read(unpack=unpack)
        assert (rows["v"], rows.skipped) == ([1, None], 1)


@pytest.mark.parametrize("lead_in", [b"\0", b"\0\0\r\n", b"\r\n\0", b"\0\xef\xbb\xbf", b"\xef\xbb\xbf\0"])
@pytest.mark.parametrize("decode", [{}, {"#": "json"}])
def test_a_leading_nul_costs_no_field(store, lead_in, decode):
    assert (
        readings(store.stash("a", decode=decode), lead_in + b'{"v": 4.5, "ok": true}\0') == [(4.5, True)] * 3
    )


@pytest.mark.parametrize("packed", [b"\x005", b"\0{", b"\0[\0\1"])
def test_packed_numbers_that_begin_with_zero_stay_binary(stash, packed):
    assert "binary, and has no decoder" in repr(add_payloads(stash, packed).read(unpack=True))
