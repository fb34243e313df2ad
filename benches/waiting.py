"""The longest read beside an import, a backup, a compaction, a delete and retention, while messages keep arriving."""

import statistics
import threading
import time

import mqttstash as ms
from acknowledging import rows
from harness import folder, process

COUNT = 10_000_000
KEPT = 100
RULES = [ms.Rule("small/#", stash="small"), ms.Rule("large/#", stash="large")]


def _reads(store, url, is_over):
    """Times reads of a small stash with retention. Each follows a new message there, and one in the large stash."""
    small, seconds = store["small"], []
    with ms.Client(url) as client:
        while not is_over():
            client.publish("large/live", "", qos=1)
            client.publish("small/live", payload := str(time.time_ns()).encode(), qos=1)
            started = time.perf_counter()
            found = small.read()
            seconds.append(time.perf_counter() - started)
            # Beside a long job, retention may lag.
            assert len(found) >= KEPT
            assert (found["payload"][-1], found["seq"][-1]) == (payload, found["seq"][0] + len(found) - 1)
            time.sleep(0.01)
    return seconds


def _read_elsewhere(pipe, path, url):
    with ms.Store(path, read_only=True) as store:
        while True:
            pipe.send("ready")
            pipe.recv()
            pipe.send(_reads(store, url, pipe.poll))
            pipe.recv()


def _beside(job, store, url, reader):
    """The seconds that each read took."""
    if reader:
        reader.recv()
        reader.send("go")
        job()
        reader.send("stop")
        return reader.recv()
    (thread := threading.Thread(target=job)).start()
    seconds = _reads(store, url, lambda: not thread.is_alive())
    thread.join()
    return seconds


def _measure(is_through_recorder):
    """For each job the longest read, and the usual one beside none."""
    with (
        folder() as place,
        ms.Store(place / "a.duckdb") as store,
        ms.Broker(store=store, rules=RULES) as broker,
        process(_read_elsewhere, store.path, broker.url) as reader,
    ):
        store.stash("small", max_messages=KEPT).append([("small/old", "")] * KEPT)
        large, block, done = store["large"], rows(COUNT).to_arrow_table(), []
        jobs = {
            "nothing": lambda: time.sleep(2),
            "an import": lambda: done.append(large.append(block) == COUNT),
            "a backup": lambda: done.append(store.backup(place / "copy.duckdb") > 0),
            "a compaction": lambda: done.append(
                store.compact() >= 0 and len(large.read("plant/#", limit=1)) == 1
            ),
            "a delete": lambda: done.append(large.delete("plant/#", after=COUNT // 2) > COUNT // 3),
            "retention": lambda: done.append(store.stash("large", max_messages=1000) is not None),
        }
        times = {
            name: _beside(job, store, broker.url, is_through_recorder and reader)
            for name, job in jobs.items()
        }
        assert (done, len(large), len(store["small"])) == ([True] * 5, 1000, KEPT)
        with ms.Store(place / "copy.duckdb") as copy:
            assert copy.sql("SELECT count(*) AS n FROM messages WHERE topic LIKE 'plant/%'")["n"] == [COUNT]
    return {
        name: (statistics.median if name == "nothing" else max)(seconds) for name, seconds in times.items()
    }


def longest_reads(report):
    for is_through_recorder in (False, True):
        runs = [_measure(is_through_recorder) for _ in range(report.runs)]
        longest = {name: 1000 * statistics.median(run[name] for run in runs) for name in runs[0]}
        alone = longest.pop("nothing")
        for name, ours in longest.items():
            report.line(
                f"Longest read beside {name} of 10 million" + ", through a recorder" * is_through_recorder,
                f"{ours:.0f} ms",
                f"alone: {alone:.0f} ms",
                "",
                "< 3 × alone + 50 ms",
                ours < 3 * alone + 50,
            )
