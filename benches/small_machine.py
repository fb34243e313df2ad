"""What a recorder asks of a gateway: its writes, syncs, processor time and memory."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from paho.mqtt import client as mqtt

import mqttstash as ms
from acknowledging import paced_publisher, rows
from harness import apart, folder, process
from recording import INSERT, RULES, sqlite
from shapes import machines

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))
from brokers.servers import NewerMosquitto  # noqa: E402

# One round of the slowest regular work, which is a checkpoint.
WARM_UP, ROUND, DAY = 30, 600, 86_400
CONFIG = """
store = "{name}.duckdb"
stashes.all = {{ {settings} }}
connections = [{{ url = "{url}", rules = [{{ topic = "{name}/#", stash = "all" }}] }}]
alarms = [{{ name = "hot", stash = "all", topic = "{name}/#", where = "temp > 250", publish = {{ topic = "hot" }} }}]
"""


def _figure(pid, file, name):
    return int(re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)[1])


def _used(pid):
    """Bytes written, and seconds of processor time."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return _figure(pid, "io", "write_bytes"), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _paho_and_sqlite(pipe, port, path):
    database, client = sqlite(path), mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)

    def on_message(_, __, message):
        with database:
            database.execute(
                INSERT, (time.time(), message.topic, message.payload, message.qos, message.retain)
            )

    client.on_message = on_message
    client.connect("127.0.0.1", port)
    client.subscribe("slow/#", 1)
    pipe.send(os.getpid())
    client.loop_forever()


def _publish(_, url):
    client, started = ms.Client(url), time.monotonic()
    for number in range(10**9):
        time.sleep(max(0, started + number / 100 - time.monotonic()))
        payload = f'{{"temp": {number % 997 / 10}, "status": "ok"}}'
        client.publish(f"busy/{number % 100}", payload, qos=0)
        if number % 100 == 0:
            client.publish("slow/1", payload, qos=1)
            client.publish(f"latest/{number}", payload, qos=1)


def _fill_one_off_topics(path):
    with ms.Store(path) as store:
        store.stash("all").append(
            rows(1_000_000).project("'once/' || row_number() OVER () AS topic, payload").to_arrow_table()
        )
        store["all"].index()


def services(report):
    """They run side by side, as none is timed."""
    settings = dict.fromkeys(["idle", "slow", "busy"], 'max_age = "30d"') | {
        "latest": 'max_age = "1m", keep_latest = true'
    }
    with NewerMosquitto() as broker, folder() as place, contextlib.ExitStack() as stack:
        apart(_fill_one_off_topics, place / "latest.duckdb")
        pids = {"peer": stack.enter_context(process(_paho_and_sqlite, broker.port, place / "peer.db")).recv()}
        for name, limits in settings.items():
            (place / f"{name}.toml").write_text(CONFIG.format(name=name, settings=limits, url=broker.url))
            line = [sys.executable, "-m", "mqttstash", "record", "--config", place / f"{name}.toml"]
            service = stack.enter_context(subprocess.Popen(line, stderr=subprocess.DEVNULL))
            stack.callback(service.terminate)
            pids[name] = service.pid
        stack.enter_context(process(_publish, broker.url))
        marks = []
        # The idle one's first checkpoint is of its start, so it is measured after that.
        for seconds in (WARM_UP, ROUND, ROUND / 4):
            time.sleep(seconds)
            marks.append({name: _used(pid) for name, pid in pids.items()})
        resident = _figure(pids["busy"], "status", "VmRSS") * 1024 / 1e6

    def daily_megabytes(name, first=0, seconds=ROUND):
        return (marks[first + 1][name][0] - marks[first][name][0]) / seconds * DAY / 1e6

    idle, slow, peer = daily_megabytes("idle", 1, ROUND / 4), daily_megabytes("slow"), daily_megabytes("peer")
    report.line("Written in a day, idle", f"{idle:,.0f} MB", target="20 MB", met=idle < 20)
    report.line(
        "The same at one message a second, QoS 1",
        f"{slow:,.0f} MB",
        f"paho + SQLite: {peer:,.0f} MB",
        "",
        "less",
        slow < peer,
    )
    report.line("The same at 100 a second, QoS 0", f"{daily_megabytes('busy'):,.0f} MB")
    report.line("Memory of that service", f"{resident:.0f} MB", target="100 MB", met=resident < 100)
    share = (marks[1]["latest"][1] - marks[0]["latest"][1]) / ROUND
    report.line("`keep_latest` on a million topics", f"{share:.1%} of a core", target="1%", met=share < 0.01)


