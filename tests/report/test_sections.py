"""Browser tests of the sections on a target, changes, sequences and bundles."""

import html
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from tests.browsing import find_accessibility_violations
from tests.datasets import make_customers
from tests.helpers import run_command
from tests.report.pages import find_layout_problems, read_table_rows

INVOICES = ["--basket", "InvoiceNo", "--item", "Description", "--quantity", "Quantity", "--price", "UnitPrice"]
ALL_SECTIONS = [
    "--split",
    "InvoiceDate>=2011-07",
    "--sequence",
    "CustomerID",
    "--time",
    "InvoiceDate",
    "--max-gap",
    "30D",
]


@pytest.fixture(scope="module")
def lines():
    return rm.datasets.retail().dropna(subset="CustomerID")


@pytest.fixture(scope="module")
def write_invoice_report(lines, tmp_path_factory):
    directory = tmp_path_factory.mktemp("invoices")
    lines.to_csv(directory / "lines.csv", index=False)

    def write_report(*options):
        run_command("report", directory / "lines.csv", *INVOICES, *options, "-o", directory / "r.html")
        return directory / "r.html"

    return write_report


def list_section_ids(page):
    return page.eval_on_selector_all("section", "all => all.map((section) => section.id)")


def read_sentences(page, selector):
    return page.locator(f"{selector} .sentence").all_inner_texts()


def read_item_lists(page, selector):
    script = "all => all.map((entry) => [...entry.querySelectorAll('.item')].map((item) => item.textContent))"
    return page.eval_on_selector_all(selector, script)


def test_bundles_lead_with_their_evidence(open_page, lines, write_invoice_report):
    page = open_page(write_invoice_report("--cluster-by", "CustomerID"))
    assert list_section_ids(page)[:2] == ["bundles", "short-list"]
    assert page.locator("#bundles tbody tr >> nth=2").bounding_box()["y"] < page.viewport_size["height"]
    assert "dependence within each CustomerID" in page.inner_text("#bundles")
    lines = lines[lines["Quantity"] > 0].assign(revenue=lines["Quantity"] * lines["UnitPrice"])
    revenues = lines.pivot_table("revenue", "InvoiceNo", lines["Description"].str.strip(), "sum")
    is_bought = revenues.notna()
    bundles = read_item_lists(page, "#bundles tbody tr")
    all_items = [item for items in bundles for item in items]
    assert len(bundles) == 10 and "POSTAGE" not in all_items and len(set(all_items)) == len(all_items)
    for items, cells in zip(bundles, read_table_rows(page, "#bundles"), strict=True):
        cover = is_bought[items].all(axis=1)
        parts = revenues.loc[cover, items].sum()
        confidences = pd.Series(
            {item: cover.sum() / is_bought[items].drop(columns=item).all(axis=1).sum() for item in items}
        )
        customer_count = lines.loc[lines["InvoiceNo"].isin(cover.index[cover]), "CustomerID"].nunique()
        assert re.findall(r"(\d+)%", cells[0]) == [f"{100 * part:.0f}" for part in parts / parts.sum()]
        assert cells[1:5] == [f"{parts.sum():,.0f}", str(cover.sum()), str(customer_count), f"{confidences.min():.0%}"]
        assert float(cells[5]) == pytest.approx((confidences / is_bought[items].mean()).min(), rel=0.005)
        assert 1 < float(cells[6]) <= float(cells[5])
    assert re.search(
        r"clusters by CustomerID\. Lift [\d.]+, adjusted [\d.]+", page.inner_text("#short-list li >> nth=0")
    )


