"""Co-occurrence counts of item pairs and triplets, pruned by support."""

from collections.abc import Iterable
from math import comb

import numpy as np

from rulemine._core.constraints import Constraints, Limits, compute_min_count
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.backend import create_backend
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils.messages import format_option_name, format_values
from rulemine._utils.types import BoolArray, DataLike, FloatArray, Int64Array, IntArray, Label
from rulemine.dependence._inference import build_posterior_notes, get_imported_sample
from rulemine.errors import InputError, TooManyResultsError
from rulemine.measures import Contingency

_NOUN_BY_LENGTH = {2: "pairs", 3: "triplets"}


class CooccurrenceCounter:
    """Counts the item pairs and triplets in `data`, and stores the range from `min_support` to `max_support`."""

    def __init__(self, data: DataLike, min_support: float | None, max_support: float | None) -> None:
        self.backend = create_backend(data)
        self.imported = get_imported_sample(data)
        self.labels = self.marginals.labels
        scale = self.marginals.scale
        if scale.total == 0:
            raise InputError("The data has no rows.")
        self._constraints = Constraints.from_options(
            scale, compute_min_count(scale, min_support, None) or 0, max_support, None, 2
        )
        if max_support is not None and (min_support or 0) > max_support:
            min_option, max_option = map(format_option_name, ("min_support", "max_support"))
            raise InputError(
                f"{min_option} ({min_support}) is above {max_option} ({max_support}).",
                f"Lower {min_option} or raise {max_option}.",
                option="min_support",
            )
        self.frequent_items = np.flatnonzero(self.marginals.item_counts >= self._constraints.min_count)

    @property
    def marginals(self) -> ItemMarginals:
        return self.backend.marginals

    def select_item_ids(self, items: Iterable[Label]) -> Int64Array:
        """Return the sorted, distinct ids of `items`."""
        return np.unique(self.labels.get_ids(items, "items"))

    def is_in_support_range(self, counts: Int64Array) -> BoolArray:
        return (counts >= self._constraints.min_count) & (counts <= self._constraints.max_count)

    def find_frequent_itemsets(self, max_length: int, limit: int) -> list[tuple[IntArray, Int64Array]]:
        """Return the frequent itemsets of each length from 2 to `max_length`, as a matrix of item ids and the counts.

        `limit` bounds the number of itemsets of `max_length` items; exceeding it raises `InputError`.
        """
        min_count = self._constraints.min_count
        item_count = len(self.frequent_items)
        cause = f"There are more than {limit:,} {_NOUN_BY_LENGTH[max_length]} of items."
        limit_error = InputError(cause, f"Raise {format_option_name('min_support')}.", option="min_support")
        if min_count == 0 and comb(item_count, max_length) > limit:
            raise limit_error
        shorter_itemset_count = sum(comb(item_count, length) for length in range(1, max_length))
        limits = Limits.from_options(limit + min(shorter_itemset_count, limit), "frequent")
        try:
            itemsets, counts = self.backend.search_itemsets(
                Constraints(min_count, max_len=max_length), limits
            ).expand_itemsets()
        except TooManyResultsError:
            raise limit_error from None
        return [(ids, counts[indices]) for ids, indices in map(itemsets.select_by_length, range(2, max_length + 1))]

    def count_itemsets(self, item_ids: IntArray) -> Int64Array:
        """Return the count of the itemset in each row of the matrix `item_ids`."""
        return self.backend.count_itemsets(ItemsetArray.from_matrix(item_ids, self.labels.dtype))

    def build_contingency(self, a: IntArray, b: IntArray, pair_counts: Int64Array) -> Contingency:
        """Return the 2×2 tables of the items `a` and `b`. The three arrays are broadcast against each other."""
        return self.marginals.build_contingency(
            *np.broadcast_arrays(pair_counts, self.marginals.item_counts[a], self.marginals.item_counts[b])
        )

    def compute_sample_sizes(self, item_ids: IntArray) -> float | FloatArray | None:
        """Return the sample size for the itemset in each row of `item_ids`. It varies only for imported chains."""
        sample_size = self.marginals.scale.sample_size
        if self.imported is None or sample_size is None:
            return sample_size
        return sample_size * self.imported.relative_sample_sizes[item_ids].min(axis=1)

    def build_notes(self, *, include_posterior: bool = True) -> list[str]:
        """Return notes on constant items, whose measures are NaN, and on the posterior kind if `include_posterior`."""
        notes = []
        for count, scope in ((self.marginals.scale.total, "every row"), (0, "no row")):
            if names := self.labels.objects[self.marginals.item_counts == count].tolist():
                notes.append(
                    f"In {scope}: {format_values(names)}. Most measures are undefined (NaN) for such a constant column."
                )
        if include_posterior:
            notes += build_posterior_notes(self.backend.posterior_kind)
        return notes if self.imported is None else notes + self.imported.notes
