import json
import random
import re
import threading
import time
import urllib.request
from collections import Counter
from datetime import datetime

import pytest

import mqttstash as ms
from mqttstash._base.calls import wait
from support import free_port, until
from support.api import TOKEN, dashboards_answers, fetch, rows
from support.processes import command, output, run
from support.receivers import SECRET

RECORDING = """
    [[connections]]
    url = "{url}"
    rules = [{{ topic = "plant/#", stash = "plant" }}]

    [[alarms]]
    name = "oven-hot"
    topic = "plant/+/oven"
    where = "celsius > 250"
    clear = "celsius < 240"
    message = "{{topic}} is at {{celsius}} °C"
    notify_env = "ALARM_URLS"
    publish = {{ topic = "alarms/{{name}}/{{topic}}" }}
"""
SILENCE = """
    [[alarms]]
    name = "silent"
    topic = "plant/+/meter"
    silent = "2s"
    notify_env = "ALARM_URLS"
"""


def test_one_file_records_mails_and_serves(service, mosquitto, paho, mailbox, webhook):
    port, metrics, device = free_port(), free_port(), paho(mosquitto)
    head = f'http = "127.0.0.1:{port}"\nhttp_token_env = "TOKEN"\nmetrics = "127.0.0.1:{metrics}"\n'
    text, address = head + RECORDING.format(url=mosquitto.url), f"http://127.0.0.1:{port}"
    env = {"ALARM_URLS": f"{mailbox.url}, {webhook.url}", "TOKEN": TOKEN}
    service.start(text + SILENCE, env=env)
    began = int(time.time() * 1000)
    # Stored once and before the kill, or the first reading would arrive together with the second.
    device.publish_all([("plant/1/oven", '{"celsius": 231}'), ("plant/1/meter", "5")], 2)
    until(lambda: len(rows(address, "stashes/plant/messages")) == 2)
    service.process.end()

    device.publish("plant/1/oven", '{"celsius": 263}')
    service.start(env=env)
    until(lambda: len(mailbox.lines()) == 2 == len(webhook.lines()))
    hot, silent = sorted(mailbox.lines(), reverse=True)
    assert re.fullmatch(r"Active: plant/1/oven is at 263 °C \(since .*, late, id \w+\)", hot)
    assert silent.startswith("Active: plant/1/meter: silent (since")

    variables = {"stash": "plant", "topic": "plant/1/oven", "field": "celsius", "limit": "250"}
    answers = dashboards_answers(address, **variables, __from=began, __to=int(time.time() * 1000))
    assert (answers["stash"], answers["field"]) == ([{"name": "plant"}], [{"field": "celsius"}])
    assert [row["topic"] for row in answers["topic"]] == ["plant/1/meter", "plant/1/oven"]
    assert {row["value"] for row in answers["timeseries"]} - {None} == {231, 263}
    assert [(row["Alarm"], row["State"]) for row in answers["table"]] == [
        ("oven-hot", "active"),
        ("silent", "active"),
    ]
    assert [(row["time"], row["timeEnd"]) for row in answers["annotations"]] == [
        (answers["table"][0]["Start"], None)
    ]
    assert b"page.js" in fetch(address, "/", {}, token=TOKEN)[2]
    info = fetch(
        address, "/ask", body=json.dumps({"method": "info", "arguments": {"stash": "plant"}}).encode()
    )
    assert json.loads(info[2])["result"]["is_recording"]

    assert "plant/1/oven is at 263" in output(command("alarms", service.file, "--active"))
    webhook.status = 503
    device.publish("plant/1/oven", '{"celsius": 200}')
    (problem,) = until(lambda: service.status()["problems"])
    assert problem == "alarm oven-hot: notify 2 (JSON): it answered with status 503"
    assert rows(address, "status")["problems"] == [problem]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{metrics}/metrics"
    ) as page:
        assert {
            'mqttstash_alarm_up{alarm="oven-hot"} 0.0',
            'mqttstash_alarm_waiting{alarm="oven-hot"} 1.0',
        } <= {*page.read().decode().splitlines()}
    trial = run(command("alarms", service.file, "--test", "silent"), env)
    assert (trial.returncode, trial.stderr) == (
        1,
        "mqttstash: notify 2 (JSON): it answered with status 503\n",
    )
    until(lambda: any("This is a trial" in line for line in mailbox.lines()))

    assert service.reload(text).returncode == 0
    assert [row["name"] for row in rows(address, "alarms")] == ["oven-hot"]
    service.stop()
    said = "\n".join(service.process.lines)
    assert TOKEN not in said
    assert SECRET not in said


