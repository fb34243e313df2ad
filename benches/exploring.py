"""The explorer in Chromium: on a hundred million stored messages, and beside live traffic."""

import contextlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

import mqttstash as ms
import traffic
from acknowledging import paced_publisher
from harness import apart, folder, process
from reading import START

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browser import Screen, chromium
from support.mosquitto import Mosquitto, find_program

MESSAGES, TOPICS = 100_000_000, 100_000
LIVE_RATE, LIVE_SECONDS = 20_000, 180

# Runs `act` in the page, and gives the milliseconds until `selector` has finished loading and has been painted.
TIMED = """async ([act, selector]) => {
    const root = document.body.shadowRoot, started = performance.now();
    const frame = () => new Promise(requestAnimationFrame);
    if (act.key) document.body.dispatchEvent(new KeyboardEvent("keydown", act));
    else if (act.click) [...root.querySelectorAll(act.click)].find((one) => one.innerText === "temp").click();
    else Object.assign(root.querySelector("[type=range]"), act).dispatchEvent(new Event("input"));
    do await frame(); while (root.querySelector(selector).getAttribute("aria-busy") === "true");
    return performance.now() - started;
}"""
USABLE = """async () => {
    const usable = "[role=tree][aria-busy=false] .row";
    do await new Promise(requestAnimationFrame); while (!document.body?.shadowRoot?.querySelector(usable));
}"""
# The time between frames, for so many seconds.
FRAMES = """async (seconds) => {
    const times = [await new Promise(requestAnimationFrame)];
    while (times.at(-1) < times[0] + 1000 * seconds) times.push(await new Promise(requestAnimationFrame));
    return times.slice(1).map((time, at) => time - times[at]);
}"""


def fill(path):
    import pyarrow

    block = traffic.messages(500_000, TOPICS)
    topics, payloads = (pyarrow.array(column) for column in zip(*block, strict=True))
    with ms.Store(path) as store:
        for first in range(
            int(START.timestamp() * 1000), int(START.timestamp() * 1000) + MESSAGES, len(block)
        ):
            times = pyarrow.array(range(first, first + len(block)), pyarrow.timestamp("ms", "UTC"))
            store.stash("all").append(pyarrow.table({"time": times, "topic": topics, "payload": payloads}))
        store["all"].index()


@contextlib.contextmanager
def explorer(*arguments):
    command = [sys.executable, "-m", "mqttstash", "explore", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, chromium() as browser:
        try:
            server.address = next(line for line in server.stdout if "?token=" in line).strip()
            yield server, Screen(browser.new_page(viewport={"width": 1400, "height": 900}))
        finally:
            server.terminate()


def settle(screen):
    """Until all is loaded, also the slow count of silent topics."""
    screen.page.locator("[data-counting=true], [aria-busy=true]").first.wait_for(
        state="detached", timeout=300_000
    )


def chart_one_topic(screen, number):
    screen.page.get_by_role("searchbox").fill(traffic.topic(number).rpartition("reading")[0])
    screen.topic(traffic.topic(number)).click()
    screen.button("temp").click()


def measure_stored(path, runs):
    with explorer(path) as (server, screen):
        page, loads = screen.page, []
        for _ in range(runs):
            page.goto("about:blank")
            page.goto(server.address, wait_until="commit")
            page.evaluate(USABLE)
            loads.append(page.evaluate("performance.now()"))
            settle(screen)
        chart_one_topic(screen, 123)
        settle(screen)

        def timed(act, selector, method):
            """With the time that the request behind it takes alone."""
            with page.expect_request(
                lambda request: f'"method":"{method}"' in (request.post_data or "")
            ) as asked:
                taken = page.evaluate(TIMED, [act, selector])
            settle(screen)
            started = time.perf_counter()
            assert "result" in page.request.post(asked.value.url, data=asked.value.post_data).json()
            return taken, (time.perf_counter() - started) * 1000

        charts = []
        for _ in range(runs):
            screen.button("temp").click()
            charts.append(timed({"click": ".link"}, "figure", "line"))
        moves = [timed({"value": 100 + 170 * turn % 800}, "[role=tree]", "state") for turn in range(runs + 2)]
        zooms = [timed({"key": key}, "figure", "line") for key in "+-" * runs]
    return [
        statistics.median(loads),
        *(map(statistics.median, zip(*each, strict=True)) for each in (charts, zooms, moves)),
    ]


def stored(report):
    with folder() as place:
        apart(fill, place / "a.duckdb")
        load, *others = measure_stored(place / "a.duckdb", report.runs)
    report.line(
        "Explorer, until the tree is usable", f"{load:,.0f} ms", target="≤ 2,000 ms", met=load <= 2000
    )
    for work, (ours, alone) in zip(
        ["a chart of everything", "a zoom", "moving the cursor"], others, strict=True
    ):
        peer, target = f"its request alone: {alone:,.0f} ms", "1.5 × and 50 ms"
        report.line(
            f"Explorer, {work}",
            f"{ours:,.0f} ms",
            peer,
            f"{ours / alone:.2f} ×",
            target,
            ours <= 1.5 * alone + 50,
        )


def live(report):
    count = LIVE_RATE * LIVE_SECONDS
    with (
        Mosquitto(find_program("mosquitto"), ["max_queued_messages 1000"], {}) as broker,
        process(paced_publisher, broker.port, 1, LIVE_RATE, LIVE_SECONDS) as pipe,
        explorer(broker.url) as (server, screen),
    ):
        page, heaps, frames, resident = screen.page, [], [], []
        page.goto(server.address)
        idle = page.evaluate(FRAMES, 2)
        pipe.recv()
        pipe.send("go")
        chart_one_topic(screen, 123)
        page.get_by_role("searchbox").fill("reading")
        devtools = page.context.new_cdp_session(page)
        for _ in range(4):
            frames += page.evaluate(FRAMES, LIVE_SECONDS / 4 - 3)
            devtools.send("HeapProfiler.collectGarbage")
            heaps.append(devtools.send("Runtime.getHeapUsage")["usedSize"] / 1e6)
            resident.append(int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * 4096 / 1e6)
        pipe.recv()
        page.wait_for_timeout(5000)
        question = {"method": "info", "arguments": {"stash": None}}
        recorded = page.request.post(server.address.replace("/?", "/ask?"), data=question).json()["result"][
            "revision"
        ]
    worst, usual = (statistics.quantiles(times, n=100)[-1] for times in (frames, idle))
    work = f"Explorer at {LIVE_RATE:,} messages a second"
    report.line(
        f"{work}: time between frames, 99%",
        f"{worst:.0f} ms",
        f"without traffic: {usual:.0f} ms",
        f"{worst / usual:.2f} ×",
    )
    for name, sizes in [("the page's heap", heaps), ("the server's memory", resident)]:
        report.line(
            f"{work}: {name}",
            f"{sizes[-1]:.0f} MB",
            f"at half time: {sizes[1]:.0f} MB",
            f"{sizes[-1] / sizes[1]:.2f} ×",
        )
    report.line(
        f"{work}: recorded",
        f"{recorded:,}",
        f"sent: {count:,}",
        f"{recorded / count:.2f} ×",
        "all",
        recorded == count,
    )
