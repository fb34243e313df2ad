"""`stash.explore()` in JupyterLab."""

import sys

import nbformat
from playwright.sync_api import expect

from support import free_port
from support.browser import Screen


def test_the_widget_asks_through_the_kernel(browser, spawn, plant, tmp_path):
    cells = [
        f"import mqttstash as ms\nstash = ms.Store({str(plant)!r})['plant']\nstash.explore(allow_publish=True)",
        "stash.append('yard/gate', 'down')",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "look.ipynb")
    folders = {f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_CONFIG", "_DATA", "_RUNTIME")}
    options = [
        *(
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            f"--port={free_port()}",
            f"--notebook-dir={tmp_path}",
        ),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    lab = spawn([sys.executable, "-m", "jupyterlab", *options], env=folders)
    address = lab.said("/lab?token=").split()[-1].replace("/lab?", "/lab/tree/look.ipynb?")
    try:
        with browser.new_context(viewport={"width": 1500, "height": 1100}, timezone_id="UTC") as context:
            page = context.new_page()
            page.goto(address)
            expect(page.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible(timeout=60_000)
            screen, editors = Screen(page), page.locator(".jp-Cell .cm-content")
            editors.first.press("Control+Enter")
            expect(screen.topic("yard/gate")).to_contain_text("up")
            editors.last.press("Control+Enter")
            expect(screen.topic("yard/gate")).to_contain_text("down")

            # In JupyterLab, `m` would turn the cell into Markdown.
            screen.topic("plant/valve").click()
            page.keyboard.press("m")
            expect(screen.button("Compare")).to_have_attribute("aria-pressed", "true")
            page.keyboard.press("m")
            expect(screen.button("Compare")).to_have_attribute("aria-pressed", "false")
            screen.messages.first.click()
            for key in "mmm":
                page.keyboard.press(key)
            expect(screen.button("Compare")).to_have_attribute("aria-pressed", "true")
            page.keyboard.press("l")

            screen.button("Publish").click()
            screen.dialog.get_by_label("Payload").press_sequentially("a\nm")
            expect(screen.dialog.get_by_label("Payload")).to_have_value("a\nm")
            screen.button("Close").click()
            screen.enter("Where", "value IN ('open', 'closed')")
            expect(page.get_by_text("1 episode")).to_be_visible()

            screen.button("Export").click()
            screen.dialog.get_by_role("button", name="Export").click()
            expect(screen.dialog).to_contain_text("Exported 2 messages to messages-1.csv")
            assert "closed" in (tmp_path / "messages-1.csv").read_text()
    finally:
        # Killing it would leave its kernel running.
        lab.terminate()
        lab.finish()
