"""Defines `PatternFeatures`."""

import re
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in, check_array, check_is_fitted

from rulemine._utils import checks
from rulemine._utils.types import ColumnLike, DataLike, FloatArray, ObjectArray
from rulemine.errors import InputError
from rulemine.sklearn._conditions import ConditionEncoder
from rulemine.sklearn._input import BasketEstimator
from rulemine.sklearn._pattern_selection import (
    Pattern,
    build_itemsets,
    discover_patterns,
    encode_targets,
    mine_patterns,
    select_columns,
)
from rulemine.sklearn._training_set import TrainingSet

_MAX_ROWS = 100_000
_CANDIDATES_PER_FEATURE = 2
_MAX_COMBINED_SUPPORT = 0.6  # without `y`, the most frequent patterns of a table would combine its loosest cuts


class PatternFeatures(TransformerMixin, BasketEstimator):
    """Transforms baskets, a sparse matrix or a table into 0/1 features, each of which is a pattern of items.

    The candidates are the single items and, with `y`, the antecedents that `discover` finds for it. They are added one
    at a time while they improve a linear model of `y`. Without `y`, the candidates are frequent itemsets, and each is
    chosen for the variance that the earlier ones do not explain. Of more than 100,000 distinct rows, a sample is used.

    The items depend on the form of `X`:

    - A frame or an array is a table, whose items are conditions such as "tenure<=6". Id columns are ignored.
    - `Transactions`, or a list or Series of collections, are baskets. Lists of equal length are a table, unless each
      contains distinct strings.
    - In a sparse matrix, each column is an item, which a row has if its value is not 0. But a column that is not binary
      and is nonzero in at least half of the rows is a numeric column of a table.

    Parameters
    ----------
    max_features : int
        The maximum number of features.
    max_conditions : int
        The maximum number of items in a pattern. With `y`, it is reduced if the search would be too expensive.
    random_state : int
        The random seed that determines the sample of a large `X`.

    Attributes
    ----------
    patterns_ : DataFrame
        One row per feature, in the order of selection, with the columns `pattern` (its text), `conditions` and
        `support` (the fraction of training rows that it covers).

    Examples
    --------
    >>> carts = [["tea", "jam"], ["tea"], ["jam"], []] * 50
    >>> features = PatternFeatures().fit(carts, [True, False, False, False] * 50)
    >>> features.get_feature_names_out().tolist()
    ['jam and tea']
    >>> features.transform([["jam", "milk", "tea"], ["tea"]]).toarray().tolist()
    [[1.0], [0.0]]
    """

    def __init__(self, max_features: int = 100, max_conditions: int = 3, random_state: int | None = 0) -> None:
        self.max_features = max_features
        self.max_conditions = max_conditions
        self.random_state = random_state

    def fit(self, X: DataLike, y: ColumnLike = None, sample_weight: ColumnLike = None) -> Self:
        """Select the patterns.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, baskets or Transactions
            One row per sample.
        y : array, optional
            The class or the number to predict for each row, or a column for each of several targets.
        sample_weight : array, optional
            The weight of each row, as for `RuleClassifier.fit`.

        Returns
        -------
        PatternFeatures
            The fitted transformer.
        """
        max_features = checks.check_integer("max_features", self.max_features)
        max_conditions = checks.check_integer("max_conditions", self.max_conditions)
        features, weights = self._read_training_data(X, y, sample_weight)
        targets = pd.DataFrame(index=range(len(weights.values)))
        if y is not None:
            targets = pd.DataFrame(check_array(y, dtype=None, ensure_2d=False, input_name="y")).infer_objects()
        training = TrainingSet.from_rows(features, targets, weights)
        encoder = ConditionEncoder.from_training_set(training, with_negations=False)
        if not encoder.conditions:
            raise InputError(
                f"No column of X varies between its rows (n_samples={len(targets)}), apart from ids.", option="X"
            )
        strata = np.zeros(len(training.weights), np.int64)
        training = training.sample_rows(strata, _MAX_ROWS, np.random.default_rng(self.random_state))
        targets = targets.iloc[training.row_indices]
        conditions = encoder.match_items(features.take(training.row_indices))
        counts = training.weights @ conditions
        candidate_count = _CANDIDATES_PER_FEATURE * max_features
        patterns: list[Pattern] = []
        for _, target in targets.items():
            patterns += discover_patterns(conditions, target, training.weights, candidate_count, max_conditions)
        if y is None and max_conditions > 1:
            is_allowed = np.array([isinstance(condition.item, int) for condition in encoder.conditions])
            is_allowed |= counts <= _MAX_COMBINED_SUPPORT * training.weights.sum()
            patterns = mine_patterns(conditions, is_allowed, training.weights, candidate_count, max_conditions)
        # Ties favour the earlier candidate: the shorter one, and the rarer of a condition and its complement.
        single_conditions = zip(np.argsort(counts, kind="stable").tolist())
        candidates = list(dict.fromkeys([*single_conditions, *sorted(patterns, key=len)]))
        matches = build_itemsets(candidates).match_rows(conditions)
        target_matrix = None if y is None else encode_targets(targets, training.weights)
        columns = select_columns(matches, training.weights, target_matrix, max_features)
        self._encoder, patterns = encoder.select_conditions([candidates[column] for column in columns])
        self._patterns = build_itemsets(patterns)
        names = list(map(self._encoder.get_names, patterns))
        supports = (training.weights @ matches)[columns] / training.weights.sum()
        self.patterns_ = pd.DataFrame({"pattern": map(" and ".join, names), "conditions": names, "support": supports})
        return self

    def transform(self, X: DataLike) -> sparse.csr_array | FloatArray:
        """Return the features of `X`.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, baskets or Transactions
            The rows, in the form that was passed to `fit`. Unknown items are ignored.

        Returns
        -------
        scipy.sparse.csr_array
            1.0 where a row contains a pattern. After `set_output(transform="pandas")` or "polars", it is a dense frame.
        """
        features = self._read_features(X)
        matches = self._patterns.match_rows(self._encoder.match_items(features)).astype(np.float64)
        return matches if _get_output_config("transform", self)["dense"] == "default" else matches.toarray()

    def get_feature_names_out(self, input_features: ColumnLike = None) -> ObjectArray:
        """Return the name of each feature, such as "tenure<=6 and plan=monthly".

        Parameters
        ----------
        input_features : array of str, optional
            The column names of `X`. They replace x0, x1, … if `fit` received a matrix without names.

        Returns
        -------
        ndarray
            One string per column of the output of `transform`.
        """
        check_is_fitted(self)
        patterns = self.patterns_["conditions"].tolist()
        if hasattr(self, "n_features_in_"):
            names = _check_feature_names_in(self, input_features)
            if not hasattr(self, "feature_names_in_"):
                patterns = [
                    [re.sub(r"^x(\d+)", lambda match: str(names[int(match[1])]), name) for name in pattern]
                    for pattern in patterns
                ]
        return np.array(list(map(" and ".join, patterns)), object)
