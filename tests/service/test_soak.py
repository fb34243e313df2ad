"""One configured service under steady traffic, through all that happens to it in a year."""

import itertools
import random
import re
import signal
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import mqttstash as ms
from support import free_port, until
from support.processes import command, python
from support.recorder import DAY, at_1970, restore, set_clock
from support.service import first_arrivals

pytestmark = [pytest.mark.soak, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

HEAVY = "SELECT count(*) FROM (SELECT list(a.topic) FROM messages a JOIN messages b ON a.seq % 500 = b.seq % 500 WHERE a.stash = 'noise' AND b.stash = 'noise' GROUP BY a.seq)"

SECOND_WRITER = """
    import itertools, time
    notes = ms.Store(sys.argv[1]).stash("notes")
    for number in itertools.count():
        try:
            notes.append("note", note := f"{sys.argv[2]}/{number}")
            print("wrote", note)
        except ms.StoreError as error:
            # The owner was killed before it could answer.
            print("unsure", note, error)
        time.sleep(0.2)
"""


class Traffic(threading.Thread):
    """Numbered messages, each published until it is acknowledged, and bulk for retention to delete."""

    def __init__(self, url):
        super().__init__(daemon=True)
        self.url, self.count, self.stopped, self.turn = url, 0, threading.Event(), threading.Lock()
        self.times = []

    def run(self):
        noise = random.Random(0)
        with ms.Client(self.url, timeout=60) as client:
            # Slow enough for Mosquitto's default queue to bridge a restart of the service.
            while not self.stopped.wait(0.008):
                with self.turn:
                    self.times.append(datetime.now(UTC))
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


def test_a_service_left_alone(service, start_mosquitto, spawn, rounds, tmp_path, with_faults):
    source, port = start_mosquitto("max_queued_messages 1000", "persistence true"), free_port()

    def start_target():
        target = spawn(command("serve", tmp_path / "cloud.duckdb", "--port", port))
        target.said("ready")
        return target

    def configuration(number):
        return f"""
            metrics = "127.0.0.1:0"
            stashes.plant = {{ max_age = "30d", archive = "archive", archive_every = "2s" }}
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
            assert found == sorted(found)
            assert set(range(found[-1])) - set(found) <= may_be_lost

    def restart_source():
        with traffic.turn:
            source.restart()

    def kill_target():
        targets.pop().end()
        targets.append(start_target())

    def start(clock=0):
        service.start(clock=clock, env=with_faults)

    def kill():
        service.process.end()
        start()

    def boot_at_1970():
        service.stop()
        start(at_1970())
        let_traffic_pass()
        set_clock(service.process, 0)

    def jump_and_return():
        for offset in (365 * DAY, -365 * DAY, 0):
            set_clock(service.process, offset)
            let_traffic_pass()

    def start_writer():
        writers.append(spawn(python(SECOND_WRITER, service.store, len(writers))))
        writers[-1].said("wrote")

    def end_writer():
        assert writers[-1].poll() is None, writers[-1].lines
        writers[-1].kill()
        writers[-1].finish()

    def restore_a_backup():
        end_writer()
        back_up()
        with ms.Store(tmp_path / "backup.duckdb", read_only=True) as backup:
            saved = max(map(int, backup["plant"].read()["payload"]))
        let_traffic_pass()
        succeeds("archive", tmp_path / "archive", "--stash", "plant")
        let_traffic_pass()
        service.process.end()
        may_be_lost.update(range(saved + 1, traffic.count + 1))
        restore(tmp_path / "backup.duckdb", service.store)
        start()
        start_writer()

    def let_traffic_pass():
        before = traffic.count
        until(lambda: traffic.count > before + 20, 90)

    def run_rounds(steps, count):
        for step in itertools.islice(itertools.cycle(steps), count):
            step()
            let_traffic_pass()
            until(lambda: service.status()["connections"][0]["state"] == "connected", 90)

    numbers, targets, writers, may_be_lost = itertools.count(), [start_target()], [], set()
    service.write(configuration(next(numbers)))
    start()
    start_writer()
    traffic = Traffic(source.url)
    traffic.start()
    let_traffic_pass()
    steps = [
        reload,
        back_up,
        lambda: succeeds("sql", HEAVY),
        restart_source,
        kill_target,
        jump_and_return,
        lambda: succeeds("compact"),
    ]
    restarts = [kill, restore_a_backup, boot_at_1970]
    run_rounds([*restarts, *steps], max(len(restarts) + len(steps), rounds // 2))
    # A leak shows only in a process that lives on.
    samples = []
    for _ in range(max(2, rounds // 10)):
        run_rounds(steps, len(steps))
        samples.append(usage(service))
    traffic.stopped.set()
    traffic.join()
    end_writer()

    def check(name, stored):
        missing = set(range(traffic.count)) - set(stored)
        print(
            f"{name}: {traffic.count} messages, {len(stored) - len(set(stored))} doubled, {len(missing)} missing"
        )
        assert first_arrivals(stored) == sorted(set(stored))
        assert missing <= may_be_lost
        with ms.Store(service.store, read_only=True) as store:
            for sent in (traffic.times[number] for number in missing):
                # Gaps go by the time of arrival.
                assert not all(gap.kept for gap in store.gaps(since=sent, until=sent + timedelta(seconds=1)))

    for file, stash in ((service.store, "plant"), (tmp_path / "cloud.duckdb", "messages")):
        with ms.Store(file, read_only=True) as store:
            store[stash].wait_for(where=f"value = {traffic.count - 1}", after=0, timeout=90)
            check(file.name, list(map(int, store[stash].read()["payload"])))
    service.stop()
    archived = ms.Archive(tmp_path / "archive").read()
    assert len(set(archived["seq"])) == len(archived)
    check("archive", [int(row.payload) for row in sorted(archived, key=lambda row: row.seq)])
    with ms.Store(service.store, read_only=True) as store:
        notes = [row.text for row in store["notes"].read()]
    written = {line.split()[1] for writer in writers for line in writer.lines if line.startswith("wrote")}
    assert (written - set(notes), len(notes)) == (set(), len(set(notes)))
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
