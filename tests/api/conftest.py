import json
from datetime import UTC, datetime, timedelta

import pytest

from support.api import served


@pytest.fixture
def plant(file_store):
    """Two ovens, with a reading a minute for two hours from 2026-03-01."""
    stash, rows = file_store.stash("plant"), []
    for minute in range(120):
        time = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=minute)
        for line in (1, 2):
            payload = json.dumps({"celsius": 200 + minute + line, "door": "shut"})
            rows.append({"time": time, "topic": f"plant/{line}/oven", "payload": payload})
    stash.append(rows)
    return stash


@pytest.fixture
def address(plant):
    with served(plant._subject()) as address:
        yield address
