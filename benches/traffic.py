"""The benchmarks' messages, and a loopback source and sink of MQTT packets. Both run in a process of their own."""

import functools
import random
import select
import socket
import threading
import time

BLOCK = 65_535
# The Receive Maximum of mqttstash. The peers get it too, whatever they announce.
WINDOW = 61_440


def topic(number):
    return f"plant/line{number // 100 % 10}/machine{number % 100}/reading" + (
        f"/{number // 1000}" if number >= 1000 else ""
    )


@functools.cache
def messages(count=BLOCK, topics=1000, size=100):
    """JSON readings that wander as real ones do. Beyond `count` they repeat."""
    chance, levels, made = random.Random(1), {}, []
    for number in range(count):
        sensor = number % topics if topics > 1000 else chance.randrange(topics)
        level = levels[sensor] = levels.get(sensor, chance.uniform(20, 90)) + chance.gauss(0, 0.3)
        status = "alarm" if chance.random() < 0.001 else "ok"
        head = f'{{"ts":{1_798_718_400_000 + number * 7},"temp":{level:.2f},"bar":{chance.uniform(1, 6):.3f},"rpm":{chance.randrange(900, 3000)},"status":"{status}","unit":"'
        filler = (
            "degC".ljust(size - len(head) - 2, "_")
            if size <= 100
            else chance.randbytes((size - len(head) - 2) // 2).hex()
        )
        made.append((topic(sensor), f'{head}{filler}"}}'.encode()))
    return made


def packet(first, body):
    length, size = bytearray(), len(body)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([first, *length, size]) + body


def publish_packets(count, qos, version=5, **shape):
    made = []
    for number, (name, payload) in enumerate(messages(count, **shape)):
        identifier = (number % BLOCK + 1).to_bytes(2) if qos else b""
        made.append(
            packet(
                0x30 | qos << 1,
                len(name).to_bytes(2) + name.encode() + identifier + b"\0" * (version == 5) + payload,
            )
        )
    return made


def read_packet(connection):
    first, size, shift = connection.recv(1)[0], 0, 0
    while (byte := connection.recv(1)[0]) & 128:
        size, shift = size | (byte & 127) << shift, shift + 7
    return first, connection.recv(size | byte << shift, socket.MSG_WAITALL) if size or byte else b""


def accept(pipe):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pipe.send(listener.getsockname()[1])
        connection = listener.accept()[0]
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    read_packet(connection)
    connection.sendall(b"\x20\x03\0\0\0")
    return connection


def answer(connection, pipe=None):
    """Answers subscriptions and pings until `pipe` has a word, or the client leaves."""
    while connection in select.select([connection, *filter(None, [pipe])], [], [])[0]:
        if not connection.recv(1, socket.MSG_PEEK):
            return
        first, body = read_packet(connection)
        if first == 0x82:
            connection.sendall(
                packet(0x90, body[:2] + b"\0" + body[-1:].translate(bytes(n & 3 for n in range(256))))
            )
            if pipe:
                pipe.send("subscribed")
        elif first == 0xC0:
            connection.sendall(b"\xd0\0")
        elif first == 0xE0:
            return


def pour(connection, packets, count, window, per_second=None):
    """Sends `count` packets with at most `window` unacknowledged, and waits for the rest of the answers."""
    step = 1 if per_second or len(packets[0]) > 10_000 else min(1000, window or 1000)
    pieces = [
        (b"".join(packets[at : at + step]), len(packets[at : at + step]))
        for at in range(0, len(packets), step)
    ]
    sent = answered = turn = 0
    started = time.monotonic()
    while sent < count or (window and answered < 4 * count):
        piece, size = pieces[turn % len(pieces)]
        if size > count - sent:
            size = count - sent
            piece = b"".join(packets[turn % len(pieces) * step :][:size])
        may_send = size and (not window or sent + size - answered // 4 <= window)
        if not may_send or select.select([connection], [], [], 0)[0]:
            data = connection.recv(1 << 20)
            assert data, "the peer hung up"
            answered += len(data)
        if may_send:
            if per_second:
                time.sleep(max(0, started + sent / per_second - time.monotonic()))
            connection.sendall(piece)
            sent, turn = sent + size, turn + 1


def source(pipe, count, qos, shape, per_second=None):
    """A broker for one MQTT 5 subscriber, that only ever waits for the socket and for the window."""
    distinct = min(count, 200 if shape.get("size", 100) > 10_000 else 8 * BLOCK)
    packets, connection = publish_packets(distinct, qos, **shape), accept(pipe)
    answer(connection, pipe)
    pipe.recv()
    try:
        pour(connection, packets, count, qos and min(WINDOW, distinct), per_second)
        answer(connection)
    except (OSError, AssertionError):
        pass


def publishers(pipe, port, count, qos, clients=1):
    """Publishes to a real broker on 3.1.1, as fast as it takes messages."""
    packets, threads = publish_packets(min(count // clients, BLOCK), qos, version=4), []
    for number in range(clients):
        connection = socket.create_connection(("127.0.0.1", port))
        connection.sendall(packet(0x10, b"\0\4MQTT\4\2\0\0\0\4" + b"p%03d" % number))
        read_packet(connection)
        threads.append(
            (
                threading.Thread(target=pour, args=[connection, packets, count // clients, qos and 2000]),
                connection,
            )
        )
    pipe.send("connected")
    pipe.recv()
    for thread, _ in threads:
        thread.start()
    pipe.recv()


def sink(pipe, count, timed):
    """Takes QoS 0 messages on either version, and reports when each arrived, or only the first and the last."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        pipe.send(listener.getsockname()[1])
        connection = listener.accept()[0]
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(b"\x20\x03\0\0\0" if read_packet(connection)[1][6] == 5 else b"\x20\x02\0\0")
    arrivals, seen = [], 0
    while data := connection.recv(1 << 20):
        # Every message has one closing brace, and none has the first byte of a ping.
        now, found = time.perf_counter(), data.count(b"}")
        if b"\xc0" in data:
            connection.sendall(b"\xd0\0" * data.count(b"\xc0"))
        seen += found
        arrivals += [now] * found if timed else [now] * bool(found)
        if found and seen >= count:
            pipe.send(arrivals)
    # mqtt-recorder may leave before its last messages have.
    pipe.send(arrivals)
