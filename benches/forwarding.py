"""Store and forward over a slow link."""

import asyncio
import time

import mqttstash as ms
from harness import folder, process
from recording import Mosquitto, find_program

ROUND_TRIP = 0.04
# What Mosquitto announces on MQTT 5. On 3.1.1 it announces nothing, and the window is ours.
WINDOWS = {"5": 20, "3.1.1": 1024}


def _slow_link(pipe, port):
    async def delay(reader, writer):
        loop = asyncio.get_running_loop()
        while chunk := await reader.read(1 << 16):
            loop.call_later(ROUND_TRIP / 2, writer.write, chunk)
        loop.call_later(ROUND_TRIP / 2, writer.close)

    async def connect(reader, writer):
        answers, broker = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(delay(reader, broker), delay(answers, writer), return_exceptions=True)

    async def serve():
        server = await asyncio.start_server(connect, "127.0.0.1", 0)
        pipe.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(serve())


def _rate(url, protocol, count, send):
    with folder() as path, ms.Store(path / "a.duckdb") as store, ms.Client(url, protocol=protocol) as client:
        stash = store.stash("all")
        stash.append(
            store.sql(
                "SELECT 'n/' || range % 1000 AS topic, repeat('x', 100) AS payload FROM range(?)", [count]
            )
        )
        start = time.perf_counter()
        send(stash, client)
        return count / (time.perf_counter() - start)


def _forward(stash, client):
    with ms.Forward(stash, client, name="cloud") as forward:
        assert forward.wait().forwarded == len(stash)


def _loop(stash, client):
    for message in stash.follow(cursor="cloud", timeout=0):
        client.publish(message.topic, message.payload, qos=1)


def over_a_slow_link(report):
    with (
        Mosquitto(find_program("mosquitto"), ["max_queued_messages 1000"], {}) as broker,
        process(_slow_link, broker.port) as link,
    ):
        url = f"127.0.0.1:{link.recv()}"
        for protocol, window in WINDOWS.items():
            ours, loop = report.medians(
                lambda protocol=protocol, window=window: _rate(url, protocol, 150 * window, _forward),
                lambda protocol=protocol: _rate(url, protocol, 25, _loop),
            )
            work = f"Forward over a round trip of 40 ms, MQTT {protocol}"
            report.rates(work, ours, f"a full window of {window:,}", window / ROUND_TRIP, 0.8)
            report.rates(work, ours, "`follow` and `publish`", loop)
