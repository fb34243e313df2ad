"""Imports of what other tools write. Each is read right, or refused with advice that works."""

import json
import random
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import pairs
from support.processes import command, run

TEN = datetime(2026, 3, 1, 10, 0, 0, 250_000, UTC)
STAMP = "2026-03-01T10:00:00.250Z"
MQTTX = {"createAt": "2026-03-01 10:00:00:250", "out": False, "payload": "4.5", "qos": 0, "topic": "yard/t"}
CONNECTION = {
    "clientId": "c",
    "name": "bench",
    "password": "secret",
    "messages": [MQTTX | {"properties": MQTTX}],
}
PLAIN = {"time": STAMP, "topic": "yard/t", "payload": 4.5}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (json.dumps([{"isCollection": True, "name": "folder"}, CONNECTION], indent=2), {}),
        (json.dumps(CONNECTION), {}),
        (json.dumps(CONNECTION, indent=2), {}),
        (json.dumps([PLAIN]), {}),
        (f'{{"recorder": "yard", "started": "{STAMP}"}}\n{json.dumps(PLAIN)}\n', {}),
        (f"# Recording of the yard\n\n{json.dumps(PLAIN)}\n", {}),
        (json.dumps(PLAIN | {"_topic": "yard/#", "Payload": 0}), {}),
        (json.dumps({"_topic": "yard/#", "TOPIC": "#", "@time": 0} | PLAIN), {}),
        (json.dumps(PLAIN | {"topic": "yard/#", "_topic": "yard/t"}), {"columns": {"topic": "_topic"}}),
        (f"time,_topic,Topic,payload,_payload\n{STAMP},yard/#,yard/t,4.5,0\n", {}),
        (f"time,topic,_topic,payload\n{STAMP},yard/#,yard/t,4.5\n", {"columns": {"topic": "_topic"}}),
        (f"time,topic,_topic\n{STAMP},yard/t,4.5\n", {"columns": {"topic": "topic", "payload": "_topic"}}),
        (f"time,payload\n{STAMP},4.5\n", {"topic": "yard/t"}),
        (json.dumps({"time": STAMP, "payload": 4.5}), {"topic": "yard/t"}),
        ("2026-03-01 10:00:00.250 :: 4.5\n", {"topic": "yard/t"}),
        ("1772359200250\t4.5\n", {"topic": "yard/t"}),
        ("4.5;1772359200.25\n", {"topic": "yard/t", "line_format": "%p;%U"}),
        ("\ufeff" + json.dumps(PLAIN, indent="\t"), {}),
        ('client_id,topic,payload,qos,retain,direction,createAt\n"c","yard/t","4.5",0,false,"received","2026-03-01 10:00:00:250"\n', {}),
        ("1772359200.250000000 yard/t 4.5\n", {}),
        ("1772359200250 yard/t 4.5\n\n\n", {}),
        ("2026-03-01 10:00:00,250 yard/t 4.5\n", {}),
        ("2026-03-01 10:00:00,250 yard/t 4.5\n", {"topics": "#"}),
        ("[2026-03-01 11:00:00.250 +01:00] yard/t 4.5\r\n", {}),
        ("01.03.2026 10:00:00:250: yard/t 4.5", {}),
        (f"{STAMP}\tyard/t\t4.5\t\n", {}),
        (f"{STAMP}\tyard/t\t4.5\n", {"topics": "#"}),
        ("time,topic,payload,qos\n1.77235920025e+09,yard/t,4.5,0e0\n", {}),
        ('{"ts": 1.77235920025E12, "topic": "yard/t", "payload": 4.5}', {}),
        ('Recording of the yard\n\nyard/t, "4.5", 0, False, 1772359200.25, 1e-05\n', {}),
        (f'time, topic, payload\n{STAMP}, "yard/t", "4.5"\n', {}),
        ("1772359200.25|1|4.5|yard/t\n", {"line_format": "%U|%q|%p|%t"}),
        ("01/Mar/2026:11:00:00.250000000+0100 yard/t   : 342e35\n", {"line_format": "@d/@b/@Y:@T.@N@z %-10t: %x"}),
        ("at 1772359200.25\ntopic yard/t\n4.5\n\n", {"line_format": r"at @s.@N\ntopic %t\n%p\n"}),
        (json.dumps(PLAIN), {"line_format": "%J"}),
    ],
)  # fmt: skip
def test_each_log_gives_the_same_message(imported, content, options):
    rows = imported(content, tz="UTC", **options)
    assert [(row.time, row.topic, row.text, row.client_id) for row in rows] == [(TEN, "yard/t", "4.5", None)]


