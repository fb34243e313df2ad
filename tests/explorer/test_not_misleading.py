"""What the page says is true, at every moment."""

import csv
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

import mqttstash as ms
from support import until
from support.network import Proxy


def names(screen):
    return screen.rows.locator(".name")


def test_rates_are_those_at_the_cursor_and_list_the_busiest(explore, stored):
    stopped = [(at / 200, "a/stopped", "1") for at in range(200 * 20)]
    raised = [(at, "b/c/raised", "1") for at in range(20)] + [
        (20 + at / 50, "b/c/raised", "1") for at in range(1000)
    ]
    screen = explore(stored(*stopped, *raised, *[(at, "a/slow", "1") for at in range(-600, 1, 60)]))
    screen.button("Rate").click()
    expect(screen.rows).to_have_text(
        [
            re.compile("b/c/raised.*50/s"),
            re.compile("a/slow.*1/min"),
            re.compile(r"a/stopped\s*silent\s*1\s*19 s"),
        ]
    )
    screen.enter("Cursor time", "10:00:15")
    expect(screen.rows.first).to_have_text(re.compile("a/stopped.*200/s"))
    screen.enter("Topic filter", "b/#")
    expect(screen.rows).to_have_text([re.compile(r"b/c/raised\s*1\s*1/s")])


def test_a_retained_value_has_no_age(explore, mosquitto, paho):
    publisher = paho(mosquitto)
    publisher.publish_all([("old/a", b"1"), ("old/b", b"2")], 1, retain=True)
    screen = explore(mosquitto.url)
    expect(screen.topic("old/a")).to_have_text(re.compile(r"retained\s*1\s*unknown"))
    expect(screen.topic("old")).to_have_text(re.compile("2 topics$"))
    screen.topic("old/a").click()
    expect(screen.details).to_contain_text("retained, age unknown")
    publisher.publish("old/a", "3", retain=True)
    expect(screen.topic("old/a")).to_have_text(re.compile(r"^a\s*3\s*<?\d+ s$"))


def test_a_topic_with_a_child_is_itself_and_its_branch_is_another_choice(explore, stored):
    screen = explore(stored((0, "z/Kitchen", '{"state": "ON"}'), (600, "z/Kitchen/availability", "online")))
    kitchen = screen.topic("z/Kitchen")
    expect(kitchen).to_have_text(re.compile("ON.*10 min$"))
    kitchen.locator(".name").click()
    expect(screen.messages).to_have_count(1)
    expect(screen.details).to_contain_text(re.compile(r"state\s*ON"))
    kitchen.get_by_text("2 topics").click()
    expect(screen.messages).to_have_count(2)
    screen.page.keyboard.press("#")
    expect(screen.messages).to_have_count(1)


def test_a_backfill_is_not_current(explore, stored):
    stored((600, "oven", "235"))
    screen = explore(stored((0, "oven", "20"), (60, "oven", "21")))
    expect(screen.topic("oven").locator(".value")).to_have_text("235")
    expect(screen.messages.locator(".value")).to_have_text(["235", "21", "20"])
    screen.button("Compare").click()
    for _ in range(2):
        screen.button("Previous message").click()
    expect(screen.page.get_by_role("listbox", name="Changes")).to_contain_text("21 → 235")


def test_an_archive_of_two_recorders_is_as_a_store(explore, tmp_path):
    for site in ("north", "south"):
        with ms.Store() as store:
            for minute in (0, 1):
                store.stash("all").append(site, f"{site}{minute}", time=f"2026-03-01T10:0{minute}Z")
            store["all"].archive(tmp_path / "archive")
    screen = explore(tmp_path / "archive")
    expect(screen.messages).to_have_count(4)
    listed = screen.messages.locator(".value").all_inner_texts()
    for place, text in enumerate(listed):
        screen.messages.nth(place).click()
        expect(screen.details.locator("td").nth(1)).to_have_text(text)
        expect(screen.page.get_by_role("option", selected=True).locator(".value")).to_have_text([text])
    for text in listed[-2::-1]:
        screen.button("Next message").click()
        expect(screen.details.locator("td").nth(1)).to_have_text(text)


