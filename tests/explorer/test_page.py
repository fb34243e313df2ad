"""The explorer's page, used in Chromium."""

import csv
import itertools
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import mqttstash as ms
from support import PROPERTIES, free_port, until
from support.processes import command

MARKUP = '<img src=x onerror="window.attacked=1"><script>window.attacked=1<\\u002fscript>'


def names(screen):
    return screen.rows.locator(".name")


def test_the_tree_searches_sorts_and_marks_what_is_silent(explore, plant):
    screen = explore(plant)
    expect(names(screen)).to_have_text(["plant", "oven", "probe", "valve", "yard/gate"])
    expect(screen.topic("plant/oven")).to_have_text(re.compile(r"celsius: 206, n: 1000\s*1/s\s*<1 s"))
    expect(screen.topic("plant/probe")).to_contain_text(re.compile("silent.*95.*15 min"))
    screen.button("Age").click()
    expect(names(screen)).to_have_text(["plant", "oven", "valve", "probe", "yard/gate"])
    screen.button("1 silent").click()
    expect(names(screen)).to_have_text(["plant", "probe"])
    screen.button("1 silent").click()
    screen.page.get_by_role("searchbox").fill("GATE yard")
    expect(names(screen)).to_have_text(["yard/gate"])
    screen.page.get_by_role("searchbox").fill("plant CLOSED")
    expect(names(screen)).to_have_text(["plant", "valve"])
    screen.page.get_by_role("searchbox").fill("nothing (")
    expect(screen.page.get_by_text("No topic matches")).to_be_visible()


def test_the_cursor_shows_the_state_at_a_moment_and_what_changed(explore, plant):
    screen = explore(plant)
    screen.enter("Cursor time", "2026-03-01 10:08:20")
    expect(screen.topic("plant/oven")).to_contain_text("celsius: 999")
    expect(screen.topic("plant/valve")).to_contain_text("open")
    expect(screen.topic("yard/gate")).to_contain_text("not yet seen")
    screen.button("Compare").click()
    screen.drag(0.65, 0.65)
    expect(screen.topic("plant/valve")).to_contain_text("closed")
    changes = screen.page.get_by_role("listbox", name="Changes")
    expect(changes).to_contain_text(re.compile(r"celsius\s*999 → 20\d.*plant/valve\s*value\s*open → closed"))
    screen.page.get_by_role("slider").fill("50")
    expect(screen.topic("plant/oven")).to_contain_text("n: 50")
    expect(screen.topic("plant/probe")).not_to_contain_text("silent")


def test_it_works_by_keyboard(explore, plant):
    screen = explore(plant)
    expect(screen.rows).to_have_count(5)
    press = screen.page.keyboard.press
    press("/")
    expect(screen.page.get_by_role("searchbox")).to_be_focused()
    for key in [*["Tab"] * 5, "ArrowDown", "ArrowLeft"]:
        press(key)
    expect(names(screen)).to_have_text(["plant", "yard/gate"])
    press("ArrowRight")
    expect(screen.rows).to_have_count(5)
    for name in ("oven", "probe", "valve"):
        press("ArrowDown")
        expect(screen.topic(f"plant/{name}")).to_have_attribute("aria-selected", "true")
    press(",")
    press(",")
    expect(screen.cursor).to_have_value("2026-03-01 10:00:00.200")
    press(",")
    expect(screen.page.get_by_text("No earlier message")).to_be_visible()
    press(".")
    expect(screen.details).to_contain_text(re.compile(r"value\s*closed\s*open"))
    press("l")
    expect(screen.cursor).to_have_value("2026-03-01 10:16:40.000")
    press("?")
    expect(screen.dialog).to_contain_text("Search the topics")


def test_charts_keep_spikes_and_a_zoom_fetches_detail(explore, path):
    with ms.Store(path) as store:
        rows = [(1_772_359_200 + at, 999 if at == 12_345 else at % 7) for at in range(40_000)]
        store.stash("a").append(
            {"time": time, "topic": "t", "payload": f'{{"v": {v}, "on": true}}'} for time, v in rows
        )
    screen = explore(path)

    def line_after(action):
        with screen.page.expect_response(
            lambda reply: '"field":"v"' in (reply.request.post_data or "")
        ) as reply:
            action()
        return reply.value.json()["result"]

    screen.topic("t").click()
    whole = line_after(screen.button("v").click)
    assert (max(whole["values"]), len(whole["values"]) < 10_000) == (999, True)
    screen.button("on").click()
    expect(screen.page.locator("figure[aria-busy=false]")).to_have_count(2)
    close = line_after(lambda: screen.drag(0.3, 0.315, index=1))
    times = sorted(set(close["times"]))
    assert (
        max(close["values"]),
        {later - earlier for earlier, later in itertools.pairwise(times[:-1])},
    ) == (999, {10**6})
    drawn = "canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, 30).data.some((byte, at) => at % 4 == 2 && byte == 214)"
    until(lambda: screen.page.locator("canvas").first.evaluate(drawn))
    screen.button("Remove the chart of v").click()
    expect(screen.page.get_by_role("figure")).to_have_count(1)


