"""With many rows, weights are split into wide digits, and counts that cannot reach the minimum stop early."""

from itertools import combinations

import numpy as np
import pytest

import rulemine as rm
from tests.helpers import get_itemset_counts

WEIGHTS = {
    "uniform": lambda rng, size: rng.random(size),
    "heavy tail": lambda rng, size: rng.lognormal(0, 3, size),
    "repeats": lambda rng, size: rng.geometric(0.3, size) - 1,
    "huge": lambda rng, size: rng.integers(2**39, 2**40, size),
}


def mine_naively(matrix, weights, min_weight, max_length):
    totals = {}
    for length in range(1, max_length + 1):
        for items in combinations(range(matrix.shape[1]), length):
            if all(frozenset(items) - {item} in totals for item in items if length > 1):
                total = weights @ matrix[:, items].all(axis=1)
                totals |= {frozenset(items): total} if total >= min_weight else {}
    return totals


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize(("n_rows", "n_items", "density", "support"), [(1500, 24, 0.5, 0.07), (20_000, 22, 0.35, 0.03)])
def test_counts_are_the_sums_of_weights(kind, n_rows, n_items, density, support):
    rng = np.random.default_rng(0)
    matrix = np.asfortranarray(rng.random((n_rows, n_items)) < density * np.linspace(0.6, 1.3, n_items))
    weights = WEIGHTS[kind](rng, n_rows)
    data = rm.Transactions.from_matrix(matrix, weights=weights)
    expected = mine_naively(matrix, weights, support * weights.sum(), 4)
    itemsets = rm.mine_itemsets(data, support, max_len=4)
    assert max(map(len, expected)) == 4
    assert get_itemset_counts(itemsets) == pytest.approx(expected, rel=1e-12)
    assert itemsets.rescore(data)["count"].tolist() == itemsets["count"].tolist()


def test_sparse_rows_below_a_frequent_item():
    rng = np.random.default_rng(0)
    matrix = rng.random((30_000, 400)) < 0.004
    matrix[:, :6] = rng.random((30_000, 6)) < 0.2
    weights = rng.random(30_000)
    itemsets = rm.mine_itemsets(rm.Transactions.from_matrix(matrix, weights=weights), 0.001, min_len=3)
    expected = {
        items: total
        for items, total in mine_naively(matrix[:, :6], weights, weights.sum() / 1000, 6).items()
        if len(items) > 2
    }
    assert get_itemset_counts(itemsets) == pytest.approx(expected, rel=1e-12)
