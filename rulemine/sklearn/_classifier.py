"""`RuleClassifier`, and the encoding of a table as conditions such as "age<=30", "town=Rome" and "town!=Rome"."""

from contextlib import nullcontext
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from rulemine._utils import checks
from rulemine._utils.parallel import limit_native_pools
from rulemine._utils.types import Array, ColumnLike, DataLike, FloatArray, IntArray
from rulemine.errors import InputError
from rulemine.sklearn._boosting import (
    FOLD_COUNT,
    MANY_CLASSES,
    Sample,
    build_design_matrix,
    compute_probabilities,
    fit_calibrated_ensemble,
)
from rulemine.sklearn._conditions import ConditionEncoder
from rulemine.sklearn._input import BasketEstimator
from rulemine.sklearn._training_set import TrainingSet

_MAX_MATRIX_SIZE = 50_000_000  # rows × conditions; above it, the model is fitted on a sample of the rows
_MIN_SAMPLE_SIZE = 20_000


def _find_class_codes(frame: pd.DataFrame, classes: IntArray) -> list[str]:
    """Return the numeric columns of `frame` that have exactly one value per class, and must become categorical.

    The cuts of a numeric column are too few to separate many `classes`, with any number of rules.
    """
    numbers = frame.select_dtypes("number")
    is_code = (numbers.nunique() == classes.max() + 1) & (numbers.groupby(classes).nunique() == 1).all()
    return numbers.columns[is_code].tolist()


