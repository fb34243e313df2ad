"""The pytest plug-in, as projects of its users see it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.processes import python

RECORDING = """
    import os, pytest

    @pytest.mark.mqtt_cassette
    def test_it(mqtt_cassette, mqtt_client, mqtt_prefix, mqtt_expect):
        if mqtt_cassette.recording:
            mqtt_client.publish(mqtt_prefix + "in", b"\\xff", qos=1)
        mqtt_client.publish(mqtt_prefix + "out", os.environ["OUT"], qos=1)
        mqtt_client.publish(mqtt_prefix + "login", "secret", qos=1)
        mqtt_expect.message(mqtt_prefix + "login")
        assert "fail" not in os.environ["OUT"]
        mqtt_cassette.assert_matches("out", ignore=["meta.id"])
"""
REDACTING = """
    def pytest_mqtt_redact(message):
        if message["topic"] == "login":
            message["payload"] = "***"
"""


@pytest.fixture
def project(pytester):
    pytester.makeini(
        "[pytest]\nasyncio_mode = auto\nasyncio_default_fixture_loop_scope = function\ntimeout = 60"
    )
    return pytester


def test_it_costs_nothing_when_unused(project):
    project.makepyfile(
        "import sys\ndef test_it(): assert 'pytest_mqttstash' in sys.modules and 'mqttstash' not in sys.modules"
    )
    project.runpytest_subprocess().assert_outcomes(passed=1)


def test_fixtures_are_isolated_also_under_xdist_and_asyncio(project):
    project.makepyfile("""
        import pytest

        @pytest.mark.parametrize("number", range(6))
        def test_plain(mqtt_client, mqtt_stash, number):
            mqtt_client.publish("a", str(number), retain=True)
            assert [message.text for message in mqtt_stash.read()] == [str(number)]

        async def test_async(mqtt_client, mqtt_expect):
            await mqtt_client.publish_async("a", '{"n": 1, "deep": {"x": 2, "y": 3}}')
            await mqtt_expect.message_async("+", json={"deep": {"x": lambda x: x > 1}})
            await mqtt_expect.none_async(json={"n": True}, within=0)
    """)
    project.runpytest_subprocess("-n2").assert_outcomes(passed=7)


def test_failures_show_the_nearest_messages_and_the_traffic(project):
    project.makepyfile("""
        import pytest

        @pytest.fixture(autouse=True)
        def traffic(mqtt_client):
            for topic, payload in [("other", "\\x1b[2J"), ("plant/temp", '{"celsius": 20}'), ("last", "")]:
                mqtt_client.publish(topic, payload)

        def test_message(mqtt_expect):
            mqtt_expect.message("plant/+", json={"celsius": 21})

        def test_order(mqtt_expect):
            mqtt_expect.in_order("last", "other")

        def test_none(mqtt_expect):
            mqtt_expect.none(include=[("payload", "contains", "celsius")])
    """)
    result = project.runpytest_subprocess("--mqtt-timeout=0.1", "--tb=short")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(
        ["E*The nearest that arrived:", 'E*#2 plant/temp {"celsius": 20}'], consecutive=True
    )
    result.stdout.fnmatch_lines(
        ["*MQTT traffic*", "1 * other *x1b*", "E*number 2 of 2 after #3*", "E*But this arrived:"]
    )
    assert "\x1b" not in result.stdout.str()
    assert "calls.py" not in result.stdout.str()


def test_the_modes_of_a_cassette(project, monkeypatch):
    project.makepyfile(test_service=RECORDING)
    project.makeconftest(REDACTING)
    cassette = project.path / "cassettes" / "test_service" / "test_it.jsonl"

    def run(out, *options):
        monkeypatch.setenv("OUT", out)
        return project.runpytest_subprocess(*options)

    run("1").stdout.fnmatch_lines(["E*no cassette*--mqtt-record=once"])
    run('{"v": 1, "meta": {"id": 1}}', "--mqtt-record=once").assert_outcomes(passed=1)
    first = cassette.read_text()
    lines = [json.loads(line) for line in first.splitlines()]
    assert lines[0] == {"topic": "in", "payload_base64": "/w==", "qos": 1, "retain": False, "offset": 0}
    assert lines[2]["payload"] == "***"
    run('{"meta": {"id": 2}, "v": 1}').assert_outcomes(passed=1)
    run('{"v": 2}', "--mqtt-record=once").stdout.fnmatch_lines(
        ['E*-out {"meta": {}, "v": 1}', 'E*+out {"v": 2}']
    )
    run("fail", "--mqtt-record=rewrite").assert_outcomes(failed=1)
    assert cassette.read_text() == first
    run("new", "--mqtt-record=rewrite").assert_outcomes(passed=1)
    assert ("new" in cassette.read_text(), os.listdir(cassette.parent)) == (True, [cassette.name])


def test_another_broker_has_a_prefix_and_takes_a_cassette_only_on_request(project, mosquitto, paho):
    paho(mosquitto).publish("stale", b"x", retain=True)
    subscriber = paho(mosquitto).subscribe("test/#")
    project.makepyfile(
        test_service="""
        def test_fresh(mqtt_stash):
            assert len(mqtt_stash) == 0

        def test_play(mqtt_cassette, mqtt_prefix, mqtt_expect):
            mqtt_cassette.play()
            mqtt_expect.message(mqtt_prefix + "in", "x")
    """
    )
    (project.path / "cassettes" / "test_service").mkdir(parents=True)
    (project.path / "cassettes" / "test_service" / "test_play.jsonl").write_text(
        '{"topic": "in", "payload": "x"}'
    )
    refused = project.runpytest_subprocess("--mqtt-url", mosquitto.url)
    refused.assert_outcomes(passed=1, failed=1)
    assert ("only with --mqtt-play-external" in refused.stdout.str(), subscriber.drained("test/fence")) == (
        True,
        [],
    )
    project.runpytest_subprocess("--mqtt-url", mosquitto.url, "--mqtt-play-external").assert_outcomes(
        passed=2
    )
    assert subscriber.received(1)[0][0].endswith("/in")


@pytest.mark.soak
def test_the_thermostat_passes_again_and_again_under_load(project, spawn, rounds):
    repeats = min(100, 2 * rounds)
    shutil.copytree(
        Path(__file__).parents[1] / "thermostat",
        project.path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("__*"),
    )
    for _ in range(min(os.cpu_count(), 8)):
        spawn(python("while True: pass"))
    result = project.runpytest_subprocess("--keep-duplicates", *["test_thermostat.py"] * repeats)
    result.assert_outcomes(passed=2 * repeats)


def test_a_cassette_catches_a_late_extra_message_and_changed_flags(project, monkeypatch):
    project.makepyfile("""
        import os, threading, pytest

        @pytest.mark.mqtt_cassette("alarm")
        @pytest.mark.parametrize("fault", os.environ["FAULTS"].split())
        def test_it(mqtt_cassette, mqtt_client, fault):
            mqtt_client.publish("alarm", "fire", qos=int("qos" not in fault), retain="retain" not in fault)
            late = threading.Timer(0.02, mqtt_client.publish, ["alarm" if fault == "extra" else "other", "again"])
            late.start()
            try:
                mqtt_cassette.assert_matches("alarm", flags="allowed" not in fault, quiet=1)
            finally:
                late.join()
    """)
    monkeypatch.setenv("FAULTS", "none")
    project.runpytest_subprocess("--mqtt-record=once").assert_outcomes(passed=1)
    monkeypatch.setenv("FAULTS", "none extra qos retain allowed-qos-retain")
    result = project.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=3)
    result.stdout.fnmatch_lines(
        ["E*+alarm 'again'", "E*+alarm qos=0 retain=True", "E*+alarm qos=1 retain=False"]
    )
