"""A page in headless Chromium. Where there is none, the test is skipped."""

import json
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

DESKTOP, PHONE = 1280, 390


@contextmanager
def opened(path, width=DESKTOP):
    chromium, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on the PATH (Debian: apt-get install chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # The sandbox does not start as root, which is how containers run. No name resolves, so nothing can leave.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        resize(browser, width)
        browser.get_log("performance")  # drop what the empty first tab did
        browser.get(path.resolve().as_uri())
        yield browser


def allow_downloads(browser, folder):
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})


def resize(browser, width, height=900):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def faults(browser):
    """What the page has asked for besides itself, and the errors and warnings on its console."""
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = [request["request"]["url"] for request in sent if request["documentURL"] == browser.current_url]
    assert browser.current_url in urls, "the browser's log of requests is not working"
    console = [entry["message"] for entry in browser.get_log("browser") if entry["level"] in ("SEVERE", "WARNING")]
    return [url for url in urls if url != browser.current_url and not url.startswith(("data:", "blob:"))] + console


def search(browser, text):
    """The rows that are listed once the text is typed."""
    box = browser.find_element(By.CSS_SELECTOR, ".row-list input")
    box.send_keys(Keys.END, Keys.BACKSPACE * len(box.get_property("value")), text)
    return [item.text for item in browser.find_elements(By.CSS_SELECTOR, ".rows > li")]


def set_theme(browser, theme):
    features = [{"name": "prefers-color-scheme", "value": theme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def check_phone_and_dark(browser):
    """Nothing is wider than a phone, not even a folded table, and the dark theme is light on dark."""
    resize(browser, PHONE)
    browser.execute_script("document.querySelectorAll('details').forEach(one => one.open = true)")
    browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")  # the page answers both
    assert browser.execute_script("return document.documentElement.scrollWidth") <= PHONE
    clipped = "return [...document.querySelectorAll('.scroll')].filter(box => box.scrollWidth > box.clientWidth)"
    assert [box.text for box in browser.execute_script(clipped)] == []

    set_theme(browser, "dark")
    red_of = "return parseInt(getComputedStyle(document.body)[arguments[0]].slice(4))"
    assert browser.execute_script(red_of, "backgroundColor") < 50 < 200 < browser.execute_script(red_of, "color")


def check_page(path):
    """No request, no console error, every figure drawn, a search that works, and no overflow on a phone."""
    with opened(path) as browser:
        widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
        assert widths and all(widths)

        listed = search(browser, "")
        assert listed, "no question is listed"
        question = listed[-1].splitlines()[0]
        found = search(browser, question)
        assert any(item.startswith(question) for item in found)
        assert len(listed) == 1 or found != listed
        assert search(browser, "zzzz no such question") == []
        assert search(browser, "") == listed

        check_phone_and_dark(browser)
        assert faults(browser) == []
