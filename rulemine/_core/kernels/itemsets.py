"""Kernels on itemset arrays: itemset s consists of the sorted ids `items[offsets[s]:offsets[s + 1]]`."""

from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, kernel, view
from rulemine._jit.intrinsics import LANES, ONE, copy_lanes, count_trailing_zeros, prefetch
from rulemine._utils.types import Array, BoolArray, Int32Array, IntArray, UInt64Array

ANTECEDENT, CONSEQUENT = 1, 2  # bit flags for the rule sides on which an item is allowed
SLOTS_PER_BLOCK = 2**16  # probing wraps around within a block, so threads can fill different blocks


class ItemsetIndex(NamedTuple):
    """A hash table of itemsets with Zobrist hashing: adding or removing an item XORs the hash with its key."""

    offsets: IntArray
    items: IntArray
    keys: UInt64Array
    hashes: UInt64Array
    slots: Int32Array  # 1 + the index of an itemset, or 0 if the slot is empty
    is_trusted: bool  # every lookup succeeds and no two itemsets share a hash, so items need no comparison


@kernel
def sum_lengths(offsets: IntArray, indices: IntArray) -> int:
    total = 0
    for itemset in indices:
        total += offsets[np.uint64(itemset) + ONE] - offsets[itemset]
    return total


@kernel
def gather_itemsets(
    offsets: IntArray, items: IntArray, indices: IntArray, position: int, end: int, ends: IntArray, out: IntArray
) -> None:
    """Copy the itemsets `indices` to `out[position:end]`, and write the end offset of each to `ends`."""
    for row in range(len(indices)):
        start = offsets[indices[row]]
        stop = offsets[np.uint64(indices[row]) + ONE]
        if stop - start <= LANES and position + LANES <= end and start + LANES <= len(items):
            copy_lanes(items, start, out, position)
        else:
            for offset in range(stop - start):
                out[position + offset] = items[start + offset]
        position += stop - start
        ends[row] = position


@kernel
def gather_counts(counts: IntArray, indices: IntArray, out: IntArray) -> None:
    for row in range(len(indices)):
        out[row] = counts[np.uint32(indices[row])]


@helper
def shell_sort(items: IntArray) -> None:
    gap = 1
    while gap * 9 < len(items):
        gap = gap * 3 + 1
    while gap:
        for index in range(gap, len(items)):
            item = items[index]
            target = index
            while target >= gap and items[np.uint64(target - gap)] > item:
                items[np.uint64(target)] = items[np.uint64(target - gap)]
                target -= gap
            items[np.uint64(target)] = item
        gap //= 3


@inlined
def _sort_itemset_with_bitset(items: IntArray, bitset: UInt64Array) -> None:
    for item in items:
        bitset[np.uint32(item) >> 6] |= ONE << np.uint64(item & 63)
    position = 0
    for word in range(len(bitset)):
        bits = bitset[word]
        bitset[word] = 0
        while bits:
            items[position] = word * 64 + count_trailing_zeros(bits)
            position += 1
            bits &= bits - ONE


@kernel
def sort_itemsets(offsets: IntArray, items: IntArray, bitset: UInt64Array) -> None:
    """Sort `items` in place within each itemset that `offsets` delimits.

    `bitset` is a zeroed scratch buffer with a bit per item.
    """
    for itemset in range(len(offsets) - 1):
        itemset_items = items[offsets[itemset] : offsets[itemset + 1]]
        if len(itemset_items) > LANES and 8 * len(itemset_items) > len(bitset):
            _sort_itemset_with_bitset(itemset_items, bitset)
        else:
            shell_sort(itemset_items)


@kernel
def hash_itemsets(offsets: IntArray, items: IntArray, keys: UInt64Array, hashes: UInt64Array) -> None:
    for itemset in range(len(hashes)):
        hash_value = np.uint64(0)
        for item in items[offsets[itemset] : offsets[itemset + 1]]:
            hash_value ^= keys[np.uint32(item)]
        hashes[itemset] = hash_value


@helper
def _differs_by_item(first: IntArray, second: IntArray, item: int) -> bool:
    """Return whether `first` and `second` differ in exactly `item`, or for `item=-1`, whether they are equal."""
    longer, shorter = (first, second) if len(first) > len(second) else (second, first)
    if len(longer) - len(shorter) != (1 if item >= 0 else 0):
        return False
    position = 0
    for other in longer:
        if other != item:
            if position == len(shorter) or shorter[position] != other:
                return False
            position += 1
    return True


