"""The `Itemsets` class, and the deserialization of saved itemsets and rules."""

from collections import namedtuple
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from rulemine._core.constraints import MAX_RESULTS, Constraints, Limits
from rulemine._core.itemset_array import ItemsetArray, find_first_occurrences
from rulemine._engine.design import Design
from rulemine._engine.marginals import ItemMarginals
from rulemine._serialization.store import Column, SavedObject, check_integrity
from rulemine._utils.types import DataLike, FrameLike, Int64Array, IntArray, Label
from rulemine.measures import ItemsetCounts
from rulemine.results._adjustment import STATISTIC_NAMES, Adjustment
from rulemine.results._importing import import_itemsets
from rulemine.results._itemset_table import ItemsetTable, build_rule_table
from rulemine.results._patterns import ColumnRenumberer
from rulemine.results._results import deserialize_marginals
from rulemine.results._rule_estimation import check_estimated_rule_count
from rulemine.results._rule_generation import RuleGenerator
from rulemine.results._rules import Rules
from rulemine.results._set_results import SetResults

Itemset = namedtuple("Itemset", ["itemset", "count", "support"])  # type: ignore[misc]
ValuedItemset = namedtuple("ValuedItemset", ["itemset", "count", "support", "utility"])  # type: ignore[misc]


class Itemsets(SetResults):
    """Itemsets with their counts, in the columns `itemset`, `count` and `support`. See `Results` for indexing.

    If the data has prices, `utility` is the total value of an itemset's items in the baskets that contain it.

    Examples
    --------
    >>> sets = rm.mine_itemsets(baskets, min_count=2)
    >>> len(sets), {"butter", "bread"} in sets
    (4, True)
    """

    _PATTERN_COLUMNS = ("itemset",)
    _SAVED_KIND = "itemsets"
    _MEASURES = ("count", "support")
    _ROW = Itemset
    _ROW_WITH_UTILITY = ValuedItemset

    @classmethod
    def from_pandas(cls, frame: FrameLike, n_rows: int | None = None, n_items: int | None = None) -> Self:
        """Import itemsets that another program mined.

        Parameters
        ----------
        frame : table
            A table with the columns `itemset` (or `itemsets`, as in mlxtend) and `support`, and optionally `count`.
        n_rows : int, optional
            The number of rows in the mined data. Without it or a column `count`, counts are fractions and the sample
            size is unknown.
        n_items : int, optional
            The number of items in the mined data. Tests that correct for multiple testing require it.

        Returns
        -------
        Itemsets
            The itemsets, with no data attached.

        Examples
        --------
        >>> Itemsets.from_pandas({"itemset": [{"tea"}], "support": [0.5]}, n_rows=8)["count"].tolist()
        [4]
        """
        return cls(import_itemsets(frame, n_rows, n_items))

    def involving(self, items: Label | Iterable[Label], *, every: bool = False) -> Self:
        """Return the itemsets that contain any or all of `items`.

        Parameters
        ----------
        items : label or iterable
            One item or several.
        every : bool
            Whether an itemset must contain all of `items`, rather than any.

        Returns
        -------
        Itemsets
            The matching itemsets, in the same order.

        Examples
        --------
        >>> len(rm.mine_itemsets(baskets, min_count=2).involving("butter"))
        2
        """
        return self[self._build_containment_mask(self._table.itemsets, items, every)]

    def rescore(self, data: DataLike) -> Self:
        """Return the same itemsets, counted in `data`.

        Parameters
        ----------
        data : Transactions, matrix, baskets or scan
            The new data. Items are matched by label; labels that differ only in type, case or spacing raise an error.

        Returns
        -------
        Itemsets
            The itemsets with their new counts, in the same order.

        Examples
        --------
        >>> rm.mine_itemsets(baskets, min_count=3).rescore([["bread"], ["tea"]])["support"].tolist()
        [0.5]
        """
        return type(self)(self._table.recount_in_data(data))

    def rules(
        self,
        min_confidence: float = 0.0,
        *,
        max_consequent: int | None = 1,
        antecedents: Iterable[Label] | None = None,
        consequents: Iterable[Label] | None = None,
        max_results: int | None = MAX_RESULTS,
    ) -> Rules:
        """Generate the rules whose antecedent and consequent together form one of these itemsets, of any kind.

        Parameters
        ----------
        min_confidence : float
            The minimum fraction of the rows with the antecedent that also contain the consequent.
        max_consequent : int or None
            The maximum number of items in the consequent, or None for no limit.
        antecedents, consequents : iterable, optional
            The items that are allowed in the antecedent, and in the consequent.
        max_results : int or None
            The maximum number of rules. Exceeding it raises `TooManyResultsError`.

        Returns
        -------
        Rules
            The rules, in the order of their itemsets.

        Examples
        --------
        >>> len(rm.mine_itemsets(baskets, min_count=2, kind="maximal").rules())
        2
        """
        table = self._table
        labels = self._marginals.labels
        constraints = Constraints(table.min_count, min_len=2, max_len=max(table.max_len, 2))
        constraints = constraints.add_rule_options(labels, min_confidence, max_consequent, antecedents, consequents)
        unique_indices = np.flatnonzero(find_first_occurrences(table.itemsets, len(labels)) == np.arange(len(self)))
        if len(unique_indices) < len(self):
            table = table.take(unique_indices)
        limits = Limits.from_options(max_results, "rules")
        check_estimated_rule_count(table, constraints, limits)
        generator = RuleGenerator(table, constraints, limits, has_subsets=False)
        return Rules(generator.table, generator.generate_rules(), generator.hypothesis_count)

    def __len__(self) -> int:
        return len(self._table.counts)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._detach_table()[:1]

    def _get_unions(self) -> ItemsetArray:
        return self._table.itemsets

    def _get_union_indices(self) -> IntArray:
        return np.arange(len(self))

    def _compact_table(self) -> tuple[ItemsetTable, IntArray]:
        return self._table, np.arange(len(self))[None, :]

    def _build_merged_results(self, table: ItemsetTable, itemset_indices: IntArray, other: Self) -> Self:
        return type(self)(table.take(itemset_indices[0]))

    def _take_rows(self, indices: IntArray) -> Self:
        return type(self)(self._table.take(indices))

    def _get_lengths(self, rows: slice = slice(None)) -> IntArray:
        offsets = self._table.itemsets.offsets
        return offsets[1:][rows] - offsets[:-1][rows]

    def _get_counts(self, rows: slice = slice(None)) -> Int64Array:
        return self._table.counts[rows]

    def _build_measure_input(self, rows: slice, scope: str) -> ItemsetCounts:
        return self._build_itemset_counts(rows, self._table.itemsets.take)

    def _get_pattern_columns(self) -> dict[str, ItemsetArray]:
        return {"itemset": self._table.itemsets}

    def _find_used_items(self) -> IntArray:
        return self._table.itemsets.find_used_items()

    def _serialize_columns(self, renumber: ColumnRenumberer) -> dict[str, Column]:
        itemsets = renumber(self._table.itemsets)
        return {
            "itemset": (itemsets.offsets, itemsets.items),
            "units": self._table.counts,
            **self._serialize_utilities(),
        }


