"""One configured service under steady traffic, through all that happens to it in a year."""

import itertools
import random
import re
import signal
import sys
import threading
from pathlib import Path

import pytest

import mqttstash as ms
from support import free_port, until
from support.processes import command
from support.service import first_arrivals

pytestmark = [pytest.mark.soak, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

HEAVY = "SELECT count(*) FROM (SELECT list(a.topic) FROM messages a JOIN messages b ON a.seq % 500 = b.seq % 500 WHERE a.stash = 'noise' AND b.stash = 'noise' GROUP BY a.seq)"


class Traffic(threading.Thread):
    """Numbered messages, each published until it is acknowledged, and bulk for retention to delete."""

    def __init__(self, url):
        super().__init__(daemon=True)
        self.url, self.count, self.stopped, self.turn = url, 0, threading.Event(), threading.Lock()

    def run(self):
        noise = random.Random(0)
        with ms.Client(self.url, timeout=60) as client:
            # Slow enough for Mosquitto's default queue to bridge a restart of the service.
            while not self.stopped.wait(0.008):
                with self.turn:
                    client.publish("plant/count", str(self.count), qos=1)
                    client.publish(f"noise/{self.count % 50}", noise.randbytes(2000))
                    self.count += 1


def usage(service):
    folder = Path(f"/proc/{service.process.pid}")
    memory = int(re.search(r"VmRSS:\s*(\d+)", (folder / "status").read_text())[1]) * 1024
    files = [
        file for file in service.store.parent.rglob("*") if "plant.duckdb" in str(file) and file.is_file()
    ]
    return memory, len(list((folder / "fd").iterdir())), sum(file.stat().st_size for file in files)


def test_a_service_left_alone(service, start_mosquitto, spawn, rounds, tmp_path):
    source, port = start_mosquitto("max_queued_messages 1000", "persistence true"), free_port()

    def start_target():
        target = spawn(command("serve", tmp_path / "cloud.duckdb", "--port", port))
        target.said("ready")
        return target

    def configuration(number):
        return f"""
            metrics = "127.0.0.1:0"
            stashes.noise = {{ max_messages = {2000 + number % 2}, keep_latest = true }}
            [[connections]]
            url = "{source.url}"
            rules = [{{ topic = "plant/#", stash = "plant" }}, {{ topic = "noise/#", stash = "noise" }}, {{ topic = "x/{number}", stash = "noise" }}]
            [[forward]]
            name = "cloud"
            stash = "plant"
            url = "127.0.0.1:{port}"
            keep_alive = {30 + number // 2 % 2}
            [[triggers]]
            stash = "plant"
            topic = "plant/#"
            cooldown = "{1 + number % 3}s"
            publish = {{ topic = "alarms/count" }}
        """

    def succeeds(*arguments):
        done = service.command(*arguments)
        assert done.returncode == 0, done.stderr

    def reload():
        service.write(configuration(next(numbers)))
        service.process.send_signal(signal.SIGHUP)
        succeeds("reload")

    def back_up():
        succeeds("backup", tmp_path / "backup.duckdb")
        with ms.Store(tmp_path / "backup.duckdb", read_only=True) as backup:
            found = first_arrivals(map(int, backup["plant"].read()["payload"]))
            assert found == list(range(len(found)))

    def restart_source():
        with traffic.turn:
            source.restart()

    def kill_target():
        targets.pop().end()
        targets.append(start_target())

    def kill():
        service.process.end()
        service.start()

    def run_rounds(steps, count):
        for step in itertools.islice(itertools.cycle(steps), count):
            before = traffic.count
            step()
            until(lambda before=before: traffic.count > before + 20, 90)
            until(lambda: service.status()["connections"][0]["state"] == "connected", 90)

    numbers, targets = itertools.count(), [start_target()]
    service.start(configuration(next(numbers)))
    traffic = Traffic(source.url)
    traffic.start()
    steps = [
        reload,
        back_up,
        lambda: succeeds("sql", HEAVY),
        restart_source,
        kill_target,
        lambda: succeeds("compact"),
    ]
    run_rounds([kill, *steps], max(7, rounds // 2))
    # A leak shows only in a process that lives on.
    samples = []
    for _ in range(max(2, rounds // 10)):
        run_rounds(steps, len(steps))
        samples.append(usage(service))
    traffic.stopped.set()
    traffic.join()

    everything = list(range(traffic.count))
    for file, stash in ((service.store, "plant"), (tmp_path / "cloud.duckdb", "messages")):
        with ms.Store(file, read_only=True) as store:
            store[stash].wait_for(where=f"value = {traffic.count - 1}", after=0, timeout=90)
            stored = list(map(int, store[stash].read()["payload"]))
        print(f"{file.name}: {traffic.count} messages, {len(stored) - traffic.count} doubled")
        assert first_arrivals(stored) == everything
    print("memory, descriptors, bytes on disk:", samples)
    early, late = (
        [min(column) for column in zip(*part, strict=True)]
        for part in (samples[: len(samples) // 2][-3:], samples[len(samples) // 2 :][-3:])
    )
    assert (late[0] < early[0] + 60e6, late[1] <= early[1] + 4, late[2] < early[2] + 20e6) == (
        True,
        True,
        True,
    )