@view
def get_itemset(index: ItemsetIndex, itemset: int) -> IntArray:
    return index.items[index.offsets[np.uint64(itemset)] : index.offsets[np.uint64(itemset + 1)]]


@inlined
def _advance_slot(slot: np.uint64, mask: np.uint64) -> np.uint64:
    block_mask = np.uint64(SLOTS_PER_BLOCK - 1) & mask
    return slot & ~block_mask | (slot + ONE) & block_mask


@inlined
def find_neighbour(index: ItemsetIndex, itemset: int, item: int) -> int:
    """Return the index of the itemset that differs by only `item` from the itemset at index `itemset`, or −1."""
    target_hash = index.hashes[np.uint64(itemset)] ^ index.keys[np.uint64(item)]
    mask = np.uint64(len(index.slots) - 1)
    slot = target_hash & mask
    while index.slots[slot]:
        candidate = int(index.slots[slot]) - 1
        if index.hashes[np.uint64(candidate)] == target_hash and (
            index.is_trusted or _differs_by_item(get_itemset(index, candidate), get_itemset(index, itemset), item)
        ):
            return candidate
        slot = _advance_slot(slot, mask)
    return -1


@inlined
def _insert_itemset(index: ItemsetIndex, itemset: int, first_indices: Int32Array) -> bool:
    mask = np.uint64(len(index.slots) - 1)
    has_collision = False
    slot = index.hashes[itemset] & mask
    while index.slots[slot]:
        other = int(index.slots[slot]) - 1
        if index.hashes[other] == index.hashes[itemset]:
            if _differs_by_item(get_itemset(index, other), get_itemset(index, itemset), np.int64(-1)):
                break
            has_collision = True
        slot = _advance_slot(slot, mask)
    if not index.slots[slot]:
        index.slots[slot] = itemset + 1
    if len(first_indices):
        first_indices[itemset] = index.slots[slot] - 1
    return has_collision


@kernel
def insert_itemsets(
    index: ItemsetIndex,
    span: tuple[int, int],
    slot_span: tuple[int, int],
    max_len: int,
    batch: Int32Array,
    first_indices: Int32Array,
) -> bool:
    """Insert the itemsets in `span` that hash to `slot_span`, and return whether distinct itemsets share a hash.

    Itemsets of over `max_len` items are skipped. `batch` is scratch space for those whose slots are being prefetched.
    If `first_indices` is non-empty, write to it the index of the first occurrence of each itemset.
    """
    mask = np.uint64(len(index.slots) - 1)
    has_collision = False
    for start in range(span[0], span[1], len(batch)):
        batch_size = 0
        for itemset in range(start, min(start + len(batch), span[1])):
            slot = np.int64(index.hashes[np.uint64(itemset)] & mask)
            batch[np.uint64(batch_size)] = itemset
            batch_size += int(slot_span[0] <= slot) & int(slot < slot_span[1])
        for itemset in batch[:batch_size]:
            prefetch(index.slots, index.hashes[itemset] & mask)
        for itemset in batch[:batch_size]:
            if len(get_itemset(index, itemset)) <= max_len:
                has_collision |= _insert_itemset(index, np.int64(itemset), first_indices)
    return has_collision


@kernel
def mark_generators(index: ItemsetIndex, counts: IntArray, start: int, is_generator: BoolArray) -> None:
    """Set `is_generator[i]` if `index` contains each immediate subset of itemset `start + i` with a larger count."""
    for row in range(len(is_generator)):
        itemset = start + row
        is_generator[row] = True
        if len(get_itemset(index, itemset)) > 1:
            for item in get_itemset(index, itemset):
                subset = find_neighbour(index, itemset, item)
                is_generator[row] &= subset >= 0 and counts[subset] > counts[itemset]


@kernel
def write_neighbours(
    offsets: IntArray, items: IntArray, indices: IntArray, toggled: IntArray, ends: IntArray, out: IntArray
) -> None:
    """Write itemset `indices[i]` with item `toggled[i]` removed or added to `out`, and its end offset to `ends[i]`."""
    position = 0
    for row in range(len(indices)):
        should_insert = True
        for item in items[offsets[indices[row]] : offsets[indices[row] + 1]]:
            if should_insert and item > toggled[row]:
                out[position] = toggled[row]
                position += 1
            should_insert &= item < toggled[row]
            if item != toggled[row]:
                out[position] = item
                position += 1
        if should_insert:
            out[position] = toggled[row]
            position += 1
        ends[row] = position


@inlined
def count_common_prefix(first: Array, second: Array) -> int:
    length = 0
    while length < min(len(first), len(second)) and first[length] == second[length]:
        length += 1
    return length
