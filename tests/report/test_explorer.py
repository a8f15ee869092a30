"""Browser tests that compare the rule explorer with the results of the API."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from scipy.spatial.distance import cdist

import rulemine as rm
from rulemine.report import _explorer
from tests.browsing import (
    FIND_LOW_CONTRAST_TEXTS,
    FIND_OVERFLOWING_ELEMENTS,
    HTML_LABEL,
    find_accessibility_violations,
    normalize_whitespace,
    require_program,
)

LONG_LABEL = "SET OF 3 WOODEN HEART DECORATIONS WITH A VERY LONG_LABEL NAME THAT GOES ON AND ON TO ITS END"
ITEMS = [
    "ham",
    "hamburger meat",
    "9",
    "19",
    "a -> b",
    "crème",
    'tea, "green"',
    HTML_LABEL,
    "=1+1",
    LONG_LABEL,
    "a&b=c#d",
    "milk",
]
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def transactions():
    rng = np.random.default_rng(0)
    matrix = rng.random((3000, len(ITEMS))) < np.geomspace(0.08, 0.5, len(ITEMS))
    matrix[:, 5] |= matrix[:, 0] & (rng.random(3000) < 0.7)
    matrix[:, 6] |= matrix[:, 7] & (rng.random(3000) < 0.5)
    return rm.Transactions.from_matrix(pd.DataFrame(matrix, columns=ITEMS))


@pytest.fixture(scope="module")
def rules(transactions):
    return rm.mine_rules(transactions, 0.002, 0.2)


@pytest.fixture(scope="module")
def report_path(transactions, tmp_path_factory):
    report_path = tmp_path_factory.mktemp("report") / "report.html"
    rm.report.write(
        transactions, report_path, title=HTML_LABEL, min_support=0.002, min_confidence=0.2, measures=["conviction"]
    )
    return report_path


def read_match_count(page):
    match = re.match(r"[\d,]+", page.inner_text("#status"))
    return int(match[0].replace(",", "")) if match else 0


def select_item(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")


def submit_input(page, selector, text):
    page.fill(selector, text)
    page.press(selector, "Enter")


def is_in_viewport(page, selector):
    return 0 <= page.locator(selector).bounding_box()["y"] < page.viewport_size["height"] - 20


def read_filters(page):
    return page.locator("#filters .filter").all_text_contents()


def read_grid(page):
    cells = page.eval_on_selector_all("#grid button", "all => all.map((b) => [{...b.dataset}, b.textContent])")
    return {
        (float(dataset["support"]), float(dataset["confidence"])): int(text.replace(",", "")) for dataset, text in cells
    }


def compute_positions(page, rules):
    """Return the canvas position of each rule, from 0 to 1, interpolated from the rendered axis ticks."""
    coordinates = []
    for axis, side, name, transform in (("x", "left", "support", np.log), ("y", "bottom", "confidence", np.asarray)):
        ticks = page.eval_on_selector_all(f".{axis}.tick", f"all => all.map((t) => [t.textContent, t.style.{side}])")
        values, percents = np.char.strip(np.array(ticks), "%").astype(float).T
        coordinates.append(np.polyval(np.polyfit(transform(values), percents / 100, 1), transform(rules[name])))
    return np.column_stack([coordinates[0], 1 - coordinates[1]])


def to_screen_coordinates(page, position):
    page.locator("canvas").scroll_into_view_if_needed()
    box = page.locator("canvas").bounding_box()
    return box["x"] + position[0] * box["width"], box["y"] + position[1] * box["height"]


def read_pixels(page, positions):
    script = """(canvas, positions) => {
      const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const getOffset = ([x, y]) => 4 * (Math.floor(y * height) * width + Math.floor(x * width));
      return positions.map((position) => [...data.slice(getOffset(position), getOffset(position) + 4)]);
    }"""
    return np.array(page.eval_on_selector("canvas", script, positions.tolist()))


def test_page_starts_with_mining_summary_and_best_rules(open_page, report_path, transactions, rules):
    page = open_page(report_path)
    assert page.inner_text("h1") == HTML_LABEL and transactions.describe() in page.inner_text("#facts")
    thresholds = "a support of at least 0.002 and a confidence of at least 0.2."
    assert f"{len(rules):,} rules: all within the limits above that have {thresholds}" in page.inner_text("#mined")
    assert page.get_attribute("section >> nth=0", "id") == "short-list"
    assert page.locator("#short-list .sentence").all_inner_texts() == rm.discover(transactions).sentences() != []


@pytest.mark.parametrize(
    "options", [{"min_support": 0.002, "min_confidence": 0.25}, {"min_count": 7, "max_len": 3}, {}, {"min_count": 1}]
)
def test_grid_counts_match_mine_rules(open_page, tmp_path, transactions, monkeypatch, options):
    monkeypatch.setattr(_explorer, "MAX_RULES", 4000)
    monkeypatch.setattr(_explorer, "_DEFAULT_MAX_RULES", 1000)
    rm.report.write(transactions, tmp_path / "r.html", **options)
    page = open_page(tmp_path / "r.html")
    cells = read_grid(page)
    assert cells == {
        bounds: len(rm.mine_rules(transactions, *bounds, max_len=options.get("max_len"))) for bounds in cells
    }
    assert read_match_count(page) == max(cells.values()) <= 4000 and len(cells) > 20
    assert ("room only" in page.inner_text("#note")) == (options == {"min_count": 1})
    for slider in ("#slide_support", "#slide_confidence"):
        page.press(slider, "End")
        page.press(slider, "Home")
    assert read_filters(page) == [] and float(page.get_attribute("#slide_support", "aria-valuetext")) == min(cells)[0]


def test_incomplete_rules_are_labelled_as_a_selection(open_page, tmp_path, transactions, rules):
    rm.report.write(rules[rules["lift"] > 2], tmp_path / "filtered.html")
    rm.report.write(transactions, tmp_path / "top.html", min_count=5, top_k=30, by="lift")
    for name in ("filtered.html", "top.html"):
        page = open_page(tmp_path / name)
        assert "A selection of" in page.inner_text("#mined") and "this selection only" in page.inner_text("#thresholds")
        assert page.locator("#short-list li").count()


def test_every_rule_is_in_the_scatter(open_page, report_path, rules):
    page = open_page(report_path)
    assert len(rules) > 1000 and (read_pixels(page, compute_positions(page, rules))[:, 3] > 0).all()


@pytest.mark.parametrize("item", ITEMS)
def test_item_filter_matches_the_exact_label(open_page, report_path, rules, item):
    page = open_page(report_path)
    select_item(page, item)
    page.reload()
    assert read_filters(page) == [f"With: {item}"] and read_match_count(page) == len(rules.involving([item]))
    page.select_option("#side", "right")
    assert read_filters(page) == [f"Then: {item}"]
    assert read_match_count(page) == len(rules.involving([item], side="consequent"))


def test_clicking_a_graph_item_adds_a_filter(open_page, report_path, rules):
    page = open_page(report_path)
    page.click("#graph button:text-is('ham') >> nth=0")
    assert read_filters(page) == ["With: ham"] and read_match_count(page) == len(rules.involving(["ham"]))


def test_side_applies_to_the_latest_item_or_to_the_typed_one(open_page, report_path):
    page = open_page(report_path)
    page.select_option("#side", "left")
    select_item(page, "milk")
    select_item(page, "ham")
    page.select_option("#side", "item")
    assert read_filters(page) == ["With: ham", "If: milk"]
    page.fill("#search", "crème")
    page.select_option("#side", "right")
    page.click("#search")
    page.press("#search", "Enter")
    assert read_filters(page) == ["With: ham", "If: milk", "Then: crème"]


def test_arrow_keys_on_a_slider_add_one_history_entry(open_page, report_path):
    page = open_page(report_path, "#item=milk")
    for _ in range(5):
        page.press("#slide_confidence", "ArrowRight")
    assert read_filters(page) == ["With: milk", "confidence ≥ 0.25"]
    page.go_back()
    assert read_filters(page) == ["With: milk"]


def test_suggestions_ignore_case_and_accents(open_page, report_path, rules):
    page = open_page(report_path)
    page.fill("#search", "CREME")
    assert page.locator("#suggestions li span:first-child").all_text_contents() == ["crème"]
    page.fill("#search", "ham")
    page.press("#search", "ArrowDown")
    page.press("#search", "Enter")
    assert read_filters(page) == ["With: hamburger meat"]
    select_item(page, "nothing like it")
    assert "No rule" in page.inner_text("#no-match") and read_match_count(page) == len(
        rules.involving(["hamburger meat"])
    )


def test_url_fragment_stores_the_state(open_page, report_path):
    def read_state(page):
        input_values = page.eval_on_selector_all("#controls input", "all => all.map((box) => box.value)")
        return (
            input_values,
            read_filters(page),
            page.inner_text("#status"),
            page.inner_text("#rules"),
            page.inner_text("#graph"),
        )

    page = open_page(report_path)
    steps = [
        lambda: select_item(page, "milk"),
        lambda: submit_input(page, "#min_support", "0.004"),
        lambda: page.press("#slide_confidence", "ArrowRight"),
        lambda: page.click("[data-sort=confidence]"),
        lambda: page.click("[data-sort=confidence]"),
        lambda: page.click("#next"),
    ]
    states = [read_state(page)]
    for step in steps:
        step()
        assert read_state(page) not in states
        states.append(read_state(page))
    page.reload()
    assert read_state(page) == states[-1] == read_state(open_page(report_path, "#" + page.url.partition("#")[2]))
    for previous_state in states[-2::-1]:
        page.go_back()
        assert read_state(page) == previous_state


def test_invalid_url_parameters_give_a_consistent_view(open_page, report_path, rules):
    page = open_page(report_path, "#min_support=0.0001&min_lift=abc&page=99999&sort=constructor&rule=-4")
    assert (read_filters(page), read_match_count(page)) == ([], len(rules)) and page.locator("#rules tbody tr").count()
    page = open_page(report_path, "#item=unheard+of")
    assert read_filters(page) == ["With: unheard of"] and "Remove one" in page.inner_text("#status")


def test_tab_order_covers_every_control_without_a_focus_trap(open_page, report_path):
    page = open_page(report_path)
    tab_stops = []
    for _ in range(40):
        page.keyboard.press("Tab")
        tab_stop = page.evaluate("document.activeElement.dataset.sort ?? document.activeElement.closest('[id]')?.id")
        if tab_stop is None:
            break
        tab_stops.append(tab_stop)
    ranges = [f"{part}_{name}" for name in ("support", "confidence", "lift") for part in ("min", "max", "slide")]
    headers = ["antecedent", "consequent", "count", "support", "confidence", "lift", "conviction"]
    assert tab_stops == [
        *["links"] * page.locator("nav a").count(),
        "search",
        "side",
        *ranges,
        *headers,
        "rules",
        "previous",
        "next",
        "download",
        "graph-if",
        "grid",
    ]


def test_keyboard_filtering_preserves_focus(open_page, report_path, rules):
    page = open_page(report_path)
    page.focus("#grid button >> nth=0")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert read_match_count(page) == len(rules.filter(0.005, 0.3))
    page.focus("#rules .item >> nth=0")
    page.keyboard.press("ArrowDown")
    item = page.evaluate("document.activeElement.textContent")
    page.keyboard.press("Enter")
    assert read_filters(page)[0] == f"With: {item}" and page.evaluate("document.activeElement.textContent") == item
    page.focus("#filters .filter >> nth=0")
    for _ in range(3):
        page.keyboard.press("Enter")
    assert read_match_count(page) == len(rules) and page.evaluate("document.activeElement.id") == "status"


def test_box_selection_adds_threshold_filters(open_page, report_path, rules):
    page = open_page(report_path)
    page.mouse.move(*to_screen_coordinates(page, (0.3, 0.3)))
    page.mouse.down()
    page.mouse.move(*to_screen_coordinates(page, (0.7, 0.8)), steps=3)
    page.mouse.up()
    is_inside = np.ones(len(rules), bool)
    for name, sign, bound in map(str.split, read_filters(page)):
        is_inside &= rules[name] >= float(bound) if sign == "≥" else rules[name] <= float(bound)
    assert len(read_filters(page)) == 4 and read_match_count(page) == is_inside.sum() > 0
    assert (np.abs(compute_positions(page, rules[is_inside]) - [0.5, 0.55]) < [0.21, 0.26]).all()
    page.click("#reset")
    assert read_match_count(page) == len(rules)


def test_a_swipe_over_the_scatter_scrolls(open_page, report_path):
    page = open_page(report_path, **PHONE)
    x, y = to_screen_coordinates(page, (0.5, 0.2))
    before = page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)
    for kind, step in [("touchStart", 0), *(("touchMove", step) for step in range(1, 9))]:
        session.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x + 4 * step, "y": y + 15 * step}]}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("(before) => scrollY < before - 40", arg=before)
    assert read_filters(page) == [] and "#" not in page.url


def test_graph_and_scatter_colours_match_the_legend(open_page, report_path, rules):
    lowest = rules.sort("lift", ascending=True)[:1]
    page = open_page(report_path, f"#max_lift={lowest['lift'][0]}")
    [ramp] = page.eval_on_selector_all(".ramp", "all => all.map((ramp) => ramp.getAttribute('style'))")
    first = [round(255 * part) for part in to_rgb(re.findall("#[0-9a-f]{6}", ramp)[0])]
    dot = page.eval_on_selector("#graph .dot", "dot => getComputedStyle(dot).backgroundColor")
    assert (
        first
        == list(map(int, re.findall(r"\d+", dot)))
        == read_pixels(page, compute_positions(page, lowest))[0, :3].tolist()
    )


def test_clicking_a_point_scrolls_to_its_row(open_page, report_path, rules):
    page = open_page(report_path)
    [rule] = top = rules.sort(["support", "confidence"])[:1]
    page.mouse.click(*to_screen_coordinates(page, compute_positions(page, top)[0]))
    assert page.locator("#rules .chosen .item").all_text_contents() == [*rule.antecedent, *rule.consequent]
    assert is_in_viewport(page, "#rules .chosen")


@pytest.mark.parametrize("sort", ["support", "lift&reverse=1"])
def test_clicking_the_darkest_point_lists_the_rules_there(open_page, report_path, rules, sort):
    page = open_page(report_path, f"#sort={sort}")
    positions = compute_positions(page, rules)
    darkest_index = int(rules["lift"].argmax())
    page.mouse.click(*to_screen_coordinates(page, positions[darkest_index]))
    assert float(page.inner_text("#rules .chosen [data-name=lift]")) == pytest.approx(rules["lift"].max(), rel=1e-3)
    assert is_in_viewport(page, "#rules .chosen")

    distances = cdist(positions * [1000, 800], positions * [1000, 800])
    page.mouse.click(*to_screen_coordinates(page, positions[(distances < 6).sum(axis=1).argmax()]))
    labels = page.locator("#rules .chosen .item").all_text_contents()
    index = [[*rule.antecedent, *rule.consequent] for rule in rules].index(labels)
    assert read_filters(page) == ["At the chosen point"]
    assert read_match_count(page) == (distances[index] <= 6).sum() > 1


def test_download_after_typing_a_threshold_applies_it(open_page, report_path, rules):
    page = open_page(report_path)
    page.click("#min_confidence")
    page.keyboard.type("0.9")
    with page.expect_download(timeout=5000) as download:
        page.click("#download")
    assert len(pd.read_csv(download.value.path())) == len(rules.filter(min_confidence=0.9)) < len(rules)


def test_pages_and_links_scroll_their_target_into_view(open_page, report_path, rules):
    page = open_page(report_path, **PHONE)
    page.tap("#next")
    assert is_in_viewport(page, "#status") and is_in_viewport(page, "#rules tbody tr:first-child")
    page.tap("nav >> text=Frequent items")
    assert is_in_viewport(page, "#frequent h2") and page.url.endswith("#page=2")
    for index in (500, 77):  # the second link changes only the fragment
        page.goto(f"{report_path.as_uri()}#rule={index}")
        page.wait_for_selector("#rules .chosen :focus")
        [rule] = rules[index]
        assert page.locator("#rules .chosen .item").all_text_contents() == [*rule.antecedent, *rule.consequent]
        assert is_in_viewport(page, "#rules .chosen")
    page = open_page(report_path, "#thresholds")
    assert is_in_viewport(page, "#thresholds h2") and read_match_count(page) == len(rules)


def test_extra_measures_keep_names_readable_and_sort_best_first(open_page, tmp_path, transactions):
    rm.report.write(transactions, tmp_path / "r.html", min_support=0.01, measures=["phi", "yule_q", "fisher"])
    page = open_page(tmp_path / "r.html", "#item=hamburger+meat")
    for media, width in (("screen", 1024), ("screen", 768), ("print", 688)):
        page.set_viewport_size({"width": width, "height": 1000})
        page.emulate_media(media=media)
        assert page.locator("#rules .item:text-is('hamburger meat') >> nth=0").bounding_box()["height"] < 30
        assert page.evaluate(FIND_OVERFLOWING_ELEMENTS, False) == []
    page.emulate_media(media="screen")
    page.click("[data-sort=fisher]")
    expected = rm.mine_rules(transactions, 0.01).involving("hamburger meat")["fisher"].min()
    assert float(page.inner_text("#rules td:last-child >> nth=0")) == pytest.approx(expected, rel=1e-3)


def test_explorer_has_no_accessibility_violations(open_page, report_path):
    page = open_page(report_path, "#item=milk&rule=3&min_lift=1")
    page.fill("#search", "ham")
    assert find_accessibility_violations(page) == []


def test_typed_thresholds_are_validated_and_applied(open_page, report_path, rules):
    page = open_page(report_path)
    submit_input(page, "#min_support", "0.003")
    assert read_filters(page) == ["support ≥ 0.003"] and read_match_count(page) == len(rules.filter(0.003))
    submit_input(page, "#min_confidence", "50")
    assert "from 0 to 1" in page.inner_text("#refusal") and page.input_value("#min_confidence") == ""
    submit_input(page, "#min_support", "0.001")
    assert "no rules below a support of 0.002" in page.inner_text("#refusal") and read_match_count(page) == len(rules)


def test_csv_download_matches_the_sorted_rules(open_page, report_path, rules):
    page = open_page(report_path, "#min_confidence=0.9&sort=conviction")
    assert page.inner_text("#rules td:last-child >> nth=0") == "∞"
    with page.expect_download() as download:
        page.click("#download")
    table = pd.read_csv(download.value.path())
    for side in ("antecedent", "consequent"):
        table[side] = [tuple(json.loads(cell)) for cell in table[side]]
    expected = rules.filter(min_confidence=0.9).sort("conviction").to_pandas("conviction")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_mobile_layout_shows_each_full_label_in_one_element(open_page, report_path):
    page = open_page(report_path, "#item=tea,+%22green%22&item=" + LONG_LABEL.replace(" ", "+"), **PHONE)
    assert page.evaluate("innerWidth") == 390 and page.evaluate(FIND_OVERFLOWING_ELEMENTS, True) == []
    for part in ("#rules tbody tr:first-child", "#graph"):
        assert {LONG_LABEL, 'tea, "green"'} <= set(page.locator(f"{part} .item").all_inner_texts())
    assert page.evaluate(FIND_LOW_CONTRAST_TEXTS) == []


def test_print_layout_fits_a4(open_page, report_path, tmp_path):
    require_program(shutil.which("pdftotext"), "Poppler's pdftotext")
    page = open_page(report_path, "#item=milk", viewport={"width": 688, "height": 1000})  # the width within the margins
    page.emulate_media(media="print")
    assert page.evaluate(FIND_OVERFLOWING_ELEMENTS, False) == []
    page.pdf(path=tmp_path / "r.pdf", format="A4")
    text = normalize_whitespace(
        subprocess.run(["pdftotext", tmp_path / "r.pdf", "-"], capture_output=True, text=True).stdout
    )
    assert all(part in text for part in ("With: milk", page.inner_text("#status"), "conviction", "made with rulemine"))
    assert "Download" not in text


def test_empty_result_omits_the_explorer(open_page, tmp_path, transactions):
    rm.report.write(transactions, tmp_path / "r.html", min_support=0.9)
    page = open_page(tmp_path / "r.html")
    assert "No rule within these limits has a support of at least 0.9" in page.inner_text("#mined")
    assert "Try a lower" in page.inner_text("#no-rules") and not page.locator("#controls").count()
