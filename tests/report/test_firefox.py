"""The interactions that depend on the browser, in Firefox. Selenium drives it, as Playwright needs its own build."""

import shutil

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import rulemine as rm
from tests.browsing import FIND_OVERFLOWING_ELEMENTS, require_program

ITEMS = ["crème", "חלב", "!important sauce", *"abcdefg"]
IS_IN_VIEWPORT = "const { top } = arguments[0].getBoundingClientRect(); return top >= 0 && top < innerHeight"


@pytest.fixture
def driver(tmp_path):
    firefox = shutil.which("firefox-esr") or shutil.which("firefox")
    require_program(firefox and shutil.which("geckodriver"), "Firefox and geckodriver on the PATH")
    options = FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = firefox
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    with Firefox(options, FirefoxService(shutil.which("geckodriver"))) as driver:
        driver.set_window_size(800, 600)
        yield driver


def test_both_pages_work_in_firefox(driver, tmp_path):
    def find_element(selector):
        return driver.find_element("css selector", selector)

    def read_match_count():
        return int(find_element("#status").text.split()[0].replace(",", ""))

    def wait_until_visible(selector):
        WebDriverWait(driver, 10, 0.05).until(lambda _: driver.execute_script(IS_IN_VIEWPORT, find_element(selector)))

    matrix = np.random.default_rng(0).random((2000, len(ITEMS))) < 0.3
    matrix[:, 1] |= matrix[:, 0]
    transactions = rm.Transactions.from_matrix(matrix, ITEMS)
    rules = rm.mine_rules(transactions, 0.005)
    rm.report.write(transactions, tmp_path / "rules.html", min_support=0.005, measures=["phi", "yule_q", "fisher"])
    url = (tmp_path / "rules.html").as_uri()

    driver.get(f"{url}#rule=300")
    wait_until_visible("#rules .chosen")
    boxes = [element.rect for element in driver.find_elements("css selector", "#short-list li :is(.item, .counts)")]
    assert boxes[0]["x"] < boxes[1]["x"] < boxes[1]["x"] + boxes[1]["width"] - 1
    assert driver.execute_script(f"return ({FIND_OVERFLOWING_ELEMENTS})(true)") == []
    find_element("#next").click()
    wait_until_visible("#status")
    find_element("[data-sort=fisher]").click()
    assert float(find_element("#rules td:last-child").text) == pytest.approx(rules["fisher"].min(), rel=1e-3)

    find_element("#search").send_keys("creme", Keys.ENTER)
    Select(find_element("#side")).select_by_value("right")
    selected_rules = rules.involving("crème", side="consequent")
    find_element("#slide_confidence").send_keys(*[Keys.PAGE_UP] * 4)
    driver.refresh()
    assert read_match_count() < len(selected_rules)
    driver.back()
    assert read_match_count() == len(selected_rules)

    find_element("#min_support").send_keys("0.02")
    find_element("#download").click()
    path = tmp_path / "rules.csv"
    WebDriverWait(driver, 10, 0.05).until(lambda _: path.exists() and path.stat().st_size)
    assert len(pd.read_csv(path)) == len(selected_rules.filter(0.02)) < len(selected_rules)

    driver.get(f"{url}#sort=support")
    wait_until_visible("#explorer")
    tick = next(tick for tick in driver.find_elements("css selector", ".y.tick") if tick.text == "1")
    driver.execute_script("arguments[0].scrollIntoView({ block: 'center' })", tick)
    ActionChains(driver).move_to_element_with_offset(tick, tick.rect["width"] // 2 + 20, 2).click().perform()
    assert find_element("#rules .chosen [data-name=confidence]").text == "1" and read_match_count() < len(rules)
    find_element("nav a[href='#frequent']").click()
    wait_until_visible("#frequent")

    posterior = rm.bma.fit(rm.datasets.fls().iloc[:, :9])
    rm.report.write(posterior, tmp_path / "posterior.html")
    driver.get(f"{(tmp_path / 'posterior.html').as_uri()}#row=Abslat&column=Spanish")
    wait_until_visible("#heat-map .chosen")
    expected = rm.jointness(posterior.adjusted(), "yule_q").loc["Abslat", "Spanish"]
    assert float(find_element("#estimate").text.replace("−", "-")) == pytest.approx(expected, rel=1e-3)
