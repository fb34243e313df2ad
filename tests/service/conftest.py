import pytest

from support.service import Service


@pytest.fixture
def service(spawn, tmp_path):
    return Service(spawn, tmp_path)


@pytest.fixture
def mosquitto(start_mosquitto):
    """With the default queue."""
    return start_mosquitto("max_queued_messages 1000")
