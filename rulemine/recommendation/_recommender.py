"""The fitted recommender: it ranks items for baskets, evaluates itself, and is saved."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from scipy import sparse

from rulemine._core.database import Database
from rulemine._core.itemset_array import EMPTY_IDS
from rulemine._core.rows import Rows
from rulemine._core.table_items import check_same_bins, check_same_label_format
from rulemine._engine.marginals import ItemMarginals
from rulemine._serialization import store
from rulemine._serialization.sql import write_tables
from rulemine._utils import checks
from rulemine._utils.display import pluralize
from rulemine._utils.messages import format_values, warn_caller
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, FilePath, FloatArray, IntArray, Label
from rulemine.errors import InputError, UnknownItemsWarning
from rulemine.recommendation._products import NO_COLUMN, TopEntries, build_basket_matrix, multiply_top_k
from rulemine.results._evaluation import hold_out_items, score_recommendations
from rulemine.results._recommendation import warn_about_unknown_items
from rulemine.results._results import deserialize_marginals, serialize_marginals
from rulemine.transactions import as_transactions


class Recommendation(NamedTuple):
    """An item that is recommended for a basket.

    Attributes
    ----------
    item : label
        The recommended item.
    score : float
        The sum of the weights from the basket's items to `item`.
    reason : label or None
        The item of the basket with the largest of those weights, or None if none is positive.
    """

    item: Label
    score: float
    reason: Label | None


class Recommender(store.Saveable):
    """The item-to-item weights that `fit_recommender` learns. Several threads may use one model at once.

    Items rank by their score. Ties go to the first label in sort order, or at a score of 0 to the more frequent item.

    Attributes
    ----------
    regularization : float
        The ridge penalty of the fit.
    """

    def __init__(
        self, marginals: ItemMarginals, weights: TopEntries, cosines: TopEntries, regularization: float
    ) -> None:
        self._marginals = marginals
        self._weights = weights
        self._cosines = cosines
        self.regularization = regularization
        self._popular_ids = np.argsort(-marginals.item_counts, kind="stable")
        ids = marginals.labels.id_by_label
        self._id_by_label = {key: ids[label] for label, key in marginals.item_keys.items()} | ids
        self._has_tuple_labels = any(isinstance(label, tuple) for label in ids)

    @property
    def items(self) -> list[Label]:
        """The labels of the items that the model knows."""
        return list(self._marginals.labels.values)

    def recommend(self, basket: Iterable[Label], k: int = 10, exclude: Iterable[Label] = ()) -> list[Recommendation]:
        """Recommend the `k` best items that `basket` lacks. This compiles nothing.

        Parameters
        ----------
        basket : iterable of labels
            The items of one basket; keys work too if the data had `item_label`. Unknown items are ignored, with a
            warning if all are. An empty basket gets the most frequent items.
        k : int
            The number of recommendations.
        exclude : iterable of labels
            Items that must not be recommended, such as those out of stock.

        Returns
        -------
        list of Recommendation
            Named tuples of `item`, `score` and `reason`, best first.

        Examples
        --------
        >>> [(item, reason) for item, _, reason in rm.fit_recommender(two_kinds).recommend(["tea"], 1, ["milk"])]
        [('sugar', 'tea')]
        """
        k = checks.check_integer("k", k)
        labels = self._list_labels(basket)
        basket_ids = self._find_ids(labels, "basket")
        if labels and not basket_ids:
            warn_caller(f"The recommender knows none of {format_values(labels)}.", UnknownItemsWarning)
        excluded_ids = basket_ids + self._find_ids(self._list_labels(exclude), "exclude")
        columns, values = self._weights.columns.take(basket_ids, 0), self._weights.values.take(basket_ids, 0)
        items, scores, entry_ranks = self._rank_items(columns.ravel(), values.ravel(), excluded_ids, k)
        entries = (entry_ranks > 0).nonzero()[0]
        contributions = np.zeros((len(items) + 1, len(basket_ids) + 1))  # the first column stands for no reason
        contributions[entry_ranks[entries], entries // columns.shape[1] + 1] = values.take(entries)
        get_label = self._marginals.labels.values.__getitem__
        reasons = map([None, *map(get_label, basket_ids)].__getitem__, contributions[1:].argmax(1).tolist())
        return list(
            map(Recommendation._make, zip(map(get_label, items.tolist()), scores.tolist(), reasons, strict=True))
        )

    def _list_labels(self, labels: object) -> list[Any]:
        if isinstance(labels, list):
            return labels
        if isinstance(labels, tuple):  # which may itself be a label
            return [labels] if self._has_tuple_labels and labels in self._id_by_label else list(labels)
        return [] if labels is None else checks.ensure_list(labels)

    def _find_ids(self, labels: list[Any], option: str) -> list[int]:
        try:
            return sorted({self._id_by_label.get(label, -1) for label in labels} - {-1})
        except TypeError as error:
            cause = f"{option} must contain the labels of items ({error})."
            raise InputError(cause, "For many baskets, use recommend_batch.", option=option) from error

    def _rank_items(
        self, columns: IntArray, values: FloatArray, excluded_ids: list[int], k: int
    ) -> tuple[IntArray, FloatArray, IntArray]:
        """Return the `k` best items and their scores, and the rank of each of `columns` among them from 1, or 0.

        This is `multiply_top_k` for one basket in NumPy, in a time that does not depend on the number of items.
        """
        for popular_count in (0, k + len(columns) + len(excluded_ids)):  # zeros rank only if few scores are positive
            items = np.concatenate([columns, self._popular_ids[:popular_count], [*excluded_ids, NO_COLUMN]])
            slots = np.empty(len(self._popular_ids) + 1, np.intp)
            slots[items] = np.arange(len(items))
            codes = slots.take(items)  # equal items get the index of one of them
            scores = np.bincount(codes[: len(columns)], values, len(items)).astype(np.float64, copy=False)
            scores[codes[-len(excluded_ids) - 1 :]] = -np.inf
            threshold = np.partition(scores, -k)[-k] if k <= len(scores) else 0
            if threshold > 0:
                candidates = (scores >= threshold).nonzero()[0]
                break
        else:
            candidates = np.flatnonzero((codes == np.arange(len(items))) & (scores > -np.inf))
        ids, candidate_scores = items[candidates], scores[candidates]
        zero_keys = [(candidate_scores == 0) * -self._marginals.item_counts[ids]] if popular_count else []
        order = np.lexsort((ids, *zero_keys, -candidate_scores))[:k]
        ranks = np.zeros(len(items), np.intp)
        ranks[candidates[order]] = np.arange(1, len(order) + 1)
        return ids[order], candidate_scores[order], ranks.take(codes[: len(columns)])

    @cached_property
    def _weight_matrix(self) -> sparse.csr_array:
        return self._weights.to_matrix()

    def _read_baskets(self, data: DataLike) -> Database:
        """Return the baskets in `data`. Raise an error if their bins or most of their labels have another form."""
        if isinstance(data, list) and not data:
            return Database.create_empty()
        baskets = as_transactions(self._marginals.align_new_data(data))._database
        check_same_bins(self._marginals.bins, baskets.bins)
        if 2 * np.count_nonzero(baskets.labels.map_ids_to(self._marginals.labels) >= 0) < len(baskets.labels):
            check_same_label_format(self._marginals.labels, self._popular_ids, baskets.labels)
        return baskets

    def _rank_rows(self, rows: Rows, weights: sparse.csr_array, k: int) -> TopEntries:
        sparse_rows = rows.to_sparse()
        baskets = build_basket_matrix(sparse_rows.offsets, sparse_rows.items, len(self._popular_ids))
        return multiply_top_k(baskets, weights, checks.check_integer("k", k), baskets, zero_order=self._popular_ids)

    @use_execution_context
    def recommend_batch(self, data: DataLike, k: int = 10, *, threads: int | None = None) -> pd.DataFrame:
        """Recommend `k` items for each basket in `data`, as `recommend` does.

        Parameters
        ----------
        data : Transactions, matrix or baskets
            The baskets. Items that the model does not know are ignored, with a warning.
        k : int
            The number of recommendations per basket.
        threads : int, optional
            The number of threads. By default, all available processors are used.

        Returns
        -------
        DataFrame
            `basket` is the basket's id, and `rank` starts at 1. `item` and `score` follow.

        Examples
        --------
        >>> rm.fit_recommender(two_kinds).recommend_batch([["tea", "milk"], ["jam", "bread"]], k=1)["item"].tolist()
        ['sugar', 'butter']
        """
        baskets = self._read_baskets(data)
        warn_about_unknown_items(baskets, self._marginals, "The recommender does not know")
        rows, ranks, items, scores = self._rank_rows(
            baskets.align_items(self._marginals.labels).rows, self._weight_matrix, k
        ).list_entries()
        labels = self._marginals.labels.pandas_index.take(items)
        basket_ids = pd.Index(baskets.ids, tupleize_cols=False).take(rows)
        return pd.DataFrame({"basket": basket_ids, "rank": ranks + 1, "item": labels, "score": scores}, copy=False)

    @use_execution_context
    def evaluate(self, test: DataLike, k: int = 10, *, seed: int = 0) -> pd.DataFrame:
        """Hold out one item of each basket with two or more, and test whether it is among the `k` recommendations.

        Parameters
        ----------
        test : Transactions, matrix or baskets
            Baskets that the model was not fitted to, such as later ones. A held-out item that is new counts as a miss.
        k : int
            The number of recommendations per basket.
        seed : int
            The random seed that selects the held-out items.

        Returns
        -------
        DataFrame
            One row each for the model, the sum of cosines with the 20 nearest items, and the most popular items. The
            columns are those of `Rules.evaluate`.

        Examples
        --------
        >>> rm.fit_recommender(two_kinds).evaluate(two_kinds, k=1)["hit_rate"].tolist()
        [1.0, 1.0, 0.6]
        """
        baskets = self._read_baskets(test)
        held_out = hold_out_items(baskets, self._marginals, EMPTY_IDS, seed)
        methods = {
            "recommender": self._weight_matrix,
            "cosine": self._cosines.to_matrix(),
            "most popular": sparse.csr_array(self._weight_matrix.shape),
        }
        entries = {
            name: self._rank_rows(held_out.inputs, weights, k).list_entries() for name, weights in methods.items()
        }
        recommendations = {name: (rows, items) for name, (rows, _, items, _) in entries.items()}
        return score_recommendations(recommendations, held_out.items, held_out.weights, "baskets")

    def to_pandas(self) -> pd.DataFrame:
        """Return the nonzero weights.

        Returns
        -------
        DataFrame
            `weight` is what the item `antecedent`, if it is in a basket, adds to the score of the item `consequent`.

        Examples
        --------
        >>> rm.fit_recommender([["tea", "milk"]] * 32).to_pandas()
          antecedent consequent  weight
        0       milk        tea     0.5
        1        tea       milk     0.5
        """
        antecedents, _, consequents, weights = self._weights.list_entries()
        labels = self._marginals.labels.pandas_index
        return pd.DataFrame(
            {"antecedent": labels.take(antecedents), "consequent": labels.take(consequents), "weight": weights}
        )

    def to_sql(self, name: str, connection: Any, *, schema: str | None = None, if_exists: str = "fail") -> int:
        """Write the table of `to_pandas` to a database.

        Parameters
        ----------
        name : str
            The name of the table.
        connection : connection
            Any connection that `Results.to_sql` takes.
        schema : str, optional
            The schema of the table.
        if_exists : str
            What to do with an existing table, as in `Results.to_sql`.

        Returns
        -------
        int
            The number of weights.

        Examples
        --------
        >>> import sqlite3
        >>> rm.fit_recommender([["tea", "milk"]]).to_sql("weights", sqlite3.connect(":memory:"))
        2
        """
        return write_tables({name: self.to_pandas()}, connection, schema=schema, if_exists=if_exists)

    def save(self, path: FilePath) -> None:
        """Save the model as a Parquet file, which `rulemine.load` restores.

        Parameters
        ----------
        path : str or path
            The file to write.

        Examples
        --------
        >>> rm.fit_recommender(two_kinds).save("model.parquet")
        >>> rm.load("model.parquet").recommend(["tea", "milk"], k=1)[0].item
        'sugar'
        """
        columns: dict[str, store.Column] = {}
        for name, entries in (("weight", self._weights), ("cosine", self._cosines)):
            offsets = np.arange(len(entries.columns) + 1) * entries.columns.shape[1]
            columns[f"{name}_items"] = offsets, entries.columns.ravel()
            columns[f"{name}_values"] = offsets, entries.values.ravel()
        metadata = serialize_marginals(self._marginals) | {"regularization": self.regularization}
        store.write_object(path, store.SavedObject("recommender", metadata, columns))

    def __repr__(self) -> str:
        weight_count = int(np.count_nonzero(self._weights.values))
        return (
            f"Recommender of {pluralize(len(self._popular_ids), 'items')}, with {pluralize(weight_count, 'weights')} "
            f"and regularization {self.regularization:g}"
        )


def restore_recommender(saved: store.SavedObject) -> Recommender:
    marginals = deserialize_marginals(saved.metadata)
    item_count = len(marginals.labels)

    def restore_entries(name: str) -> TopEntries:
        columns, values = (saved.columns[f"{name}_{part}"][1].reshape(item_count, -1) for part in ("items", "values"))
        are_valid = ((columns >= NO_COLUMN) & (columns < item_count) & np.isfinite(values)).all()
        store.check_integrity(are_valid and columns.shape == values.shape, "the weights")
        return TopEntries(columns.astype(np.int32, copy=False), values.astype(np.float64, copy=False))

    return Recommender(
        marginals, restore_entries("weight"), restore_entries("cosine"), saved.metadata["regularization"]
    )
