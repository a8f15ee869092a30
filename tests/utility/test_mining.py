"""Itemsets of high utility, and the column `utility`, compared with a brute-force oracle."""

import pickle
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemine as rm
from rulemine._engine import counting, subtree_splitting
from tests.helpers import ROOT, run_command

RETAIL = ROOT / "rulemine" / "datasets" / "retail.csv.gz"


def make_invoice_strategy(cents):
    return st.lists(st.dictionaries(st.sampled_from("abcdefg"), cents, min_size=1), min_size=1, max_size=9)


orders = (
    make_invoice_strategy(st.integers(0, 3))
    | make_invoice_strategy(st.integers(1, 5000))
    | make_invoice_strategy(st.integers(-30, 50))
)


def to_line_items(data):
    rows = [(key, item, cents / 100) for key, basket in enumerate(data) for item, cents in basket.items()]
    return pd.DataFrame(rows, columns=["order", "item", "price"])


def to_priced_transactions(data, weights=None):
    return rm.Transactions.from_long(to_line_items(data), "order", "item", weights, price="price")


def enumerate_utilities(data, weights=None):
    """Return {itemset: (count, utility in cents)} for all itemsets that occur in `data`."""
    counts = Counter()
    cents = Counter()
    for basket, weight in zip(data, weights or [1] * len(data), strict=True):
        for size in range(1, len(basket) + 1):
            for itemset in combinations(sorted(basket), size):
                counts[itemset] += weight
                cents[itemset] += weight * sum(basket[item] for item in itemset)
    return {itemset: (count, cents[itemset]) for itemset, count in counts.items() if count}


def get_counts_and_utilities(results):
    table = {row.itemset: (row.count, row.utility) for row in results}
    assert len(table) == len(results)
    return table


@settings(max_examples=400)
@given(orders, st.none() | st.integers(1, 12), st.data())
def test_search_equals_brute_force(data, k, draws):
    weights = draws.draw(st.none() | st.lists(st.integers(0, 3), min_size=len(data), max_size=len(data)).filter(any))
    all_itemsets = enumerate_utilities(data, weights)
    attained_utilities = st.sampled_from([cents for _, cents in all_itemsets.values()])
    min_cents = draws.draw(attained_utilities if k is None else st.none() | attained_utilities)
    min_count, min_len = draws.draw(st.tuples(st.integers(1, 3), st.integers(1, 2)))
    max_len = draws.draw(st.none() | st.integers(2, 5))
    expected = {
        itemset: (count, cents / 100)
        for itemset, (count, cents) in all_itemsets.items()
        if count >= min_count
        and min_len <= len(itemset) <= (max_len or 9)
        and (min_cents is None or cents >= min_cents)
    }
    bounds = {"min_count": min_count, "min_len": min_len, "max_len": max_len}
    results = get_counts_and_utilities(
        rm.mine_high_utility(to_priced_transactions(data, weights), min_cents and min_cents / 100, k, **bounds)
    )
    if k is None:
        assert results == expected
    else:
        ranks = sorted((-utility, len(itemset)) for itemset, (_, utility) in expected.items())
        assert results.items() <= expected.items()
        assert [(-utility, len(itemset)) for itemset, (_, utility) in results.items()] == ranks[:k]


@given(orders)
def test_any_itemsets_and_rules_have_a_utility(data):
    expected = {itemset: (count, cents / 100) for itemset, (count, cents) in enumerate_utilities(data).items()}
    assert get_counts_and_utilities(rm.mine_itemsets(to_priced_transactions(data), min_count=1)) == expected
    rules = rm.mine_itemsets(to_priced_transactions(data), min_count=1, kind="closed").rules(max_consequent=None)
    assert rules["utility"].tolist() == [
        expected[tuple(sorted(rule.antecedent + rule.consequent))][1] for rule in rules
    ]


