"""How fast messages are recorded, until SQL sees them."""

import contextlib
import os
import select
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

from paho.mqtt import client as mqtt

import mqttstash as ms
import traffic
from harness import folder, process, rounded

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.mosquitto import Mosquitto, find_program

RULES = [ms.Rule("plant/#", stash="all")]
TABLE = "CREATE TABLE messages (seq INTEGER PRIMARY KEY, time REAL, topic TEXT, payload BLOB, qos INT, retain INT)"
INSERT = "INSERT INTO messages (time, topic, payload, qos, retain) VALUES (?, ?, ?, ?, ?)"


def sqlite(path):
    database = sqlite3.connect(path)
    database.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; {TABLE}")
    return database


def timed(pipe, connection, count):
    started = time.perf_counter()
    pipe.send("go")
    while connection.stats().stashed < count:
        assert time.perf_counter() < started + 600, connection.stats()
        time.sleep(0.005)
    assert connection.store.sql("SELECT count(*) AS n FROM messages")[0].n == count
    return count / (time.perf_counter() - started)


def ours(count, qos, rules=RULES, meanwhile=contextlib.nullcontext, **shape):
    with (
        folder() as place,
        process(traffic.source, count, qos, shape) as pipe,
        ms.Store(place / "a.duckdb") as store,
    ):
        client = ms.Client(f"127.0.0.1:{pipe.recv()}", store=store, rules=rules, keep_alive=600)
        with meanwhile():
            return timed(pipe, client, count)


def paho_and_sqlite(count, qos):
    with (
        folder() as place,
        process(traffic.source, count, qos, {}) as pipe,
        contextlib.closing(sqlite(place / "a.db")) as database,
    ):
        client, rows, stored = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5), [], 0

        def on_message(_, __, message):
            nonlocal stored
            rows.append((time.time(), message.topic, message.payload, message.qos, message.retain))
            if len(rows) == 1000:
                with database:
                    database.executemany(INSERT, rows)
                stored += len(rows)
                rows.clear()
                if stored == count:
                    client.disconnect()

        client.on_message = on_message
        client.connect("127.0.0.1", pipe.recv(), keepalive=600)
        client.subscribe("plant/#", qos)
        while not pipe.poll():
            client.loop(0.01)
        started = time.perf_counter()
        pipe.send("go")
        client.loop_forever()
        return stored / (time.perf_counter() - started)


def mosquitto_sub(count, qos):
    with (
        folder() as place,
        process(traffic.source, count, qos, {}) as pipe,
        (place / "out").open("wb") as file,
    ):
        options = f"-h 127.0.0.1 -p {pipe.recv()} -V mqttv5 -k 600 -q {qos} -t plant/# -C {count} -v".split()
        with subprocess.Popen([find_program("mosquitto_sub"), *options], stdout=file) as subscriber:
            pipe.recv()
            started = time.perf_counter()
            pipe.send("go")
            subscriber.wait()
        return count / (time.perf_counter() - started)


