"""Splitting subtrees, and tables of bit patterns, change neither the itemsets nor their order."""

import numpy as np
import pytest

import rulemine as rm
from rulemine._engine import itemset_search, itemset_worker, scheduler
from tests.helpers import get_itemset_counts
from tests.oracles import itemsets as oracle


def generate_dense_rows(row_count, item_count):
    """Return correlated rows, with a constant item, an item that another implies, and two rare items."""
    rng = np.random.default_rng(0)
    matrix = rng.random((row_count, item_count)) < rng.uniform(0.4, 1, (row_count, 1))
    matrix[:, 0] = True
    matrix[:, 1] |= matrix[:, 2]
    matrix[:, -2:] &= rng.random((row_count, 2)) < 0.5
    return matrix


@pytest.mark.parametrize(("max_weight", "max_len"), [(1, None), (1, 6), (2**40, None)])
def test_dense_subtrees_match_eclat(root_layout, max_weight, max_len):
    matrix = generate_dense_rows(3000, 13)
    weights = np.random.default_rng(1).integers(1, max_weight + 1, len(matrix))
    min_count = int(0.08 * weights.sum())
    transactions = rm.Transactions.from_matrix(matrix, weights=weights if max_weight > 1 else None)
    itemsets = rm.mine_itemsets(transactions, min_count=min_count, max_len=max_len)
    assert get_itemset_counts(itemsets) == oracle.run_eclat(matrix, min_count, weights, max_len=max_len or 13)


@pytest.mark.parametrize(
    "mine",
    [
        lambda data, **options: rm.mine_itemsets(data, 0.075, **options),
        lambda data, **options: rm.mine_itemsets(data, 0.1, min_len=9, **options),
        lambda data, **options: rm.mine_itemsets(data, 0.2, kind="closed", **options),
        lambda data, **options: rm.mine_itemsets(data, 0.2, kind="maximal", **options),
        lambda data, **options: rm.mine_itemsets(data, 0.2, kind="generators", **options),
        lambda data, **options: rm.mine_rules(data, 0.2, 0.5, consequents=[3, 4], antecedents=range(5, 20), **options),
    ],
)
def test_split_subtrees_give_the_output_of_one_thread(root_layout, mine, monkeypatch):
    matrix = generate_dense_rows(600, 20)
    expected = mine(matrix, threads=1).to_arrow()
    depths = set()
    start_task = itemset_worker.ItemsetWorker.start_task

    def record_task(worker, task):
        depths.add(len(task.path))
        start_task(worker, task)

    monkeypatch.setattr(itemset_worker.ItemsetWorker, "start_task", record_task)
    monkeypatch.setattr(itemset_worker, "_MIN_WORK_PER_DESCENT", 0)
    monkeypatch.setattr(itemset_search, "_MAX_TRIAL_OCCURRENCES", 0)
    monkeypatch.setattr(scheduler, "_SPLITTING_WORK", 10_000)
    assert mine(matrix, threads=3).to_arrow() == expected
    assert max(depths) > 0