def test_what_mqttx_sent(imported):
    properties = {
        "userProperties": {"k": ["1", "2"]},
        "correlationData": {"type": "Buffer", "data": [0, 255]},
    }
    message = MQTTX | {"out": True, "retain": True, "properties": properties}
    imported(json.dumps([CONNECTION | {"messages": [message]}]), tz="UTC")
    header = (
        "client_id,connection_name,topic,payload,retain,direction,createAt,correlation_data,user_properties"
    )
    cells = ['"' + json.dumps(properties[name]).replace('"', '""') + '"' for name in reversed(properties)]
    rows = imported(f"{header}\nc,bench,a,1,true,publish,{MQTTX['createAt']},{','.join(cells)}\n", tz="UTC")
    expected = ("bench", "published", True, b"\0\xff", [("k", "1"), ("k", "2")])
    assert [(r.connection, r.direction, r.retain, r.correlation_data, r.user_properties) for r in rows] == [
        expected
    ] * 2


def test_mqttx_notes_how_it_showed_a_payload(imported):
    shown = [
        ("00ff 342e 35", {"msgType": "Hex"}, b"\0\xff4.5"),
        ("AP8=", {"msgType": "Base64"}, b"\0\xff"),
        ("", {"msgType": "Hex"}, b""),
        ("00ff", {"msgType": "Plaintext"}, b"00ff"),
        ('{"a": 1}', {"msgType": "JSON"}, b'{"a": 1}'),
        ("21 °C", {"functionName": "scale.js", "msgType": "Hex"}, "21 °C".encode()),
    ]
    messages = [MQTTX | {"payload": text, "meta": json.dumps(meta)} for text, meta, _ in shown]
    rows = imported(json.dumps(CONNECTION | {"messages": [*messages, MQTTX | {"meta": None}]}), tz="UTC")
    assert rows["payload"] == [payload for *_, payload in shown] + [b"4.5"]


def test_the_command_line_names_the_topic_of_a_log(path, tmp_path):
    (tmp_path / "log").write_text(f"{STAMP} :: 4.5\n")
    importing = command("import", path, tmp_path / "log")
    assert "pass --as-topic 'plant/oven'" in run(importing).stderr
    assert run([*importing, "--as-topic", "yard/t"]).returncode == 0
    with ms.Store(path) as store:
        assert pairs(store["messages"].read()) == [("yard/t", b"4.5")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{STAMP} a/b 1\n", "line 1: 'a/b' looks like its own topic"),
        ("topic,payload\na/b,1\n", "line 2: it has its own topic"),
        (f"{STAMP} :: 1\n{STAMP} 2\n", "line 2: it lacks the separator"),
        (f"{STAMP};1;2\n", "line 1: it does not begin with a time and a space"),
    ],
)
def test_a_topic_for_the_file_must_fit_it(imported, content, cause):
    with pytest.raises(ms.InvalidInput, match=cause):
        imported(content, topic="yard/t")


MIXED = [
    ("tele/pump/SENSOR", '{"watts": 40}'),
    ("tele/pump/LWT", "Offline"),
    ("tele/pump/SENSOR", '{"watts": 0}'),
]
PRETTY = [("a/b", json.dumps({"a/b": {"c": [1, "} x"]}}, indent=2)), ("a/cut", '{"x": 1'), ("a/c", "1")]


