"""Sparkplug messages that act on a plant go back to its broker only on request."""

import pytest

import mqttstash as ms
from support import EVERYTHING, free_port, wait_for_count
from support.processes import command, run

HARMLESS = ["spBv1.0/hall/NBIRTH/plc", "spBv1.0/hall/DDATA/plc/pump", "other/NCMD/plc"]
CONTROLS = [
    "spBv1.0/hall/NCMD/plc",
    "spBv1.0/hall/DCMD/plc/pump",
    "site7/spBv1.0/hall/DCMD/plc/pump",
    "spBv1.0/hall/DDEATH/plc/pump",
    "spBv1.0/hall/NDEATH/plc",
    "spBv1.0/STATE/scada",
    "STATE/scada",
]
KINDS = "3 commands, 2 deaths, 2 host states"


@pytest.fixture
def recorded(file_store, mosquitto, paho):
    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING, name="plant"):
        paho(mosquitto).publish_all([(topic, b"") for topic in HARMLESS + CONTROLS], 1)
        wait_for_count(file_store["all"], 10)
    return file_store["all"]


def topics(watcher):
    return [topic for topic, _ in watcher.drained()]


def test_their_own_broker_gets_them_only_on_request(recorded, mosquitto, paho):
    watcher, url = paho(mosquitto).subscribe(), f"localhost:{mosquitto.port}"
    assert ms.Replay(recorded, url, loop=2).preview() == ms.ReplayPreview(20, 6, 4, 4, withheld=14)
    report = recorded.replay(url, speed=None)
    assert (topics(watcher), report.left_out, report.ok) == (HARMLESS, 7, False)
    assert "3 left out: Sparkplug commands that may be from this broker" in repr(report)
    assert recorded.replay(url, speed=None, allow_commands=True).ok
    assert topics(watcher) == HARMLESS * 2 + CONTROLS


def test_another_broker_and_a_function_get_them(recorded, start_mosquitto, paho):
    bench, seen = start_mosquitto(), []
    watcher = paho(bench).subscribe()
    assert (recorded.replay(bench.url, speed=None).ok, topics(watcher)) == (True, HARMLESS + CONTROLS)
    assert recorded.replay(seen.append, speed=None).sent == 10


def test_the_topic_that_is_sent_decides(recorded, mosquitto):
    replay = ms.Replay(recorded, mosquitto.url, remap={"other/": "spBv1.0/hall/", "spBv1.0/": "test/"})
    assert replay.preview() == ms.ReplayPreview(10, 2, 0, 1, withheld=3)


@pytest.mark.parametrize("source", ["stash", "archive", "import"])
def test_in_doubt_they_are_left_out(recorded, start_mosquitto, paho, tmp_path, source):
    if source == "archive":
        recorded.archive(tmp_path / "archive")
        recorded = ms.Archive(tmp_path / "archive")
    elif source == "import":
        recorded.export(tmp_path / "copy.jsonl")
        recorded = ms.Store().stash("copy")
        recorded.import_file(tmp_path / "copy.jsonl")
    port = free_port()
    broker = start_mosquitto(f"listener {port} 127.0.0.1", "socket_domain ipv4", "protocol websockets")
    watcher, doubtful = paho(broker).subscribe(), f"ws://127.0.0.1:{port}"
    assert ms.Replay(recorded, doubtful).preview().withheld == 7
    assert (recorded.replay(doubtful, speed=None).left_out, topics(watcher)) == (7, HARMLESS)
    # Plain MQTT on a further port of this machine is a test bench.
    assert recorded.replay(broker.url, speed=None).ok


def test_the_command_line_announces_them(recorded, path, mosquitto, paho):
    watcher = paho(mosquitto).subscribe()
    replay = command("replay", path, "--url", mosquitto.url, "--speed", "max")
    said = run([*replay, "--dry-run"]).stderr
    assert (f"{KINDS}. They may be from this broker, and are left out" in said, topics(watcher)) == (
        True,
        [],
    )
    done = run(replay)
    assert (done.returncode, KINDS in done.stderr, topics(watcher)) == (1, True, HARMLESS)
    done = run([*replay, "--allow-commands"])
    assert (done.returncode, f"{KINDS}. They are sent." in done.stderr) == (0, True)
    assert topics(watcher) == HARMLESS * 2 + CONTROLS
