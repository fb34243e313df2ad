"""What is particular to an archive in a bucket: logins, failing requests, and how much is fetched."""

import json
import logging
import os
import pty
import random
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support.buckets import KEY, SECRET
from support.processes import command, output, python

START = datetime(2026, 1, 1, tzinfo=UTC)


def fill(stash, site, days, seconds=60):
    """Ten ovens, whose payloads are mostly noise."""
    rows = f"""SELECT '{site}/oven' || range % 10 AS topic, to_timestamp({START.timestamp()} + range // 10 * {seconds}) AS time,
        json_object('c', range // 10 % 50, 'noise', sha256(range::VARCHAR))::VARCHAR AS payload FROM range({days * 864_000 // seconds})"""
    stash.append(stash.store.sql(rows))


def test_a_login_in_options_serves_the_history_and_is_saved_nowhere(path, bucket, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    # The options go before these.
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another secret")
    with ms.Store(path) as store:
        fill(stash := store.stash("line 1/ü"), "a", 2)
        assert stash.archive(bucket.url + "/", storage_options=bucket.options) == 28_800
        store.stash(stash.name, max_messages=1)
        assert len(stash.read(since=START)) == 28_800
    with ms.Store(path, storage_options=bucket.options) as store:
        assert len(store[stash.name].read(since=START)) == 28_800
    with (
        ms.Store(path) as store,
        pytest.raises(ms.FileError, match=f"{bucket.url}.*403.*SignatureDoesNotMatch") as raised,
    ):
        store[stash.name].read(since=START)
    archive = ms.Archive(bucket.url, storage_options=bucket.options)
    assert archive.stashes() == [stash.name]
    shown = f"{raised.value} {archive!r} {caplog.text}".encode() + path.read_bytes()
    assert not any(secret.encode() in shown for secret in (KEY, SECRET, "another secret"))


@pytest.mark.parametrize(
    ("url", "options", "error"),
    [
        ("s3://me:hunter2@plant/x", {}, "takes no login"),
        ("az://plant/x?sig=hunter2", {}, "takes no login"),
        ("s3://", {}, "must name a bucket"),
        ("ftp://me:hunter2@host/x", {}, "must be a folder, or a text like s3://"),
        ("s3://plant/x", {"secret": "hunter2"}, "'secret' is no storage option for s3://"),
        ("s3://plant/x", {"region": ["hunter2"]}, "must be a dict"),
    ],
)
def test_mistakes_are_named_without_their_secrets(stash, bucket, url, options, error):
    for call in (stash.archive, ms.Archive):
        with pytest.raises(ms.InvalidInput, match=error) as raised:
            call(url, storage_options=options)
        assert "hunter2" not in str(raised.value)
    assert bucket.requests == []


def test_requests_that_fail_now_and_then_cost_nothing(store, stash, bucket):
    chance = random.Random(1)
    bucket.fault = lambda method, path: chance.choice([*[None] * 12, "503", "cut", "lose the answer"])
    sent = [chance.randbytes(size) for size in (10, 9 << 20, 10, 10)]
    for payload in sent:
        stash.append("camera", payload, time=START)
        assert stash.archive(bucket.url) == 1
    assert ms.Archive(bucket.url).read()["payload"] == sent


def test_retention_deletes_only_what_is_surely_uploaded(store, stash, bucket):
    stash.append("a", "1", time=START)
    stash.archive(bucket.url)
    stash.append([{"topic": "a", "payload": "2", "time": START + timedelta(days=day)} for day in (1, 2)])
    store.stash("all", max_age="1d")
    bucket.fault = lambda method, path: (
        "lose the answer" if method == "PUT" and "2026-01-03" in path else None
    )
    with pytest.raises(ms.FileError, match="date=2026-01-03"):
        stash.archive(bucket.url)
    assert stash.read()["seq"] == [2, 3]
    bucket.fault = lambda method, path: None
    assert (stash.archive(bucket.url), len(stash), ms.Archive(bucket.url).read()["seq"]) == (2, 0, [1, 2, 3])


def test_a_listing_of_several_pages(stash, bucket):
    stash.append([{"topic": "a", "payload": "1", "time": START - timedelta(days=day)} for day in range(1010)])
    stash.archive(bucket.url)
    bucket.requests.clear()
    assert ms.Archive(bucket.url).read(newest_first=True, limit=2)["seq"] == [1, 2]
    assert any("continuation-token" in path for _, path in bucket.requests)


def test_a_call_fetches_only_what_it_needs(bucket):
    for site in "abc":
        with ms.Store() as store:
            fill(stash := store.stash("plant"), site, 12)
            stash.archive(bucket.url)
    size = sum(bucket.sizes().values())

    def cost(ask):
        bucket.requests, bucket.downloaded = [], 0
        return ask(ms.Archive(bucket.url)), len(bucket.requests), bucket.downloaded / size

    hour = {"since": START + timedelta(days=5), "until": START + timedelta(days=5, hours=1)}
    found, requests, share = cost(lambda archive: archive.read("b/oven3", **hour))
    assert (len(found), requests < 20, share < 0.04) == (60, True, True)
    found, _, share = cost(lambda archive: archive.series("c/#", "c", every="1d", agg="max", tz="UTC"))
    assert (found["c/oven9"], share < 0.04) == ([49] * 12, True)
    query = "SELECT max(length(payload::VARCHAR)) > 0 AS has, count(*) AS n FROM messages WHERE time >= '2026-01-12 00:00Z'"
    found, _, share = cost(lambda archive: archive.sql(query))
    assert (found["n"], share < 0.1) == ([43_200], True)
    found, _, share = cost(len)
    assert (found, share < 0.1) == (3 * 12 * 14_400, True)


def test_the_commands_take_a_url(path, bucket):
    with ms.Store(path) as store:
        store.stash("all").append([("a", "1"), ("a", "2")])
    output(command("archive", path, bucket.url, "--max-age", "30d"))
    assert len(output(command("read", bucket.url, "--format", "jsonl")).splitlines()) == 2
    counted = output(command("sql", bucket.url, "SELECT count(*) AS n FROM messages", "--format", "jsonl"))
    assert json.loads(counted) == {"n": 2}


def test_a_long_read_shows_its_progress_in_a_terminal(stash, bucket):
    stash.append("a", "1")
    stash.archive(bucket.url)
    bucket.delay = 0.6
    screen, terminal = pty.openpty()
    subprocess.run(
        python("ms.Archive(sys.argv[1]).read()", bucket.url), stderr=terminal, check=True, timeout=60
    )
    os.close(terminal)
    with os.fdopen(screen, "rb") as shown:
        assert b"reading the archive: 0.0 MB" in shown.read1()
