import json

import pytest

import mqttstash as ms
from support import pairs


@pytest.fixture
def client(broker):
    with ms.Client(broker.url) as client:
        yield client


def test_a_stop_or_a_closed_gate_ends_one_branch(client, stash):
    task = ms.Task()
    task.branch(
        lambda _: 5,
        ms.Action(client, "a"),
        ms.Action(client, "never"),
        on_failure=ms.Action(client, "errors"),
    )
    task.branch(lambda value: ms.Inputs(value, gate=False), ms.Action(client, "never"), print)
    task.branch(ms.Action(client, on_error="continue"), ms.Action(client, "c"), ms.Action(client, "d"))
    report = task.run("go")
    assert report.statuses == [
        ["ok", "failed", "not_run", "published"],
        ["ok", "skipped", "not_run"],
        ["failed", "published", "published"],
    ]
    (topic, failure), *rest = pairs(stash.read())
    assert (topic, json.loads(failure)["port"], rest, report.status) == (
        "errors",
        "payload",
        [("c", b"go"), ("d", b"go")],
        "failed",
    )


def test_a_readers_error_ends_all_and_its_abort_does_not(client, store, stash):
    source = store.stash("source")
    source.append("dynamic", "x")
    task = ms.Task().branch(ms.Reader(source, "saved"), lambda rows: rows[0], ms.Action(client, "a"))
    task.branch(
        lambda _: None,
        ms.Reader(source, "saved", on_empty="abort"),
        ms.Action(client, "b"),
        ms.Reader(source, "saved", on_empty="error"),
        print,
    )
    report = task.branch(ms.Action(client, "never")).run("dynamic")
    assert report.statuses == [
        ["ok", "ok", "published"],
        ["ok", "no_data", "published", "error", "not_run"],
        ["not_run"],
    ]
    assert (report.status, type(report.error), pairs(stash.read())) == (
        "error",
        ms.NoData,
        [("a", b"x"), ("b", b"[]")],
    )


def test_the_cap_refuses_one_action_too_many(client, tmp_path):
    (tmp_path / "plant.toml").write_text("[mqttbroker]\nmaxActionPerTask = 2\n")
    action = ms.Action(client, "a")
    task = ms.Task.from_config(tmp_path / "plant.toml").branch(action)
    with pytest.raises(ms.InvalidInput, match="may have 2"):
        task.branch(action, on_failure=action)
    assert task.branch(action).run("x").statuses == [["published"], ["published"]]
    assert len(ms.Task(-1).branch(*[action] * 50).run("x").steps) == 50
