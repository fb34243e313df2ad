"""Being a good guest on a machine with little memory and a slow disk."""

import pytest

import mqttstash as ms
from support.processes import command, output, python, run


def test_qos_0_is_synced_once_a_second_also_beside_an_alarm(path, mosquitto, with_faults):
    script = """
        import queue, time
        from support import faults
        with ms.Store(sys.argv[1]) as store:
            stash, events, publisher = store.stash("all"), queue.Queue(), ms.Client(sys.argv[2])
            recorder = ms.Client(sys.argv[2], store=store, rules=[ms.Rule("#", stash=stash)])
            with ms.Trigger(stash, "n", where="value > 0", do=events.put):
                before, started = faults.count_syncs(), time.monotonic()
                for _ in range(100):
                    publisher.publish("n", "0", qos=0)
                    publisher.publish("n", "1", qos=0)
                    events.get(timeout=30)
                # Beside the journal's, there is one for each move into DuckDB.
                assert faults.count_syncs() - before <= 5 + 2 * (time.monotonic() - started)
            recorder.flush()
            assert (recorder.stats().stashed, len(stash)) == (200, 200)
    """
    output(python(script, path, mosquitto.url), env=with_faults)


def test_qos_0_that_is_not_synced_yet_outlasts_a_kill(path, mosquitto):
    script = """
        import os
        store = ms.Store(sys.argv[1])
        recorder = ms.Client(sys.argv[2], store=store, rules=[ms.Rule("#", stash=store.stash("all"))])
        with ms.Trigger(store["all"], "n", where="value = 9", do=lambda _: os._exit(9)):
            publisher = ms.Client(sys.argv[2])
            for number in range(10):
                publisher.publish("n", str(number), qos=0)
            store["all"].wait_for("never", timeout=30)
    """
    assert run(python(script, path, mosquitto.url)).returncode == 9
    with ms.Store(path) as store:
        assert store["all"].read(unpack=True)["value"] == list(range(10))


def test_memory_bounds_the_queries(path):
    script = """
        store = ms.Store(sys.argv[1], memory="200MB")
        store.sql("SELECT len(list(range)) FROM range(30_000_000)")
    """
    assert "Out of Memory" in run(python(script, path)).stderr
    with pytest.raises(ms.InvalidInput, match="at least 150MB"):
        ms.Store(path, memory="20MB")
    assert "at least 150MB" in run(command("serve", path, "--port", 0, "--memory", "20MB")).stderr