def test_utilities_are_summed_across_tasks(monkeypatch):
    rng = np.random.default_rng(0)
    data = [{item: int(rng.integers(999)) for item in "abcde" if rng.random() < 0.6} | {"f": 1} for _ in range(300)]
    monkeypatch.setattr(counting, "_WORDS_PER_BATCH", 12)
    monkeypatch.setattr(counting, "_ROWS_PER_TASK", 500)
    expected = {itemset: (count, cents / 100) for itemset, (count, cents) in enumerate_utilities(data).items()}
    assert get_counts_and_utilities(rm.mine_itemsets(to_priced_transactions(data), min_count=1)) == expected


def test_prices_without_a_short_decimal_form_keep_their_precision():
    transactions = to_priced_transactions([{"a": 100 / 3, "b": 100 / 7}, {"a": 1e-4 * np.pi}], weights=[1 / 3, 2 / 3])
    results = rm.mine_high_utility(transactions, top_k=9)
    assert results["utility"] == pytest.approx([10 / 63, 1 / 9 + 2e-6 * np.pi / 3, 1 / 21], rel=1e-13)
    assert len(rm.mine_high_utility(transactions, results["utility"][1])) == 2


@pytest.mark.parametrize("max_len", [None, 3, 12])
@pytest.mark.parametrize("prices", ["equal", "skewed", "some free"])
def test_top_k_with_one_very_long_invoice(prices, max_len):
    rng = np.random.default_rng(0)
    cents = np.full(1100, 500) if prices == "equal" else 100 + (100 * rng.lognormal(2, 1.5, 1100)).astype(int)
    cents[::20] *= prices != "some free"
    small_invoices = [{int(item): 1} for item in rng.permutation(1100).repeat(rng.integers(0, 3, 1100))]
    results = rm.mine_high_utility(
        to_priced_transactions([dict(enumerate(cents.tolist())), *small_invoices]), top_k=20, max_len=max_len
    )
    best = np.sort(cents)[::-1][:max_len]
    assert (
        len(results) == 20
        and results["utility"][0] == best.sum() / 100
        and results["length"][0] == np.count_nonzero(best)
    )


def test_threshold_below_one_very_long_invoice_raises():
    with pytest.raises(rm.TooManyResultsError, match="min_utility"):
        rm.mine_high_utility(to_priced_transactions([dict.fromkeys(range(1100), 100)]), 500)


@pytest.mark.parametrize("options", [{"min_utility": 3}, {"top_k": 700}, {"top_k": 90, "max_len": 2}])
def test_result_is_independent_of_threads_and_pauses(options, monkeypatch):
    rng = np.random.default_rng(0)
    transactions = to_priced_transactions([dict.fromkeys(rng.integers(0, 60, 8).tolist(), 50) for _ in range(600)])
    expected = list(rm.mine_high_utility(transactions, threads=1, **options))
    monkeypatch.setattr(subtree_splitting, "WORK_PER_CALL", 500)
    assert len(expected) >= 90 and list(rm.mine_high_utility(transactions, threads=3, **options)) == expected


SHOP = [{"brie": 400, "feta": 250, "tea": 110}, {"brie": 800, "tea": 220}, {"tea": 110}]


def test_utilities_are_preserved_by_selection_aggregation_and_saving(tmp_path):
    transactions = to_priced_transactions(SHOP)
    assert get_counts_and_utilities(rm.mine_high_utility(transactions[[1, 2]], top_k=1)) == {("brie", "tea"): (1, 10.2)}
    assert get_counts_and_utilities(rm.mine_high_utility(transactions.only("tea"), top_k=5)) == {("tea",): (3, 4.4)}
    cheese = transactions.aggregate({"brie": "cheese", "feta": "cheese"})
    cheese.save(tmp_path / "tx.parquet")
    assert get_counts_and_utilities(rm.mine_itemsets(rm.load(tmp_path / "tx.parquet"), min_count=2, min_len=2)) == {
        ("cheese", "tea"): (2, 17.8)
    }
    for results in (
        rm.mine_rules(transactions, min_count=1).sort("utility"),
        rm.mine_itemsets(transactions, min_count=1),
    ):
        results.save(tmp_path / "results.parquet")
        for restored in (rm.load(tmp_path / "results.parquet"), pickle.loads(pickle.dumps(results))):
            assert (
                list(restored) == list(restored[:2] | restored[2:]) == list(restored[:2] | results[2:]) == list(results)
            )
    assert rm.load(tmp_path / "results.parquet").rules().top(1, "utility")["utility"].tolist() == [15.3]


