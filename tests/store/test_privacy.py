"""Nothing that is made from a store is more open than the store, unless the user asks for it."""

import os
import stat
import sys
from pathlib import Path

import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.processes import command, output, python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
as_root = pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="needs another group")


@pytest.fixture(autouse=True)
def usual_umask(cleanup):
    cleanup.callback(os.umask, os.umask(0o022))


def create(path, mode, group=-1):
    ms.Store(path).close()
    os.chown(path, -1, group)
    path.chmod(mode)
    return ms.Store(path)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o777


def readable_by_others(folder, bits=0o077):
    """Sockets are guarded by their folder."""
    return [each.name for each in folder.rglob("*") if not each.is_socket() and mode_of(each) & bits]


def make_everything(store, folder):
    stash = store.stash("all", decode={"x": "cbor"})
    stash.append([("a", '{"t": 1}')] * 2)
    stash.index()
    stash.archive(folder / "new" / "archive")
    stash.export(folder / "stash.csv")
    stash.read()[:1].export(folder / "rows.parquet")
    stash.series("a", "t").export(folder / "series.parquet")
    store.sql("FROM messages").export(folder / "sql.jsonl")
    archive = ms.Archive(folder / "new" / "archive")
    archive.export(folder / "archive.jsonl")
    archive.read().export(folder / "archived-rows.jsonl")
    output(command("export", store.path, folder / "command.csv"))
    store.backup(folder / "backup.duckdb")


def test_the_files_beside_a_store(path, tmp_path):
    def has_logged(client):
        """A checkpoint removes DuckDB's log."""
        client.publish("a", "the secret", qos=1)
        assert store["all"].read(limit=1)
        return Path(f"{path}.wal").exists() and Path(f"{path}.wal").stat().st_size > 0

    with create(path, 0o600) as store, ms.Broker(store=store, rules=EVERYTHING) as broker:
        for step in (
            lambda: None,
            store.compact,
            lambda: store["all"].append([("a", os.urandom(10**6))] * 40),
        ):
            step()
            with ms.Client(broker.url) as client:
                until(lambda: has_logged(client))
            assert any(Path(f"{path}.journal").iterdir())
            assert readable_by_others(tmp_path) == []
    assert list(tmp_path.iterdir()) == [path]
    assert mode_of(path) == 0o600


@pytest.mark.parametrize("has_owner", [True, False])
def test_what_a_query_spills(spawn, with_faults, path, tmp_path, tmp_path_factory, has_owner):
    create(path, 0o600).close()
    container = tmp_path_factory.mktemp("container")
    (container / "cgroup").write_text("0::/\n")
    (container / "mountinfo").write_text(f"1 0 0:1 / {container} rw - cgroup2 cgroup2 rw\n")
    (container / "memory.max").write_text(str(512 << 20))
    script = """
        store = ms.Store(sys.argv[1])
        if sys.argv[2] == "True":
            store.stash("all")
        store.sql("SELECT repeat(hash(range)::VARCHAR, 50) FROM range(3000000) ORDER BY 1 OFFSET 2999999")
    """
    environment = with_faults | {"FAULTS_CONTAINER": str(container), "TMPDIR": str(tmp_path)}
    spawn(python(script, path, has_owner), env=environment)
    spilled = until(lambda: next(tmp_path.glob("*/duckdb_temp*"), None), 60)
    assert mode_of(spilled.parent) == 0o700


def test_exports_archives_and_backups(path, tmp_path):
    (tmp_path / "stash.csv").write_text("an earlier export")
    with create(path, 0o600) as store:
        make_everything(store, tmp_path)
    assert readable_by_others(tmp_path) == []


def test_they_are_as_open_as_an_open_store(file_store, tmp_path):
    make_everything(file_store, tmp_path)
    file_store.close()
    assert {mode_of(each) for each in tmp_path.rglob("*")} == {0o644, 0o755}


@as_root
def test_the_stores_group_reads_them_and_no_other(path, tmp_path):
    with create(path, 0o640, group=4242) as store:
        make_everything(store, tmp_path)
    found = {(mode_of(each), each.stat().st_gid) for each in tmp_path.rglob("*")}
    assert found == {(0o640, 4242), (0o750, 4242)}


@as_root
def test_a_folder_that_is_set_up_for_a_group_asks_for_it(path, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    os.chown(shared, -1, 4242)
    shared.chmod(0o2750)
    with create(path, 0o600) as store:
        make_everything(store, shared)
    backup = shared / "backup.duckdb"
    assert mode_of(backup) == 0o600
    found = {(mode_of(each), each.stat().st_gid) for each in shared.rglob("*") if each != backup}
    assert found == {(0o640, 4242), (0o750, 4242)}
