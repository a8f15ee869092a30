"""Support counting for `null_values=True`.

An itemset's support is then relative to the rows in which all of its items are observed, that is, not missing.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

import rulemine as rm
from rulemine._utils.types import Array, BoolArray, Label

type Itemset = frozenset[Label]


class IncompleteMatrix:
    """A one-hot matrix with one column for each of `items`, in which NaN marks a missing value."""

    def __init__(self, frame: pd.DataFrame, items: Sequence[Label]) -> None:
        self._transactions = rm.Transactions.from_matrix(frame, items, missing="absent")
        self._is_observed = frame.notna().to_numpy(bool)
        self._index_by_item = {item: index for index, item in enumerate(items)}
        # With K items, indicator i means that item i is present, and indicator K + i that it is observed.
        self._indicators = rm.Transactions.from_matrix(np.hstack([self._transactions.to_matrix(), self._is_observed]))

    def count_rows(self, present_sets: Iterable[Itemset] | None, observed_sets: Iterable[Itemset]) -> Array:
        """Count the rows that contain each of `present_sets` and have no NaN in the paired set of `observed_sets`.

        If `present_sets` is None, only `observed_sets` restricts the rows.
        """
        item_count = len(self._index_by_item)
        indicator_sets = [[item_count + self._index_by_item[item] for item in itemset] for itemset in observed_sets]
        for indicators, itemset in zip(indicator_sets, () if present_sets is None else present_sets, strict=False):
            indicators += map(self._index_by_item.__getitem__, itemset)
        itemsets = rm.Itemsets.from_pandas({"itemset": indicator_sets, "support": np.zeros(len(indicator_sets))})
        return itemsets.rescore(self._indicators)["count"]

    def mine_itemsets(self, min_support: float, max_len: int | None, kind: str) -> pd.DataFrame:
        """Return the frequent or maximal itemsets, as `kind` specifies.

        Support over observed rows is not anti-monotone, so the search uses the lowest count that could satisfy
        `min_support`.
        """
        search_max_len = None if kind == "maximal" else max_len
        row_count = len(self._is_observed)
        missing_counts = np.sort(row_count - self._is_observed.sum(axis=0))[::-1][:search_max_len]
        min_observed_rows = max(int(self._is_observed.all(axis=1).sum()), row_count - int(missing_counts.sum()))
        min_count = max(1, int(min_support * min_observed_rows))
        candidates = rm.mine_itemsets(self._transactions, min_count=min_count, max_len=search_max_len)
        table = candidates.to_pandas(sets=frozenset)
        table["support"] = table["count"] / self.count_rows(None, table["itemset"])
        is_selected = table["support"].to_numpy() >= min_support
        if kind == "maximal":
            is_selected &= ~_compute_frequent_superset_mask(table["itemset"].tolist(), is_selected)
            is_selected &= candidates["length"] <= (max_len or np.inf)
        return table[is_selected].reset_index(drop=True)


def _compute_frequent_superset_mask(itemsets: list[Itemset], are_frequent: BoolArray) -> BoolArray:
    """Return a mask of the `itemsets` that have a proper superset for which `are_frequent` is True.

    In `itemsets`, subsets must precede their supersets.
    """
    subsumed_sets: set[Itemset] = set()
    for itemset, is_frequent in zip(itemsets[::-1], are_frequent[::-1], strict=True):
        if is_frequent or itemset in subsumed_sets:
            subsumed_sets.update(itemset - {item} for item in itemset)
    return np.array([itemset in subsumed_sets for itemset in itemsets], bool)
