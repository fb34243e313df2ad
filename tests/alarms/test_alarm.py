import json
import random
from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.network import Proxy
from support.values import declare, tahu

HOT = {"name": "hot", "where": "celsius > 250", "clear": "celsius < 240"}


def feed(stash, *readings):
    stash.append([(topic, json.dumps({"celsius": value})) for topic, value in readings])


def told(events, count):
    until(lambda: len(events) >= count)
    return [(event.source, event.state) for event in events]


def spans(events):
    """Each episode as its last event has it."""
    return sorted({event.id: (event.source, event.start, event.end) for event in events}.values(), key=str)


def test_it_tells_each_start_and_end_with_the_values(stash):
    feed(stash, ("over", 300), ("over", 20))
    events = []
    with ms.Alarm(
        stash, "#", **HOT, message="{topic} is at {celsius} °C {{{batch}}}", do=events.append
    ) as alarm:
        stash.append("a", '{"celsius": 251.5, "batch": "4117A"}')
        assert told(events, 1) == [("a", "active")]
        feed(stash, ("a", 245), ("a", 260), ("a", 230))
        assert told(events, 2)[1] == ("a", "ended")
        until(lambda: alarm.stats() == ms.AlarmStats(started=1, ended=1, sent=2))
    start, end = events
    assert (start.message, end.message) == ("a is at 251.5 °C {4117A}", "a is at 230 °C {4117A}")
    assert (start.id, start.late, end.late, end.ended_by) == (end.id, False, False, "clear")
    (row,) = stash.store.alarms()
    assert (row.state, row.start, row.end, row.message) == ("ended", start.start, end.end, start.message)


def test_it_warns_once_of_a_field_that_its_topics_lack_and_still_waits_for_it(stash, caplog):
    feed(stash, ("old", 20))
    events = []

    def warned(name):
        return [line for line in caplog.messages if f"{name!r} waits for a field" in line]

    with (
        ms.Alarm(stash, "#", name="right", where="celsius > 250", message="{celsius}"),
        ms.Alarm(stash, "unused", name="idle", where="celsus > 250"),
        ms.Alarm(stash, "new", name="later", where="celsius > 250", clear="celcius < 240"),
        ms.Alarm(stash, "old", name="at once", where="celsus > 250", do=events.append),
    ):
        assert "celsus" in until(lambda: warned("at once"))[0]
        stash.append("old", '{"celsius": 21}')
        feed(stash, ("new", 20))
        assert until(lambda: warned("later"))[0].endswith("has the field 'celcius'; did you mean 'celsius'?")
        stash.append("old", '{"celsus": 300}')
        assert told(events, 1) == [("old", "active")]
    assert [len(warned(name)) for name in ("right", "idle", "later", "at once")] == [0, 0, 1, 1]


def test_hold_and_max_hold_pass_by_the_clock(store):
    stash, events = store.stash("all", fields={"#": {"celsius": ms.Field(max_hold=0.8)}}), []
    with ms.Alarm(stash, "#", **HOT, hold=0.3, do=lambda event: events.append((event, datetime.now(UTC)))):
        feed(stash, ("spike", 300), ("spike", 20), ("stays", 301))
        until(lambda: len(events) == 2)
    (start, started), (end, ended) = events
    assert (start.source, end.ended_by, end.end - end.start) == ("stays", "unknown", timedelta(seconds=0.8))
    assert started - start.start >= timedelta(seconds=0.3)
    assert ended >= end.end


def test_after_a_restart_it_tells_what_it_missed_as_late_and_nothing_twice(path):
    events = []
    with ms.Store(path) as store:
        stash = store.stash("all")
        ms.Alarm(stash, "#", **HOT, do=events.append).start()
        feed(stash, ("stays", 300), ("ends", 300), ("done", 300), ("done", 20))
        told(events, 4)
    events.clear()
    with ms.Store(path) as store:
        feed(store["all"], ("ends", 20), ("brief", 300), ("brief", 20))
        with ms.Alarm(store["all"], "#", **HOT, do=events.append):
            told(events, 3)
            feed(store["all"], ("last", 300))
            assert sorted(told(events, 4)) == [
                ("brief", "active"),
                ("brief", "ended"),
                ("ends", "ended"),
                ("last", "active"),
            ]
        assert [event.late for event in events] == [True, True, True, False]
        store.compact()
        assert store.alarms(active=True)["source"] == ["last", "stays"]
        store.forget_alarm("hot")
        assert len(store.alarms()) == 0
    with ms.Store(path, read_only=True) as store, pytest.raises(ms.NotFound, match="no alarm named 'hot'"):
        store.alarms("hot")


