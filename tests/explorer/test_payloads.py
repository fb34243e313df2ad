"""Any payload can be read on the page."""

import io
import json
import re
import shlex
from pathlib import Path

import pysparkplug as psp
from PIL import Image
from playwright.sync_api import expect

import mqttstash as ms
from support.processes import command, output
from support.values import at, millis


def outline(screen):
    return screen.page.get_by_role("tree", name="Payload").get_by_role("treeitem")


def test_large_json_folds_and_is_searched_copied_and_downloaded(explore, stored):
    devices = json.dumps(
        [{"name": f"lamp {number}", "id": 2**60 + number, "about": "x" * 60} for number in range(2000)]
    )
    screen = explore(stored((0, "bridge/devices", devices), (0, "other", "1")))
    screen.page.get_by_label("Search topics").fill("lamp 1999")
    expect(screen.rows).to_have_count(1)
    screen.topic("bridge/devices").click()
    screen.button("Tree").click()
    expect(outline(screen).first).to_have_text("[2,000]")
    outline(screen).nth(2).click()
    expect(outline(screen).nth(4)).to_have_text(f"id{2**60 + 1}")
    screen.page.get_by_label("Search the payload").fill("LAMP 1999")
    expect(outline(screen)).to_have_text(["[2,000]", "1999{3}", 'name"lamp 1999"'])
    for button, text in [("Copy payload", devices), ("Copy topic", "bridge/devices")]:
        screen.button(button).click()
        expect(screen.button(button)).to_have_count(0)
        assert screen.page.evaluate("navigator.clipboard.readText()") == text
    with screen.page.expect_download() as download:
        screen.button("Download").click()
    assert Path(download.value.path()).read_text() == devices


def test_images_are_drawn_by_their_bytes_and_svg_is_not(explore, stored):
    Image.new("RGB", (40, 30), "red").save(picture := io.BytesIO(), "jpeg")
    svg = {"time": at(0), "topic": "svg", "payload": "<svg xmlns='http://www.w3.org/2000/svg'/>"}
    screen = explore(stored((0, "camera", picture.getvalue()), svg | {"content_type": "image/svg+xml"}))
    screen.topic("camera").click()
    expect(screen.details.get_by_role("img")).to_have_js_property("naturalWidth", 40)
    screen.topic("svg").click()
    expect(screen.details.get_by_role("heading")).to_have_text("svg")
    expect(screen.details.get_by_role("img")).to_have_count(0)


def test_unknown_protobuf_shows_by_field_number(explore, stored):
    screen = explore(stored((0, "meter", b"\x08\x96\x01\x12\x02ok\x1a\x05\x0d\x00\x00\xac\x41")))
    screen.topic("meter").click()
    screen.button("Tree").click()
    expect(outline(screen)).to_have_text(["{3}", "1150", '2"ok"', "3{1}", re.compile(r"^121\.5, or")])


def test_a_decoder_is_tried_and_then_saved_by_the_command_that_is_shown(explore, stored):
    path = stored((0, "it's/1", b"\xfb\xff\x50\x00"), (60, "it's/1", b"\xfc\xff\x50\x00"))
    screen = explore(path)
    screen.topic("it's/1").click()
    screen.button("Try a decoder").click()
    screen.enter("Decoder", "cbr")
    expect(screen.dialog.get_by_role("alert")).to_contain_text("cbor")
    screen.enter("Decoder", "<hH:celsius,humidity")
    saving = shlex.split(screen.dialog.locator("pre").text_content())
    screen.button("Close").click()
    expect(screen.details).to_contain_text(re.compile(r"celsius\s*-4\s*-5"))
    screen.enter("Where", "celsius < -4")
    expect(screen.page.get_by_text("1 episode")).to_be_visible()
    screen.button("Copy as Python").click()
    expect(screen.dialog).to_contain_text("ms.Struct")
    exec(screen.dialog.locator("pre").text_content(), copied := {})
    with copied["stash"].store:
        assert (len(copied["messages"]), copied["stash"].decoders) == (1, {})
    output(command(*saving[1:]))
    with ms.Store(path) as store:
        assert store["all"].read(unpack=True)["celsius"] == [-5, -4]


def test_sparkplug_shows_all_metrics_what_changed_and_what_was_buffered(explore, stored):
    def message(second, kind, *metrics):
        encode = psp.DBirth if kind == "DBIRTH" else psp.DData
        payload = encode(millis(second), second, metrics).encode(include_dtypes=True)
        return {"time": at(second), "topic": f"spBv1.0/plant/{kind}/edge/pump", "payload": payload}

    def metric(name, kind, value, second=0, **more):
        return psp.Metric(millis(second), name, psp.DataType[kind], value=value, **more)

    steady = [
        metric("since", "DATETIME", at(0)),
        metric("raw", "BYTES", b"\xff"),
        metric("tiny", "DOUBLE", 1e-05),
    ]
    many = [metric(f"m{number}", "INT32", number) for number in range(600)]
    buffered = metric("m7", "INT32", 70, 5, is_historical=True)
    birth = message(0, "DBIRTH", *steady, *many, metric("peaks", "INT32_ARRAY", [1, 2]))
    screen = explore(
        stored(birth, message(10, "DDATA", *steady, buffered, metric("peaks", "INT32_ARRAY", [1, 3])))
    )
    screen.topic("spBv1.0/plant/DDATA/edge/pump").click()
    expect(screen.details.locator("[data-changed=true]")).to_have_text(
        [re.compile(r"peaks\s*\[1,3\]\s*\[1,2\]")]
    )
    expect(screen.details.locator("[data-changed]")).to_have_count(604)
    expect(screen.details).to_contain_text(
        re.compile(r"m99\s*99 held.*Buffered, from\s*m7\s*70\s*\d\d:00:05")
    )
