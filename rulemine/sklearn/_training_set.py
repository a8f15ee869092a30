"""Weighted training rows, in a form that is the same for integer weights as for repeated rows in any order."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from rulemine._utils.types import FloatArray, IntArray, UInt64Array
from rulemine.sklearn._input import Features, RowWeights

_MAX_REPEATED_ROWS = 1_000_000


def _hash_rows(features: Features, targets: pd.DataFrame) -> UInt64Array:
    item_keys = pd.util.hash_array(np.arange(1, features.items.shape[1] + 1))
    parts = [features.frame.reset_index(drop=True), targets, pd.Series(features.items @ item_keys)]
    table = pd.concat(parts, axis=1, ignore_index=True)
    # Cells of these columns may be lists, which are not hashable.
    text_columns = [name for name, dtype in table.dtypes.items() if dtype.kind == "O" and dtype != "category"]
    return pd.util.hash_pandas_object(table.astype(dict.fromkeys(text_columns, str)), index=False).to_numpy()


def _shuffle_within_classes(classes: IntArray, rng: np.random.Generator) -> IntArray:
    """Return the row indices sorted by `classes` and shuffled within each. Any stride of it is a stratified sample."""
    permutation = rng.permutation(len(classes))
    return permutation[np.argsort(classes[permutation], kind="stable")]


class TrainingSet(NamedTuple):
    """The rows `row_indices` of `features`, each of which counts as `weights` observations."""

    features: Features
    row_indices: IntArray
    weights: FloatArray
    are_counts: bool

    @classmethod
    def from_rows(cls, features: Features, targets: pd.DataFrame, weights: RowWeights) -> TrainingSet:
        """Drop the rows whose weight is 0.

        With counts, rows with equal `features` and `targets` are merged, and sorted by their hash. Other `weights` are
        scaled to sum to Kish's effective sample size.
        """
        row_indices = np.flatnonzero(weights.values)
        values = weights.values[row_indices]
        if not weights.are_counts:
            values = values / values.max()
            return cls(features, row_indices, values * values.sum() / (values @ values), are_counts=False)
        keys = _hash_rows(features, targets)[row_indices]
        _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
        return cls(features, row_indices[first_indices], np.bincount(groups, values), are_counts=True)

    def list_repeated_rows(self) -> IntArray:
        """Return the sorted `row_indices`, repeated by their counts. Very large counts are reduced in proportion."""
        if not self.are_counts:
            return self.row_indices
        counts = np.ceil(self.weights / math.ceil(self.weights.sum() / _MAX_REPEATED_ROWS))
        return np.sort(self.row_indices.repeat(counts.astype(np.int64)))

    def sample_rows(self, classes: IntArray, max_rows: int, rng: np.random.Generator) -> TrainingSet:
        """Return about `max_rows` observations if there are more rows, stratified by and covering all `classes`."""
        if len(classes) <= max_rows:
            return self
        order = _shuffle_within_classes(classes, rng)
        counts = self.weights[order] if self.are_counts else np.ones(len(order))
        stride = math.ceil(counts.sum() / max_rows)
        sampled_counts = np.diff(np.ceil(counts.cumsum() / stride), prepend=0)
        first_indices = np.unique(classes[order], return_index=True)[1]
        sampled_counts[first_indices] = np.maximum(sampled_counts[first_indices], 1)
        weights = sampled_counts if self.are_counts else sampled_counts * self.weights[order]
        return self._replace(row_indices=self.row_indices[order][weights > 0], weights=weights[weights > 0])

    def split_weights(self, classes: IntArray, fold_count: int, rng: np.random.Generator) -> FloatArray:
        """Return the fold × row matrix of the part of `weights` in each fold.

        Single observations are stratified by `classes`. Each repetition of a row is assigned to a fold at random.
        """
        is_repeated = (self.weights > 1) & self.are_counts
        single_rows = np.flatnonzero(~is_repeated)
        single_rows = single_rows[_shuffle_within_classes(classes[single_rows], rng)]
        fold_weights = np.zeros((fold_count, len(classes)))
        fold_weights[np.arange(len(single_rows)) % fold_count, single_rows] = self.weights[single_rows]
        counts = self.weights[is_repeated].astype(np.int64)
        fold_weights[:, is_repeated] = rng.multinomial(counts, np.full(fold_count, 1 / fold_count)).T
        return fold_weights