@pytest.mark.parametrize("messages", [MIXED, PRETTY])
@pytest.mark.parametrize("options", [{}, {"payload_starts": "{"}, {"topics": "#"}, {"line_format": "%t %p"}])
def test_json_shows_where_it_starts_and_ends(imported, messages, options):
    rows = imported("".join(f"{topic} {payload}\n" for topic, payload in messages), **options)
    assert [(row.topic, row.text) for row in rows] == messages


@pytest.mark.parametrize(
    ("content", "first", "advice", "followed", "messages"),
    [
        ("a/b 1\na/c two words\n", {}, "line 2: .*topics=", {"topics": "#"}, [("a/b", "1"), ("a/c", "two words")]),
        ("a/b c 1\n", {}, "a topic/with spaces", {"topics": "a/b c"}, [("a/b c", "1")]),
        ('a/b c/d {"x": 1}\n', {"topics": "#"}, "line 1: .*payload_starts='{'", {"payload_starts": "{"}, [("a/b c/d", '{"x": 1}')]),
        ("a/b GET /x 200\n", {"topics": "#"}, "list that topic by name", {"topics": "a/b"}, [("a/b", "GET /x 200")]),
        ('a/on 1\na/log error {"x": 1}\n', {"payload_starts": "{"}, "line 2: .*list the topics", {"topics": ["a/on", "a/log"]}, [("a/on", "1"), ("a/log", 'error {"x": 1}')]),
        ("a/b Error:\ndisk full\n", {}, "line 2: .*list all topics", {"topics": "a/#"}, [("a/b", "Error:\ndisk full")]),
        ("a/b on\nstatus up\n", {"topics": "#"}, "line 2: .*by name", {"topics": ["#", "status"]}, [("a/b", "on"), ("status", "up")]),
        ("a/b one\ntwo\n", {}, "line 2: .*list all topics", {"topics": "#"}, [("a/b", "one\ntwo")]),
        (f"{STAMP} a/b one\nand two\n", {}, "line 2: .*list all topics", {"topics": "#"}, [("a/b", "one\nand two")]),
        ("a/b on\nc/d off\n", {"topics": "a/#"}, "line 2: .*list its topic", {"topics": ["a/#", "c/d"]}, [("a/b", "on"), ("c/d", "off")]),
        ("a/b on\n\na/c 1\n", {}, r"line 2: .*topics=\['#'\]", {"topics": "#"}, [("a/b", "on\n"), ("a/c", "1")]),
        ("a/b {\n  x: NaN\n}\n", {}, r"line 1: .*topics=\['#'\]", {"topics": "#"}, [("a/b", "{\n  x: NaN\n}")]),
        ("12:30 on\n", {"topics": "#"}, "list it by name", {"topics": "12:30"}, [("12:30", "on")]),
        ("1772359200 on\n", {}, "list it by name", {"topics": "1772359200"}, [("1772359200", "on")]),
        ("01/Mar/2026:10:00:00 1 a/b on\n", {"topics": "#", "tz": "UTC"}, "line_format='@d/@b/@Y:@T %q %t %p'", {"line_format": "@d/@b/@Y:@T %q %t %p"}, [("a/b", "on")]),
        ("10:00:00 a/b on\n", {"topics": "#"}, "line 1: .*line_format=", {"line_format": "@T %t %p", "columns": {"time": None}}, [("a/b", "on")]),
        ("10:00:00 a/b on\n", {"line_format": "@T %t %p"}, "no year.*'time': None", {"columns": {"time": None}}, [("a/b", "on")]),
        (f"{STAMP}\ta/b\t1\ton\n", {}, r"line_format='%I\\t%t\\t%q\\t%p'", {"line_format": r"%I\t%t\t%q\t%p"}, [("a/b", "on")]),
        ("two words a/b\n", {"line_format": "%p %t"}, "line 1: .*topics=", {"topics": "#"}, [("a/b", "two words")]),
        ("03/01/2026 10:00:00 a/b on\n", {"tz": "UTC"}, "time_format='%d/%m/%Y %H:%M:%S'", {"time_format": "%d/%m/%Y %H:%M:%S"}, [("a/b", "on")]),
        ("2026-03-01 10:00:00 a/b on\n", {}, "tz='UTC'", {"tz": "UTC"}, [("a/b", "on")]),
        ("ts,topic,payload\n1.77236E+09,a,1\n", {}, "rounded.*time_format='s'", {"time_format": "s"}, [("a", "1")]),
        ("ts,topic,payload\n12.5,a,1\n", {}, "time_format='s'", {"time_format": "s"}, [("a", "1")]),
        ("when,topic,payload\n,a,1\n10:00:00,a,2\n", {}, "line 3: 'when'.*'time': None", {"columns": {"time": None}}, [("a", "1"), ("a", "2")]),
        ("logged_at,topic,payload\n1 Mar 2026,a,1\n", {}, "'time': 'logged_at'", {"columns": {"time": "logged_at"}, "time_format": "%d %b %Y", "tz": "UTC"}, [("a", "1")]),
        ('{"topic": "a", "payload": 1, "meta": {"at": 1772359200}}', {}, "'meta' looks like the time", {"columns": {"time": None}}, [("a", "1")]),
        (f"ts,tst,topic,payload\n1,{STAMP},a,1\n", {}, "columns={'time': ", {"columns": {"time": "tst"}}, [("a", "1")]),
        ("_topic,topic_,payload\na,b,1\n", {}, "columns={'topic': '_topic'}", {"columns": {"topic": "_topic"}}, [("a", "1")]),
        ('{"_topic": "a", "topic_": "b", "payload": 1}', {}, "columns={'topic': '_topic'}", {"columns": {"topic": "_topic"}}, [("a", "1")]),
        (f'{STAMP} :: {{"x":\n 1}}\n{STAMP} ::\n{STAMP} :: - 2\n', {}, "line 1: '::'.*topic='", {"topic": "a"}, [("a", '{"x":\n 1}'), ("a", ""), ("a", "- 2")]),
        (f'{STAMP} {{ "x": 1 }}\n', {}, "line 1: .*topic='", {"topic": "a"}, [("a", '{ "x": 1 }')]),
        (f"{STAMP} 4.5 °C\n{STAMP} --\n", {}, "line 1: '4.5'.*topic='", {"topic": "a"}, [("a", "4.5 °C"), ("a", "--")]),
        (f"{STAMP} - on\n", {}, "list it by name", {"topics": "-"}, [("-", "on")]),
        (f"{STAMP} - a/b on\n", {}, "line_format=", {"line_format": "%I - %t %p"}, [("a/b", "on")]),
        ("on\noff\n", {"line_format": "%p"}, "topic='", {"topic": "a"}, [("a", "on"), ("a", "off")]),
        ("topic,message\na,1\n", {}, "columns={'payload': 'message'}", {"columns": {"payload": "message"}}, [("a", "1")]),
        ("topic,payload\na,MQ==\n", {}, "payload_encoding='text' or 'base64'", {"payload_encoding": "base64"}, [("a", "1")]),
        ('{"topic":"a","payloadlen":3,"payload":"x"}', {}, "on_truncated='skip'", {"on_truncated": "skip"}, []),
        ('{"topic":"a","payloadlen":1,"properties":{"correlation-data":"\\u0001"},"payload":"x"}', {}, "line 1: the correlation data.*'keep'", {"on_truncated": "keep"}, [("a", "x")]),
    ],
)  # fmt: skip
def test_what_is_unclear_is_refused_with_advice_that_works(
    imported, content, first, advice, followed, messages
):
    with pytest.raises(ms.InvalidInput, match=advice):
        imported(content, **first)
    assert [(row.topic, row.text) for row in imported(content, **first | followed)] == messages


