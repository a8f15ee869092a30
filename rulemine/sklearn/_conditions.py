"""Encodes the input of an estimator as a boolean matrix of conditions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import rulemine as rm
from rulemine._utils.messages import format_values, warn_caller
from rulemine._utils.types import BoolArray
from rulemine._utils.words import have_same_vocabulary, parse_boolean_word
from rulemine.errors import UnknownItemsWarning
from rulemine.sklearn._input import Features, select_frequent_items
from rulemine.sklearn._training_set import TrainingSet


class Condition(NamedTuple):
    name: str
    item: str | int  # the label of an item of `Features.frame`, or the index of a column of `Features.items`
    is_negated: bool = False


@dataclass(frozen=True)
class ConditionEncoder:
    """Encodes `Features` as a boolean matrix with a column for each of `conditions`."""

    bins: dict[str, Any]
    conditions: list[Condition]
    training_items: frozenset[str]  # all items of the training table, including those that are not conditions

    @classmethod
    def from_training_set(cls, training: TrainingSet, *, with_negations: bool) -> ConditionEncoder:
        """Build an encoder of the frequent items in `training`. `with_negations` adds "column!=value" conditions."""
        frame, _, item_names = training.features
        encoder = cls({}, [], frozenset())
        if frame.shape[1]:
            encoder = cls._from_frame(frame.iloc[training.list_repeated_rows()], with_negations)
        conditions = [Condition(name, index) for index, name in enumerate(item_names)]
        return replace(encoder, conditions=encoder.conditions + conditions)

    @classmethod
    def _from_frame(cls, frame: pd.DataFrame, with_negations: bool) -> ConditionEncoder:
        transactions = rm.Transactions.from_table(frame, bins="conditions")
        supports = transactions.item_support()
        items = supports.index[select_frequent_items(supports.to_numpy() * (supports.to_numpy() < 1))].tolist()
        conditions = [Condition(item, item) for item in items]
        for column, binning in transactions.bins.items() if with_negations else ():
            categories = [item for item in items if item.startswith(f"{column}=")]
            if len(categories) > 2 and binning["cuts"] is None and not binning.get("list"):
                conditions += [Condition(f"{column}!{item.removeprefix(column)}", item, True) for item in categories]
        return cls(transactions.bins, conditions, frozenset(transactions.items))

    def select_conditions(self, patterns: Sequence[tuple[int, ...]]) -> tuple[ConditionEncoder, list[tuple[int, ...]]]:
        """Return an encoder of only the conditions whose indices are in `patterns`, and `patterns` renumbered."""
        indices = sorted({index for pattern in patterns for index in pattern})
        conditions = [self.conditions[index] for index in indices]
        labels = [condition.item for condition in conditions if isinstance(condition.item, str)]
        bins = {name: binning for name, binning in self.bins.items() if any(label.startswith(name) for label in labels)}
        return replace(self, bins=bins, conditions=conditions), [tuple(map(indices.index, row)) for row in patterns]

    def get_names(self, pattern: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(self.conditions[index].name for index in pattern)

    def _normalize_boolean_words(self, name: str, column: pd.Series) -> pd.Series:
        """Return `column` with each boolean word, such as "yes" or "N", as spelled in the training column `name`.

        The result is categorical, so that `from_table` merges no variants and a row's items do not depend on its batch.
        """
        prefix = f"{name}="
        categories = [item.removeprefix(prefix) for item in sorted(self.training_items) if item.startswith(prefix)]
        canonical_words = (
            {parse_boolean_word(text): text for text in categories} if have_same_vocabulary(categories) else {}
        )

        def normalize_value(value: object) -> object:
            text = value.strip() if isinstance(value, str) else None
            return value if text in categories else canonical_words.get(parse_boolean_word(text), value)

        column = column.astype("category")
        return column.map(normalize_value, na_action="ignore").astype("category") if canonical_words else column

    def _convert_to_transactions(self, frame: pd.DataFrame) -> rm.Transactions:
        """Convert `frame` to transactions using `bins`. Columns that were boolean in training may contain 1 and 0."""
        boolean_columns = {
            name: frame[name].map({0: False, 1: True})
            for name in self.bins
            if f"{name}=True" in self.training_items and frame[name].dtype.kind in "iuf"
        }
        table = frame[list(self.bins)].assign(**boolean_columns)
        categorical_names = [name for name, binning in self.bins.items() if binning["cuts"] is None]
        for name in categorical_names:
            if table[name].dtype.kind == "O" and not self.bins[name].get("list"):
                table[name] = self._normalize_boolean_words(name, table[name])
        transactions = rm.Transactions.from_table(table, bins=self.bins, id_column=False)
        prefixes = tuple(f"{name}=" for name in categorical_names)
        unseen_items = [
            item for item in transactions.items if item not in self.training_items and item.startswith(prefixes)
        ]
        if unseen_items:
            message = f"X has values that were not in the training data: {format_values(unseen_items)}."
            warn_caller(message, UnknownItemsWarning)
        return transactions

    def match_items(self, features: Features) -> sparse.csr_array:
        """Return the row × condition matrix of the rows of `features` that have each item, regardless of negation."""
        matrix = features.items
        columns: dict[str | int, int] = {index: index for index in range(matrix.shape[1])}
        if self.bins:
            transactions = self._convert_to_transactions(features.frame)
            labels = list({condition.item for condition in self.conditions}.intersection(transactions.items))
            columns |= {label: index for index, label in enumerate(labels, matrix.shape[1])}
            matrix = sparse.hstack([matrix, transactions.only(labels).to_matrix(sparse=True)], format="csr")
        # An item that no row has maps to an additional empty column.
        matrix = sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], len(columns) + 1))
        return matrix[:, [columns.get(condition.item, len(columns)) for condition in self.conditions]]

    def match_conditions(self, features: Features) -> BoolArray:
        """Return the dense row × condition matrix of `features`. An unseen value satisfies only negated conditions."""
        are_negated = np.array([condition.is_negated for condition in self.conditions], bool)
        return self.match_items(features).toarray() ^ are_negated
