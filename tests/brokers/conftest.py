import contextlib
import functools
import uuid

import pytest

from brokers.servers import SERVERS, RabbitMq

# Those that need no conda.
USUAL = ["mosquitto", "nats", "aedes", "amqtt"]


def require(name, option):
    """Skips or fails unless `--brokers` and what is installed let the test use this broker."""
    chosen = USUAL if option is None else list(SERVERS) if option == "all" else option.split(",")
    if unknown := set(chosen) - set(SERVERS):
        pytest.exit(
            f"--brokers: {', '.join(unknown)} is none of {', '.join(SERVERS)}", pytest.ExitCode.USAGE_ERROR
        )
    if name not in chosen:
        pytest.skip(f"{name} is not among --brokers")
    if not SERVERS[name].is_installed():
        stop = pytest.skip if option is None else pytest.fail
        stop(f"{name} is not installed (tests/brokers/install.sh {name})")


@pytest.fixture(scope="package")
def shared_rabbitmq():
    """It takes seconds to start, so the tests share one."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda: stack.enter_context(RabbitMq()))


@pytest.fixture
def start(request, cleanup, shared_rabbitmq):
    def start(name, **options):
        require(name, request.config.getoption("brokers"))
        return shared_rabbitmq() if name == "rabbitmq" else cleanup.enter_context(SERVERS[name](**options))

    return start


@pytest.fixture(params=SERVERS)
def server(request, start):
    return start(request.param)


@pytest.fixture
def root():
    """A first topic level that no other test uses."""
    return uuid.uuid4().hex[:8]
