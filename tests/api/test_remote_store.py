import asyncio
import re

import matplotlib
import pytest
import trustme
from matplotlib import pyplot

import mqttstash as ms
from support import free_port
from support.api import TOKEN, served
from support.processes import command
from support.values import declare, sparkplug


@pytest.fixture
def remote(address):
    with ms.connect(address, TOKEN) as store:
        yield store


def test_it_has_the_same_calls_results_and_errors(plant, remote, tmp_path):
    there = remote["plant"]
    plant.append(
        [("plant/1/oven", b"\xff"), ("spBv1.0/g/NBIRTH/n", sparkplug(0, "", declare("rpm", 1, 7))[2])]
    )
    assert ([one.name for one in remote], there.last_seq, len(there), remote.gaps()) == (
        ["plant"],
        242,
        242,
        [],
    )
    for ask in (
        lambda stash: stash.series(
            "plant/#", "celsius", every="1h", until="2026-03-02", agg="integral", tz="Asia/Tokyo"
        ),
        lambda stash: stash.read(where="celsius > 310", unpack=True),
        lambda stash: stash.read("plant/#", where="celsius > 999"),
        lambda stash: stash.read(latest=True),
        lambda stash: stash.fields(),
    ):
        assert ask(there).to_arrow().equals(ask(plant).to_arrow())
        assert repr(ask(there)) == repr(ask(plant))
    assert there.read("spBv1.0/#")[0].decoded() == plant.read("spBv1.0/#")[0].decoded()
    assert there.export(tmp_path / "all.parquet") == 242
    assert sum(len(batch) for batch in ms.Reader(there).batches()) == 242
    with pytest.raises(ms.NotFound, match="celsius"):
        there.series("plant/#", "celsios")
    with pytest.raises(ms.NotFound, match="no stash named 'other'"):
        remote["other"]


async def test_asyncio(remote):
    there = await remote.stash_async("plant")
    found = await asyncio.gather(*(there.read_async(limit=count) for count in range(1, 9)))
    assert [len(one) for one in found] == list(range(1, 9))


def test_it_plots(plant, remote):
    matplotlib.use("agg")
    there, here = (
        stash.plot("plant/+/oven", "celsius", until="2026-03-02") for stash in (remote["plant"], plant)
    )
    assert len(there.lines) >= 2
    assert [str(line.get_xydata()) for line in there.lines] == [str(line.get_xydata()) for line in here.lines]
    assert remote["plant"].plot().has_data()
    pyplot.close("all")


def test_it_only_reads(remote):
    for attempt in (
        lambda: remote.sql("SELECT 1"),
        lambda: remote.stash("plant", max_age="1s"),
        lambda: remote["plant"].append("a", "b"),
        lambda: remote["plant"].delete(all=True),
        lambda: next(remote["plant"].follow()),
        lambda: ms.Trigger(remote["plant"], "#", do=print),
    ):
        with pytest.raises(ms.StoreError, match="only reads"):
            attempt()
    remote.close()
    with pytest.raises(ms.Closed):
        remote.stashes()


def test_a_wrong_token_or_address_is_named(address):
    with pytest.raises(ms.ConnectError, match="token is missing or wrong"):
        ms.connect(address, "wrong")
    with pytest.raises(ms.ConnectError, match="cannot read from") as raised:
        ms.connect(f"http://127.0.0.1:{free_port()}/?token={TOKEN}")
    assert TOKEN not in str(raised.value)
    with pytest.raises(ms.InvalidInput, match="like http://"):
        ms.connect("mqtt://127.0.0.1", TOKEN)


def test_tls(plant, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        both := tmp_path / "server.pem"
    )
    with served(plant._subject(), (both, both)) as address:
        with ms.connect(address, TOKEN, ca=tmp_path / "ca.pem") as remote:
            assert len(remote["plant"].read()) == 240
        with pytest.raises(ms.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            ms.connect(address, TOKEN)


def test_the_explorers_address_works_and_outlives_a_restart(plant, spawn, tmp_path):
    line, env = command("explore", plant.store.path, "--port", free_port()), {"XDG_STATE_HOME": str(tmp_path)}
    first = spawn(line, env=env)
    with ms.connect(re.search(r"http\S+", first.said("token="))[0]) as remote:
        first.end()
        spawn(line, env=env).said("token=")
        assert len(remote["plant"].topics()) == 2