def test_the_list_narrows_and_one_message_shows_all_about_itself(explore, path):
    with ms.Store(path) as store:
        known = {"client_id": "plc7", "verdict": "deny", **PROPERTIES, "content_type": "application/json"}
        store.stash("a").append(
            [
                ("a/t", '{"c": 1, "gone": 5}'),
                ("b/t", '{"c": 95}'),
                {"topic": "a/t", "payload": '{"c": 90}', **known},
            ]
        )
    screen = explore(path)
    screen.enter("Where", "c >")
    expect(screen.page.get_by_role("region", name="Message list")).to_contain_text("Expected: an expression")
    screen.enter("Where", "c > 80")
    expect(screen.messages).to_have_count(2)
    screen.enter("Topic filter", "a/#")
    expect(screen.messages).to_have_text([re.compile("denied.*c: 90")])
    screen.messages.click()
    expect(screen.details.locator("tbody tr")).to_have_text(
        [re.compile(r"c\s*90\s*1"), re.compile(r"gone\s*none\s*5")]
    )
    for tab, text in [
        ("Text", '{"c": 90}'),
        ("Hex", "7b 22 63 22"),
        ("Properties", re.compile("deny.*plc7.*application/json")),
    ]:
        screen.button(tab).click()
        expect(screen.details).to_contain_text(text)


def test_the_view_survives_a_reload_and_leaves_as_a_file_and_as_python(explore, plant):
    screen = explore(plant)
    screen.topic("plant/oven").click()
    screen.button("celsius").click()
    screen.enter("Where", "n >= 498 and n < 503")
    screen.button("Compare").click()
    screen.enter("Cursor time", "10:08:20")
    screen.page.get_by_role("navigation", name="Lists").get_by_text("Messages").click()
    screen.button("Hex").click()
    screen.topic("plant").locator(".twisty").click()
    screen.page.wait_for_url(re.compile("closed="))
    screen.page.reload()
    expect(screen.page.get_by_role("figure")).to_have_count(1)
    expect(screen.messages).to_have_count(3)
    expect(screen.details).to_contain_text("7b 22")
    expect(names(screen)).to_have_text(["plant", "yard/gate"])

    screen.button("Export").click()
    with screen.page.expect_download() as download:
        screen.dialog.get_by_role("button", name="Export").click()
    with open(download.value.path(), newline="") as file:
        assert [row["payload"][-4:-1] for row in csv.DictReader(file)] == ["498", "499", "500"]
    screen.button("Close").click()

    screen.button("Copy as Python").click()
    expect(screen.dialog).to_contain_text("stash.read")
    screen.button("Copy").click()
    expect(screen.button("Copied")).to_be_visible()
    exec(screen.page.evaluate("navigator.clipboard.readText()"), copied := {})
    with copied["stash"].store:
        assert [message.json()["n"] for message in copied["messages"]] == [500, 499, 498]
        assert [message.text for message in copied["state"] if message.topic == "plant/valve"] == ["open"]
        assert (len(copied["chart1"]), len(copied["changes"]) > 0) == (1001, True)


