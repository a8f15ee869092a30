"""Reads the `X` of an estimator: a table, a sparse matrix or baskets."""

from collections.abc import Iterator, Set
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

import rulemine as rm
from rulemine._utils.messages import warn_caller
from rulemine._utils.types import Array, ColumnLike, DataLike, FloatArray, IntArray
from rulemine.errors import InputError, UnknownItemsWarning

_MAX_ITEMS = 4000
_MAX_TOTAL_COUNT = 1e12  # with more observations, rounding errors would exceed the ridge penalty
_MIN_NUMERIC_DENSITY = 0.5  # the values of a sparser column say less than whether it has one


class Features(NamedTuple):
    """Rows as a table, whose values become conditions, and a boolean matrix of items. Either may have no columns."""

    frame: pd.DataFrame
    items: sparse.csr_array
    item_names: list[str]

    def take(self, row_indices: IntArray) -> Features:
        return Features(self.frame.iloc[row_indices], self.items[row_indices], self.item_names)


class RowWeights(NamedTuple):
    values: FloatArray
    are_counts: bool


def select_frequent_items(counts: FloatArray) -> IntArray:
    """Return the sorted indices of the `_MAX_ITEMS` highest `counts` that are not 0."""
    return np.sort(np.argsort(-counts, kind="stable")[: min(_MAX_ITEMS, np.count_nonzero(counts))])


def _are_baskets(x: DataLike) -> bool:
    """Return whether `x` contains baskets. Lists of equal length do only if each has distinct strings."""
    if isinstance(x, rm.Transactions):
        return True
    if not (isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1) or sparse.issparse(x):
        return False
    rows = [row for row in x if isinstance(row, list | tuple | np.ndarray | Set | rm.Transactions)]
    if not rows or not isinstance(x, list | tuple):
        return bool(rows)
    if len(set(map(len, rows))) > 1 or isinstance(rows[0], Set | rm.Transactions):
        return True
    return all(all(isinstance(item, str) for item in row) and len(set(row)) == len(row) for row in rows)


def _convert_container(x: DataLike) -> DataLike:
    """Return an iterator `x` as a list, and a table or a column of another library as that of pandas."""
    if isinstance(x, Iterator):
        return list(x)
    return x.to_pandas() if hasattr(type(x), "__arrow_c_stream__") and hasattr(x, "to_pandas") else x


def _convert_to_baskets(x: DataLike) -> rm.Transactions:
    if isinstance(x, rm.Transactions):
        return x
    if isinstance(x, list) and x and all(isinstance(part, rm.Transactions) for part in x):
        # Cross-validation splits `Transactions` into single rows, whose labels are too costly to unite one by one.
        weights = np.concatenate([part.weights for part in x])
        weight_type = "sampling" if x[0].weight_type == "sampling" else None
        return rm.Transactions.from_baskets(list(chain.from_iterable(x)), weights, weight_type=weight_type)
    if sparse.issparse(x) or getattr(x, "ndim", 1) > 1:
        return rm.as_transactions(x)
    return rm.Transactions.from_baskets(x)


def _read_weights(x: DataLike, sample_weight: ColumnLike) -> RowWeights:
    """Return `sample_weight`, or else the weights of `x` if it is `Transactions`."""
    has_own_weights = sample_weight is None and isinstance(x, rm.Transactions)
    row_count = len(x) if isinstance(x, rm.Transactions) else x.shape[0]
    values = x.weights if has_own_weights else sample_weight
    values = _check_sample_weight(values, np.empty(row_count), dtype=np.float64, ensure_non_negative=True)
    are_relative = (
        (values % 1).any() or values.sum() > _MAX_TOTAL_COUNT or (has_own_weights and x.weight_type == "sampling")
    )
    return RowWeights(values, not are_relative)


