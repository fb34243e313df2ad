"""Numbered messages through Mosquitto, while things die. `make soak` runs these at full length."""

import itertools
import random
import signal
import sys
import threading
import time
from datetime import UTC, datetime

import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.held_writer import writer_held
from support.network import Proxy
from support.processes import command, python, run

pytestmark = [pytest.mark.soak, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]
each_qos = pytest.mark.parametrize("qos", [1, 2])


class Load:
    """Publishes numbers from a thread, and remembers how many the broker has acknowledged."""

    def __init__(self, publisher, qos):
        self._publisher, self._qos, self._stop, self.count = publisher, qos, threading.Event(), 0
        self._thread = threading.Thread(target=self._run)

    def _run(self):
        while not self._stop.wait(0.02):
            self._publisher.publish_all(
                [("n", b"%d" % number) for number in range(self.count, self.count + 40)], self._qos
            )
            self.count += 40

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()


def check_numbers(stash, count, qos, what):
    query = "SELECT count(DISTINCT payload) AS n FROM messages WHERE topic = 'n'"
    until(lambda: stash.store.sql(query)[0].n >= count, 100)
    numbers = [int(payload) for payload in stash.read("n")["payload"]]
    print(
        f"\n{what}, QoS {qos}: {count} sent, {count - len(set(numbers))} lost, {len(numbers) - count} doubled"
    )
    assert (numbers if qos == 2 else list(dict.fromkeys(numbers))) == list(range(count))


@each_qos
def test_kills_of_the_recorder(mosquitto, paho, spawn, path, protocol, qos, rounds):
    chance, record = (
        random.Random(qos),
        command("record", path, "--url", mosquitto.url, "--protocol", protocol),
    )
    recorder = spawn(record)
    recorder.said("ready")
    with Load(paho(mosquitto), qos) as load:
        for _ in range(rounds):
            # The random moment of the kill: mostly while catching up or recording, at times while starting.
            if chance.random() < 0.8:
                recorder.said("connected to")
            time.sleep(chance.uniform(0, 0.3))
            assert recorder.poll() is None, recorder.lines
            recorder.end()
            with ms.Store(path, read_only=True) as store:
                assert store["messages"].last_seq == len(store["messages"])
            recorder = spawn(record)
    with ms.Store(path, read_only=True) as store:
        check_numbers(store["messages"], load.count, qos, f"{rounds} kills on {protocol}")


LAP = 65_535


def publish_backlog(broker, messages):
    with ms.Store() as store:
        store.stash("backlog").append(messages)
        assert store["backlog"].replay(broker.url, speed=None, progress=False).refused == 0


def test_a_backlog_of_more_messages_than_packet_ids(mosquitto, file_store):
    # Messages that share an id are identical, so that nothing but their place tells them apart.
    sent = [b"%d" % (number % LAP) for number in range(2 * LAP + 100)]
    ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING).close()
    publish_backlog(mosquitto, [{"topic": "n", "payload": payload, "qos": 2} for payload in sent])
    with ms.Client(mosquitto.url, store=file_store, rules=EVERYTHING):
        file_store["all"].wait_for(after=len(sent) - 1, timeout=100)
    assert file_store["all"].read()["payload"] == sent


def test_closing_during_a_backlog_doubles_nothing(mosquitto, file_store):
    sent = [{"topic": "n", "payload": b"%d" % n, "qos": 1 + (n % 7 == 0)} for n in range(2 * LAP)]
    options = {"store": file_store, "rules": EVERYTHING}
    ms.Client(mosquitto.url, **options).close()
    publish_backlog(mosquitto, sent)
    while not file_store["all"].read(include=("payload", "matches", sent[-1]["payload"])):
        ms.Client(mosquitto.url, **options).close()
    assert file_store["all"].read()["payload"] == [message["payload"] for message in sent]