def duckdb_alone(count):
    """The ceiling: ready-made Arrow rows into a table like ours, a whole row group to a commit."""
    import duckdb
    import pyarrow

    group, block = 122_880, traffic.messages(4 * 122_880)
    topics, payloads = zip(*block, strict=True)
    rows = pyarrow.table({"seq": range(len(block)), "topic": topics, "payload": payloads})
    with folder() as place:
        with ms.Store(place / "a.duckdb") as store:
            store.stash("all").append("a", "")
        with duckdb.connect(place / "a.duckdb") as database:
            [(table,)] = database.sql(
                "SELECT name FROM (SHOW TABLES) WHERE starts_with(name, '_messages')"
            ).fetchall()
            insert = f"""INSERT INTO {table} BY NAME SELECT *, 'all' AS stash, now() AS time, 0 AS qos,
                false AS retain, false AS dup, '127.0.0.1:1883' AS connection FROM part"""
            started = time.perf_counter()
            for first in range(0, count // group * group, group):
                database.register("part", rows.slice(first % len(block), group))
                database.execute(insert)
            return count // group * group / (time.perf_counter() - started)


def from_a_packet_source(report):
    for qos in (0, 1):
        rates = report.medians(
            lambda qos=qos: ours(10_000_000, qos),
            lambda qos=qos: paho_and_sqlite(100_000, qos),
            lambda qos=qos: mosquitto_sub(300_000, qos),
            *[lambda: duckdb_alone(2_000_000)] * (qos == 0),
        )
        report.rates(f"Record, QoS {qos}", rates[0], "paho + SQLite", rates[1], 40)
        report.rates(f"Record, QoS {qos}", rates[0], "`mosquitto_sub` to a file", rates[2], 3)
        if qos == 0:
            report.rates("Record, against its ceiling", rates[0], "DuckDB alone, from Arrow", rates[3])


@contextlib.contextmanager
def _gil_held():
    stop = []

    def spin():
        while not stop:
            pass

    threading.Thread(target=spin).start()
    yield
    stop.append(True)


def under_other_conditions(report):
    rules = [ms.Rule(traffic.topic(number), stash="all") for number in range(999)] + RULES
    plain, held, many, wide = report.medians(
        lambda: ours(1_000_000, 1),
        lambda: ours(1_000_000, 1, meanwhile=_gil_held),
        lambda: ours(1_000_000, 1, rules),
        lambda: ours(1_000_000, 1, topics=100_000),
    )
    report.rates("Record while a thread holds the GIL, none lost", held, "without", plain)
    report.rates("Record with 1,000 rules", many, "1 rule", plain, 0.8)
    report.rates("Record 100,000 topics", wide, "1,000 topics", plain)
    few, more = report.medians(lambda: ours(200, 1, size=1_000_000), lambda: ours(800, 1, size=1_000_000))
    report.rates("Record 800 payloads of 1 MB", more, "200 of them", few)


def _ours_through(broker, count, qos, protocol):
    with (
        folder() as place,
        ms.Store(place / "a.duckdb") as store,
        process(traffic.publishers, broker.port, count, qos) as pipe,
    ):
        client = ms.Client(broker.url, store=store, rules=RULES, protocol=protocol)
        pipe.recv()
        rate = timed(pipe, client, count)
        client.close(end_session=True)
        return rate


def _storing_nothing(broker, count, qos, protocol):
    """Only counts and acknowledges, and does next to no work per message."""
    v5 = protocol == "5"
    with (
        socket.create_connection(("127.0.0.1", broker.port)) as connection,
        process(traffic.publishers, broker.port, count, qos) as pipe,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(
            traffic.packet(0x10, b"\0\4MQTT" + (b"\5\2\0\0\3\x21\xff\xff" if v5 else b"\4\2\0\0") + b"\0\1s")
        )
        connection.sendall(traffic.packet(0x82, b"\0\1" + b"\0" * v5 + b"\0\7plant/#" + bytes([qos])))
        for _ in range(2):
            traffic.read_packet(connection)
        # Mosquitto numbers its packets in order.
        acks, seen = (
            b"".join(b"\x40\2" + (number % traffic.BLOCK + 1).to_bytes(2) for number in range(count)),
            0,
        )
        pipe.recv()
        started, tail = time.perf_counter(), b""
        pipe.send("go")
        while seen < count:
            assert select.select([connection], [], [], 30)[0]
            data = tail + connection.recv(1 << 20)
            found, tail = data.count(b'_"}'), data[-2:]
            connection.sendall(acks[4 * seen : 4 * (seen + found)] if qos else b"")
            seen += found
        return count / (time.perf_counter() - started)


def through_mosquitto(report):
    # Without any queue limit, Mosquitto 2.0.11 would ignore its window of 20 too.
    with Mosquitto(find_program("mosquitto"), ["max_queued_messages 1000000"], {}) as broker:
        for protocol, qos, count, at_least in [
            ("5", 0, 300_000, 0.9),
            ("5", 1, 200_000, 0.9),
            ("3.1.1", 1, 30_000, None),
        ]:
            setting = (broker, count, qos, protocol)
            rate, peer = report.medians(
                lambda setting=setting: _ours_through(*setting),
                lambda setting=setting: _storing_nothing(*setting),
            )
            report.rates(
                f"Record through Mosquitto, MQTT {protocol}, QoS {qos}, none lost",
                rate,
                "storing nothing",
                peer,
                at_least,
            )


def _embedded(count, qos, clients):
    with folder() as place, ms.Store(place / "a.duckdb") as store:
        broker = ms.Broker(store=store, rules=RULES)
        with process(traffic.publishers, broker.port, count, qos, clients) as pipe:
            pipe.recv()
            return timed(pipe, broker, count)


def _bare_syncs(count):
    """Into a file that has its size already, which is the fastest way."""
    with folder() as place, (place / "log").open("wb", buffering=0) as file:
        file.write(bytes(200 * count))
        os.fsync(file.fileno())
        file.seek(0)
        started = time.perf_counter()
        for _ in range(count):
            file.write(b"x" * 200)
            os.fdatasync(file.fileno())
        return count / (time.perf_counter() - started)


def in_the_embedded_broker(report):
    for clients, qos, count in [(1, 0, 300_000), (100, 0, 300_000), (100, 1, 50_000)]:
        [rate] = report.medians(lambda setting=(count, qos, clients): _embedded(*setting))
        report.line(f"Embedded Broker stashing, QoS {qos}, {clients} publishing", f"{rounded(rate)}/s")
    rate, peer = report.medians(lambda: _embedded(5000, 1, 1), lambda: _bare_syncs(5000))
    report.rates("Embedded Broker stashing, QoS 1, 1 publishing", rate, "a bare write and sync", peer, 0.33)
