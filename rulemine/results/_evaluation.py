"""Scores recommendations on items that are held out of baskets."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
lazy import pandas as pd
lazy from scipy import sparse

from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.rows import SparseRows
from rulemine._core.table_items import find_absence_items
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils import checks
from rulemine._utils.types import Array, IntArray
from rulemine.errors import InputError
from rulemine.results._recommendation import RuleIndex, find_exclusive_groups

RULE_METHODS = ("rules", "rules, filled up", "most popular")

type RowItemPairs = tuple[IntArray, IntArray]  # row indices, and an item id for each


class HeldOutItems(NamedTuple):
    """The `inputs` that remain of some baskets, the `items` that were removed from them, and the baskets' `weights`."""

    inputs: SparseRows
    items: RowItemPairs
    weights: Array


def hold_out_items(test: Database, marginals: ItemMarginals, consequent_items: IntArray, seed: int) -> HeldOutItems:
    """Remove items from the baskets `test`, and return both parts with the item ids of `marginals`.

    If all `consequent_items` are values of one table column, that column is held out. Otherwise, one item, chosen at
    random with `seed`, is held out of each row that has at least two items.
    """
    rng = np.random.default_rng(checks.check_integer("seed", seed, 0))
    sparse_rows = test.rows.to_sparse()
    # This sorts each row, so that the result does not depend on the input order of its items.
    rows = ItemsetArray.from_lengths(sparse_rows.compute_lengths(), sparse_rows.items.astype(np.int32))
    items = test.labels.map_ids_to(marginals.labels)[rows.items]
    groups = find_exclusive_groups(marginals)
    groups[list(find_absence_items(marginals.labels))] = -2
    consequent_groups = np.unique(groups[consequent_items])
    if len(consequent_groups) == 1 and np.count_nonzero(groups == consequent_groups[0]) > 1:
        held_out_indices = np.flatnonzero(np.append(groups, -1)[items] == consequent_groups[0])
    else:
        long_rows = np.flatnonzero(rows.lengths > 1)
        held_out_indices = rows.offsets[long_rows] + rng.integers(rows.lengths[long_rows])
    original_rows = np.arange(len(rows), dtype=np.int32).repeat(rows.lengths)[held_out_indices]  # ascending
    is_first = np.diff(original_rows, prepend=-1) > 0
    row_indices, held_out_rows = original_rows[is_first], np.cumsum(is_first) - 1
    weights = test.weights[row_indices]
    if not weights.any():
        raise InputError("No basket in test has an item to hold out: a basket needs two items, or a target value.")
    held_out = (held_out_rows, items[held_out_indices])
    items[held_out_indices] = -1
    inputs = SparseRows.from_offsets(rows.offsets, items, len(marginals.labels)).take(row_indices)
    return HeldOutItems(inputs, held_out, weights)


def evaluate_rules(
    antecedents: ItemsetArray, consequents: ItemsetArray, marginals: ItemMarginals, test: Database, k: int, seed: int
) -> pd.DataFrame:
    """Score the top `k` recommendations of the ranked rules `antecedents` → `consequents` on held-out items of `test`.

    `seed` determines the random held-out items. Rules with a negated item in the consequent are ignored.
    """
    is_presence_item = np.ones(len(marginals.labels), bool)
    is_presence_item[list(find_absence_items(marginals.labels))] = False
    rule_indices = np.flatnonzero(consequents.reduce(np.logical_and, is_presence_item))
    held_out = hold_out_items(test, marginals, consequents.take(rule_indices).items, seed)
    rule_index, popularity_index = (
        RuleIndex(antecedents.take(indices), consequents.take(indices), marginals)
        for indices in (rule_indices, rule_indices[:0])
    )
    recommendations = {}
    for method, index, fill in zip(
        RULE_METHODS, (rule_index, rule_index, popularity_index), (False, True, True), strict=True
    ):
        rows, _, _, items = index.recommend_items(held_out.inputs, marginals, k, fill=fill)
        recommendations[method] = rows, items
    return score_recommendations(recommendations, held_out.items, held_out.weights, "baskets")


def score_recommendations(
    recommendations: Mapping[str, RowItemPairs], held_out: RowItemPairs, weights: Array, row_count_column: str
) -> pd.DataFrame:
    """Return the hit rate and coverage of each method in `recommendations` on the `held_out` items.

    Rows are weighted by `weights`. Their number is reported in the column `row_count_column`.
    """
    expected_rows, expected_items = (values[held_out[1] >= 0] for values in held_out)
    shape = len(weights), np.iinfo(np.int32).max
    is_expected = sparse.csr_array((np.ones(len(expected_rows), bool), (expected_rows, expected_items)), shape)

    def compute_row_fraction(rows: IntArray) -> float:
        return weights[np.bincount(rows, minlength=len(weights)) > 0].sum() / weights.sum()

    scores = {}
    for method, (rows, items) in recommendations.items():
        scores[method] = {
            "hit_rate": compute_row_fraction(rows[is_expected[rows, items]] if len(rows) else rows),
            "coverage": compute_row_fraction(rows),
            "items_offered": np.count_nonzero(np.bincount(items)),
            row_count_column: len(weights),
        }
    return pd.DataFrame.from_dict(scores, orient="index").rename_axis("method")
