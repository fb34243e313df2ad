import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import mqttstash as ms
from support import until
from support.network import Server, packet, read_packet
from support.processes import command, run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def recording(broker, more="", name="north"):
    return f"""
        [[connections]]
        url = "{broker.url}"
        name = "{name}"
        rules = [{{ topic = "plant/#", stash = "plant" }}]
        {more}
    """


def get(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def test_it_starts_with_a_broker_down_and_says_so(service, mosquitto, start_mosquitto, paho):
    south = start_mosquitto()
    south.stop()
    service.start(recording(south, name="south") + recording(mosquitto))
    paho(mosquitto).publish("plant/a", "north")
    status = until(lambda: (found := service.status())["connections"][1]["stashed"] and found)
    assert [(each["name"], each["state"], each["protocol"]) for each in status["connections"]] == [
        ("south", "connecting", None),
        ("north", "connected", "5"),
    ]
    assert (status["stashes"][0]["messages"], status["connections"][1]["granted_qos"]) == (1, 2)
    table = service.command("status")
    assert (
        table.returncode,
        bool(re.search("NOT HEALTHY\n  connection south: .*refused", table.stdout)),
    ) == (1, True)
    south.start()
    until(lambda: service.status()["healthy"], 60)
    service.stop()
    assert service.status()["problems"] == ["no recorder is running"]


def test_the_status_of_a_recorder_that_is_a_script(service, file_store):
    with ms.Broker(store=file_store, rules=[ms.Rule("#", stash="all")], name="own"):
        status = service.status()
    assert (status["healthy"], status["connections"]) == (True, [{"name": "own", "state": "connected"}])
    assert "no `record` or `serve` is running" in service.command("reload").stderr


def test_the_counts_add_up(service, paho):
    service.start("""
        [broker]
        rules = [
            { topic = "kept/secret", stash = "plant", action = "deny" },
            { topic = "secret", action = "deny" },
            { topic = "kept/#", stash = "plant" },
        ]
    """)
    publisher = paho(service)
    for topic in ["kept/a"] * 4 + ["kept/secret", "secret", "other", "other"]:
        publisher.publish(topic)
    [counts] = service.status()["connections"]
    assert [counts[key] for key in ("received", "stashed", "unmatched", "denied")] == [8, 5, 2, 1]
    service.stop()
    assert service.process.lines[-1].endswith("stopped: 8 received, 5 stashed, 2 unmatched, 1 denied")


def test_metrics_and_health_show_no_payload_or_secret(service, start_mosquitto, paho):
    broker = start_mosquitto("password_file {passwords}", passwords="ops:hunter2\n")
    service.start(
        recording(broker, 'username = "ops"\npassword = "hunter2"', name='a\\"b'), "--metrics", "127.0.0.1:0"
    )
    url = service.process.said("metrics at").split()[-1]
    paho(broker, login=("ops", "hunter2")).publish("plant/a", "confidential")

    def stashed():
        samples = [
            sample for family in text_string_to_metric_families(get(url)[1]) for sample in family.samples
        ]
        return [
            (each.labels, each.value) for each in samples if each.name == "mqttstash_connection_stashed_total"
        ]

    until(lambda: stashed() == [({"connection": 'a"b'}, 1)])
    health = url.replace("metrics", "health")
    assert (get(health), get(url + "x")[0]) == ((200, "healthy\n"), 404)
    broker.stop()
    until(lambda: get(health)[0] == 503)
    shown = get(url)[1] + get(health)[1] + service.command("status", "--json").stdout
    assert ("hunter2" in shown, "confidential" in shown, "mqttstash_healthy 0.0" in shown) == (
        False,
        False,
        True,
    )


@pytest.mark.parametrize("login", [None, ("ops", "word")])
def test_a_rise_of_the_brokers_drop_counter_is_an_event(service, start_mosquitto, paho, login):
    files = {"passwords": "ops:word\n"} if login else {}
    broker = start_mosquitto(
        "sys_interval 1", "max_queued_messages 10", *["password_file {passwords}"] * len(files), **files
    )
    service.start(recording(broker, 'username = "ops"\npassword = "word"' if login else ""))
    until(lambda: service.status()["connections"][0]["broker_dropped"] == 0)
    paho(broker, clean=False, login=login).subscribe("other").leave()
    paho(broker, login=login).publish_all([("other", b"")] * 60, 1)
    dropped = until(lambda: service.status()["connections"][0]["broker_dropped"])
    assert "dropped broker-wide" in service.command("status").stdout
    service.stop()
    with ms.Store(service.store) as store:
        events = store.sql("FROM events WHERE event = 'broker_dropped'")
        assert (sum(events["count"]) >= dropped, events[0].detail.startswith("broker-wide")) == (True, True)
        assert len(store["plant"]) == 0


def test_a_broker_that_hangs_up_on_sys_does_not_disturb_the_recording(service, cleanup):
    asked = []

    def handle(connection):
        while True:
            first, body = read_packet(connection)
            if b"$SYS" in body:
                return asked.append(body)
            answers = {
                0x10: packet(0x20, b"\0\0\0"),
                0x82: packet(0x90, body[:2] + b"\0\2"),
                0xC0: packet(0xD0),
            }
            connection.sendall(answers.get(first, b""))

    service.start(recording(cleanup.enter_context(Server(handle))))
    until(lambda: asked)
    status = service.status()
    assert (status["healthy"], status["connections"][0]["reconnects"]) == (True, 0)


def test_asking_for_drops_spares_the_session_of_a_login_with_one_connection(service, start_mosquitto, paho):
    broker = start_mosquitto(
        "use_username_as_clientid true", "password_file {passwords}", passwords="ops:word\nplc:word\n"
    )
    service.start(recording(broker, 'username = "ops"\npassword = "word"')).stop()
    publisher = paho(broker, login=("plc", "word"))
    publisher.publish_all([("plant/a", b"while away")] * 30, 2)
    service.start()
    publisher.publish("plant/a", "live")
    until(lambda: service.status()["stashes"][0]["messages"] == 31)
    assert service.status()["connections"][0]["reconnects"] == 0


def test_a_reload_leaves_the_connections_that_stay(service, mosquitto, start_mosquitto, paho):
    south = start_mosquitto()
    service.start(recording(mosquitto))
    service.write(
        'rules = [{ topic = "alarms/#", stash = "alarms" }]'
        + recording(mosquitto)
        + recording(south, name="south")
    )
    service.process.send_signal(signal.SIGHUP)
    service.process.said("reloaded")
    for broker in (mosquitto, south):
        paho(broker).publish("alarms/fire")
    with ms.Store(service.store, read_only=True) as store:
        until(lambda: sorted(store["alarms"].read()["connection"]) == ["north", "south"])
        assert service.reload(recording(mosquitto)).returncode == 0
        assert [(gap.connection, gap.cause) for gap in store.gaps()] == [("south", "closed")]
    service.stop()
    assert service.process.lines[-1].endswith("stopped: 2 received, 2 stashed")


def test_a_wrong_configuration_is_refused_and_the_old_one_goes_on(service, mosquitto, paho):
    good = "stashes.plant.max_messages = 5\n" + recording(mosquitto)
    service.start(good)
    paho(mosquitto).publish_all([("plant/a", b"")] * 3, 1)
    tighter = good.replace("= 5", "= 1")
    trigger = "[[triggers]]\ntopic = '#'\npublish = { topic = 'a' }\n"
    for text, cause in [
        (tighter + "qso = 1", "did you mean 'qos'"),
        (tighter + "qos = 3", "connections[1]"),
        (tighter + recording(mosquitto), "give each its own name"),
        (tighter + trigger + "where = 'a >'", "triggers[1]"),
        (tighter + trigger.replace("'a'", "'a/+'"), "triggers[1]"),
        (tighter + "[[forward]]\nname = 'a'\nstash = 'plnt'\nurl = '127.0.0.1:1'", "no stash named 'plnt'"),
        (tighter + f"[broker]\nport = {mosquitto.port}", str(mosquitto.port)),
        (f"metrics = '127.0.0.1:{mosquitto.port}'\n" + tighter, "cannot serve metrics"),
        ("admit_group = true\n" + tighter, "needs a restart"),
    ]:
        done = service.reload(text)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    status = service.status()
    assert (status["healthy"], "needs a restart" in status["refused_reload"]) == (True, True)
    assert (status["stashes"][0]["messages"], status["stashes"][0]["max_messages"]) == (3, 5)
    with ms.Store(service.store, read_only=True) as store:
        assert store.gaps() == []


@pytest.mark.parametrize("after", ["[stashes.plant]\n", ""])
@pytest.mark.parametrize("way", ["reload", "restart"])
def test_what_is_taken_out_of_the_file_ends(service, mosquitto, after, way):
    forward = f"[[forward]]\nname = 'cloud'\nurl = '{mosquitto.url}'"
    service.start(
        "[stashes.plant]\nmax_age = '1d'\nkeep_latest = true\narchive = 'archive'\n"
        + recording(mosquitto, forward)
    )
    if way == "reload":
        assert service.reload(after + recording(mosquitto)).returncode == 0
    else:
        service.stop()
        service.start(after + recording(mosquitto))
    status = service.status()
    assert [status["stashes"][0][key] for key in ("max_age", "keep_latest", "not_archived")] == [
        None,
        False,
        None,
    ]
    assert status["forwards"] == []


def test_changes_go_through_the_running_recorder(service, mosquitto, tmp_path):
    service.start(recording(mosquitto))
    (tmp_path / "old.csv").write_text("topic,payload\nold/1,1\nold/2,2\n")
    for name, *arguments in [
        ("append", "-t", "note", "-m", "shift change"),
        ("import", tmp_path / "old.csv"),
        ("delete", "-t", "old/1"),
        ("archive", tmp_path / "archive"),
        ("settings", "--max-messages", 7, "--max-age", "1d", "--keep-latest"),
        ("settings", "--max-age", "none"),
        ("compact",),
        ("backup", tmp_path / "copy.duckdb"),
    ]:
        done = service.command(name, *arguments)
        assert done.returncode == 0, done.stderr
    assert "--all" in service.command("delete").stderr
    second = service.command("record", "--url", mosquitto.url, "--max-messages", 1)
    assert (second.returncode, f"process {service.process.pid}" in second.stderr) == (1, True)
    for file in (service.store, tmp_path / "copy.duckdb"):
        with ms.Store(file) as store:
            stash = store["plant"]
            assert (stash.read()["seq"], stash.limits, stash.keep_latest) == (
                [1, 3],
                {"max_messages": 7},
                True,
            )
    assert ms.Archive(tmp_path / "archive").read()["topic"] == ["note", "old/2"]


@pytest.mark.parametrize("own_broker", [False, True])
def test_a_configured_trigger_and_forward(service, mosquitto, start_mosquitto, paho, own_broker):
    cloud = start_mosquitto()
    source = "[broker]" if own_broker else f"[[connections]]\nurl = '{mosquitto.url}'"
    service.start(f"""
        rules = [{{ topic = "#", stash = "all" }}]
        {source}
        [[triggers]]
        topic = "#"
        where = "celsius > 250"
        hold = "0.1s"
        publish = {{ topic = "alarms/oven" }}
        [[forward]]
        name = "cloud"
        topic = "alarms/#"
        url = "{cloud.url}"
        remap = {{ "" = "site7/" }}
    """)
    watcher = paho(cloud).subscribe()
    paho(service if own_broker else mosquitto).publish("plant/oven", '{"celsius": 300}')
    assert watcher.received(1) == [("site7/alarms/oven", b'{"celsius": 300}')]
    status = until(lambda: (found := service.status())["triggers"][0]["suppressed"] and found)
    assert (status["triggers"][0]["fired"], status["forwards"][0]["forwarded"], status["healthy"]) == (
        1,
        1,
        True,
    )


def test_it_tells_systemd_when_it_is_ready(service, mosquitto, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(30)
        service.start(recording(mosquitto), env={"NOTIFY_SOCKET": str(tmp_path / "n")})
        assert systemd.recv(100) == b"READY=1"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_manuals_unit_file(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "service.md").read_text()
    unit = re.search(r"(?s)```ini\n(.*?)```", page)[1].replace(
        "/opt/mqttstash/bin/mqttstash", " ".join(command())
    )
    (tmp_path / "mqttstash.service").write_text(unit)
    done = run(["systemd-analyze", "verify", tmp_path / "mqttstash.service"], stdin=subprocess.DEVNULL)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "mqttstash" in line]) == (0, [])
