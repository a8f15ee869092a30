"""Assigns rows to the bits of a bitset, so that a popcount also counts weighted rows.

All bits of a word have the same weight. A row's weight is split into digits, and the row is assigned one bit for each
nonzero digit, in the *group* of rows with that digit value at that digit index. Groups are ordered by descending
weight. With many rows the digits are wide, so that each row uses few bits. With few rows they are narrow, since each
group starts a new word.
"""

import numpy as np

from rulemine._core.kernels.rows import NO_ROW
from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.intrinsics import BLOCK_BITS, BLOCK_WORDS, NO_WEIGHTS
from rulemine._utils.types import Int64Array, Record, UInt32Array, UInt64Array

_ROWS_PER_GROUP = 256
_MAX_DIGIT_BITS = 12
MAX_GROUPS = -(-63 // _MAX_DIGIT_BITS) << _MAX_DIGIT_BITS


@inlined
def count_blocks(n_bits: int) -> int:
    """Return the number of blocks of a bitset with `n_bits` bits, which is at least 1."""
    return max(1, (n_bits + BLOCK_BITS - 1) // BLOCK_BITS)


@inlined
def classify_entry(has_previous: bool, has_next: bool) -> tuple[bool, bool, bool]:
    """Return whether an entry's row is stored, and whether the entry is the first and the last of a stored row.

    `has_previous` and `has_next` indicate whether the adjacent entries are in the same row. A row of one entry contains
    no pair, so a projected database omits it. The code is branchless, since row boundaries are unpredictable.
    """
    has_previous, has_next = bool(has_previous), bool(has_next)  # the interpreter is slow on mixed Boolean types
    return has_previous | has_next, has_next & (not has_previous), has_previous & (not has_next)


@helper
def _choose_digit_format(origins: UInt32Array, row_weights: Int64Array) -> tuple[int, int, int]:
    """Return the digit count, the bits per digit, and the maximum bit length of `row_weights[origins]`."""
    combined_bits = 1
    for origin in origins:
        combined_bits |= row_weights[origin]
    weight_bits = 1
    while combined_bits >> weight_bits:
        weight_bits += 1
    max_digit_bits = 1
    while max_digit_bits < _MAX_DIGIT_BITS and _ROWS_PER_GROUP << max_digit_bits <= len(origins):
        max_digit_bits += 1
    n_digits = (weight_bits + max_digit_bits - 1) // max_digit_bits
    return n_digits, (weight_bits + n_digits - 1) // n_digits, weight_bits


@inlined
def _get_shift_and_mask(digit_index: int, digit_bits: int, weight_bits: int) -> tuple[int, int]:
    """Return the shift and the mask that extract digit `digit_index` from a weight of `weight_bits` bits.

    Digit 0 is the most significant. Each digit has `digit_bits` bits, except that the last may be narrower.
    """
    top_bit = weight_bits - digit_index * digit_bits
    shift = max(top_bit - digit_bits, 0)
    return shift, (1 << top_bit - shift) - 1


@kernel
def plan_layout(origins: UInt32Array, row_weights: Int64Array, group_offsets: Int64Array) -> int:
    """Write the first bit of each group of `row_weights[origins]` to `group_offsets`. Return the number of blocks."""
    end = 0 if len(row_weights) else len(origins)
    if len(row_weights):
        n_digits, digit_bits, weight_bits = _choose_digit_format(origins, row_weights)
        for digit_index in range(n_digits):
            shift, mask = _get_shift_and_mask(digit_index, digit_bits, weight_bits)
            digit_offsets = group_offsets[digit_index << digit_bits :]
            for digit in range(mask + 1):
                digit_offsets[digit] = 0
            for origin in origins:
                digit_offsets[np.uint64(row_weights[origin] >> shift & mask)] += 1
            for digit in range(mask, 0, -1):
                group_size = digit_offsets[digit]
                digit_offsets[digit] = end
                end += (group_size + 63) & ~63
    return count_blocks(end)


@kernel
def assign_rows_to_bits(
    origins: UInt32Array, row_weights: Int64Array, group_offsets: Int64Array, order: UInt32Array, weights: UInt64Array
) -> None:
    """Write each bit's row, as an index into `origins`, to `order`, and each word's weight to `weights`.

    `group_offsets` must come from `plan_layout` for the same `origins` and `row_weights`.
    """
    for bit in range(len(order)):
        order[bit] = bit if len(row_weights) == 0 and bit < len(origins) else NO_ROW
    if len(row_weights) == 0:
        return
    for word in range(len(order) >> 6):
        weights[word] = 0
    n_digits, digit_bits, weight_bits = _choose_digit_format(origins, row_weights)
    for digit_index in range(n_digits):
        shift, mask = _get_shift_and_mask(digit_index, digit_bits, weight_bits)
        digit_offsets = group_offsets[digit_index << digit_bits :]
        for row in range(len(origins)):
            digit = row_weights[origins[row]] >> shift & mask
            if digit:
                bit = digit_offsets[np.uint64(digit)]
                order[np.uint64(bit)] = row
                weights[np.uint64(bit >> 6)] = digit << shift
                digit_offsets[np.uint64(digit)] = bit + 1


@inlined
def reserve_bitsets(frame: Record, start: int, n_blocks: int, row_weights: Int64Array) -> None:
    """Reserve the bitsets of `frame`, of `n_blocks` blocks each, at the word offset `start`.

    The word weights precede the bitsets, unless `row_weights` is empty.
    """
    width = n_blocks * BLOCK_WORDS
    frame.n_blocks = n_blocks
    frame.weights_start = start if len(row_weights) else NO_WEIGHTS
    frame.rows_start = start + width if len(row_weights) else start
    frame.bitsets_end = frame.rows_start + frame.n_candidates * width


@inlined
def get_word_weight(words: UInt64Array, frame: Record, word: int) -> int:
    """Return the weight of each bit in the word with index `word` of the bitsets of `frame` in `words`."""
    return 1 if frame.weights_start < 0 else np.int64(words[frame.weights_start + word])