@pytest.mark.parametrize(
    "content", ["topic,payload\na,1\n", '{"topic": "a", "payload": 1}', json.dumps([PLAIN]), "a/b 1\n"]
)
@pytest.mark.parametrize("ours", ["time", "qos"])
def test_a_named_column_must_exist(imported, content, ours):
    with pytest.raises(ms.InvalidInput, match="'Zeit', but there is no such column"):
        imported(content, columns={ours: "Zeit"})


@pytest.mark.parametrize(
    ("clocks", "in_utc"),
    [
        ("02:59 02:01 03:00", "00:59 01:01 02:00"),
        ("01:50 02:10 02:40 02:20", "23:50 00:10 00:40 01:20"),
        ("03:10 02:20 02:50 01:50", "02:10 01:20 00:50 23:50"),
        ("01:50 02:30 03:10", None),
        ("03:10 02:50 02:20 01:50", None),
        ("02:59 02:01", None),
        ("01:50 02:50 02:30 02:10 03:00", None),
        ("01:50 02:11 02:10 03:00", None),
    ],
)
def test_the_order_of_the_rows_settles_the_repeated_hour(imported, clocks, in_utc):
    content = "time,topic,payload\n" + "".join(f"2026-10-25 {clock},a,1\n" for clock in clocks.split())
    if in_utc is None:
        with pytest.raises(ms.InvalidInput, match=r"line \d: the order of the rows does not settle"):
            imported(content, tz="Europe/Berlin")
    else:
        assert " ".join(f"{time:%H:%M}" for time in imported(content, tz="Europe/Berlin")["time"]) == in_utc