@pytest.mark.parametrize("seed", range(6))
def test_it_announces_what_episodes_finds(file_store, seed):
    chance, events, stash = random.Random(seed), [], file_store.stash("all")
    rule = {"where": "celsius > 250 AND door = 'shut'", "clear": chance.choice([None, "celsius < 240"])}
    rule |= {"hold": chance.choice([0, 0.004, 0.008])} | ({"by": "id", "each": "ovens"} if seed % 2 else {})

    def oven():
        fields = {
            "celsius": chance.choice([230, 245, 255, 260, 260, None]),
            "door": chance.choice(["shut"] * 4 + ["open"]),
        }
        return {"id": chance.choice("abc")} | dict(
            chance.sample(sorted(fields.items()), chance.choice([1, 2, 2]))
        )

    alarm = ms.Alarm(stash, "p/#", name="random", **rule, do=events.append).start()
    for _ in range(300):
        payload = {"ovens": [oven(), oven()]} if seed % 2 else oven()
        stash.append(f"p/{chance.randrange(3)}", json.dumps(payload))
        stash.read(limit=1)
        if chance.random() < 0.05:
            alarm.stop() if alarm.running else alarm.start()
            stash.index()
    with alarm:
        expected = lambda: sorted((tuple(row.values())[:3] for row in stash.episodes("p/#", **rule)), key=str)  # noqa: E731
        until(lambda: spans(events) == expected())
    assert len(spans(events)) > 2
    assert len({(event.id, event.state) for event in events}) == len(events)


def test_a_reading_that_comes_late_takes_its_place_by_its_own_time(stash):
    events = []
    with ms.Alarm(stash, "#", **HOT, time="at", do=events.append):
        start = datetime.now(UTC)
        at = [(start + timedelta(milliseconds=step)).isoformat() for step in range(4)]
        stash.append("a", json.dumps({"celsius": 300, "at": at[3]}))
        told(events, 1)
        stash.append(
            [("a", json.dumps({"celsius": value, "at": at[step]})) for step, value in [(1, 300), (2, 20)]]
        )
        told(events, 3)
    assert spans(events) == [
        (row.topic, row.start, row.end) for row in stash.episodes(where=HOT["where"], time="at")
    ]


def test_episodes_that_begin_at_one_instant_are_told_apart(stash):
    events = []
    with ms.Alarm(stash, "#", **HOT, do=events.append):
        now = datetime.now(UTC)
        stash.append(
            [
                {"topic": "a", "payload": json.dumps({"celsius": value}), "time": now}
                for value in (300, 20, 300, 20, 300)
            ]
        )
        assert [state for _, state in told(events, 5)] == ["active", "ended", "active", "ended", "active"]
    assert len({event.id for event in events}) == len(stash.episodes(where=HOT["where"])) == 3


def test_a_corrected_decoder_applies_at_once(store):
    stash, events = store.stash("all"), []
    with ms.Alarm(stash, "#", **HOT, do=events.append):
        stash.append("a", "celsius=300")
        store.stash("all", decode={"a": "key-value"})
        assert told(events, 1) == [("a", "active")]


def test_a_sparkplug_death_ends_an_episode(stash):
    events, birth = [], tahu.Payload(metrics=[declare("celsius", 1, 300)]).SerializeToString()
    with ms.Alarm(stash, "spBv1.0/g/NDATA/n", **HOT, do=events.append):
        stash.append("spBv1.0/g/NBIRTH/n", birth)
        told(events, 1)
        stash.append("spBv1.0/g/NDEATH/n", b"")
        assert told(events, 2) == [("spBv1.0/g/NDATA/n", "active"), ("spBv1.0/g/NDATA/n", "ended")]


def test_silence_by_a_limit_and_by_rhythm(stash):
    fixed, by_rhythm, now = [], [], datetime.now(UTC)
    for step in range(60, 0, -1):
        stash.append("steady", "1", time=now - timedelta(seconds=0.2 * step))
    stash.append("rare", "1")
    with (
        ms.Alarm(stash, "rare", name="fixed", silent=0.3, do=fixed.append),
        ms.Alarm(stash, "#", name="rhythm", silent=True, do=by_rhythm.append),
    ):
        assert told(fixed, 1) == [("rare", "active")]
        assert told(by_rhythm, 1) == [("steady", "active")]
        stash.append("steady", "1")
        assert told(by_rhythm, 2)[1] == ("steady", "ended")
    assert [event.message for event in by_rhythm[:2]] == ["steady: silent", "steady: no longer silent"]