def test_a_burst_is_no_rhythm_and_equal_times_are_no_error(explore, stored):
    dimmer = [(at / 5, "dimmer", str(at)) for at in range(4)]
    screen = explore(stored(*dimmer, *[(1, "batch", "1")] * 30, *[(at, "meter", "1") for at in range(60)]))
    expect(screen.button("0 silent")).to_be_visible()
    expect(screen.page.get_by_role("alert")).to_have_count(0)


def test_it_says_when_nothing_at_all_arrives(explore, mosquitto, paho):
    with Proxy(mosquitto) as link:
        screen, publisher = explore(f"mqtt://127.0.0.1:{link.port}"), paho(mosquitto)
        expect(screen.button("Live")).to_be_visible()
        for number in range(120):
            publisher.publish("meter", str(number))
        expect(screen.topic("meter")).to_contain_text("119")
        link.stall()
        expect(screen.page.get_by_text("Nothing at all has arrived")).to_be_visible()
        expect(screen.button("No data")).to_be_visible()
        link.cut()

        def is_live_again():
            publisher.publish("meter", "again")
            return screen.button("Live").is_visible()

        until(is_live_again)


@pytest.mark.parametrize(
    ("method", "good_news"),
    [
        ("activity", "No topic is silent"),
        ("topics", "No messages"),
        ("timeline", "0/s"),
        ("changes", "Nothing has changed"),
    ],
)
def test_a_failed_request_is_no_good_news(explore, page, plant, method, good_news):
    def fail(route):
        is_meant = route.request.post_data_json["method"] == method
        route.fulfill(status=502, body="Bad gateway") if is_meant else route.continue_()

    page.route("**/ask?*", fail)
    screen = explore(plant)
    page.goto(
        screen.server.address + ("#mark=1&listTab=Changes" if method == "changes" else "#onlySilent=true")
    )
    expect(page.get_by_role("alert")).to_contain_text("Bad gateway")
    expect(page.get_by_text(good_news)).to_have_count(0)
    expect(screen.button("0 silent")).to_have_count(0)


def test_the_list_the_export_and_the_code_agree(explore, plant):
    screen = explore(plant)
    screen.enter("Where", "celsius > 203")
    for cursor, count in [(None, 430), ("10:05:00", 129)]:
        if cursor:
            screen.enter("Cursor time", cursor)
        expect(screen.page.get_by_text(f"{count} messages", exact=True)).to_be_visible()
        screen.button("Export").click()
        with screen.page.expect_download() as download:
            screen.dialog.get_by_role("button", name="Export").click()
        screen.button("Close").click()
        screen.button("Copy as Python").click()
        expect(screen.dialog).to_contain_text("stash.read")
        exec(screen.dialog.locator("pre").text_content(), copied := {})
        screen.button("Close").click()
        with copied["stash"].store, open(download.value.path(), newline="") as file:
            assert (len(list(csv.DictReader(file))), len(copied["messages"])) == (count, count)


@pytest.mark.parametrize("zone", ["Europe/Berlin"])
def test_one_zone_on_the_night_that_the_clocks_go_back(explore, stored):
    night = datetime(2026, 10, 25, tzinfo=UTC)
    minutes = [-5000, *range(120), 9000]
    rows = [{"time": night + timedelta(minutes=at), "topic": "t", "payload": f"{at}"} for at in minutes]
    screen = explore(stored(*rows))
    value, zone = screen.topic("t").locator(".value"), screen.page.get_by_label("Time zone")
    for typed, minute, offset in [
        ("2026-10-25 02:30", "90", "01"),
        ("02:29", "89", "01"),
        ("01:59", "-5000", "02"),
        ("02:29", "29", "02"),
    ]:
        screen.enter("Cursor time", typed)
        expect(value).to_have_text(minute)
        expect(zone.locator("option:checked")).to_have_text(f"UTC+{offset}:00 Europe/Berlin")
    screen.enter("Where", "time < '2026-10-25 01:00' and value > -9999")
    expect(screen.messages).to_have_text([re.compile("^2026-10-21 14:40:00")])
    zone.select_option("UTC")
    expect(screen.cursor).to_have_value("2026-10-25 00:29:00.000")
    expect(screen.page.get_by_text("31 messages")).to_be_visible()
    screen.enter("Cursor time", "2026-02-31 10:00")
    expect(screen.cursor).to_have_js_property("validationMessage", "There is no 2026-02-31 10:00")
    expect(value).to_have_text("29")


