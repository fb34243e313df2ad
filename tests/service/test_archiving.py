"""The service's archive, when its disk is away."""

import mqttstash as ms
from support import until


def test_the_service_starts_and_keeps_the_messages_while_its_archive_is_away(
    service, mosquitto, paho, tmp_path
):
    disk = tmp_path / "disk"
    service.start(f"""
        stashes.plant = {{ max_messages = 1, archive = "disk/archive", archive_every = "1s" }}
        connections = [{{ url = "{mosquitto.url}", rules = [{{ topic = "#", stash = "plant" }}] }}]
    """)
    service.stop()
    disk.rename(tmp_path / "unmounted")
    disk.touch()
    service.start()
    paho(mosquitto).publish_all([("a", b"")] * 5, 1)
    until(lambda: service.status()["stashes"][0]["not_archived"] == 5)
    assert "cannot archive 'plant'" in until(lambda: service.status()["problems"])[0]
    disk.unlink()
    (tmp_path / "unmounted").rename(disk)
    until(lambda: service.status()["healthy"])
    assert len(ms.Archive(disk / "archive")) == 5
