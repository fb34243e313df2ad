import pytest

from support.recorder import Recorder


@pytest.fixture
def recorder(spawn, with_faults, start_mosquitto, paho, path):
    broker = start_mosquitto("max_queued_messages 1000", "sys_interval 1")
    return Recorder(spawn, with_faults, broker, paho(broker), path)


@pytest.fixture
def imported(stash, tmp_path):
    def imported(content, **options):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        stash.import_file(tmp_path / "file", **options)
        return stash.read()

    return imported
