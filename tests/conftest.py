import contextlib
import os
import sys
from pathlib import Path

import pytest

import mqttstash as ms
from support import buckets
from support.foreign import Paho
from support.mosquitto import Mosquitto, find_program
from support.processes import CC, Process, output

TESTS = Path(__file__).parent
SHARED_DATA = TESTS.parents[1] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--require-mosquitto", action="store_true", help="fail instead of skipping without it")
    parser.addoption("--require-chromium", action="store_true", help="likewise for the explorer's tests")
    parser.addoption("--require-s3", action="store_true", help="likewise for the tests of buckets")
    parser.addoption("--soak", action="store_true", help="run the fault tests at full length")
    parser.addoption(
        "--brokers", metavar="NAMES", help="what tests/brokers must run on: all, or a comma list"
    )


def pytest_collection_modifyitems(config, items):
    # Even in brief, these take a minute or two.
    for item in items:
        if item.get_closest_marker("soak") and not config.getoption("soak"):
            item.add_marker(pytest.mark.timeout(600))


@pytest.fixture
def rounds(request):
    return 200 if request.config.getoption("soak") else 8


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def program(request):
    def find(name):
        if (path := find_program(name)) is None:
            stop = pytest.fail if request.config.getoption("require_mosquitto") else pytest.skip
            stop(f"{name} is not installed (apt install mosquitto mosquitto-clients)")
        return path

    return find


@pytest.fixture
def start_mosquitto(program, cleanup):
    executable = program("mosquitto")
    return lambda *lines, **files: cleanup.enter_context(Mosquitto(executable, lines, files))


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def paho(cleanup):
    return lambda broker, protocol="5", **options: cleanup.enter_context(
        Paho(broker.port, protocol, **options)
    )


@pytest.fixture
def mailbox(cleanup):
    from support.receivers import Mailbox

    return cleanup.enter_context(Mailbox())


@pytest.fixture
def webhook(cleanup):
    from support.receivers import Webhook

    return cleanup.enter_context(Webhook())


@pytest.fixture(scope="session")
def s3_server(request, tmp_path_factory):
    if not buckets.WEED.exists():
        stop = pytest.fail if request.config.getoption("require_s3") else pytest.skip
        stop("SeaweedFS is not installed (tests/brokers/install.sh seaweedfs)")
    with buckets.S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, cleanup, monkeypatch):
    """An empty place in a bucket, behind a proxy. The environment has its endpoint and login."""
    bucket = cleanup.enter_context(buckets.Bucket(s3_server))
    for name, value in bucket.variables.items():
        monkeypatch.setenv(name, value)
    return bucket


@pytest.fixture
def spawn(cleanup):
    return lambda *arguments, **options: cleanup.enter_context(Process(*arguments, **options))


@pytest.fixture(scope="session")
def with_faults(tmp_path_factory):
    """The environment of a process that may use `support.faults`."""
    if sys.platform != "linux":
        pytest.skip("preloads a library as Linux does")
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    output([CC, "-shared", "-fPIC", "-o", library, TESTS / "support" / "faults.c"])
    search_path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return {"LD_PRELOAD": str(library), "PYTHONPATH": search_path, "PYTHONUNBUFFERED": "1"}


@pytest.fixture(params=["5", "3.1.1"])
def protocol(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plant.duckdb"


@pytest.fixture
def store():
    with ms.Store() as store:
        yield store


@pytest.fixture
def file_store(path):
    with ms.Store(path) as store:
        yield store


@pytest.fixture
def stash(store):
    return store.stash("all")


@pytest.fixture
def broker(stash):
    with ms.Broker(store=stash.store, rules=[ms.Rule("#", stash=stash)]) as broker:
        yield broker


@pytest.fixture
def sample():
    if not SHARED_DATA.is_dir():
        pytest.skip("the captures in ../shared/data are not here")
    return SHARED_DATA.joinpath


@pytest.fixture
def hfp(sample):
    """Real traffic, as (topic, payload)."""
    lines = [line.partition(b" ")[2] for line in sample("hfp-5000.txt").read_bytes().splitlines()]
    return [(line[: line.index(b' {"')].decode(), line[line.index(b' {"') + 1 :]) for line in lines]
