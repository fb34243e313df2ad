"""Three sites that keep a day each archive into one bucket, and forward to one centre."""

from datetime import UTC, datetime, timedelta

import mqttstash as ms
from support import until
from support.network import Proxy
from support.service import Service

SITE = """
    [broker]
    port = 0
    rules = [{{ topic = "#", stash = "plant" }}]

    [stashes.plant]
    max_age = "1d"
    archive = "{bucket}"
    archive_every = "1s"
    archive_max_age = "400d"

    [[forward]]
    name = "centre"
    stash = "plant"
    url = "{centre}"
"""
START = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=30)


def test_sites_bucket_and_centre_agree_after_outages(spawn, tmp_path, bucket, stash, broker, cleanup):
    link, sites = cleanup.enter_context(Proxy(broker)), {}
    bucket.fault, link.refusing = lambda method, path: "503", True
    for name in ("north", "south", "west"):
        (tmp_path / name).mkdir()
        sites[name] = Service(spawn, tmp_path / name).start(SITE.format(bucket=bucket.url, centre=link.url))
    stores = {name: cleanup.enter_context(ms.Store(site.store)) for name, site in sites.items()}

    def record(days):
        for number, (name, store) in enumerate(stores.items()):
            hours = range(days.start * 24, days.stop * 24)
            store["plant"].append(
                [
                    {
                        "topic": f"{name}/oven",
                        "payload": str(hour * 7 % 31 + number),
                        "time": START + timedelta(hours=hour),
                    }
                    for hour in hours
                ]
            )

    record(range(15))
    north = sites["north"]
    until(lambda: any("cannot archive 'plant'" in problem for problem in north.status()["problems"]), 60)
    assert len(stores["north"]["plant"]) == 15 * 24
    bucket.fault, link.refusing = lambda method, path: None, False
    until(lambda: len(stash) > 100, 60)
    link.cut()
    north.process.end()
    record(range(15, 30))
    north.start()
    until(lambda: all(len(store["plant"]) <= 24 for store in stores.values()) and len(stash) == 3 * 720, 60)
    until(lambda: north.status()["healthy"], 60)

    month = {"since": START, "every": "1d", "tz": "Europe/Berlin"}
    centre, archived = stash.series("+/oven", **month), ms.Archive(bucket.url).series("+/oven", **month)
    assert len(centre) >= 30
    assert centre.to_arrow().equals(archived.to_arrow())
    for name, store in stores.items():
        assert store["plant"].series("+/oven", **month)[f"{name}/oven"] == centre[f"{name}/oven"]
    for site in sites.values():
        site.stop()
        assert bucket.options["aws_secret_access_key"] not in "".join(site.process.lines)
