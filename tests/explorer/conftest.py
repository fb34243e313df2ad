import json
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

import mqttstash as ms
from support.browser import Screen, chromium, find_chromium
from support.processes import command

START = datetime(2026, 3, 1, 10, tzinfo=UTC)

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(request):
    """One for each module, because Playwright's event loop must have ended before an asyncio test runs."""
    if find_chromium() is None:
        stop = pytest.fail if request.config.getoption("require_chromium") else pytest.skip
        stop("Chromium is not installed (apt install chromium)")
    with chromium() as browser:
        yield browser


@pytest.fixture
def zone():
    return "UTC"


@pytest.fixture
def page(browser, zone):
    """Fails the test on any error in its scripts."""
    options = {"viewport": {"width": 1400, "height": 900}, "timezone_id": zone}
    with browser.new_context(**options, permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


@pytest.fixture
def serve(spawn, tmp_path):
    """Returns the process, which has the page's `address`."""

    def serve(*arguments, name="explore"):
        port = [] if "--port" in arguments else ["--port", 0]
        process = spawn(
            command(name, *arguments, *port), env={"XDG_STATE_HOME": str(tmp_path / "state"), "TZ": "UTC"}
        )
        process.address = process.said("?token=")
        return process

    return serve


@pytest.fixture
def explore(page, serve):
    def explore(*arguments, **options):
        screen = Screen(page)
        screen.server = serve(*arguments, **options)
        page.goto(screen.server.address)
        return screen

    return explore


@pytest.fixture
def stored(path):
    """Makes a store of `(seconds after the start, topic, payload)`, or of whole rows."""

    def stored(*rows, **settings):
        def whole(row):
            return (
                row
                if isinstance(row, dict)
                else {"time": START + timedelta(seconds=row[0]), "topic": row[1], "payload": row[2]}
            )

        with ms.Store(path) as store:
            store.stash("all", **settings).append(sorted(map(whole, rows), key=lambda row: row["time"]))
        return path

    return stored


@pytest.fixture
def plant(path):
    """A thousand seconds. The oven spikes at 500, the valve closes at 600, and the probe stops at 100."""

    def row(second, topic, payload):
        return {"time": START + timedelta(seconds=second), "topic": topic, "payload": payload}

    oven = [
        row(at, "plant/oven", json.dumps({"celsius": 999 if at == 500 else 200 + at % 7, "n": at}))
        for at in range(1001)
    ]
    probe = [row(at + 0.5, "plant/probe", str(at)) for at in range(0, 100, 5)]
    valve = [
        row(0.2, "plant/valve", "open"),
        row(600.2, "plant/valve", "closed"),
        row(700.2, "yard/gate", "up"),
    ]
    with ms.Store(path) as store:
        store.stash("plant").append(sorted(oven + probe + valve, key=lambda row: row["time"]))
    return path
