"""Real traffic through one service, while one thing after another goes wrong."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import mqttstash as ms
from support import pairs, until
from support.recorder import at_1970, restore, set_clock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="preloads a library")

HEAVY = """SELECT count(DISTINCT a.payload || encode(b.topic)) AS n
    FROM messages a JOIN messages b ON a.seq % 8 = b.seq % 8"""


def test_each_message_is_forwarded_and_archived_once_or_lies_in_a_gap(
    service, mosquitto, start_mosquitto, paho, hfp, with_faults, tmp_path
):
    cloud = start_mosquitto("acl_file {acl}", acl="topic readwrite #\n")
    publisher, watcher, sent_at = paho(mosquitto), paho(cloud).subscribe(qos=0), []
    backup, folder = tmp_path / "backup.duckdb", tmp_path / "archive"

    def publish(count):
        """In bursts that fit Mosquitto's queue."""
        for _ in range(count // 250):
            burst = hfp[len(sent_at) : len(sent_at) + 250]
            sent_at.extend([datetime.now(UTC)] * len(burst))
            publisher.publish_all(burst, 2)
            if service.process.poll() is None:
                await_stored(burst[-1])

    def await_stored(message):
        with ms.Store(service.store, read_only=True) as store:
            store["hfp"].wait_for(include=[("payload", "matches", message[1])], after=0, timeout=60)

    def await_forwarded():
        until(lambda: service.status()["forwards"][0]["behind"] == 0, 60)

    def succeeds(*arguments):
        done = service.command(*arguments)
        assert done.returncode == 0, done.stderr

    configuration = f"""
        stashes.hfp = {{ max_age = "30d", archive = "archive" }}
        connections = [{{ url = "{mosquitto.url}", rules = [{{ topic = "#", stash = "hfp" }}] }}]
        forward = [{{ name = "cloud", stash = "hfp", url = "{cloud.url}" }}]
    """
    service.start(configuration, clock=at_1970(), env=with_faults)
    publish(750)
    set_clock(service.process, 0)
    publish(250)
    await_forwarded()

    cloud.reload(acl="topic read #\n")
    until(lambda: watcher.publish("probe") == 0x87)
    publish(750)
    assert "not authorized" in until(lambda: service.status()["problems"])[0]
    cloud.reload(acl="topic readwrite #\n")
    publish(250)
    succeeds("backup", backup)

    # Of what the backup lacks, some reaches the archive and the target, some only the target, and some neither.
    publish(500)
    succeeds("archive", folder)
    publish(250)
    await_forwarded()
    cloud.reload(acl="topic read #\n")
    until(lambda: watcher.publish("probe") == 0x87)
    publish(250)
    service.process.end()
    restore(backup, service.store)
    cloud.reload(acl="topic readwrite #\n")
    publish(500)
    service.start(clock=at_1970(), env=with_faults)
    await_stored(hfp[len(sent_at) - 1])
    set_clock(service.process, 0)

    with ThreadPoolExecutor() as pool:
        query = pool.submit(service.command, "sql", HEAVY)
        publish(1500)
    assert query.result().returncode == 0 or "memory" in query.result().stderr
    await_forwarded()
    assert service.status()["healthy"]
    service.stop()

    rows = ms.Archive(folder).read()
    archived, forwarded = Counter(pairs(rows)), Counter(watcher.drained(qos=0))
    del forwarded["probe", b""]
    sent = Counter(hfp)
    with ms.Store(service.store, read_only=True) as store:
        [gap] = [gap for gap in store.gaps() if gap.end and not gap.kept]
        print(f"{len(sent_at)} sent, {len(store['hfp'])} in the store, {len(rows)} in the archive")
    print(f"{(forwarded & sent).total()} at the target, and {(forwarded - sent).total()} doubled there")
    assert (archived, len(set(rows["seq"]))) == (sent - Counter(hfp[2500:3000]), len(rows))
    # What was on its way at the kill may reach the target once that is open again.
    assert (sent - forwarded - Counter(hfp[2750:3000]), forwarded.keys() - sent) == (Counter(), set())
    assert gap.start <= sent_at[2500] <= sent_at[2999] <= gap.end
