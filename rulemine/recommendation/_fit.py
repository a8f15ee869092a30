"""Fits a recommender, and chooses its regularization on held-out baskets."""

from dataclasses import replace

import numpy as np
lazy from scipy import sparse

from rulemine._core.database import Database, select_item_keys
from rulemine._core.itemset_array import EMPTY_IDS
from rulemine._core.labels import argsort_labels
from rulemine._core.rows import invert_ids
from rulemine._core.table_items import find_absence_items
from rulemine._engine.backend import MiningBackend, create_backend
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils import checks
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, IntArray
from rulemine.errors import InputError
from rulemine.recommendation._counts import (
    PairCounts,
    add_pair_counts,
    count_weighted_pairs,
    merge_samples,
    sample_baskets,
)
from rulemine.recommendation._products import NO_COLUMN, TopEntries, build_basket_matrix, multiply_top_k
from rulemine.recommendation._recommender import Recommender
from rulemine.recommendation._weights import compute_cosines, compute_factors, compute_weights, solve_first_columns
from rulemine.results._evaluation import hold_out_items

_REGULARIZATIONS = (32.0, 8.0, 128.0, 512.0, 2048.0)  # the first one wins a tie
_FACTOR_ROW_LENGTH = 64  # an item and its neighbours; validation uses half, which takes a quarter of the time
_MIN_VALIDATION_BASKETS = 20
_VALIDATION_QUERY_COUNT = 5000
_VALIDATION_RANK_COUNT = 20


def _choose_regularization(counts: PairCounts, validation: Database, count_unit: float, total_units: int) -> float:
    """Return the λ that ranks items hidden from the baskets `validation` best, by discounted cumulative gain.

    The weights are fitted to `counts` without `validation`. `count_unit` is the count of a typical basket.
    """
    item_count = len(counts.items)
    training_counts = counts.subtract(count_weighted_pairs(validation, total_units))
    rows = validation.rows.to_sparse().take(np.arange(_VALIDATION_QUERY_COUNT) % len(validation))
    queries = Database.from_rows(rows, validation.labels)
    inputs, (_, hidden_items), _ = hold_out_items(queries, ItemMarginals.from_database(queries), EMPTY_IDS, seed=0)
    baskets = build_basket_matrix(inputs.offsets, inputs.items, item_count)
    used_items = np.unique(inputs.items)
    used_columns = baskets[:, used_items]
    discounts = 1 / np.log2(np.arange(_VALIDATION_RANK_COUNT) + 2)

    def compute_gain(factor: sparse.csr_array) -> float:
        weights = compute_weights(factor, used_items).to_matrix(item_count)
        ranked_items = multiply_top_k(used_columns, weights, _VALIDATION_RANK_COUNT, baskets).columns
        return discounts[np.nonzero(ranked_items == hidden_items[:, None])[1]].sum()

    factors = compute_factors(
        training_counts, [count_unit * value for value in _REGULARIZATIONS], _FACTOR_ROW_LENGTH // 2
    )
    return _REGULARIZATIONS[np.argmax(list(map(compute_gain, factors)))]


def _list_items(backend: MiningBackend) -> IntArray:
    """Return the ids of the items that occur in `backend`, in the order of their labels."""
    marginals = backend.marginals
    is_listed = marginals.item_counts > 0
    is_listed[list(find_absence_items(marginals.labels))] = False
    ids = np.flatnonzero(is_listed)
    return ids[argsort_labels(marginals.labels.objects[ids].tolist())]


@use_execution_context
def fit_recommender(
    data: DataLike, *, regularization: float | None = None, threads: int | None = None, progress: bool | None = None
) -> Recommender:
    """Learn sparse item-to-item weights that predict the missing items of a basket. It needs no threshold.

    Parameters
    ----------
    data : Transactions, scan, matrix or baskets
        The baskets to learn from. Row weights apply.
    regularization : float, optional
        The ridge penalty, in baskets. By default, it is chosen on held-out baskets.
    threads : int, optional
        The number of threads. By default, all available processors are used.
    progress : bool, optional
        Whether to show progress bars. By default, they are shown only in a terminal or notebook.

    Returns
    -------
    Recommender
        The model, fitted to all of `data`.

    Examples
    --------
    >>> [recommendation.item for recommendation in fit_recommender(two_kinds).recommend(["tea"], k=2)]
    ['milk', 'sugar']
    """
    if regularization is not None:
        regularization = checks.check_positive("regularization", regularization)
    backend = create_backend(data)
    marginals, scale = backend.marginals, backend.marginals.scale
    ids = _list_items(backend)
    item_counts = marginals.item_counts[ids]
    order = np.argsort(-item_counts, kind="stable")
    counts = backend.reduce_partitions(count_weighted_pairs, ids[order], scale.total, add_pair_counts, "Counting pairs")
    if not counts.pairs.nnz and counts.is_complete:
        raise InputError("No basket has two items, so a recommender has nothing to learn from.", option="data")
    basket_units = scale.total / (scale.sample_size or backend.row_count)
    count_unit = basket_units * counts.items.sum() / item_counts.sum(dtype=np.float64)
    if regularization is None:
        sample = backend.reduce_partitions(sample_baskets, ids[order], None, merge_samples, "Sampling baskets")
        regularization = _REGULARIZATIONS[0]
        if len(sample.hashes) >= _MIN_VALIDATION_BASKETS:
            validation = sample.to_database(len(ids), max(1, round(basket_units)))
            regularization = _choose_regularization(counts, validation, count_unit, scale.total)

    [factor] = compute_factors(counts, [count_unit * regularization], _FACTOR_ROW_LENGTH)
    # Without all pairs, the counts may not be positive definite.
    first_columns = solve_first_columns(counts, count_unit * regularization, factor) if counts.is_complete else None
    ranks, renumbering = invert_ids(order, len(ids)), np.append(order, NO_COLUMN).astype(np.int32)
    weights = compute_weights(factor, ranks, first_columns)
    cosines = compute_cosines(counts)
    labels = marginals.labels.take(ids)
    return Recommender(
        replace(
            marginals, labels=labels, item_counts=item_counts, item_keys=select_item_keys(marginals.item_keys, labels)
        ),
        TopEntries(renumbering[weights.columns], weights.values),
        TopEntries(renumbering[cosines.columns[ranks]], cosines.values[ranks]),
        regularization,
    )
