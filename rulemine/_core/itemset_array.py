"""Itemsets stored as one ragged array, with their conversions and a hash index for lookup by value."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
lazy import pyarrow as pa

from rulemine._core.kernels import itemsets as kernels
from rulemine._core.kernels.itemsets import ItemsetIndex
from rulemine._core.kernels.objects import gather_objects, make_tuples
from rulemine._core.kernels.texts import StringBuffers, join_strings, sum_string_sizes
from rulemine._core.labels import Labels
from rulemine._jit.cpython import view_as_addresses
from rulemine._jit.intrinsics import LANES
from rulemine._utils.arrow import build_arrow_strings
from rulemine._utils.memory import allocate_array
from rulemine._utils.parallel import check_cancelled, get_thread_count, map_tasks, split_range
from rulemine._utils.types import Array, Int32Array, IntArray, ObjectArray, UInt64Array
from rulemine.errors import TooManyResultsError

JSON_DELIMITERS = ("[", ", ", "]")
ITEMSETS_PER_TASK = 2**16
_INSERTION_BATCH_SIZE = 256
EMPTY_IDS = np.empty(0, np.int32)

type IdDtype = type[np.integer] | np.dtype[np.integer]


def _convert_to_string_buffers(strings: pa.Array) -> StringBuffers:
    _, offsets, data = strings.buffers()
    return np.frombuffer(offsets, np.int32).copy(), np.append(np.frombuffer(data, np.uint8), np.zeros(LANES, np.uint8))


def join_labels(offsets: IntArray, ids: IntArray, strings: pa.Array, delimiters: tuple[str, str, str]) -> pa.Array:
    """Return one string per list r, which joins the `strings` of `ids[offsets[r]:offsets[r + 1]]`.

    `delimiters` contains the opening delimiter, the separator and the closing delimiter.
    """
    n_lists = len(offsets) - 1
    string_buffers = _convert_to_string_buffers(strings)
    delimiter_buffers = _convert_to_string_buffers(build_arrow_strings(delimiters))
    opening, separator, closing = np.diff(delimiter_buffers[0]).tolist()
    max_size = sum_string_sizes(ids, string_buffers[0]) + n_lists * (opening + closing) + len(ids) * separator
    if max_size >= 2**31:
        raise TooManyResultsError(
            f"The joined labels of these results need {max_size:,} bytes; the limit is {2**31 - 1:,}.",
            "Shorten the labels.",
        )
    new_offsets = np.empty(n_lists + 1, np.int32)
    data = np.empty(max_size + LANES, np.uint8)
    join_strings(offsets, ids, string_buffers, delimiter_buffers, (new_offsets, data))
    return pa.Array.from_buffers(pa.string(), n_lists, [None, pa.py_buffer(new_offsets), pa.py_buffer(data)])


def build_arrow_lists(offsets: IntArray, values: pa.Array) -> pa.Array:
    list_type = (pa.list_ if offsets.dtype == np.int32 else pa.large_list)(values.type)
    return pa.Array.from_buffers(list_type, len(offsets) - 1, [None, pa.py_buffer(offsets)], children=[values])


def take_objects(objects: ObjectArray, indices: IntArray) -> ObjectArray:
    """Return `objects[indices]`, about twice as fast as NumPy does."""
    out = np.empty(len(indices), object)
    gather_objects(view_as_addresses(objects), np.require(indices, np.int32, ["C", "W"]), view_as_addresses(out))
    return out


@dataclass(frozen=True)
class ItemsetArray:
    """Itemset s consists of the sorted item ids `items[offsets[s]:offsets[s + 1]]`. No itemset is empty."""

    offsets: IntArray
    items: IntArray

    @classmethod
    def allocate(cls, n_itemsets: int, n_occurrences: int, dtype: IdDtype) -> ItemsetArray:
        offsets = allocate_array(n_itemsets + 1, np.int32 if n_occurrences < 2**31 else np.int64)
        offsets[0] = 0
        return cls(offsets, allocate_array(n_occurrences, dtype))

    @classmethod
    def compute_offsets(cls, lengths: IntArray, n_occurrences: int) -> IntArray:
        offsets = cls.allocate(len(lengths), n_occurrences, np.int8).offsets
        np.cumsum(lengths, out=offsets[1:])
        return offsets

    @classmethod
    def from_lengths(cls, lengths: IntArray, items: IntArray) -> ItemsetArray:
        """Build itemsets of the given `lengths`, taking ownership of `items` and sorting each itemset in place."""
        offsets = cls.compute_offsets(lengths, len(items))
        n_words = int(items.max(initial=0)) // 64 + 1

        def sort_span(span: tuple[int, int]) -> None:
            kernels.sort_itemsets(offsets[span[0] : span[1] + 1], items, np.zeros(n_words, np.uint64))

        map_tasks(sort_span, split_range(len(lengths), 4 * ITEMSETS_PER_TASK))
        return cls(offsets, items)

    @classmethod
    def from_matrix(cls, ids: IntArray, dtype: IdDtype) -> ItemsetArray:
        return cls.from_lengths(np.full(len(ids), ids.shape[1]), ids.astype(dtype, order="C").ravel())

    @classmethod
    def from_parts(cls, parts: Sequence[ItemsetArray]) -> ItemsetArray:
        result = cls.allocate(sum(map(len, parts)), sum(len(part.items) for part in parts), parts[0].items.dtype)
        np.concatenate([part.items for part in parts], out=result.items)
        np.cumsum(np.concatenate([part.lengths for part in parts]), out=result.offsets[1:])
        return result

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def get_lengths(self, indices: IntArray) -> IntArray:
        return self.offsets[indices + 1] - self.offsets[indices]

    def select_by_length(self, length: int) -> tuple[IntArray, IntArray]:
        """Return the itemsets of `length` items as the rows of a matrix, and their indices."""
        indices = np.flatnonzero(self.lengths == length)
        return self.items[self.offsets[indices, None] + np.arange(length)], indices

    def find_used_items(self) -> IntArray:
        is_used = np.zeros(int(self.items.max(initial=0)) + 1, bool)
        is_used[self.items] = True
        return np.flatnonzero(is_used)

    def reduce(self, ufunc: np.ufunc, item_values: Array) -> Array:
        """Reduce `item_values` over the items of each itemset with `ufunc`."""
        return ufunc.reduceat(item_values.take(self.items), self.offsets[:-1]) if len(self) else item_values[:0]

    def renumber_items(self, new_ids: IntArray, dtype: IdDtype, *, preserves_order: bool = False) -> ItemsetArray:
        """Replace each item id by its entry of `new_ids`, and sort each itemset again unless `preserves_order`."""
        items = new_ids.astype(dtype).take(self.items)
        return ItemsetArray(self.offsets, items) if preserves_order else ItemsetArray.from_lengths(self.lengths, items)

    def take(self, indices: IntArray) -> ItemsetArray:
        indices = np.require(indices, np.int32, ["C", "W"]).view(np.uint32)
        tasks = [slice(*span) for span in split_range(len(indices), ITEMSETS_PER_TASK)]
        sizes = map_tasks(lambda rows: kernels.sum_lengths(self.offsets, indices[rows]), tasks)
        bounds = list(accumulate(map(int, sizes), initial=0))
        out = ItemsetArray.allocate(len(indices), bounds[-1], self.items.dtype)

        def gather_task(task: int) -> None:
            rows = tasks[task]
            start, end = bounds[task : task + 2]
            kernels.gather_itemsets(
                self.offsets, self.items, indices[rows], start, end, out.offsets[1:][rows], out.items
            )

        map_tasks(gather_task, range(len(tasks)))
        return out

    def unite_pairwise(self, other: ItemsetArray) -> ItemsetArray:
        """Return the union of each itemset with the itemset at the same index in `other`. Pairs must be disjoint."""
        pairs = ItemsetArray.from_parts([self, other]).take(np.arange(2 * len(self)).reshape(2, -1).T.ravel())
        return ItemsetArray.from_lengths(self.lengths + other.lengths, pairs.items)

    def toggle_items(self, indices: Array, toggled: IntArray) -> ItemsetArray:
        """Return each itemset `indices[i]` with the item `toggled[i]` removed if present, and added otherwise."""
        indices = indices.astype(np.int32)
        toggled = toggled.astype(np.int32)
        capacity = int(kernels.sum_lengths(self.offsets, indices)) + len(indices) + 1
        out = ItemsetArray.allocate(len(indices), capacity, self.items.dtype)
        kernels.write_neighbours(self.offsets, self.items, indices, toggled, out.offsets[1:], out.items)
        return ItemsetArray(out.offsets, out.items[: out.offsets[-1]])

    def list_immediate_subsets(self) -> ItemsetArray:
        """Return the subsets that lack exactly one item, grouped by itemset. Single items contribute none."""
        indices = np.flatnonzero(self.lengths > 1)
        return self.toggle_items(indices.repeat(self.lengths[indices]), self.take(indices).items)

    def argsort_lexicographically(self, n_items: int) -> IntArray:
        """Return the indices that sort the itemsets lexicographically by item id. The ids must be below `n_items`."""
        return self._argsort_itemsets_by_digits(n_items, lambda ids: ids + 1)

    def argsort_depth_first(self, n_items: int) -> IntArray:
        """Return the indices that sort the itemsets in depth-first search order. Ids must be ranks below `n_items`."""
        return self._argsort_itemsets_by_digits(n_items, lambda ranks: n_items - ranks)

    def _argsort_itemsets_by_digits(self, n_items: int, to_digits: Callable[[IntArray], IntArray]) -> IntArray:
        """Return the indices that sort the itemsets by their digits, which `to_digits` maps from ids to 1…`n_items`.

        Each pass packs digits into 64-bit keys and sorts the remaining ties.
        """
        bits = max(n_items.bit_length(), 1)
        lengths = self.lengths
        order = np.arange(len(self))
        tied = order.copy()  # indices into `order`
        runs = np.zeros(len(self), np.int64)  # for each of `tied`, the index of its run of equal prefixes
        start = 0
        while len(tied):
            indices = order[tied]
            key = np.zeros(len(indices), np.int64)
            offsets = self.offsets[indices]
            tied_lengths = lengths[indices]
            stop = min(start + 63 // bits, int(tied_lengths.max()))
            for position in range(start, stop):
                digits = to_digits(self.items.take(offsets + position, mode="clip").astype(np.int64))
                key = key << bits | np.where(tied_lengths > position, digits, 0)
            permutation = np.lexsort((key, runs)) if start else np.argsort(key, kind="stable")
            order[tied] = indices[permutation]
            runs = np.cumsum((np.diff(key[permutation], prepend=-1) != 0) | (np.diff(runs, prepend=-1) != 0))
            is_unresolved = (np.bincount(runs) > 1) & (np.bincount(runs, tied_lengths[permutation] > stop) > 0)
            tied = tied[is_unresolved[runs]]
            runs = runs[is_unresolved[runs]]
            start = stop
        return order

    def to_json(self, labels: Labels) -> pa.Array:
        """Return each itemset as the text of a JSON array of its `labels`."""
        return join_labels(self.offsets, self.items, labels.json_strings, JSON_DELIMITERS)

    def to_text(self, labels: Labels, separator: str) -> pa.Array:
        return join_labels(self.offsets, self.items, labels.strings, ("", separator, ""))

    def to_arrow(self, labels: Labels) -> pa.Array:
        return build_arrow_lists(self.offsets, labels.take_arrow(self.items))

    def to_objects(self, labels: Labels, container: Callable[[Any], Any] = tuple) -> ObjectArray:
        """Return an object array with the `labels` of each itemset in a `container`, by default a tuple."""
        out = np.empty(len(self), object)
        addresses = view_as_addresses(labels.objects)
        for start, stop in split_range(len(self), ITEMSETS_PER_TASK):
            part = out[start:stop]
            elements = np.empty(self.offsets[stop] - self.offsets[start], np.intp)  # only its first pages are written
            make_tuples(
                self.offsets[start:], self.items, addresses, (elements, elements.ctypes.data), view_as_addresses(part)
            )
            if container is not tuple:
                part[:] = np.fromiter(map(container, part), object, len(part))
        return out


@lru_cache(maxsize=4)
def _generate_item_keys(size: int) -> UInt64Array:
    """Return `size` random keys for Zobrist hashing."""
    return np.random.default_rng(0).integers(0, 2**64, size, dtype=np.uint64)


def _hash_itemsets(itemsets: ItemsetArray, n_items: int) -> tuple[UInt64Array, UInt64Array]:
    """Return a key for each of `n_items` items, and the hash of each of `itemsets`."""
    keys = _generate_item_keys(1 << n_items.bit_length())
    hashes = np.empty(len(itemsets), np.uint64)
    map_tasks(
        lambda span: kernels.hash_itemsets(itemsets.offsets[span[0] :], itemsets.items, keys, hashes[slice(*span)]),
        split_range(len(itemsets), ITEMSETS_PER_TASK),
    )
    return keys, hashes


def build_itemset_index(
    itemsets: ItemsetArray,
    n_items: int,
    *,
    max_len: int | None = None,
    complete: bool = False,
    first_indices: Int32Array = EMPTY_IDS,
) -> ItemsetIndex:
    """Index the itemsets of up to `max_len` items. `complete` guarantees that every later lookup succeeds.

    If `first_indices` is non-empty, write to it the index of the first occurrence of each itemset.
    """
    entry_count = len(itemsets) if max_len is None else int(np.count_nonzero(itemsets.lengths <= max_len))
    slots = np.zeros((8 if entry_count < 2**15 else 2) << entry_count.bit_length(), np.int32)
    index = ItemsetIndex(itemsets.offsets, itemsets.items, *_hash_itemsets(itemsets, n_items), slots, False)

    def fill_slots(slot_span: tuple[int, int]) -> bool:
        has_collision = False
        batch = np.empty(_INSERTION_BATCH_SIZE, np.int32)
        for span in split_range(len(itemsets), 16 * ITEMSETS_PER_TASK):
            check_cancelled()
            length_limit = n_items if max_len is None else max_len
            has_collision |= kernels.insert_itemsets(index, span, slot_span, length_limit, batch, first_indices)
        return has_collision

    # Every task scans all hashes, so each thread gets only one.
    task_count = min(get_thread_count(), len(itemsets) // ITEMSETS_PER_TASK + 1)
    slots_per_task = math.ceil(len(slots) / kernels.SLOTS_PER_BLOCK / task_count) * kernels.SLOTS_PER_BLOCK
    has_collision = any(map_tasks(fill_slots, split_range(len(slots), slots_per_task)))
    return index._replace(is_trusted=complete and not has_collision)


def find_first_occurrences(itemsets: ItemsetArray, n_items: int) -> Int32Array:
    """Return for each of `itemsets`, whose item ids are below `n_items`, the index of its first occurrence."""
    first_indices = np.empty(len(itemsets), np.int32)
    build_itemset_index(itemsets, n_items, first_indices=first_indices)
    return first_indices


def deduplicate_itemsets(itemsets: ItemsetArray, n_items: int) -> tuple[ItemsetArray, IntArray]:
    """Return the distinct `itemsets` in order of first occurrence, and the index of each input itemset among them."""
    first_indices = find_first_occurrences(itemsets, n_items)
    is_first = first_indices == np.arange(len(itemsets))
    return itemsets.take(np.flatnonzero(is_first)), (np.cumsum(is_first, dtype=np.int32) - 1)[first_indices]


def locate_itemsets(queries: ItemsetArray, itemsets: ItemsetArray, n_items: int) -> IntArray:
    """Return the index of each of `queries` in `itemsets`, or −1."""
    first_indices = find_first_occurrences(ItemsetArray.from_parts([itemsets, queries]), n_items)[len(itemsets) :]
    return np.where(first_indices < len(itemsets), first_indices, -1)