@pytest.mark.parametrize("zone", ["Europe/Berlin"])
def test_an_axis_has_each_date_once_across_a_change_of_the_clocks(explore, page, stored):
    page.add_init_script(
        """const draw = CanvasRenderingContext2D.prototype.fillText; window.drawn = new Set();
        CanvasRenderingContext2D.prototype.fillText = function (...all) { drawn.add(all[0]); draw.apply(this, all); }"""
    )
    explore(stored(*[{"time": f"2026-10-{day}T12:00Z", "topic": "t", "payload": "1"} for day in (22, 30)]))
    dates = until(lambda: [text for text in page.evaluate("[...drawn]") if text.startswith("2026")])
    assert dates == [f"2026-10-{day}" for day in range(23, 31)]


def test_a_chart_has_the_held_value_and_the_spike(explore, stored):
    slow = [(at, "slow", str(20 + at // 60 % 5)) for at in range(0, 20_001, 60)]
    screen = explore(
        stored(*slow, *[(at, "quick", str(999 if at == 10_000 else at % 7)) for at in range(20_001)])
    )
    figure = screen.page.get_by_role("figure")
    screen.topic("quick").click()
    screen.button("value").click()
    expect(figure).to_have_attribute("aria-busy", "false")
    box = screen.plot(0).bounding_box()
    screen.plot(0).hover(position={"x": box["width"] / 2 + 2, "y": box["height"] - 5})
    expect(figure.locator(".readout b")).to_have_text("999")
    since = 1_772_359_200_000_000 + 630_000_000
    screen.page.goto(
        f"{screen.server.address}#chartTopic=slow&chartField=value&since={since}&until={since + 10**6}"
    )
    expect(screen.page.locator("figure[aria-busy=false]")).to_contain_text("slow")
    screen.plot(0).hover()
    expect(figure.locator(".readout b")).to_have_text("20")
    drawn = "canvas => canvas.getContext('2d').getImageData(canvas.width / 2, 0, 1, canvas.height).data.includes(214)"
    until(lambda: screen.page.locator("canvas").first.evaluate(drawn))


def test_a_cursor_before_the_range_leaves_the_ranges_messages(explore, plant):
    screen = explore(plant)
    screen.enter("Cursor time", "10:00:10")
    screen.page.get_by_label("Range").select_option(label="Last 60 s")
    expect(screen.page.get_by_text("61 messages")).to_be_visible()
    screen.button("Next message").click()
    expect(screen.cursor).to_have_value("2026-03-01 10:15:40.000")


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ({"a": 1e-05, "b": "1"}, {"a": 0.00001, "b": 1}, [r'^b\s*1\s*"1"$']),
        ({"a": 20.0, "long": [0] * 3000}, {"a": 20, "long": [0] * 2999 + [1]}, ["^long"]),
        ({"short": [1, 2]}, {"short": [1, 3]}, [r"^short.1\s*3\s*2$"]),
    ],
)
def test_values_are_compared_and_not_their_texts(explore, stored, before, after, shown):
    screen = explore(stored((0, "t", json.dumps(before)), (1, "t", json.dumps(after))))
    screen.topic("t").click()
    expect(screen.details.locator("[data-changed=true]")).to_have_text([re.compile(one) for one in shown])


def test_a_binary_payload_that_changes_is_a_change(explore, stored):
    screen = explore(
        stored(
            *[
                (at, topic, payload)
                for at in (0, 1)
                for topic, payload in [("a", bytes([255, at])), ("b", b"\xff")]
            ]
        )
    )
    screen.button("Compare").click()
    screen.enter("Cursor time", "10:00:00")
    expect(screen.page.get_by_role("listbox", name="Changes").get_by_role("option")).to_have_text(
        [re.compile("^a.*ff 00 → 0x ff 01$")]
    )
    screen.button("Go to end").click()
    screen.topic("a").click()
    expect(screen.details).to_contain_text("It differs from the one 1 s before")
