"""Units, aggregates, states, episodes, alarms and archives on the page."""

import json
import re

from playwright.sync_api import expect

import mqttstash as ms
from support import until

HOUR = 3600


def test_energy_by_the_day_is_two_choices_and_states_are_a_strip(explore, stored):
    rows = [
        (hour * HOUR, "meter", json.dumps({"power": 500, "mode": "day" if hour < 36 else "night"}))
        for hour in range(73)
    ]
    screen = explore(stored(*rows, fields={"meter": {"power": ms.Field(unit="W")}}))
    screen.topic("meter").click()
    expect(screen.messages.first).to_contain_text("2026-03-04 10:00")
    screen.button("power").click()
    figure = screen.page.get_by_role("figure").first
    expect(figure).to_contain_text("power (W)")
    figure.get_by_label("Aggregate").select_option("integral")
    figure.get_by_label("Bucket").select_option("1d")
    expect(figure).to_have_attribute("aria-busy", "false")
    screen.plot(0).hover()
    expect(figure).to_contain_text(re.compile(r"power \(Wh\).*12000 from 2026-03-02 00:00"))
    screen.button("mode").click()
    expect(screen.page.locator(".overlay .state")).to_have_text(["day", "night"])
    screen.button("Copy as Python").click()
    expect(screen.dialog).to_contain_text("integral")
    exec(screen.dialog.locator("pre").text_content(), copied := {})
    with copied["stash"].store:
        assert copied["chart1"]["meter"][:3] == [7000, 12000, 12000]


def test_episodes_are_bands_with_next_and_previous(explore, stored):
    screen = explore(
        stored(
            *[(at, "oven", json.dumps({"status": "alarm" if at % 30 >= 20 else "ok"})) for at in range(100)]
        )
    )
    screen.enter("Where", "status = alarm")
    expect(screen.page.get_by_text("Text goes in single quotes: status = 'alarm'")).to_be_visible()
    expect(screen.page.get_by_text("Episodes not shown")).to_be_visible()
    screen.enter("Where", "status = 'alarm'")
    expect(screen.page.locator(".overlay .episode")).to_have_count(3)
    for button, clock in [("Next", "00:20"), ("Next", "00:50"), ("Previous", "00:20")]:
        screen.button(f"{button} episode").click()
        expect(screen.cursor).to_have_value(f"2026-03-01 10:{clock}.000")
    expect(screen.page.get_by_text("oven, for 10 s")).to_be_visible()


def test_choosing_a_message_moves_the_cursor_and_keeps_the_list(explore, plant):
    screen = explore(plant)
    screen.topic("plant/valve").click()
    expect(screen.messages).to_have_count(2)
    screen.messages.last.click()
    expect(screen.cursor).to_have_value("2026-03-01 10:00:00.200")
    expect(screen.topic("plant/valve")).to_contain_text("open")
    screen.page.keyboard.press("ArrowUp")
    expect(screen.cursor).to_have_value("2026-03-01 10:10:00.200")


def test_an_alarm_leads_to_its_moment(explore, stored):
    path = stored((0, "oven", "200"), (60, "oven", "260"), (120, "oven", "270"), (0, "door", "shut"))
    with (
        ms.Store(path) as store,
        ms.Alarm(store["all"], "oven", name="hot", where="value > 250", do=print).start(),
    ):
        until(store.alarms)
    screen = explore(path)
    screen.button("Alarms").click()
    screen.page.get_by_role("listbox", name="Alarms").get_by_text("active").click()
    expect(screen.cursor).to_have_value("2026-03-01 10:01:00.000")
    expect(screen.details).to_contain_text(re.compile(r"value\s*260\s*200"))


def test_a_range_reaches_back_into_the_archive(explore, stored, tmp_path):
    path = stored((-40 * 24 * HOUR, "old", "1"), (-24 * HOUR, "oven", "20"), (0, "oven", "235"))
    with ms.Store(path) as store:
        store["all"].archive(tmp_path / "archive")
        store.stash("all", max_messages=1)
    screen = explore(path)
    expect(screen.messages).to_have_count(1)
    screen.page.get_by_label("Range").select_option(label="Last 7 d")
    expect(screen.messages).to_have_count(2)
    screen.page.get_by_label("Range").select_option(label="All with the archive")
    expect(screen.messages).to_have_count(3)
    screen.topic("old").click()
    expect(screen.details).to_contain_text("2026-01-20")
    screen.page.get_by_label("Range").select_option(label="All in the store")
    expect(screen.rows).to_have_count(1)
    screen.enter("Cursor time", "2026-02-28 12:00")
    expect(screen.topic("oven").locator(".value")).to_have_text("20")


def test_panes_are_resized_by_mouse_and_by_keyboard(explore, plant):
    screen = explore(plant)
    screen.topic("plant/oven").click()
    screen.button("celsius").click()
    screen.button("n").click()
    messages, splitter = (
        screen.page.get_by_role("listbox", name="Messages"),
        screen.page.get_by_label("Height of the charts"),
    )
    expect(screen.page.get_by_role("figure")).to_have_count(2)
    before, box = messages.bounding_box(), splitter.bounding_box()
    screen.page.mouse.move(box["x"] + 100, box["y"])
    screen.page.mouse.down()
    screen.page.mouse.move(box["x"] + 100, box["y"] - 120, steps=3)
    screen.page.mouse.up()
    screen.page.get_by_label("Width of the tree").press("ArrowLeft")
    until(
        lambda: (
            (now := messages.bounding_box())["height"] > before["height"] + 100
            and now["x"] < before["x"] - 50
        )
    )
