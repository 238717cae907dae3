"""The status page, in Chromium."""
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from ops_helpers import EASILY_HOT, LARGE, ODD_KEYS, Web, reading
from support import wait_until


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync",
                 "disable-background-networking", "disable-component-update",
                 f"user-data-dir={tmp_path}", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


def test_the_page_follows_the_proxy_and_keys_stay_text(new_proxy, redis, browser):
    def texts(selector):
        return browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    web = Web(new_proxy, EASILY_HOT)
    browser.get(web.url)
    wait_until(lambda: texts("#state") == ["ready"] and texts("#hotkey .none"))

    client, keys = web.proxy.client(), sorted(ODD_KEYS.values())
    for key in ODD_KEYS:
        client.error("SET", key, LARGE)
        redis.call("SET", key, LARGE)
        client.call("STRLEN", key)
    client.call("KEYWEIR", "OVERRIDE", "<i>*", "max-value=1mb", "FOR", "1h")
    with reading(web.proxy, ODD_KEYS, name="<b>shop</b>"):
        for table in "hotkey", "rejected_key", "bigkey":
            wait_until(lambda: sorted(texts(f"#{table} td.key")) == keys, table)
        wait_until(lambda: texts("#charts b")[0] != "0", "a rate")
        wait_until(lambda: "<b>shop</b>" in "".join(texts("#hotkey")), "the sender")
    assert "for <i>*" in texts("#notices li")[0]
    assert len(texts("#charts polyline")) == 12
    assert texts("img, main b, i") == [] and len(texts("script")) == 1
    assert browser.get_log("browser") == []
    fetched = browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)")
    assert set(fetched) == {f"{web.url}/status.json"}

    assert "enforcing" in texts("#about")[0]
    web.proxy.write_policy("")
    web.proxy.stop()
    wait_until(lambda: texts("#state") == ["no answer from the proxy"])
    web.proxy.start()
    wait_until(lambda: texts("#state") == ["ready"])
    assert "nothing is enforced" in texts("#about")[0]
