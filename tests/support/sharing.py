"""Three recorder processes that split one feed and archive it."""

import mqttstash as ms
from support import until
from support.processes import command


def fill_archive(mosquitto, spawn, folder, count):
    """Publishes the numbers below `count` at QoS 1, and returns the archive's folder."""
    paths, archive = [folder / f"{number}.duckdb" for number in range(3)], folder / "archive"
    options = [
        "--url",
        mosquitto.url,
        "--share",
        "group",
        "--stash",
        "line 1/ü",
        "--archive",
        archive,
        "--archive-every",
        "1s",
    ]
    recorders = [spawn(command("record", path, *options)) for path in paths]
    for recorder in recorders:
        recorder.said("ready")
    with ms.Store() as store:
        store.stash("feed").append(
            store.sql("SELECT 'n/' || range % 10 AS topic, range AS payload, 1 AS qos FROM range(?)", [count])
        )
        assert store["feed"].replay(mosquitto.url, speed=None).acknowledged == count

    def shares():
        return [len(stash) for path in paths for stash in ms.Store(path, read_only=True)]

    until(lambda: sum(shares()) >= count, 100)
    assert min(shares()) > count / 10
    for recorder in recorders:
        recorder.terminate()
        assert recorder.finish() == 0
    return archive