def test_changes_lead_in_sentences_with_items_apart(open_page, tmp_path):
    rng = np.random.default_rng(0)
    matrix = pd.DataFrame(rng.random((4000, 6)) < 0.2, columns=["tea", "jam", "old", "new", "ice", "salt"])
    is_late = np.arange(4000) >= 2000
    matrix["jam"] |= matrix["tea"] & is_late
    matrix = matrix.assign(old=matrix["old"] & ~is_late, new=matrix["new"] & is_late, late=is_late)
    matrix.astype(int).to_csv(tmp_path / "matrix.csv", index=False)
    run_command("report", tmp_path / "matrix.csv", "--split", "late", "-o", tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    [sentence] = read_sentences(page, "#changes")
    assert list_section_ids(page)[0] == "changes" and sentence.startswith("Stronger: if tea, then jam: 100%")
    lists = [read_item_lists(page, f"#{name} li") for name in ("new-items", "vanished-items", "item-shifts")]
    assert lists == [[["new"]], [["old"]], [["jam"]]]

    run_command("report", tmp_path / "matrix.csv", "--split", "late", "--target", "tea", "-o", tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    assert read_item_lists(page, "#changes li") == [["jam", "tea"]]


def test_page_with_all_sections_is_accessible_and_linked(open_page, lines, write_invoice_report):
    path = write_invoice_report(*ALL_SECTIONS, "--max-len", 3)
    page = open_page(path)
    assert list_section_ids(page)[:5] == ["changes", "bundles", "next-steps", "short-list", "explorer"]
    assert page.eval_on_selector_all("nav a", "all => all.map((link) => link.hash.slice(1))") == list_section_ids(page)
    customers = rm.Sequences.from_long(lines, "CustomerID", "InvoiceDate", "Description", quantity="Quantity")
    sentences = rm.mine_sequences(customers, min_count=2, max_len=2, max_gap="30D").rules().sentences()
    assert set() < set(read_sentences(page, "#next-steps")) <= set(sentences)
    assert "within 30 days" in page.inner_text("#next-steps")
    assert find_layout_problems(open_page, path) == [] == find_accessibility_violations(page)


def test_every_section_obeys_the_constraints(open_page, write_invoice_report):
    item = "SET/6 RED SPOTTY PAPER CUPS"
    page = open_page(write_invoice_report(*ALL_SECTIONS, "--antecedents", item))
    for selector in ("#short-list li", "#next-steps li", "#rules tbody tr"):
        assert {(items[0], len(items)) for items in read_item_lists(page, selector)} == {(item, 2)}
    assert [item in items for items in read_item_lists(page, "#bundles tbody tr")] == [True]
    assert all(items[0] == item for items in read_item_lists(page, "#changes li"))

    page = open_page(write_invoice_report(*ALL_SECTIONS, "--min-support", 0.5))
    assert page.locator(":is(#short-list, #bundles, #changes, #next-steps) .item").count() == 0
    assert "a support of at least 0.5" in page.inner_text("#limits")


@pytest.mark.parametrize("options", [{"min_confidence": 0.9}, {"min_count": 400}, {"min_len": 3}, {"max_support": 0.1}])
def test_best_rules_are_among_the_rules_of_the_explorer(tmp_path, options):
    table = rm.Transactions.from_table(make_customers())
    rm.report.write(table, tmp_path / "r.html", **options)
    sentences = re.findall(r'<span class="sentence">(.*?)</span></span>', (tmp_path / "r.html").read_text(), re.DOTALL)
    sentences = {html.unescape(re.sub("<.*?>", "", sentence)) for sentence in sentences}
    assert set() < sentences <= set(rm.mine_rules(table, **{"min_count": 1} | options).sentences())


@pytest.mark.parametrize("target", ["spend", "spend>100"])
def test_numeric_target_gives_subgroups_and_a_cut_gives_rules(open_page, tmp_path, target):
    people = make_customers()[["tenure", "plan"]]
    is_loyal = people["tenure"] > 40
    people["spend"] = np.random.default_rng(1).normal(np.where(is_loyal, 120, 80), 5).round(2)
    people.to_csv(tmp_path / "people.csv", index=False)
    run_command("report", tmp_path / "people.csv", "--target", target, "-o", tmp_path / "command.html")
    rm.report.write(people.astype({"spend": str}), tmp_path / "api.html", target=target)
    for name in ("command.html", "api.html"):
        page = open_page(tmp_path / name)
        sentence = read_sentences(page, "#short-list")[0]
        cut = int(re.match(r"If tenure>(\d+), then spend", sentence)[1])
        spend = people.loc[people["tenure"] > cut, "spend"]
        expected = (
            f"averages {spend.mean():.0f} in {len(spend):,} rows"
            if target == "spend"
            else f"{(spend > 100).sum():,} of {len(spend):,}"
        )
        assert expected in sentence and abs(cut - 40) < 4
        assert all(items[-1].startswith(target) for items in read_item_lists(page, "#rules tbody tr"))


def test_labels_are_intact_and_isolated(open_page, tmp_path):
    labels = ["חלב", "خبز", "緑茶\u3000大", "!important sauce"]
    baskets = [labels[:2]] * 40 + [labels[2:]] * 60
    rm.report.write(rm.Transactions.from_baskets(baskets).with_negations(labels[0]), tmp_path / "r.html", max_len=2)
    page = open_page(tmp_path / "r.html")
    assert set(page.locator("#short-list .item").all_text_contents()) <= {*labels, f"no {labels[0]}"}
    assert set(page.locator("#frequent bdi").all_text_contents()) == {*labels, f"!{labels[0]}"}
    rm.report.write(baskets, tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    assert set(page.locator("#short-list .item").all_text_contents()) == set(labels)
    for entry in page.locator("#short-list li").all():
        boxes = [part.bounding_box() for part in entry.locator(".item, .counts").all()]
        assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(boxes))


def test_target_column_restricts_the_consequents(open_page, tmp_path):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"tenure": rng.integers(0, 70, 2000), "plan": rng.choice(["a", "b"], 2000)})
    people["left"] = np.where(rng.random(2000) < 0.1 + 0.7 * (people["tenure"] < 9), "gone", "stays")
    people.to_csv(tmp_path / "people.csv", index=False)
    run_command("report", tmp_path / "people.csv", "--target", "left", "-o", tmp_path / "command.html")
    rm.report.write(people, tmp_path / "api.html", target="left")
    explorer_rules = rm.mine_rules(
        rm.Transactions.from_table(people), min_count=1, consequents=["left=gone", "left=stays"]
    )
    for name in ("command.html", "api.html"):
        page = open_page(tmp_path / name)
        assert page.inner_text("#short-list h2") == "What goes with left"
        assert read_sentences(page, "#short-list") == rm.discover(people, target="left").sentences()
        assert page.inner_text("#status").startswith(f"{len(explorer_rules)} of")
    with pytest.raises(rm.InputError, match="no item or column 'lift'"):
        rm.report.write(people, tmp_path / "api.html", target="lift")