class RuleClassifier(ClassifierMixin, BasketEstimator):
    """A logistic model of up to `max_rules` rules. Each rule adds its weight to the log odds of the rows it covers.

    It accepts baskets, sparse matrices, and tables of categories, numbers and missing values, and ignores id columns.
    The number of rules and the scale of their weights are chosen on held-out rows, which calibrates the probabilities.

    Parameters
    ----------
    max_rules : int
        The maximum number of rules. With more than 20 classes, `fit` raises an `InputError` if this limit prevents
        separating them. One rule per class is then usually sufficient.
    max_conditions : int
        The maximum number of conditions in a rule.
    random_state : int
        The random seed that determines which rows are held out.

    Attributes
    ----------
    rules_ : DataFrame
        One row per rule, with the columns `rule` (its text), `conditions`, `support` (the fraction of rows covered) and
        `favours` (the class with the highest weight). With two classes, `weight` is the rule's contribution to the log
        odds of `classes_[1]`; with more, each class has a column such as `weight_setosa`.
    intercept_ : ndarray
        The log odds, or each class's score, of a row that no rule covers.
    classes_ : ndarray
        The classes, in the order of `predict_proba`.

    Examples
    --------
    >>> ages = np.arange(100)[:, None]
    >>> RuleClassifier(max_rules=1).fit(ages, ages[:, 0] > 30).rules_[["rule", "favours"]].to_numpy().tolist()
    [['x0<=30', False]]
    """

    def __init__(self, max_rules: int = 20, max_conditions: int = 3, random_state: int | None = 0) -> None:
        self.max_rules = max_rules
        self.max_conditions = max_conditions
        self.random_state = random_state

    def fit(self, X: DataLike, y: ColumnLike, sample_weight: ColumnLike = None) -> Self:
        """Fit the rules and their weights to `X` and `y`.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, baskets or Transactions
            One row per sample, read as for `PatternFeatures`.
        y : array
            The class of each row. There must be at least two classes.
        sample_weight : array, optional
            The weight of each row. Integers are repeat counts. Other weights are relative, and are scaled to sum to
            Kish's effective sample size. The default is the weights of `Transactions`.

        Returns
        -------
        RuleClassifier
            The fitted classifier.
        """
        max_rules = checks.check_integer("max_rules", self.max_rules)
        max_conditions = checks.check_integer("max_conditions", self.max_conditions)
        y = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        features, weights = self._read_training_data(X, y, sample_weight)
        training = TrainingSet.from_rows(features, pd.DataFrame({"y": y}), weights)
        self.classes_, classes = np.unique(y[training.row_indices], return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has only one class, {self.classes_.tolist()[0]!r}.", "At least two are required.", option="y"
            )
        has_many_classes = len(self.classes_) >= MANY_CLASSES
        if has_many_classes:
            code_names = _find_class_codes(features.frame.iloc[training.row_indices], classes)
            frame = features.frame.astype(dict.fromkeys(code_names, "category"))
            training = training._replace(features=features._replace(frame=frame))
        encoder = ConditionEncoder.from_training_set(training, with_negations=True)
        rng = np.random.default_rng(self.random_state)
        max_rows = max(_MAX_MATRIX_SIZE // (len(encoder.conditions) + 1), _MIN_SAMPLE_SIZE)
        training = training.sample_rows(classes, max_rows, rng)
        classes = np.searchsorted(self.classes_, y[training.row_indices])
        conditions = encoder.match_conditions(features.take(training.row_indices))
        sample = Sample(conditions, classes, training.weights, len(self.classes_))
        fold_weights = training.split_weights(classes, FOLD_COUNT, rng)
        # Each class has its own small matrices, for which BLAS threads cost more than they save.
        with limit_native_pools(1) if has_many_classes else nullcontext():
            rules, self._weights = fit_calibrated_ensemble(sample, fold_weights, max_rules, max_conditions)
        self._encoder, self._rules = encoder.select_conditions(rules)
        self.intercept_ = self._weights[0]
        covers = build_design_matrix(conditions, rules)[:, 1:]
        self.rules_ = self._build_rule_table(training.weights @ covers / training.weights.sum())
        return self

    def _build_rule_table(self, supports: FloatArray) -> pd.DataFrame:
        condition_names = list(map(self._encoder.get_names, self._rules))
        weights = self._weights[1:]
        weight_columns = ["weight"] if weights.shape[1] == 1 else [f"weight_{name}" for name in self.classes_]
        columns = {
            "rule": list(map(" and ".join, condition_names)),
            "conditions": pd.Series(condition_names, dtype=object),
            "support": supports,
            "favours": self.classes_[compute_probabilities(weights).argmax(axis=1)],
        }
        return pd.DataFrame(columns | dict(zip(weight_columns, weights.T, strict=True)))

    def _build_design(self, x: DataLike) -> FloatArray:
        features = self._read_features(x)
        return build_design_matrix(self._encoder.match_conditions(features), self._rules)

    def predict_proba(self, X: DataLike) -> FloatArray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, baskets or Transactions
            The rows, in the form that was passed to `fit`.

        Returns
        -------
        ndarray
            One row per row of `X`, and one column for each of `classes_`.
        """
        return compute_probabilities(self._build_design(X) @ self._weights)

    def predict(self, X: DataLike) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, baskets or Transactions
            The rows, in the form that was passed to `fit`.

        Returns
        -------
        ndarray
            One class per row of `X`.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def explain(self, X: DataLike) -> pd.DataFrame:
        """List the rules that cover each row. Their weights and `intercept_` sum to the predicted log odds.

        Parameters
        ----------
        X : DataFrame, array, sparse matrix, baskets or Transactions
            The rows, in the form that was passed to `fit`.

        Returns
        -------
        DataFrame
            One row per pair of an input `row` (its index label or position) and a rule of `rules_` that covers it. The
            rules of each `row` are sorted by decreasing absolute weight.
        """
        design = self._build_design(X)
        order = np.argsort(-np.abs(self._weights[1:]).max(axis=1), kind="stable")
        row_indices, ranks = np.nonzero(design[:, 1:][:, order])
        table = self.rules_.iloc[order[ranks]].drop(columns=["conditions", "support"]).reset_index(drop=True)
        has_index = isinstance(X, pd.DataFrame | pd.Series)
        table.insert(0, "row", X.index.take(row_indices).to_flat_index() if has_index else row_indices)
        return table