def _record_slowly(pipe, url, path):
    from support import faults

    with ms.Store(path) as store, ms.Client(url, store=store, rules=RULES, protocol="3.1.1") as client:
        faults.slow_syncs(0.05)
        pipe.send(faults.count_syncs())
        pipe.recv()
        pipe.send((faults.count_syncs(), client.stats().received))


def slow_syncs(report):
    with (
        NewerMosquitto() as broker,
        folder() as place,
        process(paced_publisher, broker.port, 1, 300, 20) as publisher,
    ):
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", place / "faults.so", TESTS / "support" / "faults.c"], check=True
        )
        os.environ["LD_PRELOAD"] = str(place / "faults.so")
        with process(_record_slowly, broker.url, place / "a.duckdb") as recorder:
            del os.environ["LD_PRELOAD"]
            before = recorder.recv()
            publisher.recv()
            publisher.send("go")
            publisher.recv()
            time.sleep(6)
            recorder.send("count")
            after, received = recorder.recv()
    ours = f"{6000 - received} of 6,000 dropped, {received / (after - before):.0f} messages a sync"
    report.line("Syncs of 50 ms, 3.1.1, 300 a second", ours, target="none dropped", met=received == 6000)


def _fill(path):
    with ms.Store(path) as store:
        for table in machines(1000, 1_000_000, 16_000)(5_000_000):
            store.stash("all").append(table.select(["time", "topic", "payload"]))
        store["all"].archive(path.parent / "archive")
        store["all"].index()


# In a process that imports nothing else, as the benchmarks' own libraries take 70 MB.
MEASURED = """
import re, sys
from pathlib import Path
import mqttstash as ms
from mqttstash.cli import main

with ms.Store("a.duckdb", memory="256MB") as store:
    result = eval(sys.argv[1])
peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
is_table = isinstance(result, ms.Messages)
print(peak - result.to_arrow().nbytes if is_table else peak, len(result) if is_table else result, file=sys.stderr)
"""
# Each with the number of rows that it gives, and of lines that it prints.
WORK = {
    "`series` by the minute on 1,000 topics": ("store['all'].series('#', 'temp', every='1m')", 84, 0),
    "`compact`": ("(store.compact(), len(store['all']))[1]", 5_000_000, 0),
    "An archive's export": ("ms.Archive('archive').export('all.parquet')", 5_000_000, 0),
    "`mqttstash sql` for all rows": (
        "main(['sql', 'a.duckdb', 'SELECT time, topic, payload FROM messages', '--format', 'csv'])",
        0,
        5_000_001,
    ),
}


def within_256_megabytes(report):
    with folder() as place:
        apart(_fill, place / "a.duckdb")
        for title, (call, *expected) in WORK.items():
            line, pipe = [sys.executable, "-c", MEASURED, call], subprocess.PIPE
            with subprocess.Popen(line, cwd=place, stdout=pipe, stderr=pipe) as child:
                lines, (peak, count) = sum(1 for _ in child.stdout), map(int, child.stderr.read().split())
            assert [count, lines] == expected, title
            ours = f"{peak / 1e6:.0f} MB beside its result"
            report.line(f"{title}, 5 million", ours, target="256 MB", met=peak < 256e6)


PARTS = {"gateway": services, "slow-syncs": slow_syncs, "small-memory": within_256_megabytes}
