"""`mine_itemsets` agrees with brute force, with Eclat and with mlxtend."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlxtend.frequent_patterns import fpgrowth, fpmax

import rulemine as rm
from rulemine._engine import itemset_search
from tests.helpers import get_counts_by_text, get_itemset_counts, parse_baskets, small_baskets
from tests.oracles import itemsets as oracle

pytestmark = pytest.mark.quick
KINDS = ["frequent", "closed", "maximal", "generators"]
lengths = st.none() | st.integers(1, 5)


@pytest.mark.parametrize("kind", KINDS)
@given(rows=small_baskets, min_count=st.integers(1, 5), min_len=st.integers(1, 3), length_range=lengths, data=st.data())
def test_matches_brute_force(root_layout, kind, rows, min_count, min_len, length_range, data):
    weights = data.draw(st.none() | st.lists(st.integers(0, 9), min_size=len(rows), max_size=len(rows)).filter(any))
    max_len = length_range and min_len + length_range - 1
    transactions = rm.Transactions.from_baskets(rows, weights)
    itemsets = rm.mine_itemsets(transactions, min_count=min_count, kind=kind, min_len=min_len, max_len=max_len)
    assert get_itemset_counts(itemsets) == oracle.mine_itemsets(rows, min_count, weights, kind, min_len, max_len)


@pytest.mark.parametrize("kind", KINDS)
@given(rows=small_baskets, max_len=st.integers(1, 8))
def test_support_zero_means_every_combination(kind, rows, max_len):
    itemsets = rm.mine_itemsets(rows, min_support=0, max_len=max_len, kind=kind)
    assert get_itemset_counts(itemsets) == oracle.mine_itemsets(rows, 0, kind=kind, max_len=max_len)


def generate_matrix(shape, seed=0):
    """Return a matrix and a minimum support. Each `shape` exercises a different code path of the kernels."""
    rng = np.random.default_rng(seed)
    if shape == "dense":
        return rng.random((3000, 13)) < rng.uniform(0.3, 0.95, 13), 0.03
    if shape == "compacting":
        return rng.random((9000, 40)) < 0.17, 0.003
    if shape == "duplicate rows":
        return (rng.random((150, 70)) < 0.12)[rng.integers(0, 150, 5000)], 0.012
    matrix = rng.random((4000, 400)) < 0.004
    matrix[:, :3] = rng.random((4000, 3)) < 0.6
    for pattern in rng.integers(0, 400, (25, 6)):
        matrix[np.ix_(rng.random(4000) < 0.006, pattern)] = True
    return matrix, 0.002


@cache
def build_eclat_case(shape, max_weight):
    """Return a matrix, its weights, a minimum count and the expected itemsets of each kind. Both layouts share them."""
    matrix, support = generate_matrix(shape)
    weights = np.random.default_rng(1).integers(1, max_weight + 1, len(matrix))
    min_count = int(support * weights.sum())
    frequent = oracle.run_eclat(matrix, min_count, weights)
    return matrix, weights, min_count, {kind: oracle.select_condensed(frequent, kind, weights.sum()) for kind in KINDS}


@pytest.mark.parametrize("shape", ["dense", "compacting", "duplicate rows", "sparse"])
@pytest.mark.parametrize("max_weight", [1, 5, 2**40])
def test_every_kind_matches_eclat_on_any_thread_count(root_layout, shape, max_weight, monkeypatch):
    matrix, weights, min_count, expected = build_eclat_case(shape, max_weight)
    transactions = rm.Transactions.from_matrix(matrix, weights=weights if max_weight > 1 else None)
    for kind in KINDS:
        itemsets = rm.mine_itemsets(transactions, min_count=min_count, kind=kind, threads=1)
        assert get_itemset_counts(itemsets) == expected[kind]
        with monkeypatch.context() as patch:
            patch.setattr(itemset_search, "WORK_PER_CALL", 2000)
            assert (
                rm.mine_itemsets(transactions, min_count=min_count, kind=kind, threads=3).to_arrow()
                == itemsets.to_arrow()
            )


def test_nested_horizontal_projections_are_counted_exactly():
    rng = np.random.default_rng(2)
    matrix = rng.random((30_000, 700)) < 0.003
    matrix[:, :2] = rng.random((30_000, 2)) < 0.8
    # The consequent is searched first, so its projected database has most rows and all the rare items.
    rules = rm.mine_rules(matrix, min_count=3, consequents=[0], max_len=3)
    projected_rows = matrix[matrix[:, 0], 1:].astype(np.float32)
    pairs = np.triu(projected_rows.T @ projected_rows)
    expected = {tuple(sorted({a + 1, b + 1})): pairs[a, b] for a, b in np.argwhere(pairs >= 3).tolist()}
    assert {rule.antecedent: rule.count for rule in rules} == expected


@pytest.mark.parametrize("n_rows", [1, 63, 64, 65, 511, 512, 513])
def test_row_counts_at_word_boundaries_match_eclat(n_rows):
    matrix = np.random.default_rng(n_rows).random((n_rows, 66)) < 0.5
    matrix[-1, 62:] = True
    assert get_itemset_counts(rm.mine_itemsets(matrix, min_count=1, max_len=2)) == oracle.run_eclat(
        matrix, 1, max_len=2
    )


def test_item_ids_may_exceed_16_bits():
    rows = [[item, item + 1, 70_000] for item in range(40_000)]
    expected = {frozenset([item, 70_000]): 2 for item in range(1, 40_000)}
    assert get_itemset_counts(rm.mine_itemsets(rows, min_count=2, min_len=2)) == expected


def test_long_itemsets_are_sorted():
    rows = [list(range(18)), [17, 3], [17]]
    itemsets = rm.mine_itemsets(rows, min_count=1, min_len=17)
    assert sorted(itemsets["itemset"]) == sorted(
        tuple(sorted(subset)) for subset in oracle.iterate_subsets(range(18), 17)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_integer_weights_equal_repeated_rows(kind):
    matrix, support = generate_matrix("duplicate rows")
    weights = np.random.default_rng(3).integers(0, 6, len(matrix))
    weighted = rm.mine_itemsets(rm.Transactions.from_matrix(matrix, weights=weights), support, kind=kind)
    assert weighted.to_arrow() == rm.mine_itemsets(matrix.repeat(weights, axis=0), support, kind=kind).to_arrow()


@pytest.mark.parametrize("factor", [1, 1e-300, 1e300])
def test_float_weights_match_eclat_at_any_scale(root_layout, factor):
    matrix, support = generate_matrix("dense")
    weights = np.random.default_rng(4).lognormal(0, 2, len(matrix)) * factor
    itemsets = get_itemset_counts(rm.mine_itemsets(rm.Transactions.from_matrix(matrix, weights=weights), 4 * support))
    assert itemsets == pytest.approx(oracle.run_eclat(matrix, 4 * support * weights.sum(), weights), rel=1e-12, abs=0)


def test_decimal_weights_reach_an_equal_threshold():
    transactions = rm.Transactions.from_baskets(parse_baskets("a a b"), weights=[0.7, 0.1, 0.2])
    assert (
        get_counts_by_text(rm.mine_itemsets(transactions, 0.8))
        == get_counts_by_text(rm.mine_itemsets(transactions, min_count=0.8))
        == {"a": 0.8}
    )


def test_max_support_is_inclusive():
    itemsets = rm.mine_itemsets(parse_baskets("ab " * 7 + "c " * 93), 0.01, max_support=0.07)
    assert get_counts_by_text(itemsets) == {"a": 7, "b": 7, "ab": 7}


@pytest.mark.parametrize("kind", ["frequent", "closed", "generators"])
@given(rows=small_baskets, k=st.integers(1, 40), min_len=st.integers(1, 3))
def test_top_k_matches_brute_force(kind, rows, k, min_len):
    all_itemsets = oracle.mine_itemsets(rows, 1, kind=kind, min_len=min_len)
    itemsets = rm.mine_itemsets(rows, top_k=k, kind=kind, min_len=min_len)
    assert itemsets["count"].tolist() == sorted(all_itemsets.values(), reverse=True)[:k]
    assert get_itemset_counts(itemsets).items() <= all_itemsets.items()


def test_top_k_prefers_short_itemsets_among_a_trillion_ties():
    itemsets = rm.mine_itemsets([range(40)], top_k=50)
    assert itemsets["length"].tolist() == [1] * 40 + [2] * 10


def test_agrees_with_mlxtend():
    frame = pd.DataFrame(generate_matrix("dense")[0][:500])
    for kind, mlxtend_miner in (("frequent", fpgrowth), ("maximal", fpmax)):
        expected = mlxtend_miner(frame, min_support=49.5 / 500)
        counts = dict(zip(expected["itemsets"], (expected["support"] * 500).round(), strict=True))
        assert len(counts) > 50
        assert get_itemset_counts(rm.mine_itemsets(frame, min_count=50, kind=kind)) == counts
