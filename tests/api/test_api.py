import concurrent.futures
import csv
import io
import json
import socket
import sys
from pathlib import Path

import pyarrow
import pytest

import mqttstash as ms
from mqttstash.http import limits
from mqttstash.read.selection import ReadOptions
from support import until
from support.api import TOKEN, fetch, rows, served
from support.processes import run

START, HOUR = 1_772_323_200_000, 3_600_000
SERIES = "stashes/plant/series"


def table(address, path, **parameters):
    status, _, body = fetch(address, path, format="arrow", **parameters)
    assert status == 200, body
    return pyarrow.ipc.open_stream(body).read_all()


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (
            "messages",
            {
                "topic": ["plant/1/#", "none"],
                "where": "celsius > 300",
                "unpack": True,
                "limit": 5,
                "newest_first": True,
            },
        ),
        ("messages", {"topic": "none"}),
        ("fields", {"topic": "plant/#"}),
        ("series", {"field": "celsius", "every": "30m", "agg": ["min", "max"], "tz": "Asia/Tokyo"}),
        ("states", {"field": "door", "every": 3600, "until": "2026-03-01T02:00Z"}),
        ("episodes", {"where": "celsius > 300 AND celsius < 310", "hold": 90.5, "longest": 1}),
        ("diff", {"before": "2026-03-01T00:10Z", "after": "2026-03-01T00:20Z"}),
        ("silent", {"at": "2026-03-02", "longer_than": "1h"}),
    ],
)
def test_a_path_gives_what_python_gives(plant, address, call, arguments):
    expected, path = getattr(plant, call.replace("messages", "read"))(**arguments), f"stashes/plant/{call}"
    assert table(address, path, **arguments).equals(expected.to_arrow())
    assert [list(row) for row in rows(address, path, **arguments)] == [expected.column_names] * len(expected)
    header, *lines = csv.reader(
        io.StringIO(fetch(address, path, format="csv", **arguments)[2].decode("utf-8-sig"))
    )
    assert ([name for name in header if not name.endswith("_encoding")], len(lines)) == (
        expected.column_names,
        len(expected),
    )


def test_epoch_times_points_dicts_and_none(address):
    hour = {"since": START, "until": START + HOUR, "tz": "UTC"}
    found = rows(address, SERIES, topic="plant/1/oven", field="celsius", **hour, points=13)
    assert (len(found), found[1]) == (12, {"time": "2026-03-01T00:05:00.000000Z", "plant/1/oven": 208})
    named = json.dumps({"peak": ["plant/2/oven", "celsius", "max"]})
    scaled = json.dumps({"#": {"celsius": {"scale": 2}}})
    assert rows(address, SERIES, topic=named, fields=scaled, **hour, every="all")[0]["peak"] == 522
    assert rows(address, SERIES, field="celsius", by="", agg="count", every="all")[0]["celsius"] == 240
    assert len(rows(address, "stashes/plant/messages", include="payload:contains:201")) == 1


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"field": "celsios"}, 404),
        ({"field": "celsius", "every": "often"}, 400),
        ({"feld": "celsius"}, 400),
        ({"where": "a >"}, 400),
    ],
)
def test_an_error_is_pythons(plant, address, arguments, status):
    with pytest.raises(ms.Error) as raised:
        plant.series(**arguments)
    found, _, body = fetch(address, SERIES, **arguments)
    assert (found, json.loads(body)["message"]) == (status, str(raised.value))


