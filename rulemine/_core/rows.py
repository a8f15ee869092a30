"""The two row layouts: lists of item ids for baskets, and packed bits for matrices."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from rulemine._core.kernels import rows as row_kernels
from rulemine._utils.memory import allocate_array, copy_array
from rulemine._utils.parallel import get_thread_count, map_tasks, split_range
from rulemine._utils.types import Array, BoolArray, FloatArray, Int32Array, Int64Array, IntArray, UInt64Array
from rulemine.errors import InputError

MAX_SIZE = 2**31 - 1  # of rows, of items, and of item occurrences in sparse rows
MIN_OCCURRENCES_PER_THREAD = 2**17
MIN_OCCURRENCES_PER_ITEM = 8
UNWEIGHTED = np.empty(0, dtype=np.int64)
_BYTE_BITS = np.arange(256)[:, None] >> np.arange(8) & 1


def check_size(size: int, noun: str) -> None:
    if size > MAX_SIZE:
        raise InputError(f"The data has {size:,} {noun}; the limit in memory is {MAX_SIZE:,}.")


def count_words(bit_count: int) -> int:
    return (bit_count + 63) // 64


def compute_offsets(lengths: IntArray | BoolArray) -> Int64Array:
    """Return the start of each row of a ragged array with these `lengths`, followed by the end of the last row."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def group_by_row(row_indices: IntArray, values: IntArray, n_rows: int) -> tuple[Int64Array, IntArray]:
    """Return the offsets and values of a ragged array, from unordered `values` and the `row_indices` of each."""
    row_indices = np.require(row_indices, np.int32, ["C", "W"])
    values = np.require(values, np.int32, ["C", "W"])
    offsets = np.zeros(n_rows + 1, np.int64)
    row_kernels.count_items(np.array([0, len(row_indices)]), row_indices.view(np.uint32), UNWEIGHTED, offsets[1:])
    np.cumsum(offsets, out=offsets)
    if np.any(row_indices[1:] < row_indices[:-1]):
        row_kernels.scatter_items(row_indices, values, offsets.copy(), values := np.empty_like(values))
    return offsets, values


def gather_ragged_indices(offsets: IntArray, indices: IntArray) -> tuple[Int64Array, Int64Array]:
    """Return the new offsets of the rows `indices` of a ragged array, and the original indices of their elements.

    `offsets` delimits the rows of the original array.
    """
    lengths = offsets[indices + 1] - offsets[indices]
    new_offsets = compute_offsets(lengths)
    return new_offsets, np.repeat(offsets[indices] - new_offsets[:-1], lengths) + np.arange(new_offsets[-1])


