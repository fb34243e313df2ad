"""The explorer's answers after a backfill and under a wrong clock."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from mqttstash._base.values import micros
from mqttstash.explorer import messages, tree
from mqttstash.explorer.scope import Scope
from support.processes import output, python

START = datetime(2026, 3, 1, 10, tzinfo=UTC)


def at(minute, payload):
    return {"topic": "oven", "payload": payload, "time": START + timedelta(minutes=minute)}


def test_a_backfill_is_counted_once_and_takes_its_place(stash):
    stash.append([at(5, "235")])
    before = asyncio.run(tree.topics(Scope(stash), None, None))
    stash.append([at(2, "22"), at(0, "20"), at(1, "21")])
    added = asyncio.run(tree.topics(Scope(stash), None, before["through"]))
    assert (added["counts"], added["through"]) == ([3], 4)
    assert asyncio.run(tree.topics(Scope(stash), None, None))["through"] == 4
    assert [row["value"] for row in asyncio.run(messages.newest(Scope(stash), {}, 3))] == ["235", "22", "21"]
    for is_forward, first, expected in [(True, 3, ["21", "22", "235"]), (False, 1, ["22", "21", "20"])]:
        row, stepped = {"topic": "oven", "seq": first, "time": micros(stash.read()[first - 1].time)}, []
        while row := asyncio.run(messages.step(Scope(stash), {}, row["time"], row, is_forward)):
            stepped.append(row["value"])
        assert stepped == expected


@pytest.mark.parametrize("recorders", [0, 1, 2])
def test_the_tree_shows_what_came_last_though_the_clock_was_set_back(path, tmp_path, with_faults, recorders):
    script = """
        from support import faults
        with ms.Store(sys.argv[1]) as store:
            store.stash("all").append("valve", "open")
            faults.step_clock(-86_400)
            store["all"].append("valve", "closed")
    """
    output(python(script, path), env=with_faults)
    with ms.Store(path) as store, ms.Store() as other:
        other.stash("all").append("pump", "on")
        for stash in [store["all"], other["all"]][:recorders]:
            stash.archive(tmp_path / "archive")
        source = ms.Archive(tmp_path / "archive")["all"] if recorders else store["all"]
        [greatest] = asyncio.run(tree.topics(Scope(source), "valve", None))["lasts"]
        assert greatest == micros(store["all"].read()[0].time)
        [state] = asyncio.run(tree.state(Scope(source), ["valve"], None, greatest))
        assert state["value"] == "closed"
        assert [
            row["value"] for row in asyncio.run(messages.newest(Scope(source), {"node": "valve"}, 9))
        ] == [
            "closed",
            "open",
        ]
