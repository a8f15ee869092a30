"""The sums over baskets that a recommender is fitted to: weighted pair counts, and a sample to validate on.

Each is computed per partition and then combined. Item ids are ranks by descending frequency.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from rulemine._core.constraints import Limits
from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.labels import Labels
from rulemine._core.rows import SparseRows
from rulemine._engine.pairs import count_occurring_pairs
from rulemine._utils.types import FloatArray, Int64Array, UInt64Array
from rulemine.errors import TooManyResultsError

MAX_PAIRS = 12_000_000  # beyond this number, the rarest pairs count as 0
_MAX_MULTIPLIER = 64  # of the weight of a basket with one item
_MAX_TOTAL_BITS = 50  # of the weights before they are multiplied
_MAX_SAMPLE_SIZE = 3000
_MAX_SAMPLE_HASH = 2**64 // 5  # selects a fifth of the distinct baskets

type Matrix = sparse.csr_array  # a dataclass evaluates its annotations, which would import SciPy


@dataclass(frozen=True)
class PairCounts:
    """Counts in which a basket's weight is divided by the square root of its size, so long baskets do not dominate."""

    pairs: Matrix  # strictly lower triangular, with sorted columns
    items: FloatArray
    is_complete: bool  # whether no pair was dropped

    def subtract(self, other: PairCounts) -> PairCounts:
        pairs = self.pairs - other.pairs
        np.maximum(pairs.data, 0, out=pairs.data)  # a pair may have been dropped from `self`
        return PairCounts(pairs, self.items - other.items, self.is_complete)


def count_weighted_pairs(baskets: Database, total_units: int) -> PairCounts:
    """Return the counts of `baskets`, a part of data whose fixed-point weights sum to `total_units`."""
    item_count = len(baskets.labels)
    shift = max(0, total_units.bit_length() - _MAX_TOTAL_BITS)
    multipliers = np.ceil(_MAX_MULTIPLIER / np.sqrt(np.maximum(baskets.rows.compute_lengths(), 1))).astype(np.int64)
    units = multipliers * (1 if baskets.fixed_point_weights is None else baskets.fixed_point_weights >> shift)
    if not units.any():
        return PairCounts(sparse.csr_array((item_count, item_count)), np.zeros(item_count), True)
    weighted = Database.from_rows(baskets.rows, baskets.labels, units)
    limits = Limits(MAX_PAIRS + item_count, MAX_PAIRS + item_count)
    min_count = 1
    while True:
        try:
            pairs, counts = count_occurring_pairs(weighted, np.arange(item_count), min_count, limits)
            break
        except TooManyResultsError:
            min_count = max(min_count * 3 // 2, int(np.median(units)) + 1)
    matrix = sparse.coo_array((counts.astype(np.float64), (pairs[:, 1], pairs[:, 0])), (item_count, item_count))
    matrix.has_canonical_format = True  # skips SciPy's sort, since the two conversions below are a radix sort
    return PairCounts(matrix.tocsc().tocsr(), weighted.item_counts.astype(np.float64), min_count == 1)


def add_pair_counts(parts: list[PairCounts]) -> PairCounts:
    pairs = sum((part.pairs for part in parts[1:]), parts[0].pairs)
    is_too_large = pairs.nnz > MAX_PAIRS
    if is_too_large:
        pairs = pairs * (pairs > np.partition(pairs.data, -MAX_PAIRS)[-MAX_PAIRS])
    is_complete = not is_too_large and all(part.is_complete for part in parts)
    return PairCounts(pairs, np.sum([part.items for part in parts], axis=0), is_complete)


class BasketSample(NamedTuple):
    """Distinct baskets with the smallest hashes, so the sample depends on neither row order nor partitions."""

    hashes: UInt64Array
    baskets: ItemsetArray
    units: Int64Array  # the total weight of each basket's copies

    def to_database(self, item_count: int, max_units: int) -> Database:
        rows = SparseRows.from_offsets(self.baskets.offsets, self.baskets.items, item_count)
        return Database.from_rows(rows, Labels(range(item_count)), np.minimum(self.units, max_units))


def sample_baskets(baskets: Database, _: None) -> BasketSample:
    rows = baskets.rows.to_sparse()
    units = np.ones(len(rows), np.int64) if baskets.fixed_point_weights is None else baskets.fixed_point_weights
    indices = np.flatnonzero((rows.compute_lengths() > 1) & (units > 0))
    itemsets = ItemsetArray(rows.offsets, rows.items.view(np.int32)).take(indices)
    hashes = itemsets.reduce(np.add, np.random.default_rng(0).integers(2**64, size=rows.n_items, dtype=np.uint64))
    return merge_samples([BasketSample(hashes, itemsets, units[indices])])


def merge_samples(parts: list[BasketSample]) -> BasketSample:
    hashes, first_indices, groups = np.unique(
        np.concatenate([part.hashes for part in parts]), return_index=True, return_inverse=True
    )
    units = np.zeros(len(hashes), np.int64)
    np.add.at(units, groups, np.concatenate([part.units for part in parts]))
    size = min(_MAX_SAMPLE_SIZE, np.count_nonzero(hashes < _MAX_SAMPLE_HASH))
    baskets = ItemsetArray.from_parts([part.baskets for part in parts]).take(first_indices[:size])
    return BasketSample(hashes[:size], baskets, units[:size])