def test_a_broker_shows_live_and_markup_stays_text(explore, start_mosquitto, paho):
    broker = start_mosquitto("password_file {passwords}", passwords="ops:hunter2\n")
    publisher, replies = paho(broker, login=("ops", "hunter2")), []
    screen = explore(broker.url.replace("//", "//ops:hunter2@"))
    screen.page.on("response", lambda reply: replies.append(reply))
    expect(screen.page.get_by_text("Waiting for messages")).to_be_visible()
    publisher.publish(MARKUP, "first")
    expect(screen.topic(MARKUP)).to_contain_text("first")
    publisher.publish(MARKUP, f'{{"<b>bold": "<i>{"x" * 3}"}}', user_properties=[(MARKUP, MARKUP)])
    screen.topic(MARKUP).click()
    screen.button("<b>bold").click()
    expect(screen.page.get_by_role("figure")).to_contain_text(f"<b>bold{MARKUP}")
    screen.button("Properties").click()
    expect(screen.details.locator("td").last).to_have_text(MARKUP)

    screen.button("Live").click()
    publisher.publish("later", "1")
    expect(screen.topic("later")).to_contain_text("not yet seen")
    screen.button("Go live").click()
    expect(screen.topic("later").locator(".value")).to_have_text("1")
    screen.button("Copy as Python").click()
    expect(screen.dialog).to_contain_text("ms.Client(")
    assert (screen.page.evaluate("window.attacked"), screen.page.locator("img").count()) == (None, 0)
    answers = [
        reply.text()
        for reply in list(replies)
        if reply.request.failure is None and reply.request.timing["responseEnd"] > 0
    ]
    assert (len(answers) > 10, [text for text in answers if "hunter2" in text]) == (True, [])
    expect(screen.button("Publish")).to_have_count(0)


@pytest.mark.parametrize("topic", ["/", "a//b", "$SYS/load", "x/" * 3000 + "end", "__proto__/constructor"])
def test_odd_topics_have_a_row_and_their_messages(explore, path, topic):
    with ms.Store(path) as store:
        store.stash("a").append([(topic, "7"), ("/other", "8")])
    screen = explore(path)
    screen.rows.filter(has=screen.page.get_by_title("7", exact=True)).click()
    expect(screen.messages).to_have_text([re.compile("7$")])
    screen.rows.first.click()
    expect(screen.messages.first).to_be_visible()


def test_it_recovers_when_the_recorder_and_the_server_restart(explore, serve, spawn, mosquitto, paho, path):
    def record():
        recorder = spawn(command("record", path, "--url", mosquitto.url, "-t", "#"))
        recorder.said("ready")
        return recorder

    recorder, publisher = record(), paho(mosquitto)
    publisher.publish("count", "1")
    screen = explore(path, "--port", free_port())
    value = screen.topic("count").locator(".value")
    expect(value).to_have_text("1")
    recorder.end()
    expect(screen.button("Go to end")).to_be_visible()
    record()
    publisher.publish("count", "2")
    expect(value).to_have_text("2")
    expect(screen.page.locator(".timeline .overlay .gap")).to_have_count(1)
    screen.server.end()
    expect(screen.page.get_by_role("alert").first).to_contain_text("start it again")
    publisher.publish("count", "3")
    serve(path, "--port", urlsplit(screen.server.address).port)
    expect(value).to_have_text("3")
    expect(screen.page.get_by_role("alert")).to_have_count(0)


def test_an_archive_has_its_stashes_in_light_dark_and_narrow(explore, plant, tmp_path):
    with ms.Store(plant) as store:
        store.stash("yard").append("crane/load", "12")
        for stash in store:
            stash.archive(tmp_path / "archive")
    screen = explore(tmp_path / "archive")
    expect(screen.topic("plant/valve")).to_contain_text("closed")
    screen.page.get_by_label("Stash").select_option("yard")
    expect(screen.page.locator(".app")).to_have_css("background-color", "rgb(255, 255, 255)")
    screen.page.emulate_media(color_scheme="dark")
    expect(screen.page.locator(".app")).to_have_css("background-color", "rgb(21, 24, 29)")
    screen.page.set_viewport_size({"width": 480, "height": 640})
    screen.topic("crane/load").click()
    screen.page.get_by_role("navigation", name="Panes").get_by_text("Messages").click()
    screen.button("value").click()
    expect(screen.page.get_by_role("figure")).to_be_in_viewport(ratio=0.99)


def test_the_demo_has_an_incident_in_json_and_sparkplug(explore):
    screen = explore("--explore", name="demo")
    pump = screen.topic("spBv1.0/cooling/DDATA/plc1/pump1")
    expect(pump).to_contain_text("running: false")
    screen.drag(0.58, 0.58)
    expect(pump).to_contain_text("rpm: 1450")
    screen.drag(0.7, 0.7)
    expect(screen.topic("plant/line2/oven")).to_contain_text("alarm")
    pump.click()
    screen.button("vibration").click()
    expect(screen.page.locator("figure[aria-busy=false]")).to_be_visible()
    screen.plot(0).hover()
    expect(screen.page.get_by_role("figure")).to_contain_text(re.compile(r"\d at 20"))