def split_rows(row_count: int, occurrence_count: int, item_count: int) -> list[tuple[int, int]]:
    """Split `row_count` rows into one span per thread, or fewer if a span would not repay its thread, but at least one.

    The rows have `occurrence_count` items, and each span is assumed to need an array of `item_count`.
    """
    max_span_count = occurrence_count // max(MIN_OCCURRENCES_PER_THREAD, MIN_OCCURRENCES_PER_ITEM * item_count)
    if max_span_count < 2:
        return [(0, row_count)]
    return split_range(row_count, row_count // min(max_span_count, get_thread_count()) + 1)


@dataclass(frozen=True)
class SparseRows:
    """Row r contains the distinct ids `items[offsets[r]:offsets[r + 1]]`, in any order."""

    offsets: IntArray
    items: IntArray
    n_items: int

    @classmethod
    def from_offsets(cls, offsets: IntArray, items: IntArray, n_items: int) -> SparseRows:
        """Validate and copy `offsets` and `items`, dropping negative ids and duplicates within a row."""
        check_size(len(items), "item occurrences")
        check_size(n_items, "items")
        offsets = copy_array(offsets, np.int64)
        if offsets[0] != 0 or offsets[-1] > len(items) or (offsets[1:] < offsets[:-1]).any():  # kernels check no bounds
            raise InputError("The row offsets are invalid: they must increase from 0 to at most the number of entries.")
        new_items = allocate_array(offsets[-1], np.uint32)

        def copy_span(span: tuple[int, int]) -> tuple[IntArray, IntArray]:
            start, stop = offsets[span[0]], offsets[span[1]]
            span_offsets, span_items = copy_array(offsets[span[0] : span[1] + 1], np.int64), new_items[start:stop]
            span_offsets -= start
            span_items[:] = items[start:stop]
            if not row_kernels.are_rows_valid(span_offsets, span_items, n_items):
                row_kernels.drop_duplicates(span_offsets, span_items, np.full(n_items, -1, np.int32))
            return span_offsets, span_items[: span_offsets[-1]]

        parts = map_tasks(copy_span, split_rows(len(offsets) - 1, len(new_items), n_items))
        if len(parts) == 1:
            return cls(*parts[0], n_items)
        if sum(len(span_items) for _, span_items in parts) < len(new_items):
            offsets = compute_offsets(np.concatenate([np.diff(span_offsets) for span_offsets, _ in parts]))
            new_items = np.concatenate([span_items for _, span_items in parts])
        return cls(offsets, new_items, n_items)

    @classmethod
    def from_pairs(cls, row_indices: IntArray, items: IntArray, n_rows: int, n_items: int) -> SparseRows:
        return cls.from_offsets(*group_by_row(row_indices, items, n_rows), n_items)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def compute_lengths(self) -> IntArray:
        return np.diff(self.offsets)

    def count_items(self, weights: IntArray | None) -> Int64Array:
        """Return the total weight of the rows that contain each item. If `weights` is None, each weight is 1."""
        return reduce(np.add, self.count_items_by_span(split_rows(len(self), len(self.items), self.n_items), weights))

    def count_items_by_span(self, spans: list[tuple[int, int]], weights: IntArray | None) -> list[Int64Array]:
        def count_span(span: tuple[int, int]) -> Int64Array:
            counts = np.zeros(self.n_items, np.int64)
            span_weights = UNWEIGHTED if weights is None else weights[slice(*span)]
            row_kernels.count_items(self.offsets[span[0] : span[1] + 1], self.items, span_weights, counts)
            return counts

        return map_tasks(count_span, spans)

    def take(self, indices: IntArray) -> SparseRows:
        offsets, item_indices = gather_ragged_indices(self.offsets, indices)
        return SparseRows(offsets, self.items[item_indices], self.n_items)

    def match_itemset(self, ids: IntArray) -> BoolArray:
        """Return for each row whether it contains all of the distinct `ids`."""
        match_counts = np.empty(len(self), np.int32)
        row_kernels.count_matches(self.offsets, self.items, invert_ids(ids, self.n_items) >= 0, match_counts)
        return match_counts == len(ids)

    def to_sparse(self) -> SparseRows:
        return self

    def to_packed(self, ids: IntArray | None = None) -> PackedRows:
        """Return the rows as bitsets. If `ids` is set, keep only those items, renumbered by their index in `ids`."""
        ids = np.arange(self.n_items) if ids is None else ids
        words = np.zeros((len(self), count_words(len(ids))), np.uint64)
        targets = invert_ids(ids, self.n_items)
        map_tasks(
            lambda span: row_kernels.pack_rows(self.offsets[span[0] :], self.items, targets, words[slice(*span)]),
            split_rows(len(self), len(self.items), 0),
        )
        return PackedRows(words, len(ids))


@dataclass(frozen=True)
class PackedRows:
    """Row r contains item i if bit i % 64 of `words[r, i // 64]` is set."""

    words: UInt64Array
    n_items: int

    @classmethod
    def from_booleans(cls, matrix: BoolArray) -> PackedRows:
        n_rows, n_items = matrix.shape
        if matrix.flags.f_contiguous and not matrix.flags.c_contiguous:
            return cls.from_booleans(matrix.T).transpose()
        words = np.empty((n_rows, count_words(n_items)), np.uint64)

        def pack_span(span: tuple[int, int]) -> None:
            flat = matrix[slice(*span)].ravel().view(np.uint8)
            flat.flags.writeable = False  # some inputs are read-only, so this avoids a second specialization
            row_kernels.pack_booleans(flat, n_items, words[slice(*span)])

        map_tasks(pack_span, split_range(n_rows, 2**22 // max(n_items, 1) + 1))
        return cls(words, n_items)

    def __len__(self) -> int:
        return len(self.words)

    def compute_lengths(self) -> IntArray:
        return np.bitwise_count(self.words).sum(axis=1, dtype=np.int64)

    def to_booleans(self) -> BoolArray:
        return np.unpackbits(self.words.view(np.uint8), axis=1, count=self.n_items, bitorder="little").view(bool)

    def count_items(self, weights: IntArray | None) -> Int64Array:
        """Return the total weight of the rows that contain each item. If `weights` is None, each weight is 1."""

        def count_span(span: tuple[int, int]) -> Array:
            byte_weights = np.zeros((self.words.shape[1] * 8, 256), np.int64)
            rows = slice(*span)
            row_kernels.accumulate_byte_weights(
                self.words[rows], UNWEIGHTED if weights is None else weights[rows], byte_weights
            )
            return byte_weights

        if len(self) < 256:  # fewer rows than byte values
            matrix = self.to_booleans().view(np.uint8)
            return matrix.sum(axis=0, dtype=np.uint8).astype(np.int64) if weights is None else weights @ matrix
        byte_weights = sum(
            map_tasks(count_span, split_range(len(self), max(2**16, len(self) // get_thread_count() + 1)))
        )
        return (byte_weights @ _BYTE_BITS).ravel()[: self.n_items]

    def take(self, indices: IntArray) -> PackedRows:
        return PackedRows(self.words.take(indices, axis=0), self.n_items)

    def match_itemset(self, ids: IntArray) -> BoolArray:
        """Return for each row whether it contains all of the distinct `ids`."""
        is_match = np.ones(len(self), dtype=bool)
        for item in ids.tolist():
            is_match &= self.words[:, item // 64] & np.uint64(1 << item % 64) != 0
        return is_match

    def to_sparse(self) -> SparseRows:
        size = int(np.bitwise_count(self.words).sum())
        check_size(size, "item occurrences")
        offsets = np.zeros(len(self) + 1, np.int64)
        items = np.empty(size, np.uint32)
        row_kernels.unpack_rows(self.words, offsets, items)
        return SparseRows(offsets, items, self.n_items)

    def to_packed(self, ids: IntArray | None = None) -> PackedRows:
        return (
            self
            if ids is None or np.array_equal(ids, np.arange(self.n_items))
            else self.transpose().take(ids).transpose()
        )

    def restrict_items(self, ids: IntArray) -> PackedRows:
        """Return the rows with only the items `ids`, which are not renumbered."""
        if len(ids) == self.n_items:
            return self
        mask = invert_ids(ids, self.n_items)[None, :] >= 0
        return PackedRows(self.words & PackedRows.from_booleans(mask).words, self.n_items)

    def transpose(self) -> PackedRows:
        words = np.empty((self.n_items, count_words(len(self))), np.uint64)
        self.write_columns(np.arange(len(self), dtype=np.uint32), np.arange(self.n_items), words)
        return PackedRows(words, len(self))

    def write_columns(self, order: IntArray, ids: IntArray, out: UInt64Array) -> None:
        """Fill `out[k]` with the bitset of item `ids[k]` over the rows `order`."""
        output_indices = invert_ids(ids, self.n_items)
        map_tasks(
            lambda span: row_kernels.transpose_bits(
                self.words, order, output_indices, span, np.empty(512, np.uint64), out
            ),
            split_range((len(order) + 511) // 512, 512 // max(self.words.shape[1], 1) + 1),
        )

    def group_equal_rows(self) -> tuple[Int32Array, Int32Array]:
        """Return the index of the first row of each group of equal rows, and the group of each row."""
        slots = np.zeros(1 << (len(self) * 3 // 2).bit_length(), np.int32)
        groups = np.empty(len(self), np.int32)
        first_indices = np.empty(len(self), np.int32)
        with np.errstate(over="ignore"):  # the hash wraps around, which NumPy reports if the JIT is disabled
            return first_indices[: row_kernels.find_equal_rows(self.words, slots, groups, first_indices)], groups

    def merge_duplicates(self, weights: IntArray | None) -> tuple[PackedRows, Int64Array]:
        """Return the distinct rows and the sum of `weights` for each. If `weights` is None, each weight is 1."""
        first_indices, groups = self.group_equal_rows()
        totals = np.zeros(len(first_indices), np.int64)
        np.add.at(totals, groups, 1 if weights is None else weights)
        return self.take(first_indices), totals


Rows = SparseRows | PackedRows


class DuplicateOccurrences:
    """The repeated occurrences of an item within a row, whose amounts are to be summed. Negative ids are ignored."""

    def __init__(self, offsets: IntArray, items: IntArray, n_items: int) -> None:
        check_size(len(items), "item occurrences")
        self._offsets = np.require(offsets, np.int64, ["C", "W"])
        self._items = np.require(items, np.int32, ["C", "W"])
        self._n_items = n_items
        self._first_indices = np.empty(len(items), np.int64)
        row_kernels.find_first_duplicates(
            self._offsets, self._items, np.full(n_items, -1, np.int64), self._first_indices
        )

    @property
    def is_first(self) -> BoolArray:
        return (self._first_indices == np.arange(len(self._first_indices))) & (self._items >= 0)

    def sum_amounts(self, amounts: FloatArray) -> FloatArray:
        """Return the sum of `amounts` over each group of duplicates, at the index of the group's first occurrence."""
        return np.bincount(self._first_indices, amounts, len(amounts))

    def to_rows(self, mask: BoolArray) -> SparseRows:
        """Return the rows that consist of the occurrences selected by `mask`."""
        return SparseRows(compute_offsets(mask)[self._offsets], self._items[mask].view(np.uint32), self._n_items)


def invert_ids(ids: IntArray, n_items: int) -> Int32Array:
    """Return for each of `n_items` items its index in `ids`, or −1."""
    indices = np.full(n_items, -1, np.int32)
    indices[ids] = np.arange(len(ids))
    return indices


def translate_codes(codes: IntArray, table: IntArray, out: Array | None = None) -> IntArray:
    """Return `table[codes]` in `out`, which is a new 32-bit array by default."""
    out = allocate_array(len(codes), np.int32) if out is None else out
    row_kernels.look_up_codes(np.require(codes, np.int32, ["C", "W"]), table.astype(np.int32, copy=False), out)
    return out
