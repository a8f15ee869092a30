"""Searches with few results are fast and correct, however many other frequent itemsets there are."""

from functools import cache
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulemine as rm
from rulemine._engine import backend, root_database
from rulemine.mining import _search
from tests.helpers import get_counts_by_text, get_itemset_counts, get_rule_counts, parse_baskets, small_baskets
from tests.oracles import itemsets as oracle

KINDS = ["frequent", "closed", "maximal", "generators"]


def make_random_matrix(n_rows, n_items, density):
    return np.random.default_rng(0).random((n_rows, n_items)) < density


@pytest.mark.parametrize("kind", KINDS)
@given(rows=small_baskets, min_count=st.integers(1, 3), min_len=st.integers(1, 5), max_count=st.integers(1, 14))
def test_bounds_match_brute_force(root_layout, monkeypatch, kind, rows, min_count, min_len, max_count):
    monkeypatch.setattr(_search, "_TRIAL_MAX_ITEMSETS", 8)  # so that subsets are counted afterwards
    bounds = {"min_count": min_count, "min_len": min_len, "max_support": min(max_count / len(rows), 1)}
    expected = oracle.mine_itemsets(rows, min_count, kind=kind, min_len=min_len)
    assert get_itemset_counts(rm.mine_itemsets(rows, kind=kind, **bounds)) == {
        key: count for key, count in expected.items() if count <= max_count
    }
    if kind == "frequent":
        expected = oracle.mine_rules(rows, min_count, min_len=min_len)
        assert get_rule_counts(rm.mine_rules(rows, **bounds)) == {
            key: count for key, count in expected.items() if count[0] <= max_count
        }