@pytest.mark.parametrize("seed", range(4))
def test_random_logs_are_read_right_or_refused(store, tmp_path, seed):
    chance, outcomes = random.Random(seed), set()
    topics = ["a/b", "a/b c/d", "a/with space", "status"]
    payloads = [
        "1",
        "on",
        "two words",
        '{"a": 1}',
        '{\n  "a": {"b": 1}\n}',
        "one\ntwo",
        "one\nand two",
        'say {"a": 1}',
    ]
    for number in range(60):
        stamp = chance.choice(["", f"{STAMP} "])
        messages = [("a/b", "first")] + [
            (chance.choice(topics), chance.choice(payloads)) for _ in range(chance.randint(1, 2))
        ]
        (tmp_path / "log").write_text("".join(f"{stamp}{topic} {payload}\n" for topic, payload in messages))
        stash = store.stash(f"log{number}")
        try:
            stash.import_file(tmp_path / "log")
            outcomes.add("read")
        except ms.InvalidInput as error:
            outcomes.add(str(error).split(": ")[1].split()[0])
            stash.import_file(tmp_path / "log", topics=topics)
        assert [(row.topic, row.text) for row in stash.read()] == messages
    assert outcomes == {"read", "line"}


@pytest.mark.parametrize(
    "layout", ["%I %t %p", r"%U\t%q\t%r\t%l\t%t\t%p", "@Y-@m-@d @H:@M:@S.@N@z [%-12t] %C|%P|%X", r"%I\n%t %p"]
)
def test_what_mosquitto_sub_prints_comes_back(mosquitto, program, paho, imported, layout):
    sent = [("a/json", b'{\n "t": 1\n}'), ("a/text", b"two words\nand more"), ("a/empty", b"x")]
    publisher = paho(mosquitto)
    for topic, payload in sent:
        publisher.publish(
            topic, payload, retain=True, content_type="text/plain", user_properties=[("k", "v")]
        )
    printed = subprocess.run(
        [program("mosquitto_sub"), "-V", "5", "-h", "127.0.0.1", "-p", str(mosquitto.port), "-t", "#", "-C", "3", "-F", layout],
        capture_output=True, check=True, timeout=60,
    )  # fmt: skip
    rows = imported(printed.stdout, line_format=layout, topics="a/+")
    assert sorted(pairs(rows)) == sorted(sent)
    assert abs(rows[0].time - datetime.now(UTC)) < timedelta(minutes=2)
    assert rows[0].user_properties == ([("k", "v")] if "%P" in layout else None)


def test_the_command_gives_advice_in_its_own_terms(tmp_path, path):
    (tmp_path / "log").write_text("10:00:00 a/b on\n")
    steps = [
        ([], "--line-format '"),
        (["--line-format", "@T %t %p"], "pass --column time="),
        (["--column", "time="], "imported 1"),
    ]
    options = []
    for more, said in steps:
        options += more
        assert said in run(command("import", path, tmp_path / "log", *options)).stderr