def test_sequence_input_lists_sequential_rules(open_page, tmp_path):
    (tmp_path / "s.spmf").write_text("1 -1 2 -1 -2\n" * 3 + "1 -1 3 -1 -2\n")
    assert "--layout lists" in run_command("report", tmp_path / "s.spmf", "-o", tmp_path / "r.html", status=2).stderr
    run_command("report", tmp_path / "s.spmf", "--layout", "lists", "--min-count", 2, "-o", tmp_path / "r.html")
    lines = read_sentences(open_page(tmp_path / "r.html"), "li")
    assert lines == ["If 1, then later 2: 3 of 4 (75%), against 75% overall."]


@pytest.mark.parametrize(
    "data",
    [
        [["a"], ["b"]],
        [["a", "b"]],
        [[7, "7", (1, 2)], [7, "7"], [(1, 2)]],
        rm.Transactions.from_baskets([["a", "b"], ["a"], ["b", "c"]], weights=[np.pi, 0.1, 1 / 3]),
        rm.mine_rules([["a", "b"], ["a"], ["c"]], 0, max_len=2),
    ],
)
def test_edge_case_data_renders_a_valid_page(open_page, tmp_path, data):
    rm.report.write(data, tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    rule_count = len(data if isinstance(data, rm.Rules) else rm.mine_rules(data, top_k=100))
    assert page.locator("#rules tbody tr").count() == rule_count and "nan" not in page.inner_text("main").lower()


@pytest.mark.parametrize("options", [{"max_gap": 3}, {"changes": [1]}, {"best": [1]}, {"sequences": 3}])
def test_inapplicable_option_raises_input_error(tmp_path, options):
    with pytest.raises(rm.InputError):
        rm.report.write([["a", "b"]], tmp_path / "r.html", **options)
    assert not (tmp_path / "r.html").exists()
