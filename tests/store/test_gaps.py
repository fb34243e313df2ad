"""Gaps cover each outage, whatever the recorder's clock shows."""

from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import until
from support.recorder import DAY, HOUR, at_1970


def now():
    return datetime.now(UTC)


def gaps(path, at=None):
    with ms.Store(path, read_only=True) as store:
        return store.gaps(at=at)


def outage(recorder, kill):
    """Records, and stops. Returns a moment of the recording and one of the outage."""
    recorder.start().record()
    recording = now()
    recorder.record()
    recorder.stop(kill)
    return recording, now()


@pytest.mark.parametrize("kill", [True, False])
@pytest.mark.parametrize("behind", ["1970", "hours"])
def test_a_start_with_the_clock_behind_and_its_correction(recorder, path, kill, behind):
    before, away = outage(recorder, kill)
    recorder.start(clock=at_1970() if behind == "1970" else -3 * HOUR).record()
    back = now()
    [gap] = gaps(path, away)
    assert (gap.cause, gap.end, gap.kept) == ("killed" if kill else "closed", None, True)
    recorder.set_clock(0)
    [gap] = gaps(path)
    assert before < gap.start < away < gap.end < back
    recorder.stop()
    assert (gaps(path, away), gaps(path, before), gaps(path, back)) == ([gap], [], [])


@pytest.mark.parametrize("kill", [True, False])
def test_a_correction_between_two_runs(recorder, path, kill):
    before, away = outage(recorder, True)
    recorder.start(clock=at_1970()).record()
    recorder.stop(kill)
    away_again = now()
    assert (bool(gaps(path, away)), bool(gaps(path, away_again)), gaps(path, before)) == (True, True, [])
    recorder.start().record()
    assert [bool(gaps(path, at)) for at in (before, away, away_again, now())] == [False, True, True, False]


def test_a_session_that_is_lost_while_the_clock_is_behind_leaves_no_gap_kept(recorder, path, paho):
    _, away = outage(recorder, True)
    recorder.start(clock=-DAY).record()
    recorder.stop()
    recorder.broker.restart()
    recorder.start(clock=-DAY)
    assert [gap.kept for gap in gaps(path, away)] == [False]


def test_a_clock_that_starts_where_it_had_stopped(recorder, path):
    """As on a computer without a battery, which saves the time when it shuts down."""
    recorder.start(clock=-DAY).record()
    recorder.stop()
    recorder.start(clock=-DAY).record()
    recorder.set_clock(0)
    assert [gap.cause for gap in gaps(path, now() - timedelta(hours=12))] == ["closed"]
    assert gaps(path, now()) == []


def test_a_clock_that_was_ahead_or_jumps_and_returns(recorder, path):
    _, away = outage(recorder, False)
    recorder.start(clock=365 * DAY).record()
    recorder.set_clock(0)
    [gap] = gaps(path)
    assert gap.start < away < gap.end < now()
    for offset in (DAY, 0, -DAY, 0):
        recorder.set_clock(offset)
        recorder.record()
    assert abs(gaps(path)[0].end - gap.end) < timedelta(seconds=1)


def test_a_gap_in_which_the_brokers_queue_overflowed_is_not_kept(recorder, path):
    recorder.start().record()

    def knows_drop_count():
        with ms.Store(path, read_only=True) as store:
            return len(store.sql("FROM notes WHERE key LIKE 'broker_dropped/%'"))

    until(knows_drop_count)
    recorder.stop()
    recorder.publisher.publish_all([("flood", b"")] * 1100, 1)
    recorder.start()
    until(lambda: [gap.kept for gap in gaps(path) if gap.end] == [False])
