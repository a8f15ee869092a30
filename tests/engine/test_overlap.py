"""Both backends apply the same greedy overlap filter."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.backend import create_backend
from rulemine.distributed import _backend


def select_naively(row_masks, max_overlap):
    selected = []
    for index, mask in enumerate(row_masks):
        others = row_masks[selected]
        if not ((others & mask).sum(axis=1) / np.maximum((others | mask).sum(axis=1), 1) > max_overlap).any():
            selected.append(index)
    return selected


@pytest.mark.parametrize("density", [0.03, 0.5])
@pytest.mark.parametrize(("max_overlap", "limit"), [(0, 300), (0.3, 300), (0.6, 300), (0.6, 90)])
def test_backends_match_the_naive_filter(monkeypatch, density, max_overlap, limit):
    monkeypatch.setattr(_backend, "_MAX_WINDOW_SIZE", 70)
    rng = np.random.default_rng(0)
    matrix = rng.random((600, 20)) < density
    pairs = np.sort([rng.choice(20, 2, replace=False) for _ in range(300)])
    absent_items = np.where(rng.random(300) < 0.3, rng.integers(0, 20, 300), -1)
    row_masks = (matrix[:, pairs].all(axis=2) & ~(matrix[:, absent_items] & (absent_items >= 0))).T
    expected = select_naively(row_masks, max_overlap)[:limit]
    for data in (rm.Transactions.from_matrix(matrix), rm.scan_transactions(dd.from_pandas(pd.DataFrame(matrix), 2))):
        backend = create_backend(data)
        itemsets = ItemsetArray.from_matrix(pairs, backend.marginals.labels.dtype)
        assert backend.select_distinct(itemsets, max_overlap, absent_items, limit).tolist() == expected