def restore_results(saved: SavedObject) -> Itemsets | Rules:
    results = _restore_results_without_utilities(saved)
    if results._table.utilities is not None:
        results._table.utilities[results._get_union_indices()] = saved.columns["utilities"]
    return results


def _restore_results_without_utilities(saved: SavedObject) -> Itemsets | Rules:
    columns = saved.columns
    metadata = saved.metadata
    marginals = deserialize_marginals(metadata)
    min_count = int(metadata["min_units"])
    if saved.kind == "itemsets":
        itemsets = _deserialize_itemsets(columns["itemset"], marginals)
        table = ItemsetTable(itemsets, columns["units"].astype(np.int64), marginals, None, min_count)
        return Itemsets(replace(table, stored_size_effect=metadata.get("has_size_effect")))
    antecedents = _deserialize_itemsets(columns["antecedent"], marginals)
    consequents = _deserialize_itemsets(columns["consequent"], marginals)
    counts = [columns[name] for name in ("antecedent_units", "consequent_units", "units")]
    table, itemset_indices = build_rule_table(antecedents, consequents, counts, marginals, None, min_count)
    general_confidences = columns.get("best_general_confidence")
    # NaN marks confidences that were not computed. Version 1 omitted the column instead.
    if general_confidences is not None and saved.version > 1 and np.isnan(general_confidences).any():
        general_confidences = None
    adjustment = None
    if "design" in metadata:
        statistics = {name: columns[name] for name in STATISTIC_NAMES if name in columns}
        adjustment = Adjustment(Design.deserialize(metadata["design"]), None, statistics, metadata["is_tested"])
    table = replace(table, stored_size_effect=metadata.get("has_size_effect"))
    return Rules(table, itemset_indices, metadata["searched"], general_confidences, adjustment)


def _deserialize_itemsets(column: tuple[IntArray, IntArray], marginals: ItemMarginals) -> ItemsetArray:
    offsets, items = column
    lengths = np.diff(offsets)
    check_integrity(lengths.all() and ((items >= 0) & (items < len(marginals.labels))).all(), "the itemsets")
    return ItemsetArray.from_lengths(lengths, items.astype(marginals.labels.dtype))
