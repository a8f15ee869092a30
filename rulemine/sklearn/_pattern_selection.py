"""Selects patterns as features for a linear model: the engine mines candidates, and forward selection picks some."""

import numpy as np
import pandas as pd
from scipy import sparse

import rulemine as rm
from rulemine._utils.types import BoolArray, FloatArray
from rulemine.errors import TooManyResultsError

type Pattern = tuple[int, ...]  # the column indices of its conditions

_MAX_NUMERIC_CLASSES = 20  # a numeric target with more distinct values is a quantity
_QUANTILE_COUNT = 3
_MIN_STEPS = 1e9
_STEPS_PER_OCCURRENCE = 500
_MAX_OVERLAP = 0.8
_MIN_GAIN = 4.0  # in the unit of a chi-squared statistic with one degree of freedom
_MIN_NEW_VARIANCE = 1e-6  # the fraction of a candidate's variance that the selected patterns must leave unexplained


def build_itemsets(patterns: list[Pattern]) -> rm.Itemsets:
    """Return `patterns` as itemsets, whose `match_rows` takes a matrix of conditions. Their supports are not used."""
    return rm.Itemsets.from_pandas({"itemset": list(map(set, patterns)), "support": np.ones(len(patterns))})


def _is_quantity(target: pd.Series) -> bool:
    is_number = target.dtype.kind in "iuf"
    return is_number and (target.nunique() > _MAX_NUMERIC_CLASSES or bool((target % 1).any()))


def _encode_levels(target: pd.Series, weights: FloatArray) -> sparse.csr_array:
    """Return the one-hot encoding of the classes of `target`, or of its quantile bins if it is a quantity."""
    if _is_quantity(target):
        fractions = np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT
        edges = np.quantile(target, fractions, weights=weights, method="inverted_cdf")
        target = pd.Series(np.searchsorted(edges, target))
    codes = pd.factorize(target, sort=True)[0]
    return sparse.csr_array((np.ones(len(codes), bool), (np.arange(len(codes)), codes)))


def encode_targets(targets: pd.DataFrame, weights: FloatArray) -> sparse.csc_array:
    """Return a matrix with each quantity of `targets`, centered, and with an indicator of each class of the others."""
    parts = [
        sparse.csc_array((target - np.average(target, weights=weights)).to_numpy()[:, None])
        if _is_quantity(target)
        else _encode_levels(target, weights)
        for _, target in targets.items()
    ]
    return sparse.hstack(parts, format="csc", dtype=np.float64)


def discover_patterns(
    conditions: sparse.csr_array, target: pd.Series, weights: FloatArray, count: int, max_len: int
) -> list[Pattern]:
    """Return the antecedents of up to `count` rules that predict `target` from at most `max_len` `conditions`.

    If that search is too expensive, `max_len` is reduced.
    """
    matrix = sparse.hstack([conditions, _encode_levels(target, weights)], format="csr")
    transactions = rm.Transactions.from_matrix(matrix, weights=weights, sample_size=weights.sum())
    levels = list(range(conditions.shape[1], matrix.shape[1]))
    for length in range(max_len, 1, -1):
        try:
            rules = rm.discover(
                transactions,
                count,
                target=levels,
                max_len=length + 1,
                max_overlap=_MAX_OVERLAP,
                stratify_by=False,
                max_steps=max(_MIN_STEPS, _STEPS_PER_OCCURRENCE * matrix.nnz),
            )
        except TooManyResultsError:
            continue
        return [rule.antecedent for rule in rules]
    return []


def mine_patterns(
    conditions: sparse.csr_array, is_allowed: BoolArray, weights: FloatArray, count: int, max_len: int
) -> list[Pattern]:
    """Return the `count` most frequent generators of at most `max_len` of the `conditions` that `is_allowed`."""
    indices = np.flatnonzero(is_allowed)
    transactions = rm.Transactions.from_matrix(conditions[:, indices], indices.tolist(), weights)
    return [
        row.itemset
        for row in rm.mine_itemsets(transactions, kind="generators", top_k=count, min_len=2, max_len=max_len)
    ]


def select_columns(
    matches: sparse.csr_array, weights: FloatArray, targets: sparse.csc_array | None, max_count: int
) -> list[int]:
    """Return up to `max_count` columns of `matches` by forward selection, and at least one.

    Each step takes the column that most reduces the squared error of a linear model of `targets`. Without `targets`, it
    takes the one with the most variance that the earlier columns do not explain, as pivoted Cholesky does.
    """
    total = weights.sum()
    counts = weights @ matches
    variances = counts * (
        1 - counts / total
    )  # all moments are sums over the rows, and are conditional on the selection
    min_variances = _MIN_NEW_VARIANCE * counts
    if targets is not None:
        weighted_targets = targets * weights[:, None]
        target_sums = weighted_targets.sum(axis=0)
        covariances = (weighted_targets.T @ matches).toarray() - np.outer(target_sums, counts / total)
        squared_error = (weighted_targets * targets).sum() - target_sums @ target_sums / total
    factors = np.empty((min(max_count, matches.shape[1]), matches.shape[1]))
    rows_by_column = matches.tocsc()
    columns: list[int] = []
    for step in range(len(factors)):
        is_eligible = variances > min_variances
        gains = variances if targets is None else (covariances**2).sum(axis=0) / np.where(is_eligible, variances, 1)
        gains = gains * is_eligible
        column = int(np.argmax(gains >= gains.max() * (1 - 1e-9)))  # the first of gains that differ by rounding
        is_useful = is_eligible[column] and (targets is None or gains[column] > _MIN_GAIN * squared_error / total)
        if not is_useful:
            return columns or [column]
        columns.append(column)
        rows = rows_by_column[:, [column]].indices
        products = weights[rows] @ matches[rows] - counts[column] * counts / total
        scale = np.sqrt(variances[column])
        factors[step] = (products - factors[:step, column] @ factors[:step]) / scale
        variances = variances - factors[step] ** 2
        if targets is not None:
            covariances -= np.outer(covariances[:, column] / scale, factors[step])
            squared_error -= gains[column]
    return columns