@pytest.mark.parametrize("outage", ["cut", "stall"])
def test_our_own_outage_raises_no_silence_and_ends_no_episode(mosquitto, paho, file_store, outage):
    stash, device, silences, heat = file_store.stash("all"), paho(mosquitto), [], []
    with (
        Proxy(mosquitto) as proxy,
        ms.Client(proxy.url, store=file_store, rules=EVERYTHING, keep_alive=2) as client,
        ms.Alarm(stash, "#", name="silent", silent=1.5, do=silences.append),
        ms.Alarm(stash, "#", **HOT, do=heat.append),
    ):
        device.publish("oven", '{"celsius": 300}')
        told(heat, 1)
        proxy.refusing = True
        getattr(proxy, outage)()
        until(lambda: not client.connected)
        gave_up = datetime.now(UTC)
        until(lambda: datetime.now(UTC) - gave_up > timedelta(seconds=2.5))
        assert (silences, len(heat)) == ([], 1)
        assert len(stash.episodes(silent=1.5)) == 0
        device.publish("oven", '{"celsius": 20}')
        proxy.refusing = False
        assert told(heat, 2) == [("oven", "active"), ("oven", "ended")]
        assert (heat[1].ended_by, heat[1].late) == ("clear", True)
        assert told(silences, 1) == [("oven", "active")]
        assert silences[0].start == heat[1].end


def test_a_failing_function_gets_its_event_again_and_delays_no_other(stash):
    attempts, others = [], []

    def flaky(event):
        attempts.append(event)
        if not others:
            raise OSError("not now")

    with (
        ms.Alarm(stash, "a", **HOT, do=flaky) as alarm,
        ms.Alarm(stash, "b", name="b", where="celsius > 0", do=others.append),
    ):
        feed(stash, ("a", 300))
        assert until(lambda: alarm.trouble) == "do: OSError: not now"
        feed(stash, ("b", 1))
        until(lambda: alarm.stats().sent)
        assert (alarm.trouble, alarm.stats().waiting) == (None, 0)
    assert len(attempts) >= 2
    assert len({event.id for event in attempts}) == 1


def test_reminders_have_the_newest_values(stash):
    events = []
    with ms.Alarm(stash, "#", **HOT, repeat=0.2, do=events.append):
        feed(stash, ("a", 300))
        until(lambda: events and events[-1].reminder)
        feed(stash, ("a", 310))
        until(lambda: events[-1].values == {"celsius": 310})
    assert {(event.id, event.state) for event in events} == {(events[0].id, "active")}


def test_the_state_is_retained_and_a_devices_text_stays_one_level(mosquitto, paho, stash):
    with ms.Client(mosquitto.url) as client:
        publish = {"topic": "alarms/{name}/{id}", "client": client}
        with ms.Alarm(stash, "gateway", **HOT, by="id", message="{id}", publish=publish) as alarm:
            stash.append("gateway", json.dumps({"id": '#/+\0"x', "celsius": 300}))
            until(lambda: alarm.stats().sent)
    ((topic, payload),) = paho(mosquitto).subscribe().received(1)
    assert topic == 'alarms/hot/%23%2F%2B%00"x'
    assert json.loads(payload).items() >= {"state": "active", "message": '#/+\0"x', "end": None}.items()


def test_it_keeps_the_last_thousand_episodes_and_still_repeats_none(file_store):
    stash, events = file_store.stash("all"), []
    with ms.Alarm(stash, "#", **HOT, do=events.append):
        feed(stash, *((f"t/{number}", value) for number in range(1200) for value in (300, 20)))
        told(events, 2400)
    assert len(file_store.alarms()) == 1000
    with ms.Alarm(stash, "#", **HOT, do=events.append):
        feed(stash, ("last", 300))
        assert told(events, 2401)[2400:] == [("last", "active")]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "needs where="),
        ({"where": "celsius >"}, "where"),
        ({"silent": "1m", "hold": "1s"}, "neither a dict, clear nor hold"),
        ({"silent": "1m", "message": "{celsius}"}, "has only {name}, {topic}"),
        ({"where": "c > 1", "by": "id", "message": "{topic}"}, "has only {name}, {id} and fields"),
        ({"where": "c > 1", "message": "{c:.1f}"}, "no format"),
        ({"where": "c > 1", "message": "{c"}, "brace without a name"),
        ({"where": "c > 1", "repeat": 0}, "above zero"),
        ({"where": "c > 1", "publish": {"topic": "a/{c}", "client": print}}, "must stay the same"),
        (
            {"where": "c > 1", "publish": {"topic": "plant/alarms/{topic}", "client": print}},
            "would watch what it publishes",
        ),
        ({"where": "c > 1", "notify": "nonsense://secret"}, "cannot use URL 1 of notify; it is not shown"),
    ],
)
def test_mistakes_are_named(stash, options, complaint):
    with pytest.raises(ms.InvalidInput, match=complaint):
        ms.Alarm(stash, "plant/#", name="a", **options)


def test_a_template_runs_nothing(stash):
    events = []
    with ms.Alarm(stash, "#", **HOT, message="{celsius.__class__} {note}", do=events.append):
        stash.append("a", '{"celsius": 300, "note": "{name}"}')
        told(events, 1)
        with pytest.raises(ms.InvalidInput, match="is running"):
            ms.Alarm(stash, "#", **HOT).start()
    assert events[0].message == "unknown {name}"