def test_rescoring_takes_the_values_of_the_new_data():
    results = rm.mine_high_utility(to_priced_transactions(SHOP), top_k=2)
    assert results.rescore(to_priced_transactions([{"brie": 1}]))["utility"].tolist() == [0, 0.01]
    assert list(results.rescore([["brie"]]).to_pandas()) == ["itemset", "count", "support"]


def test_quantities_alone_count_units():
    transactions = rm.Transactions.from_long(
        {"order": [1, 1], "item": ["a", "b"], "n": [3, 4]}, "order", "item", quantity="n"
    )
    assert get_counts_and_utilities(rm.mine_high_utility(transactions, 5)) == {("a", "b"): (1, 7)}
    assert "utility" not in rm.mine_rules(transactions, 1).to_pandas() and rm.mine_rules(transactions, 1)[
        "utility"
    ].tolist() == [7, 7]


def test_without_values_the_error_names_the_option():
    for call in (lambda: rm.mine_high_utility([["a"]], 1), lambda: rm.mine_itemsets([["a"]], 1).sort("utility")):
        with pytest.raises(rm.InputError, match="price="):
            call()


def test_a_scan_gives_the_same_utilities(tmp_path):
    lines = rm.datasets.retail()
    options = {"basket": "InvoiceNo", "item": "StockCode", "quantity": "Quantity", "price": "UnitPrice"}
    for partition in range(3):
        lines[partition::3].to_csv(tmp_path / f"{partition}.csv", index=False)
    expected = list(rm.mine_rules(rm.Transactions.from_long(lines, **options), 0.05))
    assert expected and list(rm.mine_rules(rm.scan_transactions(tmp_path, **options), 0.05)) == expected


def test_utility_command():
    lines = rm.datasets.retail().assign(value=lambda frame: frame["Quantity"] * frame["UnitPrice"])
    net = lines.groupby(["InvoiceNo", "StockCode"])[["Quantity", "value"]].sum().query("Quantity > 0")
    best = net["value"].groupby("StockCode").sum().nlargest(20)
    options = ["--basket", "InvoiceNo", "--item", "StockCode", "--quantity", "Quantity", "--price", "UnitPrice"]
    rows = run_command("utility", RETAIL, *options, "--max-len", 1, "--join", "+").stdout.splitlines()[1:]
    assert [row.split(",")[0].strip('"') for row in rows] == best.index.tolist()
    assert [float(row.split(",")[-1]) for row in rows] == best.round(2).tolist()


@pytest.mark.parametrize(("last_price", "expected_decimals"), [(4.0, 1), (0.125, 3), (np.pi / 1000, None)])
def test_the_unit_of_utilities_suits_the_values_of_every_task(last_price, expected_decimals, monkeypatch):
    monkeypatch.setattr(counting, "_VALUES_PER_TASK", 2)
    prices = [1.0, 2.0, -0.5, 3.0, last_price]
    orders = rm.Transactions.from_long(
        {"order": range(5), "item": [0] * 5, "price": prices}, "order", "item", price="price"
    )
    utilities = counting.ItemUtilities.from_database(orders._database)
    assert utilities.decimals == expected_decimals
    assert utilities.to_amounts(utilities.fixed_point_values).tolist() == pytest.approx(prices, rel=1e-15)
    assert utilities.to_amounts(utilities.scale.total) == pytest.approx(6 + last_price, rel=1e-15)
