import csv
import json
import os
import re
import subprocess
import sys

import pytest

import mqttstash as ms
from support import PROPERTIES, free_port, until
from support.processes import command, output, run

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def filled(path):
    with ms.Store(path) as store:
        stash = store.stash("sensors", "Line 1")
        stash.append(
            [
                ("a/1", '{"t": 1}'),
                ("a/2", '{"t": 2, "alarm": true}'),
                ("b\x1b[0m", "\x1b[2J\x9b\x7f\r"),
                ("a/1", '{"t": 3}'),
            ]
        )
    return path


def rows(*arguments):
    return [json.loads(line) for line in output(command(*arguments, "--format", "jsonl")).splitlines()]


def test_the_demo(tmp_path):
    printed = output(command("demo"), cwd=tmp_path)
    assert all(
        text in printed
        for text in ("805 stashed", "line2  oven", "invalid topic 'plantation/cmd'", "sent 404", "cooling")
    )
    assert os.listdir(tmp_path) == []


def test_reading_commands(filled):
    assert [(row["stash"], row["messages"], row["description"]) for row in rows("ls", filled)] == [
        ("sensors", 4, "Line 1")
    ]
    assert [row["count"] for row in rows("topics", filled, "-t", "a/#")] == [2, 1]
    assert rows("sql", filled, "SELECT max(seq) AS n FROM messages") == [{"n": 4}]
    selection = [
        "-t",
        "a/+",
        "--latest",
        "--exclude",
        "payload:contains:alarm",
        "--since",
        "1h",
        "--unpack",
        "--levels",
        "_/n",
    ]
    assert [(row["n"], row["t"]) for row in rows("read", filled, *selection)] == [("1", 3)]
    assert [
        row["seq"]
        for row in csv.DictReader(output(command("read", filled, "-f", "csv", "--after", 3)).splitlines())
    ] == ["4"]
    assert output(command("read", filled, "-t", "none")).split()[:3] == ["seq", "time", "topic"]


def on_a_terminal(arguments):
    """The process, and the end from which its screen is read."""
    ours, theirs = os.openpty()
    process = subprocess.Popen(arguments, stdout=theirs, stderr=theirs)
    os.close(theirs)
    return process, os.fdopen(ours, "rb", buffering=0)


@posix
@pytest.mark.parametrize("format", ["table", "jsonl", "csv"])
def test_no_control_character_reaches_a_terminal(filled, format):
    process, screen = on_a_terminal(command("read", filled, "--format", format))
    with screen:
        assert process.wait() == 0
        shown = screen.read(1 << 16).decode().replace("\r\n", "\n")
    assert ("[0m" in shown, re.findall("[\x00-\x09\x0b-\x1f\x7f-\x9f]", shown)) == (True, [])


@posix
def test_a_status_line_on_a_terminal(path, broker):
    process, screen = on_a_terminal(command("record", path, "--url", broker.url))
    with screen:
        shown = bytearray()
        until(lambda: shown.extend(screen.read(1000)) or b"connected | 0 a second | 0 stashed" in shown)
        process.terminate()
        assert process.wait() == 0


def test_a_closed_pipe_is_no_error(path):
    with ms.Store(path) as store:
        store.stash("all").append([("a", "x" * 100)] * 20_000)
    with subprocess.Popen(command("read", path), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["read", "missing.duckdb"], "No such file"),
        (["read", "{}", "--stash", "sensor"], "has 'sensors'"),
        (["read", "{}", "-t", "a/#/b"], "a/#/b"),
        (["read", "{}", "--include", "alarm"], "FIELD:TYPE:VALUE"),
        (["sql", "{}", "SELEC 1"], "syntax error"),
        (["record", "{}"], "--url"),
        (["record", "{}", "--url", "ftp://127.0.0.1:{port}"], "ftp"),
        (["import", "{}", "missing.csv"], "missing.csv"),
        (["export", "{}", "out.txt"], "format"),
        (["nonsense"], "invalid choice"),
    ],
)
def test_an_error_is_one_line(filled, arguments, cause):
    done = run(command(*(text.format(filled, port=free_port()) for text in arguments)), cwd=filled.parent)
    [line] = done.stderr.splitlines()
    assert (done.returncode != 0, cause in line, os.listdir(filled.parent)) == (True, True, [filled.name]), (
        line
    )


def test_export_and_import(filled, tmp_path):
    output(command("export", filled, tmp_path / "out.parquet", "-t", "a/#"))
    output(command("import", tmp_path / "copy.duckdb", tmp_path / "out.parquet"))
    assert [row["topic"] for row in rows("read", tmp_path / "copy.duckdb")] == ["a/1", "a/2", "a/1"]
    (tmp_path / "in.csv").write_text("topic,payload\na,9A==\n")
    assert (
        "pass --payload-encoding 'text' or 'base64'"
        in run(command("import", filled, tmp_path / "in.csv", "-s", "new")).stderr
    )
    assert len(rows("ls", filled)) == 1


