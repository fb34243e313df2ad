"""A process that owns a store without recording lets a recorder have it, and goes on through that."""

import os
import sys
import tempfile
from pathlib import Path

import duckdb
import pytest

import mqttstash as ms
from support import EVERYTHING, until
from support.files import import_under_way
from support.processes import command, python
from support.service import Service

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")

CONFIGURATION = '[broker]\nport = 0\nrules = [{ topic = "#", stash = "all" }]'

APPENDER = """
    import itertools, select
    stash = ms.Store(sys.argv[1]).stash("notes")
    for count in itertools.count(1):
        stash.append(sys.argv[2], str(count))
        assert len(stash.read(sys.argv[2])) == count
        print("appended", count)
        if select.select([sys.stdin], [], [], 0.01)[0]:
            break
"""

ARCHIVER = """
    import select
    stash = ms.Store(sys.argv[1])["notes"]
    while not select.select([sys.stdin], [], [], 0)[0]:
        stash.append([("a", "x")] * 5000)
        print("archived", stash.archive(sys.argv[2]))
"""


@pytest.fixture
def service(spawn, tmp_path):
    return Service(spawn, tmp_path).start(CONFIGURATION)


def goes_on(*scripts):
    for script in scripts:
        lines = len(script.lines)
        until(lambda script=script, lines=lines: len(script.lines) > lines + 1 or script.poll() is not None)
        assert script.poll() is None, script.lines[-20:]


def restart_under(service, scripts, times):
    for _ in range(times):
        goes_on(*scripts)
        service.stop()
        goes_on(*scripts)
        service.start()
    goes_on(*scripts)
    for script in scripts:
        script.tell()
        assert script.finish() == 0, script.lines[-20:]


def test_the_service_restarts_while_scripts_append(service, spawn):
    scripts = {name: spawn(python(APPENDER, service.store, name)) for name in ("one", "two")}
    restart_under(service, scripts.values(), 4)
    with ms.Store(service.store) as store:
        for name, script in scripts.items():
            assert script.lines == [f"appended {note.text}" for note in store["notes"].read(name)]
    assert service.status()["pid"] == service.process.pid


def test_the_service_restarts_while_a_script_archives(service, spawn, tmp_path):
    with ms.Store(service.store) as store:
        store.stash("notes").append(duckdb.sql("SELECT 'a' AS topic, range AS payload FROM range(300000)"))
        restart_under(service, [spawn(python(ARCHIVER, service.store, tmp_path / "archive"))], 2)
        assert sorted(ms.Archive(tmp_path / "archive").read()["seq"]) == store["notes"].read()["seq"]


def test_a_recorder_waits_for_an_import_that_is_under_way(spawn, file_store, tmp_path):
    stash = file_store.stash("notes")
    (tmp_path / "plant.toml").write_text(f'store = "plant.duckdb"\n{CONFIGURATION}')
    with import_under_way(stash, tmp_path) as file:
        service = spawn(command("record", "--config", tmp_path / "plant.toml"))
        service.said("waiting for another process")
        print('{"topic": "a", "payload": "imported"}', file=file)
    service.said("ready")
    stash.append("a", "appended")
    assert stash.read()["payload"] == [b"imported", b"appended"]


def test_an_import_outlasts_the_owner_that_it_began_with(service, tmp_path):
    with ms.Store(service.store) as store:
        with import_under_way(store.stash("notes"), tmp_path) as file:
            service.stop()
            print('{"topic": "a", "payload": "imported"}', file=file)
        assert store["notes"].read()["payload"] == [b"imported"]


def test_a_process_hands_over_only_once_it_has_stopped_recording(spawn, file_store, path, tmp_path):
    service = Service(spawn, tmp_path)
    service.write(CONFIGURATION)
    with ms.Broker(store=file_store, rules=EVERYTHING) as broker:
        second = spawn(command("record", "--config", service.file))
        second.said(f"{path} is owned by process {os.getpid()}")
        assert second.finish() != 0
        with ms.Client(broker.url) as client:
            client.publish("a", "first", qos=1)
    messages = file_store["all"].follow(after=0, timeout=30)
    assert next(messages).text == "first"
    service.start()
    with ms.Client(f"mqtt://127.0.0.1:{service.port}") as client:
        client.publish("a", "second", qos=1)
    assert next(messages).text == "second"
    with pytest.raises(ms.StoreLocked, match=f"process {service.process.pid}"):
        ms.Broker(store=file_store, rules=EVERYTHING)


OTHER_USERS_RECORDER = """
    import os
    # Python's own files may lie where another user cannot read them, so all is loaded first.
    ms.Broker(store=ms.Store(), rules=[ms.Rule("#", stash="warm")]).close()
    os.setgid(65534)
    os.setuid(65534)
    broker = ms.Broker(store=ms.Store(sys.argv[1]), rules=[ms.Rule("#", stash="all")])
    print("recording")
    input()
"""


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="needs to become another user")
def test_root_hands_over_to_the_stores_own_user(spawn, cleanup):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    ms.Store(path := folder / "plant.duckdb").close()
    path.chmod(0o600)
    for each in (folder, path):
        os.chown(each, 65534, 65534)
    cleanup.callback(os.umask, os.umask(0o077))
    script = spawn(python(APPENDER, path, "root"))
    goes_on(script)
    spawn(python(OTHER_USERS_RECORDER, path)).said("recording")
    goes_on(script)
