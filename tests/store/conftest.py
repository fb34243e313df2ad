import sys
from pathlib import Path

import pytest

from support.processes import output

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def with_faults(tmp_path_factory):
    """The environment of a process that may use `support.faults`."""
    if sys.platform != "linux":
        pytest.skip("preloads a library as Linux does")
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    output(["cc", "-shared", "-fPIC", "-o", library, TESTS / "support" / "faults.c"])
    return {"LD_PRELOAD": str(library), "PYTHONPATH": str(TESTS), "PYTHONUNBUFFERED": "1"}


@pytest.fixture
def imported(stash, tmp_path):
    def imported(content, **options):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        stash.import_file(tmp_path / "file", **options)
        return stash.read()

    return imported
