"""What a service shows of a forward that waits or passes over messages."""

import sys
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest

import mqttstash as ms
from support import until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def test_status_names_the_topic_that_waits_and_counts_what_is_passed_over(service, start_mosquitto, paho):
    cloud = start_mosquitto("acl_file {acl}", acl="topic read #\n")
    watcher = paho(cloud).subscribe()
    with ms.Store(service.store) as store:
        old = {"time": datetime.now(UTC) - timedelta(hours=1), "message_expiry": 60}
        store.stash("plant").append([{"topic": "plant/door", "payload": "open"} | old])
        store["plant"].append([("plant/oven", "1"), ("plant/photo", "-" * 2000), ("plant/oven", "2")])
    configuration = f"""
        [broker]
        port = 0

        [[forward]]
        name = "cloud"
        stash = "plant"
        url = "{cloud.url}"
        max_payload = "1kB"
    """
    service.start(configuration, "--metrics", "127.0.0.1:0")
    assert until(lambda: service.status()["problems"]) == [
        "forward cloud: it waits at seq 2 on 'plant/oven': the broker refused it: not authorized"
    ]
    cloud.reload(acl="topic readwrite #\n")
    until(lambda: service.status()["forwards"][0]["behind"] == 0)
    assert watcher.drained() == [("plant/oven", b"1"), ("plant/oven", b"2")]
    shown = service.command("status")
    assert (shown.returncode, "seq 3 on 'plant/photo'" in shown.stdout, "expired" in shown.stdout) == (
        0,
        True,
        True,
    )
    with urllib.request.urlopen(service.process.said("metrics at").split()[-1]) as response:
        assert b'mqttstash_forward_expired_total{forward="cloud",stash="plant"} 1.0' in response.read()
    service.stop()
    [forward] = service.status()["forwards"]
    assert (forward["forwarded"], forward["refused"], forward["expired"]) == (2, 1, 1)
