"""Counts per stratum, compared with NumPy."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse

import rulemine as rm
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine import grouped_rows
from rulemine._engine.design import Design
from rulemine._utils.parallel import override_options


@pytest.mark.parametrize("max_cached_words", [20, 2**23])
def test_counts_by_size_on_many_tasks_equal_numpy(max_cached_words, monkeypatch):
    monkeypatch.setattr(grouped_rows, "_MAX_CACHED_WORDS", max_cached_words)
    monkeypatch.setattr(grouped_rows, "_MIN_ROWS_PER_TASK", 500)
    monkeypatch.setattr(grouped_rows, "_MIN_OCCURRENCES_PER_TASK", 100)
    monkeypatch.setattr(grouped_rows, "split_rows", lambda *_: [(0, 100), (100, 333), (333, 500)])
    matrix = np.random.default_rng(0).random((500, 9)) < 0.6
    database = rm.Transactions.from_matrix(sparse.csr_array(matrix))._database
    triples = np.array(list(combinations(range(9), 3)))
    with override_options(threads=3):
        counts = grouped_rows.GroupedRows(database, database, Design(by_size=True)).count_itemsets(
            ItemsetArray.from_matrix(triples, np.int16), grouped_rows.STRATA_AND_SIZE
        )
    sizes = matrix.sum(axis=1)
    has_size = (sizes[:, None] == np.unique(sizes)).astype(int)
    np.testing.assert_array_equal(counts.keys, np.unique(sizes))
    np.testing.assert_array_equal(counts.values[:-1], matrix[:, triples].all(axis=2).T @ has_size)
    np.testing.assert_array_equal(counts.values[-1], has_size.sum(axis=0))
