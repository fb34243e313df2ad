"""Whatever holds a position in a stash fails when it is dropped, also if another takes its name."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import mqttstash as ms
from support import until
from support.processes import output, python


def fill(stash, count):
    stash.append(duckdb.sql(f"SELECT 'a' AS topic, range || repeat(' ', 200) AS payload FROM range({count})"))


def make_anew(store, count):
    store.drop_stash("all")
    fill(store.stash("all"), count)


def raises_dropped():
    return pytest.raises(ms.NotFound, match="'all' was dropped")


@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("cursor", [None, "mine"])
def test_a_follower(store, stash, count, cursor):
    fill(stash, 3)
    follow, unstarted = stash.follow(cursor=cursor, timeout=0), stash.follow(after=3, timeout=0)
    assert [next(follow).seq for _ in range(3)] == [1, 2, 3]
    make_anew(store, count)
    for each in (follow, follow, unstarted):
        with raises_dropped():
            next(each)
    assert (stash.cursors, len(list(stash.follow(cursor=cursor, timeout=0)))) == ({}, count)


def test_a_follower_and_a_wait_while_another_process_drops_it(path):
    with ms.Store(path) as store:
        fill(store.stash("all"), 3)
    script = """
        with ms.Store(sys.argv[1]) as store:
            store.drop_stash("all")
            store.stash("all").append([("b", "")] * 5)
    """
    with ms.Store(path, read_only=True) as store, ThreadPoolExecutor() as pool:
        follow = store["all"].follow(after=3, timeout=60)
        waits = [pool.submit(next, follow), pool.submit(store["all"].wait_for, after=3, timeout=60)]
        output(python(script, path))
        for wait in waits:
            with raises_dropped():
                wait.result()


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_stream(store, stash, newest_first):
    fill(stash, 400_000)
    batches = ms.Reader(stash, newest_first=newest_first).batches()
    next(batches)
    make_anew(store, 10)
    with raises_dropped():
        list(batches)


def test_a_replay(store, stash):
    fill(stash, 400_000)
    with raises_dropped():
        stash.replay(lambda message: message.seq == 1 and make_anew(store, 10), speed=None)


def test_a_forward_and_a_trigger(store, stash, mosquitto):
    fill(stash, 3)
    fired = []
    forward = ms.Forward(stash, mosquitto.url, name="cloud").start()
    with ms.Trigger(stash, "#", do=fired.append) as trigger:
        forward.wait(timeout=30)
        make_anew(store, 10)
        until(lambda: not trigger.running and "was dropped" in (forward.trouble or ""))
    assert ("was dropped" in trigger.stats().last_failure, fired, stash.forwards) == (True, [], {})
    forward.stop()
