"""Retention and triggers on a machine whose clock is wrong for a while."""

import json

import pytest

import mqttstash as ms
from support.files import sidecar
from support.processes import output, python
from support.recorder import DAY, HOUR, at_1970

LIMIT = ("--max-age", "30d")


@pytest.fixture
def left_after(path, with_faults):
    """The numbers that are left after each of these days, when the clock has shown that time for two hours."""
    script = """
        import json
        from support import faults
        for offset in json.loads(sys.argv[2]):
            for later in (0, 7200):
                faults.step_clock(offset + later)
                with ms.Store(sys.argv[1]) as store:
                    store.stash("log").append("started", "")
                    left = [int(payload) for payload in store["all"].read()["payload"]]
            print(left)
    """

    def left_after(*days):
        printed = output(python(script, path, [day * DAY for day in days]), env=with_faults)
        return [json.loads(line) for line in printed.splitlines()]

    return left_after


def correct(recorder, how):
    if how == "running":
        recorder.set_clock(0)
    else:
        recorder.stop(kill=how == "killed")
        recorder.start(*LIMIT)


@pytest.mark.parametrize("how", ["running", "stopped", "killed"])
def test_a_new_store_at_1970(recorder, left_after, how):
    fresh = recorder.start(*LIMIT, clock=at_1970()).record(5)
    correct(recorder, how)
    fresh += recorder.record(5)
    recorder.stop()
    assert left_after(0, 29, 31) == [fresh, fresh, []]


@pytest.mark.parametrize("how", ["running", "killed"])
@pytest.mark.parametrize("behind", ["1970", "a year"])
def test_three_hours_behind_on_an_old_store(recorder, left_after, behind, how):
    old, fresh = recorder.start(*LIMIT, clock=-20 * DAY).record(5), []
    wrong = at_1970() if behind == "1970" else -365 * DAY
    for hours in (0, 2, 3):
        recorder.stop()
        fresh += recorder.start(*LIMIT, clock=wrong + hours * HOUR).record(5)
    correct(recorder, how)
    recorder.stop()
    assert left_after(0, 11, 29, 31) == [old + fresh, fresh, fresh, []]


@pytest.mark.parametrize("steps", [[-60 * DAY, 0], ["1970", -60 * DAY, 0]])
def test_a_clock_that_nothing_showed_to_be_behind(recorder, left_after, steps):
    fresh = recorder.start(*LIMIT, clock=at_1970() if steps[0] == "1970" else steps[0]).record(5)
    for offset in steps[1:]:
        recorder.set_clock(offset)
        fresh += recorder.record(5)
    recorder.stop()
    assert left_after(0, 29, 31) == [fresh, fresh, []]


def test_a_jump_ahead_that_lasts_deletes_nothing(recorder, left_after):
    numbers = recorder.start(*LIMIT).record(5)
    recorder.set_clock(365 * DAY)
    recorder.stop()
    assert left_after(365, 0) == [numbers, numbers]


def test_a_limit_that_is_set_later_knows_of_the_wrong_clock(recorder, path, with_faults, left_after):
    recorder.start(clock=at_1970()).record(2)
    recorder.stop()
    script = """
        from support import faults
        faults.step_clock(int(sys.argv[2]))
        ms.Store(sys.argv[1])["all"].append("count", "2")
    """
    output(python(script, path, at_1970()), env=with_faults)
    with ms.Store(path) as store:
        store.stash("all", max_age="30d").append("count", "3", time="2020-01-01T00:00:00Z")
    assert left_after(0, 31) == [[0, 1, 2], []]


def test_an_archive_gets_each_message_and_the_corrected_gaps(recorder, path, tmp_path):
    options = [*LIMIT, "--archive", tmp_path / "archive"]
    numbers = recorder.start(*options, clock=at_1970()).record(5)
    recorder.stop()
    numbers += recorder.start(*options, clock=at_1970() + HOUR).record(5)
    recorder.set_clock(0)
    numbers += recorder.record(5)
    recorder.stop()
    assert ms.Archive(tmp_path / "archive").read(unpack=True)["value"] == numbers
    with ms.Store(path) as store:
        ends = [gap.end and round(gap.end.timestamp() * 1e6) for gap in store.gaps()]
    assert [gap["end"] for gap in sidecar(tmp_path / "archive", "stash")["gaps"]] == ends


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_step_changes_neither_a_hold_nor_a_cooldown(with_faults, step):
    script = """
        import queue
        from support import faults
        stash, fired = ms.Store().stash("all"), queue.Queue()
        ms.Trigger(stash, "held", where="value > 0", hold="1h", do=fired.put).start()
        ms.Trigger(stash, "cool", where="value > 0", cooldown="1s", do=fired.put).start()
        stash.append([("held", "1"), ("cool", "1")])
        for payload in "23":
            print(fired.get(timeout=30).topic)
            stash.append([("cool", "0"), ("cool", payload)])
            if payload == "2":
                print(fired.get(timeout=30).topic)
                faults.step_clock(int(sys.argv[1]))
                stash.append([("held", "2"), ("cool", "0"), ("cool", "4")])
        print(fired.get(timeout=30).topic, fired.empty())
    """
    assert output(python(script, step), env=with_faults).split() == ["cool"] * 4 + ["True"]
