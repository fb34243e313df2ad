import pysparkplug as psp
import pytest

import mqttstash as ms
from support.processes import output, python
from support.values import (
    DATA_SET,
    INT16,
    INT32,
    STRING,
    TEMPLATE,
    add,
    at,
    change,
    declare,
    millis,
    session,
    sparkplug,
    table,
)

HOUR = 3600
DATA = "spBv1.0/plant/DDATA/edge/pump"


@pytest.fixture
def plant(file_store):
    """The pump's aliases are swapped by its second birth."""
    return add(
        file_store.stash("all"),
        sparkplug(0, "NBIRTH/edge", session(1)),
        sparkplug(1, "DBIRTH/edge/pump", declare("bar", 1, 2), declare("Motor/rpm", 2, 900)),
        sparkplug(10, "DDATA/edge/pump", change(1, 3)),
        sparkplug(20, "DCMD/edge/pump", change(1, 99)),
        sparkplug(30, "NDEATH/edge", session(1)),
        sparkplug(86400, "NBIRTH/edge", session(2)),
        sparkplug(86401, "DBIRTH/edge/pump", declare("bar", 2, 4), declare("Motor/rpm", 1, 900)),
        sparkplug(86402, "NDEATH/edge", session(1)),
        sparkplug(2 * 86400, "DDATA/edge/pump", change(2, 5), change(7, 1)),
    )


def test_aliases_come_from_the_birth_that_was_current(plant, tmp_path):
    plant.archive(tmp_path / "archive")
    for source in (plant, ms.Archive(tmp_path / "archive")):
        rows = source.read(DATA, unpack=True)
        assert (rows["bar"], rows["alias.7"]) == ([3, 5], [None, 1])
        assert source.read(since=at(2 * 86400), where="bar > 4")["seq"] == [9]
    assert 'sparkplug: {"bar":3.0}' in repr(plant.read(DATA))
    assert table(
        plant.store.sql("SELECT mqtt_number(payload, 'bar') FROM messages WHERE topic = ?", [DATA])
    ) == [(3,), (5,)]
    assert plant.wait_for(DATA, where="bar = 5", after=0).seq == 9


def test_births_outlive_retention_also_for_other_processes_and_archives(plant, path, tmp_path):
    plant.store.stash("all", max_messages=1)
    script = "print(ms.Store(sys.argv[1], read_only=True)['all'].read(unpack=True)['bar'])"
    assert output(python(script, path)) == "[5.0]\n"
    plant.archive(tmp_path / "archive")
    sent = []
    ms.Archive(tmp_path / "archive").replay(lambda message: sent.append(message.seq), speed=None, prime=True)
    assert sent == [6, 7, 9]
    assert ms.Archive(tmp_path / "archive").read(unpack=True)["bar"] == [5]
    plant.store.close()
    assert output(python(script, path)) == "[5.0]\n"
    with ms.Store(path) as store:
        store.drop_stash("all")
        assert add(store.stash("all"), sparkplug(2 * 86400, "DDATA/edge/pump", change(2, 5))).read()[
            0
        ].decoded() == {"alias.2": 5}


def test_a_follower_knows_a_birth_that_it_does_not_follow(broker, stash):
    with ms.Client(broker.url) as client:
        for name in ("bar", "rpm"):
            after = stash.last_seq
            for _, topic, payload in (
                sparkplug(0, "NBIRTH/edge", declare(name, 1, 0)),
                sparkplug(1, "NDATA/edge", change(1, 3)),
            ):
                client.publish(topic, payload, qos=1)
            assert stash.wait_for("spBv1.0/+/NDATA/#", after=after, unpack=True)[name] == 3


def test_a_series_has_births_and_no_commands_and_a_death_ends_a_value(plant):
    found = plant.series("spBv1.0/#", "bar", every="10s", until=at(50), fill="previous")
    assert found.column_names == ["time", DATA]
    assert found[DATA] == [2, 3, 3, None, None]
    # The will of the first session came late.
    assert plant.series("spBv1.0/#", "bar", every="1h", since=at(90000), fill="previous")[DATA] == [
        4
    ] * 23 + [5]


def test_a_metric_has_its_own_time_and_each_historical_value_counts(stash):
    history = [change(1, value, timestamp=millis(value), is_historical=True) for value in (5, 6)]
    add(
        stash,
        sparkplug(0, "NBIRTH/edge", declare("bar", 1, 0)),
        sparkplug(500, "NDATA/edge", change(1, 9), *history),
    )
    assert table(stash.series(None, "bar", since=at(1), until=at(100))) == [(at(5), 5), (at(6), 6)]
    assert stash.read(unpack=True)["bar"] == [0, 9]