@posix
def test_serve_publish_and_tail(spawn, path):
    server = spawn(command("serve", path, "--port", 0, "--user", "ops=WORD"), env={"WORD": "secret"})
    login = ["--url", server.said("listening on").split()[-1], "--username", "ops"]
    server.said("ready")
    assert run(command("publish", *login, "-t", "a", "-m", "x")).returncode == 1
    options = ["--content-type", PROPERTIES["content_type"], "--user-property", "k=1"]
    output(
        command("publish", *login, "-t", "first", *options),
        input="from stdin",
        env={"MQTTSTASH_PASSWORD": "secret"},
    )
    tail = spawn(command("tail", path, "-f", "jsonl"))
    assert json.loads(tail.said("from stdin"))["user_properties"] == [["k", "1"]]
    output(
        command("publish", *login, "--password-env", "OTHER", "-t", "second", "-m", "live"),
        env={"OTHER": "secret"},
    )
    tail.said("live")
    server.terminate()
    assert (server.finish(), server.lines[-1].endswith("stopped: 2 received, 2 stashed")) == (0, True)
    assert "closed" in output(command("gaps", path))


@posix
def test_a_configuration_with_two_connections(spawn, start_mosquitto, paho, tmp_path):
    north, south = start_mosquitto(), start_mosquitto("password_file {passwords}", passwords="ops:secret\n")
    (tmp_path / "plant.toml").write_text(f"""
        store = "plant.duckdb"
        rules = [{{ topic = "alarms/#", stash = "alarms" }}]
        stashes.north = {{ max_messages = 1, archive = "archive" }}

        [[connections]]
        url = "{north.url}"
        name = "north"
        rules = [{{ topic = "plant/#", stash = "north" }}]

        [[connections]]
        url = "{south.url}"
        name = "south"
        username = "ops"
        password_env = "SOUTH"
    """)
    service = spawn(command("record", "--config", tmp_path / "plant.toml"), env={"SOUTH": "secret"})
    service.said("ready")
    for publisher in (paho(north), paho(south, login=("ops", "secret"))):
        publisher.publish_all([("plant/1", b""), ("plant/2", b""), ("alarms/fire", b"")], 1)
    service.terminate()
    assert service.finish() == 0
    with ms.Store(tmp_path / "plant.duckdb") as store:
        assert (sorted(store["alarms"].read()["connection"]), store["north"].read()["topic"]) == (
            ["north", "south"],
            ["plant/2"],
        )
    assert ms.Archive(tmp_path / "archive").read()["topic"] == ["plant/1", "plant/2"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[[connections]]\nurl = "a"\n[[connections]]\nurl = "b"\npasword = "secret"', "unknown key 'pasword' in connections[2]; did you mean 'password'?"),
        ('[[connections]]\nurl = "a"\nqos = "1"', "connections[1].qos must be a whole number"),
        ('[connections]\nurl = "a"', "write [[connections]]"),
        ('[[rules]]\ntopic = "a/#/b"', "rules[1]: invalid topic filter"),
        ("[[rules]]\nstash = 'a'", "'topic' is missing in rules[1]"),
        ("\n\nstore = ", "not TOML"),
        ('[[connections]]\nurl = "a"\npassword_env = "NOT_SET_ANYWHERE"', "NOT_SET_ANYWHERE"),
    ],
)  # fmt: skip
def test_a_fault_in_the_configuration_is_named_with_its_place(tmp_path, path, content, cause):
    (tmp_path / "plant.toml").write_text("\ufeff" + content, "utf-8")
    done = run(command("record", path, "--config", tmp_path / "plant.toml"))
    assert (done.returncode, cause in done.stderr, "secret" in done.stderr, path.exists()) == (
        1,
        True,
        False,
        False,
    ), done.stderr


@pytest.mark.parametrize("source", ["closed", "recorder", "archive"])
def test_sql_prints_a_long_result_under_one_header(path, tmp_path, source):
    with ms.Store(path) as store:
        store.stash("all").append(
            store.sql("SELECT 'n' AS topic, range::VARCHAR AS payload FROM range(150000)")
        )
        store["all"].archive(tmp_path / "archive")
        if source == "closed":
            store.close()
        place, query = (
            tmp_path / "archive" if source == "archive" else path,
            "SELECT seq AS topic FROM messages",
        )
        printed = output(command("sql", place, f"{query} ORDER BY seq", "--format", "csv"))
        assert printed.split() == ["topic", *map(str, range(1, 150_001))]
        assert output(command("sql", place, f"{query} WHERE false", "--format", "csv")).split() == ["topic"]


def test_commands_print_utf8_whatever_the_code_page(path):
    with ms.Store(path) as store:
        store.stash("all").append("печь/温度", "1")
    code_page = {"PYTHONIOENCODING": "cp1252"}
    assert "печь" in output(command("topics", path), env=code_page)
    assert "печь" in run(command("read", path, "--stash", "печь"), env=code_page).stderr