def test_it_wants_the_token_and_only_reads(plant, address, caplog):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Basic {TOKEN}"}):
        for path in ("stashes", "openapi.json", "status", "call"):
            assert fetch(address, path, headers)[0] == 401
    assert fetch(address, "stashes", {}, token=TOKEN)[0] == 200
    assert (
        fetch(address, "stashes", {"Authorization": f"Bearer {TOKEN}", "Host": "recorder.plant.test"})[0]
        == 200
    )
    assert fetch(address, "sql", query="SELECT 1")[0] == 404
    for method, given in [
        ("sql", ["SELECT 1", []]),
        ("drop_stash", ["plant"]),
        ("notes", [""]),
        ("close", []),
        ("gaps", [{}]),
    ]:
        call = {"version": ms.__version__, "stash": None, "method": method, "args": given, "kwargs": {}}
        assert b'"InvalidInput"' in fetch(address, "call", body=json.dumps(call).encode())[2]
    assert b"malformed" in fetch(address, "call", body=b"[" * 100_000)[2]
    assert fetch(address, SERIES, decode=json.dumps({"#": f"{__file__}:Message"}))[0] == 400
    assert len(plant) == 240
    caplog.set_level("DEBUG")
    with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as raw:
        raw.sendall(f"GET /?token={TOKEN} HTTP/9\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    assert TOKEN not in caplog.text


def test_a_request_sees_all_that_was_received_before_it(plant, address):
    def publish_and_ask(number):
        client.publish(f"new/{number}", "1", qos=1)
        return len(rows(address, "stashes/plant/topics", topic=f"new/{number}"))

    with (
        ms.Broker(store=plant.store, rules=[ms.Rule("#", stash=plant)]) as broker,
        ms.Client(broker.url) as client,
        concurrent.futures.ThreadPoolExecutor(10) as pool,
    ):
        assert list(pool.map(publish_and_ask, range(200))) == [1] * 200


def test_csv_is_safe_in_a_spreadsheet(plant, address):
    plant.append("=cmd|'/c calc'!A0", "@SUM(1)")
    header, row = csv.reader(
        io.StringIO(fetch(address, "stashes/plant/messages", after=240, format="csv")[2].decode())
    )
    assert [row[header.index(name)][0] in "=@" for name in ("topic", "payload")] == [False, False]


def test_a_large_result_streams_whole_and_a_stalled_download_delays_no_query(plant, address):
    plant.append([(f"bulk/{number % 100}", f'{{"n": {number}}}') for number in range(200_000)])
    assert [row["seq"] for row in rows(address, "stashes/plant/messages")] == list(range(1, 200_241))
    assert table(address, "stashes/plant/messages").equals(plant.read().to_arrow())
    stalled = [
        socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
        for _ in range(limits.QUERIES + 1)
    ]
    for raw in stalled:
        raw.sendall(
            f"GET /api/v1/stashes/plant/messages?token={TOKEN} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
        )
    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        answers = pool.map(
            lambda _: len(rows(address, SERIES, topic="plant/#", field="celsius", every="1h")), range(100)
        )
        assert list(answers) == [2] * 100
    for raw in stalled:
        raw.close()
    assert len(rows(address, "stashes/plant/messages", topic="bulk/#")) == 200_000


def test_a_foolish_series_is_refused(address):
    status, _, body = fetch(address, SERIES, field="celsius", every="1ms")
    assert (status, b"more than 5,000,000 cells" in body) == (400, True)


def test_a_query_ends_at_the_time_limit_and_when_its_client_hangs_up(plant, monkeypatch):
    plant.append([("slow", "ab" * 50_000)] * 2000)
    slow = {"include": "payload:regex:(a|b)*a(a|b){900}c", "topic": "slow"}
    monkeypatch.setattr(limits, "QUERIES", 1)
    with served(plant._subject()) as address:
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as raw:
            query = "include=payload:regex:(a|b)*a(a|b){900}c&topic=slow"
            raw.sendall(
                f"GET /api/v1/stashes/plant/messages?token={TOKEN}&{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            assert rows(address, "status")["healthy"]
        until(lambda: rows(address, "stashes"), 10)
    monkeypatch.setattr(limits, "QUERY_SECONDS", 0.01)
    with served(plant._subject()) as address:
        status, _, body = fetch(address, "stashes/plant/messages", **slow)
    assert (status, json.loads(body)["error"]) == (504, "Timeout")


def test_an_archive_is_served_too(plant, tmp_path):
    plant.archive(tmp_path / "archive")
    with served(ms.Archive(tmp_path / "archive")._subject()) as address, ms.connect(address, TOKEN) as remote:
        assert rows(address, "stashes") == [{"name": "plant"}]
        assert len(rows(address, "stashes/plant/topics")) == len(remote["plant"].topics()) == 2
        assert fetch(address, "alarms")[0] == 404


def test_the_description_has_every_argument_and_schemathesis_finds_no_fault(address, tmp_path):
    described = rows(address, "openapi.json")["paths"]["/api/v1/stashes/{stash}/messages"]["get"][
        "parameters"
    ]
    assert {one["name"] for one in described} == {*ReadOptions.__annotations__, "stash", "topic", "format"}
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.stash" = "plant"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
    options = ["--checks", checks, "--seed", "1", "--max-examples", "25", "--phases", "coverage,fuzzing"]
    program = Path(sys.executable).with_name("schemathesis")
    line = [
        program,
        "run",
        f"{address}/api/v1/openapi.json",
        "-H",
        f"Authorization: Bearer {TOKEN}",
        *options,
    ]
    done = run(line, {"NO_PROXY": "127.0.0.1"}, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-6000:]
