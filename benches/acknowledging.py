"""Whether a broker with default settings is ever kept waiting. Needs `tests/brokers/install.sh mosquitto-2.0.20`."""

import contextlib
import os
import socket
import sys
import threading
import time
from pathlib import Path

import duckdb

import mqttstash as ms
import traffic
from harness import folder, process
from recording import RULES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from brokers.servers import NewerMosquitto

SECONDS = 3
RATES = [1000, 2000, 3000, 5000, 7000, 10_000, 14_000, 20_000, 28_000, 40_000, 56_000]


def rows(count, first=0):
    return duckdb.sql(f"""SELECT 'plant/line' || hash(range) % 10 || '/machine' || hash(range + 1) % 100 AS topic,
        '{{"temp":' || hash(range) % 9000 / 100 || ',"unit":"degC","status":"ok"}}' AS payload FROM range({first}, {first + count})""")  # fmt: skip


def paced_publisher(pipe, port, qos, rate, seconds=SECONDS):
    """Sends what is due each millisecond, and completes the exchanges."""
    packets = traffic.publish_packets(traffic.BLOCK, qos, version=4)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(traffic.packet(0x10, b"\0\4MQTT\4\2\0\0\0\1p"))
        traffic.read_packet(connection)
        threading.Thread(target=lambda: all(iter(lambda: connection.recv(1 << 16), b"")), daemon=True).start()
        if qos == 2:
            # Each release follows at once, as Mosquitto takes only 20 open exchanges from a client.
            packets = [packet + b"\x62\2" + number.to_bytes(2) for number, packet in enumerate(packets, 1)]
        pipe.send("connected")
        pipe.recv()
        started, sent = time.monotonic(), 0
        while sent < rate * seconds:
            time.sleep(0.001)
            due = min(rate * seconds, int((time.monotonic() - started) * rate), sent + rate // 200)
            connection.sendall(b"".join(packets[number % traffic.BLOCK] for number in range(sent, due)))
            sent = due
        pipe.send("sent")
        pipe.recv()


def _bare_client(pipe, port, qos, path):
    """Appends what has come, syncs, and then acknowledges. Answers each word on the pipe with its count."""
    count, data = 0, b""

    def tell_count():
        while pipe.recv():
            pipe.send(count)

    with socket.create_connection(("127.0.0.1", port)) as connection, path.open("wb", buffering=0) as log:
        log.write(bytes(40 << 20))
        os.fsync(log.fileno())
        log.seek(0)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(traffic.packet(0x10, b"\0\4MQTT\4\2\0\0\0\1s"))
        connection.sendall(traffic.packet(0x82, b"\0\1\0\7plant/#" + bytes([qos])))
        for _ in range(2):
            traffic.read_packet(connection)
        pipe.send("subscribed")
        threading.Thread(target=tell_count, daemon=True).start()
        while chunk := connection.recv(1 << 20):
            data, at, answers = data + chunk, 0, []
            # Releases have 4 bytes, and our messages a length of two bytes.
            while at + 4 <= len(data):
                end = at + (4 if data[at] == 0x62 else 3 + (data[at + 1] & 127) + (data[at + 2] << 7))
                if end > len(data):
                    break
                if data[at] == 0x62:
                    answers.append(b"\x70" + data[at + 1 : end])
                else:
                    identifier = at + 5 + data[at + 4]
                    answers.append((b"\x40\2" if qos == 1 else b"\x50\2") + data[identifier : identifier + 2])
                    count += 1
                at = end
            log.write(data[:at])
            os.fdatasync(log.fileno())
            connection.sendall(b"".join(answers))
            data = data[at:]


@contextlib.contextmanager
def _importing(store):
    stop = threading.Event()

    def again_and_again():
        block = rows(1_000_000).to_arrow_table()
        ready.set()
        while not stop.is_set():
            store.stash("imported").append(block)

    ready, thread = threading.Event(), threading.Thread(target=again_and_again)
    thread.start()
    ready.wait()
    yield
    stop.set()
    thread.join()


def _is_lossless(is_ours, qos, rate, beside_import):
    with (
        NewerMosquitto() as broker,
        folder() as place,
        ms.Store(place / "a.duckdb") as store,
        process(paced_publisher, broker.port, qos, rate) as publisher,
        contextlib.ExitStack() as stack,
    ):
        if is_ours:
            client = ms.Client(broker.url, store=store, rules=RULES, protocol="3.1.1")
            received = lambda: client.stats().received  # noqa: E731
        else:
            bare = stack.enter_context(process(_bare_client, broker.port, qos, place / "log"))
            bare.recv()
            received = lambda: bare.send("count") or bare.recv()  # noqa: E731
        publisher.recv()
        with _importing(store) if beside_import else contextlib.nullcontext():
            publisher.send("go")
            publisher.recv()
            before = None
            while before != (before := received()) and before < rate * SECONDS:
                time.sleep(0.3)
        return before == rate * SECONDS


def _highest_rate(*setting):
    is_ours, qos, beside_import = setting
    low, high = -1, len(RATES)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (
            (middle, high) if _is_lossless(is_ours, qos, RATES[middle], beside_import) else (low, middle)
        )
    return RATES[low] if low >= 0 else 1


def highest_rate_without_loss(report):
    for qos in (1, 2):
        for beside_import in (False, True):
            ours, peer = report.medians(
                *(
                    lambda setting=(is_ours, qos, beside_import): _highest_rate(*setting)
                    for is_ours in (True, False)
                )
            )
            work = f"Highest rate without loss, default Mosquitto 2.0.20, 3.1.1, QoS {qos}"
            report.rates(
                work + ", beside an import" * beside_import, ours, "a bare syncing client", peer, 0.8
            )


def _waiting_source(pipe):
    """A broker that sends one message at a time. Answers each word on the pipe with the longest wait since the last."""
    connection, packets, longest = traffic.accept(pipe), traffic.publish_packets(1000, 1), 0
    traffic.answer(connection, pipe)
    while True:
        for packet in packets:
            if pipe.poll(0.001):
                pipe.recv()
                pipe.send(longest)
                longest = 0
            started = time.perf_counter()
            connection.sendall(packet)
            while traffic.read_packet(connection)[0] != 0x40:
                connection.sendall(b"\xd0\0")
            longest = max(longest, time.perf_counter() - started)


def longest_waits(report):
    with folder() as place, ms.Store(place / "a.duckdb") as store, process(_waiting_source) as pipe:
        ms.Client(f"127.0.0.1:{pipe.recv()}", store=store, rules=RULES, keep_alive=600)
        stash = store["all"]
        operations = {
            "an import of 10 million": lambda: stash.append(rows(10_000_000)),
            "a sort": lambda: store.sql("SELECT payload FROM messages ORDER BY payload OFFSET 9000000"),
            "an archive": lambda: stash.archive(place / "archive"),
            "a delete": lambda: stash.delete("plant/line1/#"),
            "a retention pass": lambda: len(store.stash("all", max_messages=1000)),
        }
        pipe.recv()
        waits = {}
        for name, operation in {"nothing": lambda: None, **operations}.items():
            operation()
            pipe.send("longest")
            waits[name] = pipe.recv() * 1000
    for name in operations:
        report.line(
            f"Longest wait for an acknowledgement beside {name}",
            f"{waits[name]:.0f} ms",
            "",
            "",
            "< 50 ms",
            waits[name] < 50,
        )