@cache
def build_larger_case(max_weight):
    """Return a matrix, its weights, a minimum count and the expected itemsets of each kind, without `min_len`."""
    matrix = make_random_matrix(2500, 17, np.linspace(0.3, 1, 17))
    weights = np.random.default_rng(1).integers(1, max_weight + 1, len(matrix))
    min_count = weights.sum() // 12
    frequent = oracle.run_eclat(matrix, min_count, weights)
    return matrix, weights, min_count, {kind: oracle.select_condensed(frequent, kind, weights.sum()) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("max_weight", [1, 9])
def test_min_len_on_larger_data(root_layout, kind, max_weight):
    matrix, weights, min_count, itemsets_by_kind = build_larger_case(max_weight)
    unfiltered = itemsets_by_kind[kind]
    for min_len in (5, 8, 9):
        itemsets = rm.mine_itemsets(
            rm.Transactions.from_matrix(matrix, weights=weights), min_count=min_count, kind=kind, min_len=min_len
        )
        assert get_itemset_counts(itemsets) == {
            items: count for items, count in unfiltered.items() if len(items) >= min_len
        }


def test_few_results_among_a_trillion_frequent_sets():
    rows = [range(40)] * 5 + [[*range(39), "rare"]] + [["other"]] * 94
    assert rm.mine_itemsets(rows, min_count=2, min_len=39)["length"].tolist().count(39) == comb(40, 39)
    assert len(rm.mine_rules(rows, min_count=2, min_len=40)) == 40
    assert rm.mine_itemsets(rows, top_k=10, min_len=38)["count"].tolist() == [6] * 10
    top_itemsets = rm.mine_itemsets(rows, top_k=10, max_support=0.01)
    assert (
        all("rare" in items for items in top_itemsets["itemset"]) and top_itemsets["length"].tolist() == [1] + [2] * 9
    )
    assert len(rm.mine_itemsets(rows, min_count=2, max_support=0.04)) == 0


@pytest.mark.parametrize("kind", ["closed", "maximal"])
@given(data=st.data(), n_rows=st.sampled_from([1, 2, 5, 9, 63, 64, 65, 128]), min_count=st.integers(1, 4))
def test_the_search_by_rows_gives_the_same_table(monkeypatch, kind, data, n_rows, min_count):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    matrix = (rng.random((n_rows, 9)) < rng.uniform(0.1, 1.1, 9))[:, rng.integers(0, 9, 11)]
    min_len = data.draw(st.integers(1, 3))
    options = {"min_count": min_count, "kind": kind, "min_len": min_len}
    monkeypatch.setattr(backend, "should_enumerate_rows", lambda data, constraints: data.item_counts.max() >= min_count)
    by_rows = rm.mine_itemsets(matrix, **options)
    expected = oracle.select_condensed(oracle.run_eclat(matrix, min_count), kind, n_rows)
    assert get_itemset_counts(by_rows) == {items: count for items, count in expected.items() if len(items) >= min_len}
    monkeypatch.setattr(backend, "should_enumerate_rows", lambda data, constraints: False)
    assert by_rows.to_arrow() == rm.mine_itemsets(matrix, **options).to_arrow()


@pytest.mark.parametrize("weights", [None, [1, 1, 1, 1, 1, 1]])
def test_six_rows_of_many_items(weights):
    matrix = make_random_matrix(6, 12_000, 0.5)
    rows = rm.Transactions.from_matrix(matrix, weights=weights)
    common_items = {
        row_set: frozenset(np.flatnonzero(matrix[list(row_set)].all(axis=0)))
        for row_set in oracle.iterate_subsets(range(6), 2)
    }
    closed = rm.mine_itemsets(rows, min_count=2, kind="closed")
    assert get_itemset_counts(closed) == {items: len(row_set) for row_set, items in common_items.items()}
    maximal = rm.mine_itemsets(rows, min_count=2, kind="maximal")
    assert get_itemset_counts(maximal) == {items: 2 for row_set, items in common_items.items() if len(row_set) == 2}


@pytest.mark.parametrize(("kind", "support"), [("closed", 0.1), ("closed", 0.3), ("maximal", 0.3), ("generators", 0.1)])
def test_infeasible_search_raises(kind, support):
    with pytest.raises(rm.TooManyResultsError):
        rm.mine_itemsets(make_random_matrix(50, 10_001, 0.5), support, kind=kind)


def test_ties_of_top_k_go_to_the_shorter():
    rows = parse_baskets("ab ab cde cde")
    assert get_counts_by_text(rm.mine_itemsets(rows, min_count=2, kind="maximal", top_k=1)) == {"ab": 2}
    assert rm.mine_itemsets(rows, min_count=2, kind="closed", top_k=1, by="all_confidence")["length"].tolist() == [2]
    assert rm.mine_rules(rows, min_count=2, top_k=8, by="lift")["length"].tolist() == [2] * 8
    assert rm.mine_rules(rows, min_count=2).filter(top_k=8, by="lift")["length"].tolist() == [2] * 8


@pytest.mark.parametrize("long_basket_count", [1, 3])
@pytest.mark.parametrize("weight", [1, 2])
def test_closed_sets_with_very_long_baskets_are_the_intersections_of_baskets(root_layout, long_basket_count, weight):
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(1, 6, 200), *[360] * long_basket_count]
    baskets = [frozenset(rng.choice(400, size, replace=False).tolist()) for size in sizes]
    intersections = set()
    for basket in baskets:
        intersections |= {basket, *(basket & other for other in intersections)}
    expected = {items: weight * sum(items <= basket for basket in baskets) for items in intersections if items}
    transactions = rm.Transactions.from_baskets(baskets, None if weight == 1 else [weight] * len(baskets))
    assert get_itemset_counts(rm.mine_itemsets(transactions, min_count=1, kind="closed")) == expected


@pytest.mark.parametrize("kind", ["closed", "maximal"])
@pytest.mark.parametrize(("max_weight", "min_count"), [(1, 1), (3, 1), (3, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_long_rows_among_short_ones_match_the_row_intersections(monkeypatch, kind, max_weight, min_count, seed):
    monkeypatch.setattr(root_database, "are_bitsets_faster", lambda *sizes: False)
    rng = np.random.default_rng(seed)
    rows = [frozenset(rng.integers(0, 400, size).tolist()) for size in [*[4] * 140, *[500] * (seed + 1)]]
    weights = rng.integers(1, max_weight + 1, len(rows))
    intersections = set()
    for row in rows:
        intersections |= {row, *(row & other for other in intersections)} - {frozenset()}
    counts = {items: sum(w for row, w in zip(rows, weights, strict=True) if items <= row) for items in intersections}
    expected = {items: count for items, count in counts.items() if count >= min_count}
    if kind == "maximal":
        expected = {items: count for items, count in expected.items() if not any(items < other for other in expected)}
    data = rm.Transactions.from_baskets(rows, weights=weights if max_weight > 1 else None)
    assert get_itemset_counts(rm.mine_itemsets(data, min_count=min_count, kind=kind)) == expected