def test_without_a_variable_the_token_is_in_a_private_file_and_not_in_the_log(service, tmp_path):
    service.start('http = "127.0.0.1:0"\n[broker]\nport = 0', env={"XDG_STATE_HOME": str(tmp_path)})
    address, file = re.search(r"at (\S+), and the token is in (.+)", service.process.said("the API")).groups()
    token = (tmp_path / file).read_text()
    assert (tmp_path / file).stat().st_mode & 0o077 == 0
    with ms.connect(address, token) as remote:
        assert "messages" in remote
    assert token not in "".join(service.process.lines)


@pytest.mark.soak
def test_kills_under_flapping_values_lose_no_start_and_no_end(
    service, start_mosquitto, paho, mailbox, webhook, rounds
):
    mosquitto, chance, done = start_mosquitto(), random.Random(1), threading.Event()
    device, listener = paho(mosquitto), paho(mosquitto).subscribe("alarms/#", 1)
    env = {"ALARM_URLS": f"{mailbox.url} {webhook.url}"}
    service.start(RECORDING.format(url=mosquitto.url), env=env)

    def flap():
        values = random.Random(2)
        while not done.wait(0.03):
            device.publish(
                f"plant/{values.randrange(3)}/oven", json.dumps({"celsius": values.choice([230, 245, 260])})
            )

    (flapping := threading.Thread(target=flap)).start()
    try:
        for _ in range(rounds):
            wanted = len(listener.messages) + chance.randrange(12)
            until(lambda wanted=wanted: len(listener.messages) >= wanted)
            service.process.end()
            service.start(env=env)
    finally:
        done.set()
        flapping.join()
    device.publish("plant/last/oven", '{"celsius": 300}')
    for receiver in (mailbox, webhook):
        until(lambda receiver=receiver: any("plant/last/oven" in line for line in receiver.lines()))
    until(lambda: service.status()["alarms"][0]["waiting"] == 0)
    events = [json.loads(payload) for _, payload in listener.drained("alarms/fence", 1)]
    with ms.Store(service.store, read_only=True) as store:
        found = store["plant"].episodes("plant/+/oven", where="celsius > 250", clear="celsius < 240")
    expected = Counter(
        (row.topic, row.start.timestamp(), end and end.timestamp())
        for row in found
        for end in {None, row.end}
    )
    seconds = lambda text: text and datetime.fromisoformat(text).timestamp()  # noqa: E731
    announced = Counter((event["source"], seconds(event["start"]), seconds(event["end"])) for event in events)
    assert announced.keys() == expected.keys()
    assert expected.total() > 3 * rounds
    ids = {(event["state"].capitalize(), event["id"]) for event in events}
    assert len(ids) == expected.total()
    for receiver in (mailbox, webhook):
        # After many quick kills, a notification has more events than it lists.
        lines = [re.fullmatch(r"(\w+): .* id (\w+)\)|… and ([\d,]+) more", line) for line in receiver.lines()]
        listed = {line.group(1, 2) for line in lines if line[1]}
        assert listed <= ids
        assert len(ids - listed) <= sum(int(line[3].replace(",", "")) for line in lines if line[3])
    print(f"{expected.total()} starts and ends, of which {announced.total() - expected.total()} came twice")

    def is_saved():
        with ms.Store(service.store, read_only=True) as store:
            return not any('"event"' in key for key in wait(store._core.notes("alarm ")))

    until(is_saved)
    service.process.end()
    listener.messages.clear()
    service.start(env=env)
    device.publish("plant/last/oven", '{"celsius": 20}')
    assert [topic for topic, _ in listener.received(1)] == ["alarms/oven-hot/plant/last/oven"]


def test_an_alarm_in_another_process_goes_on_through_the_recorders_kill(service, mosquitto, paho):
    service.start(f'connections = [{{ url = "{mosquitto.url}" }}]')
    device, events = paho(mosquitto), []
    with (
        ms.Store(service.store) as store,
        ms.Alarm(store["messages"], "#", name="hot", where="value > 250", do=events.append),
    ):
        device.publish("oven", "300")
        until(lambda: events)
        service.process.end()
        device.publish("oven", "20")
        service.start()
        until(lambda: "ended" in store.alarms()["state"])
    assert [(event.state, event.ended_by, event.late) for event in events] == [
        ("active", None, False),
        ("ended", "clear", True),
    ]
