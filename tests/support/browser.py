"""A real Chromium, and the explorer as its user sees it."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from support import until


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        # It must reach nothing but this machine, as on a plant's network.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        yield playwright.chromium.launch(executable_path=find_chromium(), args=[offline, "--no-proxy-server"])


class Screen:
    def __init__(self, page):
        self.page = page
        self.details = page.get_by_role("region", name="Message", exact=True)
        self.messages = page.get_by_role("listbox", name="Messages").get_by_role("option")
        self.rows = page.get_by_role("tree", name="Topics").get_by_role("treeitem")
        self.dialog = page.get_by_role("dialog")
        self.cursor = page.get_by_label("Cursor time")

    def topic(self, name):
        return self.rows.filter(has=self.page.get_by_title(name, exact=True))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def enter(self, label, text):
        field = self.page.get_by_label(label, exact=True)
        field.fill(text)
        field.press("Enter")

    def plot(self, index=-1):
        """The timeline is the last."""
        return self.page.locator(".u-over").nth(index)

    def drag(self, start, end, index=-1):
        """Across a plot, between two fractions of its width."""
        box = until(self.plot(index).bounding_box)
        self.page.mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] / 2)
        self.page.mouse.down()
        if end != start:
            self.page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=3)
        self.page.mouse.up()