def test_diff_adds_up_what_was_sent_on_change(plant):
    assert table(plant.diff(at(5), at(25))) == [(DATA, "bar", "2.0", "3.0")]
    assert table(plant.diff(at(25), at(35), "spBv1.0/+/+/edge/pump")) == [
        (DATA, "Motor/rpm", "900.0", None),
        (DATA, "bar", "3.0", None),
    ]


def test_prime_sends_the_births_that_the_window_needs(plant, broker):
    def sent(topic=None, **options):
        seqs = []
        replay = ms.Replay(
            ms.Reader(plant, topic, **options),
            lambda message: seqs.append(message.seq),
            speed=None,
            prime=True,
        )
        assert replay.run().sent == replay.count() == len(seqs)
        return seqs

    assert sent(since=at(5), until=at(15)) == [1, 2, 3]
    assert sent(DATA) == [1, 2, 3, 6, 7, 9]
    assert sent() == list(range(1, 10))
    plant.replay(broker.url, since=at(2 * 86400), prime=True, qos=1, speed=None)
    assert broker.store["all"].read(DATA, unpack=True)["bar"] == [5]


def test_every_type_that_pysparkplug_encodes(stash):
    sent = {
        "INT8": -128, "INT16": -100, "INT32": -(2**31), "INT64": -(2**63), "UINT8": 255, "UINT16": 65535,
        "UINT32": 2**32 - 1, "UINT64": 2**64 - 1, "FLOAT": 0.1, "DOUBLE": -1e100, "BOOLEAN": True, "STRING": "é",
        "DATETIME": at(1.25), "BYTES": b"\xff", "INT8_ARRAY": [-23, 123], "INT16_ARRAY": [-30000], "INT32_ARRAY": [-1, 2],
        "INT64_ARRAY": [-(2**62)], "UINT8_ARRAY": [250], "UINT16_ARRAY": [52360], "UINT32_ARRAY": [2**32 - 1],
        "UINT64_ARRAY": [2**63], "FLOAT_ARRAY": [1.25, 89.341], "DOUBLE_ARRAY": [12.354213], "STRING_ARRAY": ["a", "é"],
        "BOOLEAN_ARRAY": [False, True, True] * 4, "DATETIME_ARRAY": [at(0), at(1)],
    }  # fmt: skip
    metrics = [psp.Metric(millis(0), name, psp.DataType[name], value=value) for name, value in sent.items()]
    birth, data = (
        psp.NBirth(millis(0), 0, metrics).encode(),
        psp.NData(millis(1), 1, metrics).encode(include_dtypes=False),
    )
    add(
        stash,
        (0, "spBv1.0/g/NBIRTH/n", birth),
        (1, "spBv1.0/g/NDATA/n", data),
        (2, "spBv1.0/STATE/host", {"online": True}),
    )
    assert [message.decoded() for message in stash.read()] == [sent, sent, {"online": True}]


def test_negative_numbers_data_sets_and_templates(stash):
    rows = [{"elements": [{"string_value": "a"}, {"int_value": 65535}]}]
    motor = {"template_ref": "Motor", "metrics": [{"name": "rpm", "datatype": INT16, "int_value": 1}]}
    add(
        stash,
        sparkplug(
            0,
            "NBIRTH/edge",
            {"name": "t", "alias": 1, "datatype": INT16, "int_value": 65436},
            {"name": "m", "alias": 2, "datatype": TEMPLATE, "template_value": motor},
            {
                "name": "log",
                "datatype": DATA_SET,
                "dataset_value": {"columns": ["id", "n"], "types": [STRING, INT16], "rows": rows},
            },
        ),
        sparkplug(
            1,
            "NDATA/edge",
            {"alias": 1, "int_value": 4294967196},
            {"alias": 2, "template_value": {"metrics": [{"name": "rpm", "int_value": 65534}]}},
        ),
    )
    found = stash.read(unpack=True)
    assert (found["t"], found["m.rpm"]) == ([-100, -100], [1, -2])
    assert [(row.id, row.n) for row in stash.read(each="log")] == [("a", -1)]


def quality(code):
    return {"keys": ["Quality"], "values": [{"type": INT32, "int_value": code}]}


