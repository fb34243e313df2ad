"""The pytest plug-in of mqttstash. It is only wiring, and imports mqttstash only when a fixture is used."""

from __future__ import annotations

import re
import uuid
import zlib
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mqttstash import Client, Stash, Store
    from mqttstash.testing import Cassette, Expect, ExternalBroker, LocalBroker

_STASH: pytest.StashKey[Stash] = pytest.StashKey()
_PASSED: pytest.StashKey[bool] = pytest.StashKey()
_TRAFFIC_SHOWN = 50


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from pytest_mqttstash import hooks

    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("mqttstash").addoption
    add("--mqtt-url", metavar="URL", help="run against this broker instead of a fresh one per test")
    add("--mqtt-play-external", action="store_true", help="let cassettes play into the broker of --mqtt-url")
    add(
        "--mqtt-record",
        choices=["none", "once", "rewrite"],
        default="none",
        help="write missing cassettes, or all",
    )
    add("--mqtt-timeout", type=float, default=5, metavar="SECONDS", help="how long assertions wait")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "mqtt_cassette(name=None): keep this test's MQTT traffic in a cassette"
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if (
            isinstance(item, pytest.Function)
            and item.get_closest_marker("mqtt_cassette")
            and "mqtt_cassette" not in item.fixturenames
        ):
            item.fixturenames.append("mqtt_cassette")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and _STASH in item.stash:
        item.stash[_PASSED] = report.passed
        if report.failed:
            report.sections.append(("MQTT traffic", _traffic(item.stash[_STASH])))
    return report


def _traffic(stash: Stash) -> str:
    from mqttstash import Error
    from mqttstash._base.display import text_table

    try:
        last, total = stash.read(newest_first=True, limit=_TRAFFIC_SHOWN)[::-1], len(stash)
    except Error as error:
        return str(error)
    names = ["seq", "time", "client_id", "qos", "topic", "payload"]
    table = text_table(names, [[row[name] for name in names] for row in last], 120) if last else "none"
    return table + (f"\n(the last {len(last)} of {total:,})" if total > len(last) else "")


@pytest.fixture
def mqtt_prefix(request: pytest.FixtureRequest) -> str:
    """A topic prefix of this test's own under `--mqtt-url`, ending in `/`. Otherwise empty."""
    return f"test/{uuid.uuid4().hex[:12]}/" if request.config.getoption("mqtt_url") else ""


def _prefix_in_use(request: pytest.FixtureRequest) -> str:
    return str(request.getfixturevalue("mqtt_prefix")) if "mqtt_prefix" in request.fixturenames else ""


@pytest.fixture
def _mqtt_store() -> Iterator[Store]:
    import mqttstash

    with mqttstash.Store() as store:
        yield store


@pytest.fixture
def mqtt_broker(request: pytest.FixtureRequest, _mqtt_store: Store) -> Iterator[LocalBroker | ExternalBroker]:
    """A fresh broker that stashes everything, or the one of `--mqtt-url`. It has `url`, `host` and `port`."""
    from mqttstash.testing import ExternalBroker, LocalBroker

    stash = request.node.stash[_STASH] = _mqtt_store.stash("traffic")
    url = request.config.getoption("mqtt_url")
    broker = ExternalBroker(url, stash, _prefix_in_use(request)) if url else LocalBroker(stash)
    yield broker
    broker.close()


@pytest.fixture
def mqtt_stash(request: pytest.FixtureRequest, mqtt_broker: LocalBroker | ExternalBroker) -> Stash:
    """All traffic of `mqtt_broker`."""
    return request.node.stash[_STASH]  # type: ignore[no-any-return]


@pytest.fixture
def mqtt_client(mqtt_broker: LocalBroker | ExternalBroker) -> Iterator[Client]:
    """A Client that is connected to `mqtt_broker`."""
    import mqttstash

    with mqttstash.Client(mqtt_broker.url) as client:
        yield client


@pytest.fixture
def mqtt_expect(request: pytest.FixtureRequest, mqtt_stash: Stash) -> Expect:
    """Assertions that wait: `message`, `messages`, `in_order` and `none`."""
    from mqttstash.testing import Expect

    return Expect(mqtt_stash, request.config.getoption("mqtt_timeout"))


def _file_name(name: str) -> str:
    plain = re.sub(r"[^\w.\[\]-]", "_", name)[:120]
    return f"{plain}{'' if plain == name else f'-{zlib.crc32(name.encode()):08x}'}.jsonl"


@pytest.fixture
def mqtt_cassette(
    request: pytest.FixtureRequest, mqtt_broker: LocalBroker | ExternalBroker, mqtt_stash: Stash
) -> Iterator[Cassette]:
    """This test's cassette: `play`, `assert_matches` and `recording`."""
    from mqttstash.testing import Cassette

    def redact(message: dict[str, Any]) -> dict[str, Any] | None:
        return None if False in request.node.ihook.pytest_mqtt_redact(message=message) else message

    marker, option = request.node.get_closest_marker("mqtt_cassette"), request.config.getoption
    named = marker and (marker.args[0] if marker.args else marker.kwargs.get("name"))
    name = named or request.node.nodeid.partition("::")[2].replace("::", ".")
    cassette = Cassette(
        request.path.parent / "cassettes" / request.path.stem / _file_name(name),
        option("mqtt_record"),
        mqtt_broker,
        mqtt_stash,
        prefix=_prefix_in_use(request),
        redact=redact,
        may_play=not option("mqtt_url") or option("mqtt_play_external"),
        timeout=option("mqtt_timeout"),
    )
    yield cassette
    if cassette.recording and request.node.stash.get(_PASSED, False):
        cassette._save()