def _compute_presence(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return the boolean matrix of the entries of `matrix` that are neither 0 nor NaN."""
    return (matrix > 0) + (matrix < 0)


def _match_items(itemsets: rm.Itemsets, x: DataLike) -> sparse.csr_array:
    """Return `itemsets.match_rows` of the baskets `x`. A variant of a label, such as "Tea", is unknown and warns."""
    if isinstance(x, pd.DataFrame):
        return itemsets.match_rows(x)
    transactions = _convert_to_baskets(x)
    try:
        return itemsets.match_rows(transactions)
    except InputError as error:
        matches = itemsets.match_rows(transactions.only(list(set(transactions.items).intersection(itemsets.items))))
        warn_caller(str(error), UnknownItemsWarning)
        return matches


class BasketEstimator(BaseEstimator):
    """The base class of estimators that read tables, sparse matrices and baskets as `Features`.

    The training data determines how all later input is read.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def _read_training_data(
        self, x: DataLike, y: Array | None, sample_weight: ColumnLike
    ) -> tuple[Features, RowWeights]:
        """Choose the columns and the items of `x`, and return its features and its weights."""
        x = _convert_container(x)
        x = _convert_to_baskets(x) if _are_baskets(x) else self._validate_matrix(x, reset=True)
        weights = _read_weights(x, sample_weight)
        check_consistent_length(weights.values, y)
        self._itemsets: rm.Itemsets | None = None  # one per item, if the input is baskets
        self._item_columns: IntArray | None = None  # of the input, if it is sparse
        if isinstance(x, rm.Transactions):
            self._select_basket_items(x, weights.values)
        elif sparse.issparse(x):
            self._select_sparse_columns(x, weights.values)
        return self._build_features(x), weights

    def _select_basket_items(self, transactions: rm.Transactions, weights: FloatArray) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        item_indices = select_frequent_items(weights @ transactions.to_matrix(sparse=True))
        if not len(item_indices):
            raise InputError("All baskets of X are empty.", option="X")
        itemsets = rm.mine_itemsets(transactions, top_k=len(transactions.items), max_len=1)
        itemset_items = itemsets.to_matrix().indices
        order = np.argsort(itemset_items)
        # Rescoring on no rows releases the training data, and keeps its labels, keys and bins.
        self._itemsets = itemsets[order[np.isin(itemset_items[order], item_indices)]].rescore(transactions[:0])

    def _select_sparse_columns(self, matrix: sparse.csr_array, weights: FloatArray) -> None:
        presence = _compute_presence(matrix)
        counts = weights @ presence
        is_binary = weights @ (matrix != presence) == 0
        is_numeric = ~is_binary & (counts >= _MIN_NUMERIC_DENSITY * weights.sum())
        self._numeric_columns = np.flatnonzero(is_numeric)
        self._item_columns = select_frequent_items(counts * ~is_numeric)

    def _validate_matrix(self, x: DataLike, *, reset: bool) -> pd.DataFrame | sparse.csr_array:
        """Return `x` as a frame or a CSR array. Unless `reset`, a frame may have extra or reordered columns."""
        if not isinstance(x, pd.DataFrame) or 0 in x.shape:
            x = check_array(x, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=self)
        elif not reset and set(getattr(self, "feature_names_in_", [None])) <= set(x.columns):
            x = x[self.feature_names_in_]
        validate_data(self, x, reset=reset, skip_check_array=True)
        return sparse.csr_array(x) if sparse.issparse(x) else pd.DataFrame(x)

    def _read_features(self, x: DataLike) -> Features:
        check_is_fitted(self)
        x = _convert_container(x)
        if self._itemsets is None and isinstance(x, list) and _are_baskets(x) and len(set(map(len, x))) > 1:
            cause = "The rows of X differ in length, but the estimator was fitted to a table."
            raise InputError(cause, "To fit it to baskets of equal length, pass them as sets.", option="X")
        return self._build_features(self._validate_matrix(x, reset=False) if self._itemsets is None else x)

    def _build_features(self, x: DataLike) -> Features:
        if self._itemsets is not None:
            items = _match_items(self._itemsets, x)
            names = [str(row.itemset[0]) for row in self._itemsets]
            return Features(pd.DataFrame(index=range(items.shape[0])), items, names)
        if self._item_columns is None:
            names = list(getattr(self, "feature_names_in_", _name_columns(np.arange(x.shape[1]))))
            frame = pd.DataFrame(x.toarray() if sparse.issparse(x) else x).set_axis(names, axis=1).infer_objects()
            return Features(frame, sparse.csr_array((len(frame), 0), dtype=bool), [])
        matrix = sparse.csr_array(x)
        frame = pd.DataFrame(matrix[:, self._numeric_columns].toarray(), columns=_name_columns(self._numeric_columns))
        return Features(frame, _compute_presence(matrix[:, self._item_columns]), _name_columns(self._item_columns))


def _name_columns(column_indices: IntArray) -> list[str]:
    return [f"x{index}" for index in column_indices]
