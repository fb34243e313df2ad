"""What this process has published at QoS 0 is there for whatever comes next, though no acknowledgement says so."""

import asyncio

import pytest

import mqttstash as ms

COUNT = 2000


def after_closing(stash, broker):
    broker.close()
    return len(stash)


@pytest.mark.parametrize(
    "count",
    [
        lambda stash, _: len(stash.read()),
        lambda stash, _: len(asyncio.run(stash.read_async())),
        lambda stash, _: stash.topics()[0]["count"],
        lambda stash, _: sum(map(len, ms.Reader(stash).batches())),
        lambda stash, _: sum(map(len, stash.follow(timeout=0).pages())),
        lambda stash, _: stash.last_seq,
        lambda stash, _: stash.store.sql("SELECT count(*) AS n FROM messages")[0].n,
        lambda stash, _: stash.delete("t"),
        after_closing,
    ],
    ids=["read", "read_async", "topics", "batches", "follow", "last_seq", "sql", "delete", "close"],
)
def test_the_next_call_sees_all_of_them(store, count):
    stash = store.stash("a")
    with ms.Broker(store=store, rules=[ms.Rule("#", stash=stash)]) as broker, ms.Client(broker.url) as client:
        for number in range(COUNT):
            client.publish("t", str(number), qos=0)
        assert count(stash, broker) == COUNT