@pytest.mark.parametrize("one_in", [1, 7])
def test_kills_during_such_a_backlog(mosquitto, spawn, path, protocol, one_in, rounds):
    chance, count = random.Random(one_in), LAP + 1000 * rounds
    record = command("record", path, "--url", mosquitto.url, "--protocol", protocol)
    recorder = spawn(record)
    recorder.said("ready")
    recorder.end()
    levels = [2 if chance.randrange(one_in) == 0 else 1 for _ in range(count)]
    publish_backlog(mosquitto, [{"topic": "n", "payload": b"%d" % n, "qos": q} for n, q in enumerate(levels)])
    for _ in range(rounds // 4):
        recorder = spawn(record)
        recorder.said("connected to")
        time.sleep(chance.uniform(0, 1.5))
        recorder.end()
    spawn(record).said("ready")
    with ms.Store(path, read_only=True) as store:
        check_numbers(store["messages"], count, 1, f"a backlog on {protocol} with 1 in {one_in} at QoS 2")
        exact = store["messages"].read(include=("qos", "matches", "2"))["payload"]
    assert exact == [b"%d" % number for number, level in enumerate(levels) if level == 2]


@each_qos
def test_cuts_of_the_connection(mosquitto, paho, file_store, protocol, qos, rounds):
    chance = random.Random(qos)
    with (
        Proxy(mosquitto) as proxy,
        ms.Client(proxy.url, store=file_store, rules=EVERYTHING, protocol=protocol) as client,
    ):
        with Load(paho(mosquitto), qos) as load:
            for cuts in range(rounds):
                direction, countdown = (
                    chance.choice(["upward", "downward"]),
                    itertools.count(-chance.randrange(8)),
                )
                # Mostly in the middle of a packet.
                setattr(
                    proxy,
                    direction,
                    lambda chunk, left=countdown: (
                        chunk if next(left) else chunk[: chance.randrange(len(chunk))]
                    ),
                )
                until(lambda cuts=cuts: client.stats().reconnects > cuts)
        check_numbers(file_store["all"], load.count, qos, f"{rounds} cuts on {protocol}")


@each_qos
def test_a_silent_stall(mosquitto, paho, file_store, qos):
    with (
        Proxy(mosquitto) as proxy,
        ms.Client(proxy.url, store=file_store, rules=EVERYTHING, keep_alive=1) as client,
    ):
        with Load(paho(mosquitto), qos) as load:
            file_store["all"].wait_for()
            proxy.stall()
            until(lambda: client.stats().reconnects)
        check_numbers(file_store["all"], load.count, qos, "a silent stall")
        [gap] = file_store.gaps()
        assert ("silent" in gap.cause, gap.kept) == (True, True)


@each_qos
@pytest.mark.parametrize("persistence", [True, False])
def test_restarts_of_the_broker(start_mosquitto, paho, file_store, protocol, qos, persistence, rounds):
    broker, sent, restarts = start_mosquitto(f"persistence {str(persistence).lower()}"), 0, rounds // 4
    with ms.Client(broker.url, store=file_store, rules=EVERYTHING, protocol=protocol) as client:
        for restart in range(restarts):
            paho(broker).publish_all([("n", b"%d" % number) for number in range(sent, sent + 500)], qos)
            sent += 500
            if not persistence:
                # Such a broker keeps only what it has delivered, and knows no subscriber when it is back.
                file_store["all"].wait_for(after=sent - 1)
            broker.restart()
            until(lambda restart=restart: sum(gap.end is not None for gap in file_store.gaps()) > restart)
        check_numbers(
            file_store["all"], sent, qos, f"{restarts} restarts, persistence {persistence}, on {protocol}"
        )
        assert client.stats().reconnects >= restarts


@each_qos
def test_a_full_backlog_stops_reading_but_not_pinging(mosquitto, store, tmp_path, qos):
    """In memory, where the backlog's limit is small."""
    pings, count, padding = [], 5000, bytes(20_000)
    with (
        Proxy(mosquitto) as proxy,
        ms.Client(proxy.url, store=store, rules=EVERYTHING, keep_alive=1) as client,
    ):
        with writer_held(store.stash("other"), tmp_path), ms.Client(mosquitto.url) as flood:
            for number in range(count):
                flood.publish("n", b"%d" % number, qos=qos, correlation_data=padding)
            proxy.upward = lambda chunk: pings.append(chunk) or chunk
            until(lambda: len(pings) >= 7)
            assert set(pings) == {b"\xc0\x00"}
            assert client.stats().received * len(padding) < 70e6
        check_numbers(store["all"], count, qos, "a stalled writer")
        assert (client.stats().reconnects, len(store["all"])) == (0, count)


def test_a_full_disk_stops_acknowledgements_and_loses_nothing(mosquitto, paho, spawn, path):
    script = """
        import resource, time
        store = ms.Store(sys.argv[1])
        client = ms.Client(sys.argv[2], store=store, rules=[ms.Rule("#", stash="all")])
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        print("ready")
        try:
            for message in store["all"].follow():
                pass
        except ms.StoreError as error:
            print("follow:", error)
        client.flush()
    """
    recorder = spawn(python(script, path, mosquitto.url))
    recorder.said("ready")
    paho(mosquitto).publish_all([("n", b"%d" % number + b" " * 500) for number in range(2000)], 2)
    assert "File too large" in recorder.said("follow:")
    assert recorder.finish() == 1
    recorder.said("StoreError: writing to the store failed")
    with ms.Store(path) as store:
        assert 0 < len(store["all"]) < 2000
        ms.Client(mosquitto.url, store=store, rules=EVERYTHING)
        check_numbers(store["all"], 2000, 2, "a full disk")


def test_a_kill_shows_as_a_gap(mosquitto, paho, spawn, path):
    record = command("record", path, "--url", mosquitto.url)
    recorder = spawn(record)
    recorder.said("ready")
    with ms.Store(path, read_only=True) as store:
        paho(mosquitto).publish("a")
        last = store["messages"].wait_for("a").time
        recorder.end()
        dead = datetime.now(UTC)
        [lasting] = store.gaps(at=dead)
        resumed = spawn(record)
        resumed.said("ready")
        [over] = store.gaps(at=dead)
        resumed.end()
        assert [(gap.cause, gap.end) for gap in store.gaps()] == [("killed", over.end), ("killed", None)]
    assert (lasting.cause, lasting.start, lasting.end) == ("killed", last, None)
    assert (over.cause, over.start, over.end > dead, over.kept) == ("killed", last, True, True)


def test_exits_with_everything_still_running(mosquitto, path, rounds):
    script = """
        import asyncio, threading
        store = ms.Store(sys.argv[1])
        client = ms.Client(sys.argv[2], store=store, rules=[ms.Rule("#", stash="all")])
        broker = ms.Broker(store=store, rules=[ms.Rule("#", stash="copies")])
        for number in range(100):
            client.publish("a", str(number))
        ms.Replay(store["all"], broker.url, speed=None, loop=None).start()
        threading.Thread(target=lambda: [_ for _ in ms.Reader(store["all"]).batches()], daemon=True).start()
        loop = asyncio.new_event_loop()
        loop.create_task(store["all"].wait_for_async("never", timeout=None))
        loop.run_until_complete(client.publish_async("a", "last"))
    """
    for _ in range(rounds):
        done = run(python(script, path, mosquitto.url))
        assert (done.returncode, "panic" in done.stderr) == (0, False), done.stderr
    with ms.Store(path) as store:
        assert len(store["all"]) == 101 * rounds
        assert {gap.cause for gap in store.gaps()} == {"closed"}


@pytest.mark.parametrize(
    "wait",
    [
        "store.stash('a').wait_for(timeout=None)",
        "next(store.stash('a').follow())",
        "store.sql('SELECT count(*) FROM range(1000000000000) WHERE hash(range) = 1')",
        "ms.Client(f'127.0.0.1:{silent.getsockname()[1]}', timeout=None)",
    ],
)
def test_ctrl_c_ends_a_wait_that_has_released_the_gil(spawn, wait):
    script = f"""
        import socket, threading
        store, silent = ms.Store(), socket.create_server(("127.0.0.1", 0))
        threading.Timer(0.3, print, ["waiting"]).start()
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted", len(store.sql("SELECT 1")))
    """
    process = spawn(python(script))
    process.said("waiting")
    process.send_signal(signal.SIGINT)
    assert (process.finish(), process.lines[-1]) == (0, "interrupted 1")


def test_after_a_fork_the_parents_objects_raise_and_new_ones_work(path):
    script = """
        import os
        store, broker = ms.Store(sys.argv[1]), ms.Broker()
        client = ms.Client(broker.url, store=store, rules=[ms.Rule("#", stash="all")])
        url = broker.url
        if os.fork() == 0:
            for use in (client.flush, store.stashes, broker.stats):
                try:
                    use()
                except ms.Closed as error:
                    print("fork" in str(error))
            ms.Client(url).publish("a", "from the child", qos=1)
            print(ms.Store(sys.argv[1])["all"].wait_for(after=0).text)
            sys.exit()
        print(os.wait()[1], len(store["all"]), client.stats().reconnects)
    """
    assert run(python(script, path)).stdout.splitlines() == [
        "True",
        "True",
        "True",
        "from the child",
        "0 1 0",
    ]
