"""The explorer's main paths in Firefox, which Playwright cannot drive. Run by `make test-firefox`."""

import shutil
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

from support import until
from support.processes import command

DRIVER = Path(__file__).parents[2] / ".brokers" / "geckodriver" / "bin" / "geckodriver"
FIND = """const [selector, text] = arguments;
    return [...(document.body?.shadowRoot?.querySelectorAll(selector) ?? [])].find((one) => one.textContent.includes(text));"""


def test_the_demos_incident_is_found(spawn, cleanup, tmp_path):
    server = spawn(command("demo", "--explore", "--port", 0), env={"XDG_STATE_HOME": str(tmp_path)})
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr")
    options.add_argument("--headless")
    # It must reach nothing but this machine.
    options.set_preference("network.dns.disabled", True)
    browser = cleanup.enter_context(webdriver.Firefox(options, webdriver.FirefoxService(str(DRIVER))))
    browser.set_window_size(1400, 950)
    browser.get(server.said("?token="))

    def find(selector, text=""):
        return until(lambda: browser.execute_script(FIND, selector, text))

    def click(selector, text="", keys=""):
        ActionChains(browser).click(find(selector, text)).send_keys(keys).perform()

    click('[title="plant/line2/oven"]')
    click(".link", "celsius")
    click(".link", "status")
    find(".overlay .state", "alarm")
    click(".filters label:last-child input", keys="status = 'alarm'" + Keys.ENTER)
    find(".legend", "1 episode")
    click('[aria-label="Next episode"]')
    find("[role=treeitem]", 'status: "alarm"')
    click(".details button", "Tree")
    find('[aria-label="Payload"]', '"alarm"')
    click("button", "Compare", keys="l")
    find('[aria-label="Changes"]', "alarm → baking")
    ActionChains(browser).drag_and_drop_by_offset(find(".timeline .u-over"), 300, 0).perform()
    find('[aria-label="Range"]', "Chosen")
    until(lambda: "until=" in browser.current_url)
    browser.refresh()
    find("figure[aria-busy=false]", "celsius")
    click("button", "Copy as Python")
    find("dialog pre", "stash.series")
    browser.save_screenshot(tmp_path / "firefox.png")
