"""`Field`: what the user has said of a field, wherever it is read."""

from datetime import timedelta

import pytest

import mqttstash as ms
from mqttstash.config import load
from support.processes import command, output
from support.values import add, add_payloads, at, change, declare, sparkplug, table


def ruled(**settings):
    return {"fields": {"#": {name: ms.Field(**settings) for name in ("value", "c")}}}


@pytest.mark.parametrize(
    ("sent", "settings", "expected", "skipped"),
    [
        (["2.5 kW", "800 W", "3"], {"unit": "W"}, [2500, 800, 3], 0),
        (["1.1 kWh", "5 bar", "1100 mWh"], {"unit": "Wh"}, [1100, 1.1], 1),
        (["3", '"215"', "7 °C"], {"scale": 0.1, "offset": -1, "unit": "°C"}, [-0.7, 20.5, 7], 0),
        (["-40", "6553.5", "125", '"-127"'], {"valid": (-40, 125)}, [-40, 125], 2),
        (["-1", "900"], {"valid": (0, None), "scale": 10}, [9000], 1),
        (["0417", "418", "ON"], {"type": "text"}, ["0417", "418", "ON"], 0),
        (["warming", "error", "5"], {"type": "number"}, [5], 2),
    ],
)
def test_what_a_rule_makes_of_readings(stash, sent, settings, expected, skipped):
    found = add_payloads(stash, *sent).series("#", **ruled(**settings))
    assert (found["shed/a"], found.skipped) == (expected, skipped)


def test_a_saved_rule_applies_wherever_the_field_is_read(file_store, tmp_path):
    rules = {"shed/+": {"c": ms.Field(valid=(-40, 125), scale=0.5, unit="°C", max_hold="1h")}}
    stash = add_payloads(file_store.stash("all", fields=rules), *({"c": c, "rh": 50} for c in (40, 9999, 44)))
    stash.archive(tmp_path / "archive")
    stash.index()
    assert stash.field_rules == rules
    for source in (stash, ms.Archive(tmp_path / "archive")):
        assert table(source.series("#", ["c", "rh"], every="1m", agg="count")) == [(at(0), 2, 3)]
        unpacked = source.read(unpack=["c"])
        assert (unpacked["c"], unpacked.skipped) == ([20, None, 22], 1)
        assert len(source.read(where="c > 21")) == 1
        assert table(source.diff(at(0), at(1))) == [("shed/a", "c", "20.0", None)]
        assert table(source.diff(at(2), at(3602))) == [("shed/a", "c", "22.0", None)]
        row = source.fields()[0]
        assert (row.count, row.max, row.unit) == (2, 22, "°C")
        assert row.rule == "unit='°C', scale=0.5, valid=(-40, 125), max_hold=3600"
        assert source.series("#", "c", fields={"#": {"c": ms.Field()}})["shed/a"] == [40, 9999, 44]
    assert file_store.sql("SELECT max(mqtt_number(payload, 'c')) AS c FROM messages")["c"] == [22]
    assert stash.read()[1].payload == b'{"c": 9999, "rh": 50}'
    assert file_store.stash("all", fields={}).series("#", "c")["shed/a"] == [40, 9999, 44]


def test_an_invalid_reading_and_max_hold_end_a_hold(stash):
    add(stash, (0, "a", 5), (60, "a", 6), (300, "a", 7), (360, "a", -99), (480, "a", 8))
    found = stash.series(
        "a", every="1m", fill="previous", **ruled(max_hold=timedelta(minutes=2), valid=(0, 10))
    )
    assert found["a"] == [5, 6, 6, None, None, 7, None, None, 8]


def test_a_retained_snapshot_of_unknown_age_does_not_outlast_max_hold(stash):
    stash.append("a", "5", time=at(0), delivery="retained")
    assert stash.series("a", until=at(60), every="30s", agg="coverage", **ruled(max_hold="1h"))["a"] == [0, 0]


def test_rules_reach_array_elements_and_sparkplug_metrics(stash):
    add(stash, (0, "a", {"all": [{"c": 1}, {"c": 50}]}))
    add(stash, sparkplug(0, "NBIRTH/n", declare("c", 1, 2.0)), sparkplug(1, "NDATA/n", change(1, 50.0)))
    assert stash.series("a", "c", each="all", **ruled(valid=(0, 9)))["a"] == [1]
    of_data = {"spBv1.0/+/NDATA/#": {"c": ms.Field(scale=2)}}
    assert stash.series("spBv1.0/#", "c", fields=of_data)["spBv1.0/plant/NDATA/n"] == [4, 100]


def test_two_units_in_one_column_are_an_error_also_from_rules(stash):
    add(stash, (0, "a", 1), (0, "b", 1000))
    rules = {"a": {"value": ms.Field(unit="kW")}, "b": {"value": ms.Field(unit="W")}}
    with pytest.raises(ms.InvalidInput, match="both 'kW' and 'W'"):
        stash.series(by=None, fields=rules)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"valid": (5, 1)}, "lowest value and then the highest"),
        ({"valid": 5}, "lowest and the highest"),
        ({"scale": 0}, "scale not 0"),
        ({"scale": "2"}, "scale takes numbers"),
        ({"type": "text", "scale": 2}, "type text takes no scale"),
        ({"type": "float"}, "number, text"),
        ({"max_hold": 0}, "above 0"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(settings, message):
    with pytest.raises(ms.InvalidInput, match=message):
        ms.Field(**settings)


def test_rules_on_the_command_line_and_in_the_configuration(path, tmp_path):
    with ms.Store(path) as store:
        add_payloads(store.stash("all"), {"d:c": 215}, {"d:c": 9999})
    shown = output(command("settings", path, "--fields", "shed/#=d:c:scale=0.1,valid=..125,unit=°C"))
    assert "shed/#=d:c: Field(unit='°C', scale=0.1, valid=(-inf, 125))" in shown
    assert output(command("series", path, "d:c", "-f", "csv")).splitlines()[1].endswith(",21.5")
    assert "Field" not in output(command("settings", path, "--fields", "none"))
    (tmp_path / "plant.toml").write_text(
        '[stashes.all.fields."shed/#"]\nc = { valid = [-40, 125], max_hold = "5m" }'
    )
    fields = load(tmp_path / "plant.toml")["stashes"]["all"]["fields"]
    assert fields == {"shed/#": {"c": ms.Field(valid=(-40, 125), max_hold=300)}}
