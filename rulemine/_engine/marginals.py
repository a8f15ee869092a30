"""The item marginals that results retain from their data, and the matching of new data against them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from rulemine._core.attributes import list_attribute_names
from rulemine._core.database import Database, add_absence_items, select_item_keys
from rulemine._core.frames import Frame, is_frame, is_pandas_series
from rulemine._core.item_keys import relabel_items
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.labels import Labels
from rulemine._core.table_items import (
    Bins,
    assign_item_columns,
    check_same_bins,
    check_same_label_format,
    find_absence_items,
    is_condition,
)
from rulemine._core.weights import FixedPointScale
from rulemine._ingest.attribute_items import add_attribute_items, has_thresholds
from rulemine._utils.types import DataLike, FloatArray, Int64Array, IntArray, Label
from rulemine.errors import InputError
from rulemine.measures import Contingency
from rulemine.transactions import Transactions

UNKNOWN = -1


@lru_cache(maxsize=1)  # all groups of rows share their labels
def _has_equals_sign(labels: Labels) -> bool:
    return any(isinstance(label, str) and "=" in label for label in labels.values)


@dataclass(frozen=True)
class ItemMarginals:
    """The items of a data set, their counts, and the fixed-point scale of those counts."""

    labels: Labels
    scale: FixedPointScale
    item_counts: Int64Array  # UNKNOWN where an imported table lacks the count
    bins: Bins = field(default_factory=dict)
    has_all_items: bool = True  # False for an imported table, which lists only some items
    has_values: bool = False  # whether items have values, so that patterns have a utility
    shows_utility: bool = False  # whether utility is one of the default columns
    # A saved file omits the labels that its results do not use. These fields preserve what depends on them:
    omitted_item_count: int = 0  # the number of omitted items that occur in the data
    omitted_frequent_count: int = 0  # the number of omitted items whose count is at least the results' `min_count`
    is_table: bool = False  # whether labels such as "colour=red" were known to be values of columns
    item_keys: dict[Label, Label] = field(default_factory=dict)  # as in `Database`

    @classmethod
    def from_database(cls, database: Database) -> ItemMarginals:
        return cls(
            database.labels,
            database.scale,
            database.item_counts,
            database.bins,
            has_values=database.values is not None,
            shows_utility=database.has_prices,
            item_keys=database.item_keys,
        )

    def find_columns(self) -> IntArray:
        """Return for each item the index of its table column, or −1 if it has none."""
        counts = np.zeros_like(self.item_counts) if self.is_table else self.item_counts  # they may be estimates
        return assign_item_columns(self.labels, self.bins, counts, self.scale.total, is_table=self.is_table)

    @property
    def has_columns(self) -> bool:
        """Whether most item occurrences are values of table columns, such as "colour=red"."""
        has_label = _has_equals_sign(self.labels)
        counts = self.item_counts.astype(np.float64)
        return bool(self.bins or (has_label and 2 * counts[self.find_columns() >= 0].sum() > counts.sum()))

    def restrict_to(self, used_ids: IntArray, min_count: int) -> tuple[ItemMarginals, IntArray]:
        """Return the marginals of only the items in `used_ids`, and the new id of each item.

        Omitted items whose count is unknown or at least `min_count` are added to `omitted_frequent_count`.
        """
        is_retained = np.zeros(len(self.labels), bool)
        is_retained[used_ids] = True
        absences = find_absence_items(self.labels)
        is_retained[[base_id for absence_id, base_id in absences.items() if is_retained[absence_id]]] = True
        omitted_counts = self.item_counts[~is_retained]
        is_frequent = (omitted_counts >= min_count) | (omitted_counts == UNKNOWN)
        labels = self.labels if is_retained.all() else self.labels.take(is_retained)
        marginals = replace(
            self,
            labels=labels,
            item_keys=select_item_keys(self.item_keys, labels),
            item_counts=self.item_counts[is_retained],
            omitted_item_count=self.omitted_item_count + int(np.count_nonzero(omitted_counts)),
            omitted_frequent_count=self.omitted_frequent_count + int(np.count_nonzero(is_frequent)),
            is_table=bool((self.find_columns()[is_retained] >= 0).any()),
        )
        return marginals, np.cumsum(is_retained) - 1

    def restore_omitted(self, data: Database, *, estimate_counts: bool) -> ItemMarginals:
        """Return the marginals extended by the additional items of `data`, which may be the omitted items.

        If `estimate_counts` is true, their counts are extrapolated from their supports in `data`. Otherwise they are 0.
        """
        if not self.omitted_item_count:
            return self
        is_additional = data.labels.map_ids_to(self.labels) < 0
        factor = self.scale.total / (data.scale.total or 1) if estimate_counts else 0
        counts = np.append(self.item_counts, (data.item_counts[is_additional] * factor).astype(np.int64))
        return replace(self, labels=self.labels.add_missing(data.labels.values), item_counts=counts)

    @property
    def item_supports(self) -> FloatArray:
        return np.where(self.item_counts == UNKNOWN, np.nan, self.item_counts / (self.scale.total or 1))

    def build_contingency(self, joint_counts: Int64Array, a_counts: Int64Array, b_counts: Int64Array) -> Contingency:
        """Return the 2×2 contingency tables for the fixed-point counts `joint_counts`, `a_counts` and `b_counts`."""
        scale = self.scale
        return Contingency._from_counts(
            joint_counts, a_counts, b_counts, scale.total, scale.to_weights, scale.sample_size
        )

    def prepare_tests(self, weight_type: str | None, *, is_corrected: bool = True) -> ItemMarginals:
        """Return the marginals with the sample size of `weight_type`. Raise `InputError` if a test would be invalid.

        `is_corrected` is whether the test corrects for multiple testing, which requires the number of items.
        """
        if is_corrected and not self.has_all_items:
            raise InputError(
                "These results were imported, so the number of hypotheses that their search tested is unknown.",
                "Pass the number of items in the mined data to from_pandas as n_items, or mine the data.",
                option="n_items",
            )
        scale = self.scale.with_weight_type(weight_type)
        scale.check_weight_type()
        return self if weight_type is None else replace(self, scale=scale)

    def align_new_data(self, data: DataLike) -> DataLike:
        """Return `data` with the labels of `item_keys`, or discretized by `bins` if it is a frame or a record."""
        if isinstance(data, Transactions):
            database = relabel_items(data._database, self.item_keys)
            names = [name for name in list_attribute_names(database.attributes) if name not in database.bins]
            if attribute_bins := {name: self.bins[name] for name in names if has_thresholds(self.bins.get(name))}:
                database = add_attribute_items(database, attribute_bins)
            return data if database is data._database else Transactions(database)
        if is_record(data, self.bins):
            data = Frame({name: [value] for name, value in data.items()}).data
        if not (self.bins and is_frame(data)):
            return data
        frame = Frame(data)
        bins = {name: entry for name, entry in self.bins.items() if name in frame.names}
        if not bins:
            return frame.data
        unknown_columns = [name for name in frame.names if name not in bins and any(map(is_condition, bins.values()))]
        return Transactions.from_table(frame.data, bins=bins, drop=unknown_columns)

    def add_required_absences(self, transactions: Transactions, itemsets: ItemsetArray) -> Transactions:
        """Return `transactions` with every absence item, such as "!milk", that `itemsets` use."""
        base_labels = self.find_missing_absence_bases(itemsets, transactions._database.labels)
        return Transactions(add_absence_items(transactions._database, base_labels)) if base_labels else transactions

    def find_missing_absence_bases(self, itemsets: ItemsetArray, new_labels: Labels) -> list[Label]:
        """Return the labels of the items whose absence item occurs in `itemsets` but not in `new_labels`."""
        absences = find_absence_items(self.labels)
        labels = self.labels.values
        absence_ids = [item for item in itemsets.find_used_items().tolist() if item in absences]
        return [labels[absences[item]] for item in absence_ids if labels[item] not in new_labels.id_by_label]

    def check_match(self, itemsets: ItemsetArray, labels: Labels, bins: Bins) -> None:
        """Raise an error if the `labels` or `bins` of new data are incompatible with the items of `itemsets`."""
        check_same_bins(self.bins, bins)
        check_same_label_format(self.labels, itemsets.find_used_items(), labels)


def is_record(data: DataLike, bins: Bins) -> bool:
    """Return whether `data` is a single table row: a mapping or Series with a scalar for a column in `bins`."""
    has_keys = isinstance(data, Mapping) or is_pandas_series(data)
    return has_keys and any(name in data and np.ndim(data[name]) == 0 for name in bins)
