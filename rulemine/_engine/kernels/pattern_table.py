"""Counts all subsets of a frame's last candidates at once, in one table of bit patterns, as LCM does.

Bit b of a *pattern* stands for the candidate at distance b from the last one. Ascending patterns are then in the order
in which the depth-first search would visit their itemsets.
"""

import numpy as np

from rulemine._core.kernels.rows import swap_quadrants
from rulemine._engine.kernels.layout import get_word_weight
from rulemine._jit.compiler import helper, inlined
from rulemine._jit.intrinsics import BLOCK_WORDS, clear_values
from rulemine._utils.types import Int64Array, Record, UInt64Array

MAX_PATTERN_BITS = 16
TILE_SIZE = MAX_PATTERN_BITS * BLOCK_WORDS
_PATTERN_MASK = np.uint64(2**MAX_PATTERN_BITS - 1)


@inlined
def estimate_table_work(frame: Record, bit_count: int) -> int:
    return 700 * frame.n_blocks + (bit_count << bit_count) // 3


@inlined
def is_subtree_dense(frame: Record, itemset_count: int) -> bool:
    """Return whether to consider a table now that the visited candidates of `frame` have yielded `itemset_count`."""
    visited_count = frame.n_candidates - frame.n_unvisited
    return (visited_count == 5 and itemset_count >= 28) or (visited_count == 8 and itemset_count >= 80)


@helper
def choose_bit_count(frame: Record, itemset_count: int, max_bit_count: int) -> int:
    """Return the number of bits of the table that saves the most time, or 0 if none does.

    The visited candidates of `frame` have yielded `itemset_count` itemsets, and each further one multiplies that.
    """
    visited_count = frame.n_candidates - frame.n_unvisited
    growth = itemset_count ** (1 / visited_count)
    work_per_itemset = 8 + 3 * frame.n_blocks
    expected_count = float(itemset_count)
    best_bit_count, best_saving = 0, 0.0
    for bit_count in range(visited_count + 1, max_bit_count + 1):
        growth = 1 + (growth - 1) * 0.88
        expected_count *= growth
        saving = (expected_count - itemset_count) * work_per_itemset - estimate_table_work(frame, bit_count)
        if saving > best_saving:
            best_bit_count, best_saving = bit_count, saving
    return best_bit_count


@inlined
def _count_patterns(
    words: UInt64Array, counts: Int64Array, frame: Record, bit_count: int, tile: UInt64Array, table: UInt64Array
) -> None:
    """Add the weight of each row of `frame` to the entry of `table` for the candidates that the row contains."""
    width = frame.n_blocks * BLOCK_WORDS
    for start in range(0, width, BLOCK_WORDS):
        for bit in range(MAX_PATTERN_BITS):
            offset = np.uint64(frame.rows_start + (frame.n_candidates - 1 - min(bit, bit_count - 1)) * width + start)
            # A perfect extension has no valid bitset.
            is_stored = bit < bit_count and counts[frame.n_candidates - 1 - bit] < frame.count
            for lane in range(BLOCK_WORDS):
                tile[np.uint64(bit * BLOCK_WORDS + lane)] = words[offset + np.uint64(lane)] * np.uint64(is_stored)
        swap_quadrants(tile, MAX_PATTERN_BITS, 8, 0x00FF00FF00FF00FF)
        swap_quadrants(tile, MAX_PATTERN_BITS, 4, 0x0F0F0F0F0F0F0F0F)
        swap_quadrants(tile, MAX_PATTERN_BITS, 2, 0x3333333333333333)
        swap_quadrants(tile, MAX_PATTERN_BITS, 1, 0x5555555555555555)
        for lane in range(BLOCK_WORDS):
            weight = np.uint64(get_word_weight(words, frame, start + lane))
            for index in range(MAX_PATTERN_BITS):
                patterns = tile[np.uint64(index * BLOCK_WORDS + lane)]
                for shift in range(0, 64, MAX_PATTERN_BITS):
                    table[patterns >> np.uint64(shift) & _PATTERN_MASK] += weight


@inlined
def _add_supersets(table: UInt64Array, bit: int) -> None:
    """Add to each entry of `table` without `bit` the entry with it."""
    half = np.uint64(1 << bit)
    for start in range(0, len(table), 2 << bit):
        for index in range(np.uint64(start), np.uint64(start) + half):
            table[index] += table[index + half]


@helper
def count_subsets(
    words: UInt64Array, counts: Int64Array, frame: Record, bit_count: int, tile: UInt64Array, table: UInt64Array
) -> int:
    """Write to `table` the count of each nonzero pattern over the last `bit_count` candidates of `frame`.

    Return the pattern of the perfect extensions, whose bits must be cleared in a pattern before its lookup.
    """
    clear_values(table, len(table))
    _count_patterns(words, counts, frame, bit_count, tile, table)
    _add_supersets(table, 0)  # constant strides let the compiler unroll these short loops
    _add_supersets(table, 1)
    _add_supersets(table, 2)
    _add_supersets(table, 3)
    for bit in range(4, bit_count):
        _add_supersets(table, bit)
    # The bitsets may have bits of other rows, and may lack the rows that have only one candidate.
    table[0] = frame.count
    perfect_bits = 0
    for bit in range(bit_count):
        table[1 << bit] = count = counts[frame.n_candidates - 1 - bit]
        perfect_bits |= int(count == frame.count) << bit
    return perfect_bits