@pytest.mark.parametrize(
    "unknown",
    [
        [sparkplug(120, "NDATA/edge", {"alias": 1, "is_null": True})],
        [sparkplug(120, "NDATA/edge", change(1, 0, properties=quality(0)))],
        [sparkplug(120, "NDATA/edge", change(1, 8, properties=quality(500)))],
        [sparkplug(120, "NBIRTH/edge", declare("other", 2, 0))],
    ],
)
def test_null_bad_stale_and_a_rebirth_without_the_metric_are_unknown(stash, unknown):
    again = sparkplug(240, "NBIRTH/edge", declare("bar", 1, 3) | {"properties": quality(192)})
    add(stash, sparkplug(0, "NBIRTH/edge", declare("bar", 1, 8)), *unknown, again)
    assert table(stash.series(None, "bar", every="1h", by=None)) == [(at(0), 5.5)]
    assert stash.series(None, "bar", every="1m", by=None, fill="previous")["bar"] == [8, 8, None, None, 3]
    assert ("spBv1.0/plant/NDATA/edge", "bar", "8.0", None) in table(stash.diff(at(60), at(180)))


def test_a_births_value_holds_also_if_only_data_is_selected(plant):
    assert plant.series(DATA, "bar")[DATA] == [3, 5]
    held = plant.series(DATA, "bar", every="12h", fill="previous", since=at(86400), tz="UTC")
    assert held[DATA] == [4, 4, 5]
    assert table(plant.diff(at(86500), at(2 * 86400), DATA)) == [
        (DATA, "alias.7", None, "1.0"),
        (DATA, "bar", "4.0", "5.0"),
    ]


def test_a_birth_that_repeats_an_old_reading_does_not_fill_the_outage(stash):
    old = declare("bar", 1, 2) | {"timestamp": millis(0)}
    births = [sparkplug(seconds, "NBIRTH/edge", old) for seconds in (0, 180)]
    add(stash, births[0], sparkplug(60, "NDEATH/edge"), births[1])
    window = {"by": None, "every": "1m", "until": at(300)}
    assert stash.series(None, "bar", fill="previous", **window)["bar"] == [2, None, None, 2, 2]
    assert stash.series(None, "bar", agg="count", **window)["bar"] == [1, 0, 0, 0, 0]


def test_where_matches_any_of_a_metrics_readings(stash):
    history = [change(1, value, timestamp=millis(value), is_historical=True) for value in (70, 5)]
    add(
        stash,
        sparkplug(0, "NBIRTH/edge", declare("bar", 1, 0), declare("rpm", 2, 0)),
        sparkplug(500, "NDATA/edge", *history, change(1, 9), change(2, 900)),
    )
    assert stash.read(where="bar > 50 AND rpm = 900")["seq"] == stash.read(where="bar = 9")["seq"] == [2]
    assert stash.read(where="bar > 50 AND bar < 10")["seq"] == []
    assert table(stash.series(None, "bar", where="bar > 6")) == [(at(70), 70), (at(500), 9)]


def test_a_templates_history_and_partial_updates(stash):
    def motor(*members, **more):
        return {"name": "m", "datatype": TEMPLATE, "template_value": {"metrics": members}, **more}

    def member(name, value, **more):
        return {"name": name, "datatype": INT16, "int_value": value, **more}

    add(
        stash,
        sparkplug(0, "NBIRTH/edge", motor(member("rpm", 1), member("amps", 7))),
        sparkplug(
            60,
            "NDATA/edge",
            motor(member("rpm", 2), timestamp=millis(20), is_historical=True),
            motor(member("rpm", 3, timestamp=millis(40), is_historical=True), member("rpm", 4)),
            motor(member("amps", 8)),
        ),
        sparkplug(90, "NDATA/edge", motor(member("rpm", 5))),
    )
    assert table(stash.series(None, "m.rpm")) == [(at(s), n) for n, s in enumerate((0, 20, 40, 60, 90), 1)]
    assert stash.read()[1].decoded() == {"m": {"rpm": 4, "amps": 8}}
    assert [(row.field, row.after) for row in stash.diff(at(70), at(95))] == [("m.rpm", "5")]


def test_a_certificate_stands_in_for_a_birth_that_was_missed(file_store, tmp_path):
    _, topic, birth = sparkplug(-HOUR, "NBIRTH/edge", declare("bar", 1, 2))
    stash = add(
        file_store.stash("all"),
        sparkplug(0, "NDATA/edge", change(1, 3)),
        (1, f"$sparkplug/certificates/{topic}", birth),
        sparkplug(2, "NDATA/edge", change(1, 4)),
    )
    stash.archive(tmp_path / "archive")
    for source in (stash, ms.Archive(tmp_path / "archive")):
        assert table(source.series("spBv1.0/#", "bar")) == [(at(0), 3), (at(2), 4)]


def test_a_device_whose_clock_is_not_set_has_its_messages_times(stash):
    booted = -millis(0) // 1000 + 30
    history = change(1, 7, timestamp=20_000, is_historical=True)
    add(stash, (5, *sparkplug(booted, "NBIRTH/edge", declare("bar", 1, 2), history)[1:]))
    found = stash.series(None, "bar")
    assert (table(found), found.skipped) == ([(at(5), 2)], 1)
