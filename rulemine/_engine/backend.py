"""The `MiningBackend` protocol, which abstracts over in-memory and partitioned data, and `InMemoryBackend`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple, Protocol

import numpy as np

from rulemine._core.constraints import Constraints, Limits
from rulemine._core.database import Database, add_absence_items
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.table_items import check_label_overlap, check_same_columns
from rulemine._engine.counting import CountingPlan, ItemUtilities
from rulemine._engine.design import Design, RowVariable, VariableSelection, list_attribute_names, resolve_variable
from rulemine._engine.grouped_rows import GroupedRows, GroupReducer, compute_basket_sizes
from rulemine._engine.itemset_search import ItemsetSearch
from rulemine._engine.marginals import ItemMarginals
from rulemine._engine.overlap import select_distinct_patterns
from rulemine._engine.pairs import count_pairs
from rulemine._engine.row_enumeration import search_by_row_enumeration, should_enumerate_rows
from rulemine._utils.messages import format_method_call
from rulemine._utils.partitioned import PartitionedData, is_partitioned
from rulemine._utils.types import (
    Array,
    DataLike,
    FloatArray,
    Int64Array,
    IntArray,
    Label,
)
from rulemine.errors import InputError
from rulemine.transactions import Transactions, as_transactions
lazy from rulemine.distributed import scan_transactions  # the only import from a higher layer; Dask is optional

IMPORTED = "imported"  # the `posterior_kind` of models from another program


class ItemsetListResult(NamedTuple):
    """The result of a search whose itemsets need no expansion."""

    sets: ItemsetArray
    counts: Int64Array

    def expand_itemsets(self) -> tuple[ItemsetArray, Int64Array]:
        return self.sets, self.counts


class MiningBackend(Protocol):
    """Counts and searches one data set, in memory or on Dask. Item ids are those of `marginals.labels`."""

    marginals: ItemMarginals
    occurring_item_count: int  # in the data, whether or not `marginals` lists them
    posterior_kind: str | None  # "plain", "adjusted" or `IMPORTED`, if the rows are the models of a posterior
    row_count: int  # regardless of the weights
    attribute_names: tuple[Label, ...]

    @property
    def are_baskets(self) -> bool:
        """Whether the rows vary in size, and are neither those of a table nor the models of a posterior."""

    def search_itemsets(self, constraints: Constraints, limits: Limits) -> ItemsetSearch | ItemsetListResult:
        """Return the itemsets that satisfy `constraints`, in search order. Raise an error if they exceed `limits`.

        A search for generators may include other itemsets.
        """

    def count_itemsets(self, itemsets: ItemsetArray) -> Int64Array: ...

    def compute_utilities(self, itemsets: ItemsetArray) -> FloatArray: ...

    def count_pairs(self, ids: IntArray) -> Int64Array: ...

    def select_distinct(
        self,
        itemsets: ItemsetArray,
        max_overlap: float,
        absent_items: IntArray,
        limit: int,
        known_distinct_count: int = 0,
        confidences: FloatArray | None = None,
    ) -> Int64Array:
        """Return the indices of the first `limit` patterns that pass the overlap filter.

        The rows of a pattern contain its itemset, and do not contain its entry of `absent_items` (−1 for none). The
        first `known_distinct_count` patterns have already passed the filter. With `confidences`, a pattern is also
        dropped if the selected ones cover all its rows, and one that shares a row with it has no lower confidence.
        """

    def resolve_variable(self, selection: VariableSelection, option: str) -> RowVariable:
        """Return the variable that `selection`, the value of `option`, specifies, or raise `InputError`."""

    def group_rows(self, design: Design) -> GroupReducer:
        """Return a function that computes sums over the rows by the strata or the clusters of `design`."""

    def reduce_partitions[A, R](
        self,
        function: Callable[[Database, A], R],
        ids: IntArray,
        argument: A,
        combine: Callable[[list[R]], R],
        title: str,
    ) -> R:
        """Call `function` with `argument` on each partition, and `combine` the results. `title` names the pass.

        The partitions have only the items `ids`, numbered in that order.
        """

    def with_absences(self, items: list[Label]) -> MiningBackend:
        """Return a backend with an additional absence item for each label in `items`."""

    def with_marginals(self, marginals: ItemMarginals) -> MiningBackend:
        """Return a backend over the items of `marginals`, matched by label. Items not in the data have count 0."""

    def get_transactions(self) -> Transactions:
        """Return the transactions, or raise `make_rows_not_in_memory_error()` if they are not in memory."""


def make_rows_not_in_memory_error() -> InputError:
    return InputError(
        "The transactions of these results are not in memory.",
        f"Read them instead of scanning them, and count the results in them with {format_method_call('rescore')}.",
        option="data",
    )


class InMemoryBackend:
    """The `MiningBackend` that runs depth-first searches on `Transactions`."""

    def __init__(self, transactions: Transactions, marginals: ItemMarginals | None = None) -> None:
        self._transactions = transactions
        self._data = transactions._database
        self.marginals = marginals or ItemMarginals.from_database(self._data)
        self.occurring_item_count = int(np.count_nonzero(self._data.item_counts))
        self.posterior_kind = transactions._posterior_kind
        self.row_count = len(self._data)
        self.attribute_names = list_attribute_names(self._data)

    @cached_property
    def are_baskets(self) -> bool:
        data = self._data
        if self.posterior_kind is not None or (data.description is not None and data.description.layout == "table"):
            return False
        sizes = compute_basket_sizes(data)
        return bool((sizes != sizes[:1]).any()) and not ItemMarginals.from_database(data).has_columns

    @cached_property
    def database(self) -> Database:
        """The rows, with the item ids of `marginals`."""
        return (
            self._data if self.marginals.labels is self._data.labels else self._data.align_items(self.marginals.labels)
        )

    def search_itemsets(self, constraints: Constraints, limits: Limits) -> ItemsetSearch | ItemsetListResult:
        if should_enumerate_rows(self.database, constraints):
            return ItemsetListResult(*search_by_row_enumeration(self.database, constraints, limits))
        return ItemsetSearch(self.database, constraints, limits)

    def count_itemsets(self, itemsets: ItemsetArray) -> Int64Array:
        return self._measure_itemsets(itemsets, lambda plan: plan.count_itemsets(self._data))

    def compute_utilities(self, itemsets: ItemsetArray) -> FloatArray:
        item_utilities = ItemUtilities.from_database(self._data)
        return self._measure_itemsets(
            itemsets, lambda plan: item_utilities.to_amounts(item_utilities.compute_utilities(plan))
        )

    def _measure_itemsets(self, itemsets: ItemsetArray, measure: Callable[[CountingPlan], Array]) -> Array:
        """Apply `measure` to `itemsets`. The itemsets are renumbered instead of the rows, which are usually larger."""
        if self.marginals.labels is self._data.labels:
            return measure(CountingPlan.from_itemsets(itemsets, self._data.item_counts))
        indices = np.flatnonzero(itemsets.reduce(np.minimum, self._data_ids) >= 0)
        renumbered = itemsets.take(indices).renumber_items(self._data_ids, self._data.labels.dtype)
        present_values = measure(CountingPlan.from_itemsets(renumbered, self._data.item_counts))
        values = np.zeros(len(itemsets), present_values.dtype)
        values[indices] = present_values
        return values

    @cached_property
    def _data_ids(self) -> IntArray:
        return self.marginals.labels.map_ids_to(self._data.labels)

    def count_pairs(self, ids: IntArray) -> Int64Array:
        return count_pairs(self.database, ids)

    def select_distinct(
        self,
        itemsets: ItemsetArray,
        max_overlap: float,
        absent_items: IntArray,
        limit: int,
        known_distinct_count: int = 0,
        confidences: FloatArray | None = None,
    ) -> Int64Array:
        return select_distinct_patterns(self.database, itemsets, max_overlap, absent_items, limit, confidences)

    def resolve_variable(self, selection: VariableSelection, option: str) -> RowVariable:
        return resolve_variable(self._data, selection, option)

    def group_rows(self, design: Design) -> GroupReducer:
        get_rows = cache(lambda: GroupedRows(self.database, self._data, design))
        return lambda method, itemsets, argument: method(get_rows(), itemsets, argument)

    def reduce_partitions[A, R](
        self,
        function: Callable[[Database, A], R],
        ids: IntArray,
        argument: A,
        combine: Callable[[list[R]], R],
        title: str,
    ) -> R:
        labels = self.marginals.labels.take(ids)
        return function(replace(self._data, values=None).align_items(labels), argument)

    def with_absences(self, items: list[Label]) -> InMemoryBackend:
        transactions = Transactions(replace(add_absence_items(self._data, items), scale=self.marginals.scale))
        transactions._posterior_kind = self.posterior_kind
        return InMemoryBackend(transactions)

    def with_marginals(self, marginals: ItemMarginals) -> InMemoryBackend:
        return InMemoryBackend(self._transactions, marginals)

    def get_transactions(self) -> Transactions:
        return self._transactions


class BackendProvider(PartitionedData, ABC):
    """The base class of a scan, which creates its own backend."""

    @abstractmethod
    def _create_backend(self) -> MiningBackend: ...


def to_scan(data: DataLike) -> BackendProvider:
    """Return `data` unchanged if it is a scan, or wrap it in a scan if it is a Dask collection."""
    return data if isinstance(data, BackendProvider) else scan_transactions(data)


def create_backend(data: DataLike) -> MiningBackend:
    return to_scan(data)._create_backend() if is_partitioned(data) else InMemoryBackend(as_transactions(data))


def match_backend(backend: MiningBackend, earlier: ItemMarginals, itemsets: ItemsetArray) -> MiningBackend:
    """Return `backend` with the item ids of `earlier`. Raise if their labels or bins differ for `itemsets`."""
    if bases := earlier.find_missing_absence_bases(itemsets, backend.marginals.labels):
        backend = backend.with_absences(bases)
    current = backend.marginals
    earlier.check_match(itemsets, current.labels, current.bins)
    check_same_columns(earlier.labels, itemsets.find_used_items(), earlier.bins, current.labels, current.bins)
    check_label_overlap(earlier.labels, current.labels)
    counts = np.append(current.item_counts, 0)[earlier.labels.map_ids_to(current.labels)]
    shows_utility = current.shows_utility or (current.has_values and earlier.shows_utility)
    marginals = replace(current, labels=earlier.labels, item_counts=counts, shows_utility=shows_utility)
    if earlier.omitted_item_count:
        omitted_count = backend.occurring_item_count - int(np.count_nonzero(counts))
        marginals = replace(
            marginals,
            omitted_item_count=omitted_count,
            omitted_frequent_count=min(earlier.omitted_frequent_count, omitted_count),
            is_table=earlier.is_table,
        )
    return backend.with_marginals(marginals)
