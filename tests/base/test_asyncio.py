import asyncio
import contextlib
import gc
import inspect
import time

import pytest

import mqttstash as ms
from support import EVERYTHING

ENDLESS = "FROM range(1000000000000) WHERE hash(range) = 1"


async def test_the_whole_path(path):
    async with (
        await ms.Store.open_async(path) as store,
        await ms.Broker.start_async() as broker,
        await ms.Client.connect_async(broker.url, store=store, rules=EVERYTHING) as client,
    ):
        stash, seen = await store.stash_async("all"), []
        waiting = asyncio.create_task(stash.wait_for_async("b"))
        await asyncio.gather(*(client.publish_async("a", str(number), qos=1) for number in range(2000)))
        assert (await ms.Action(client, "b").run_async("x")).status == "published"
        assert (await waiting).seq == len(await stash.read_async()) == 2001
        assert [message.text async for message in stash.follow("a", timeout=0)] == [
            str(number) for number in range(2000)
        ]
        assert [len(batch) async for batch in ms.Reader(stash, "b").batches_async()] == [1]

        async def handle(message):
            seen.append(message.topic)

        await stash.replay_async(ms.Task().branch(handle), "b")
        assert seen == ["b"]


async def test_the_loop_runs_during_a_query_and_cancelling_stops_it(path):
    store = ms.Store(path)
    store.stash("all")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(store.sql_async(ENDLESS), 0.1)
    started = asyncio.get_running_loop().time()
    # A query that still ran would keep this process busy for ever.
    while await busy_for_a_moment():
        assert asyncio.get_running_loop().time() < started + 30
    await store.close_async()


async def busy_for_a_moment():
    before = time.process_time()
    await asyncio.sleep(0.1)
    return time.process_time() - before > 0.02


async def test_cancelling_loses_no_message(stash, broker, paho):
    publishing = asyncio.create_task(asyncio.to_thread(paho(broker).publish_all, [("a", b"")] * 300, 1))
    follow, seen, turn = stash.follow(cursor="c"), [], 0
    while len(seen) < 300:
        step = asyncio.ensure_future(anext(follow))
        await asyncio.wait([step], timeout=(turn := turn + 1) % 20 * 0.0005)
        step.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            seen.append((await step).seq)
    await publishing
    assert seen == list(range(1, 301))


def test_closing_the_loop_with_calls_pending(stash):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    pending = [
        loop.create_task(stash.wait_for_async(timeout=None)),
        loop.create_task(stash.store.sql_async(ENDLESS)),
    ]
    loop.run_until_complete(asyncio.wait(pending, timeout=0.05))
    loop.close()
    stash.append("a", "wakes the first")
    del pending
    gc.collect()
    assert len(stash) == 1


def test_async_variants_have_the_signature_and_docs_of_their_methods():
    assert inspect.iscoroutinefunction(ms.Stash.read_async)
    assert (ms.Stash.read_async.__name__, ms.Stash.read_async.__doc__) == (
        "read_async",
        ms.Stash.read.__doc__,
    )
    assert inspect.signature(ms.Stash.read).return_annotation == "Messages"
