"""The vertical layout of Eclat, with one bitset of rows per candidate. It is the faster layout for few or dense rows.

`layout.py` assigns rows to bits. Compaction removes the rows that do not contain an itemset from its bitsets, so that
its whole subtree uses shorter bitsets.
"""

import numpy as np

from rulemine._core.kernels.rows import NO_ROW
from rulemine._engine.kernels.layout import classify_entry, count_blocks, get_word_weight
from rulemine._engine.kernels.state import (
    CLOSED,
    EXTENDED,
    GENERATORS,
    NEEDS_MEMORY,
    PRUNED,
    SearchBuffers,
    SearchParameters,
    absorb_perfect_extension,
    ensure_capacity,
    get_perfect_count,
)
from rulemine._jit.compiler import helper, inlined
from rulemine._jit.intrinsics import (
    BLOCK_BITS,
    BLOCK_WORDS,
    NO_WEIGHTS,
    ONE,
    clear_values,
    copy_values,
    count_intersection,
    extract_bits,
    popcount,
    store_and_count_intersection,
)
from rulemine._utils.types import Int64Array, Record, UInt32Array, UInt64Array

_SCRATCH_BITSETS = 4  # after a frame's own bitsets
_MIN_CANDIDATES_TO_SCREEN = 6
_NO_BITS = np.uint64(0)
_TRAILING_WEIGHT_DIVISOR = 16  # a count that stops early skips blocks with at most 1/16 of the weight
COMPACTION_COST = 8  # of one bitset, in intersections


@helper
def fill_bitsets(row_offsets: UInt32Array, entries: UInt32Array, order: UInt32Array, bitsets: UInt64Array) -> None:
    """Convert the lists in `entries` to `bitsets`. `order` contains the row of each bit, or `NO_ROW`."""
    width = np.uint64(len(order) >> 6)
    clear_values(bitsets, len(bitsets))
    for bit in range(len(order)):
        row = order[bit]
        if row != NO_ROW:
            for entry in entries[row_offsets[row] : row_offsets[row + 1]]:
                bitsets[entry * width + np.uint64(bit >> 6)] |= ONE << np.uint64(bit & 63)


@helper
def fill_unweighted_bitsets(slots: UInt32Array, slot_rows: UInt32Array, width: int, bitsets: UInt64Array) -> None:
    """Build `bitsets` of `width` words each directly from the entries of unweighted rows.

    Each run of equal `slot_rows` is a row, and each value of `slots` is an entry plus 1. A row of one entry contains no
    pair, and is assigned no bit. The loop is branchless, since row boundaries are unpredictable.
    """
    clear_values(bitsets, len(bitsets))
    bit = np.uint64(0)
    has_previous = False
    for index in range(np.uint64(len(slots))):
        has_next = slot_rows[index + ONE] == slot_rows[index]
        is_stored, _, is_last = classify_entry(has_previous, has_next)
        word = (slots[index] - ONE) * np.uint64(width) + (bit >> np.uint64(6))
        bitsets[word] |= np.uint64(is_stored) << (bit & np.uint64(63))
        bit += np.uint64(is_last)
        has_previous = has_next


@helper
def _count_leading_blocks(source: UInt64Array, start: int, parent: Record, count: int) -> tuple[int, int]:
    """Return the number of leading blocks of the bitset at `source[start]`, and the weight of its remaining blocks.

    The leading blocks are the shortest prefix that leaves a weight of at most `count // _TRAILING_WEIGHT_DIVISOR`.
    """
    trailing_weight = count
    n_blocks = 0
    while n_blocks < parent.n_blocks and trailing_weight > count // _TRAILING_WEIGHT_DIVISOR:
        offset = n_blocks * BLOCK_WORDS
        trailing_weight -= count_intersection(
            source, start + offset, source, start + offset, parent.weights_start + offset, 1
        )
        n_blocks += 1
    return n_blocks, trailing_weight


@helper
def _screen_candidates(
    source: UInt64Array,
    extension_start: int,
    parent: Record,
    counts: Int64Array,
    first_candidate: int,
    bounds: tuple[int, int],
    passing_candidates: UInt32Array,
) -> int:
    """Write to `passing_candidates` the candidates from index `first_candidate` that are frequent with the extension.

    A candidate is frequent if its count within the bitset at `extension_start` is at least `bounds[0]`. An earlier
    candidate whose count reaches `bounds[1]` prunes the extension, so it is the last. Return the number of candidates
    written. The rows must be unweighted.
    """
    min_count, perfect_count = bounds
    n_blocks = parent.n_blocks
    candidate_start = parent.rows_start + first_candidate * n_blocks * BLOCK_WORDS
    parent_count = parent.count
    n_passing = np.uint64(0)
    for candidate in range(first_candidate, parent.n_candidates):
        if n_blocks == 1:  # compiled without a loop
            count = count_intersection(source, extension_start, source, candidate_start, NO_WEIGHTS, 1)
        else:
            count = count_intersection(source, extension_start, source, candidate_start, NO_WEIGHTS, n_blocks)
        passing_candidates[n_passing] = candidate
        # A perfect extension of `parent` has no bitset.
        n_passing += np.uint64((count >= min_count) | (counts[np.uint64(candidate)] == parent_count))
        if count >= perfect_count and candidate < parent.n_unvisited - 1:
            break
        candidate_start += n_blocks * BLOCK_WORDS
    return np.int64(n_passing)


@inlined
def _should_screen_candidates(
    counts: Int64Array, parameters: SearchParameters, parent: Record, child: Record, first_candidate: int
) -> bool:
    """Return whether the median candidate of `parent` is expected to be infrequent in `child`.

    The estimate uses the `counts` from index `first_candidate`, assumes independence of the extension, and is compared
    with `parameters.min_count`.
    """
    if parent.n_candidates - first_candidate < _MIN_CANDIDATES_TO_SCREEN or parent.weights_start >= 0:
        return False
    return 2 * child.count * counts[(first_candidate + parent.n_candidates) >> 1] < parameters.min_count * parent.count


@inlined
def project_bitsets(
    source: UInt64Array,
    buffers: SearchBuffers,
    parameters: SearchParameters,
    parent: Record,
    child: Record,
    first_candidate: int,
) -> int:
    """Count `parent`'s candidates from index `first_candidate` in `child`, using the bitsets in `source`.

    The bitsets of the candidates that reach `parameters.min_count` are stored in `buffers.bitsets`.
    """
    n_blocks = parent.n_blocks
    width = n_blocks * BLOCK_WORDS
    extension = parent.n_unvisited - 1
    extension_start = parent.rows_start + extension * width
    stores_bitsets = parameters.kind >= CLOSED or child.length + 1 < parameters.max_len
    weights_start = parent.weights_start
    child.rows_start = parent.bitsets_end + (0 if weights_start < 0 else width)
    n_tested = parent.n_candidates - first_candidate
    if not ensure_capacity(
        buffers, 0, 0, child.rows_start + ((n_tested if stores_bitsets else 0) + _SCRATCH_BITSETS) * width
    ):
        return NEEDS_MEMORY
    buffers.position[0].work += n_tested * (n_blocks + 4)
    # Local copies stay in registers: the compiler must assume that any store changes the frames.
    ranks = buffers.candidates[parent.candidates_start :]
    counts = buffers.counts[parent.candidates_start :]
    new_ranks = buffers.candidates[child.candidates_start :]
    new_counts = buffers.counts[child.candidates_start :]
    parent_count = parent.count
    child_count = child.count
    ceiling = get_perfect_count(parameters, child)
    n_leading_blocks, trailing_weight = (
        (n_blocks, 0)
        if weights_start < 0 or n_blocks < 4
        else _count_leading_blocks(source, extension_start, parent, child_count)
    )
    is_screened = _should_screen_candidates(counts, parameters, parent, child, first_candidate)
    if is_screened:
        bounds = parameters.min_count, ceiling if parameters.kind >= CLOSED else child_count + 1
        n_tested = _screen_candidates(
            source, extension_start, parent, counts, first_candidate, bounds, buffers.parent_indices
        )
    parent_start = parent.rows_start
    next_bitset = child.rows_start
    n_frequent = np.uint64(0)
    for index in range(n_tested):
        candidate = np.uint64(buffers.parent_indices[index]) if is_screened else np.uint64(first_candidate + index)
        candidate_start = parent_start + np.int64(candidate) * width
        if np.int64(candidate) == extension:
            child.n_earlier = n_frequent
            continue
        if counts[candidate] == parent_count:
            count = child_count  # perfect in `parent`, so also in `child`; its bitset is never read
        else:
            count = 0
            offset = 0
            size = n_leading_blocks
            while True:  # the leading blocks, and then the rest unless the count cannot be reached
                if stores_bitsets:
                    count += store_and_count_intersection(
                        source,
                        extension_start + offset,
                        source,
                        candidate_start + offset,
                        weights_start + offset,
                        size,
                        buffers.bitsets,
                        next_bitset + offset,
                    )
                else:
                    count += count_intersection(
                        source, extension_start + offset, source, candidate_start + offset, weights_start + offset, size
                    )
                offset += size * BLOCK_WORDS
                if offset == width or count + trailing_weight < parameters.min_count:
                    break
                size = n_blocks - n_leading_blocks
        if count < ceiling:
            # The unconditional writes avoid an unpredictable branch.
            is_candidate = (count >= parameters.min_count) & (
                (parameters.kind != GENERATORS) | (count != counts[candidate])
            )
            buffers.parent_indices[n_frequent] = candidate
            new_ranks[n_frequent] = ranks[candidate]
            new_counts[n_frequent] = count
            n_frequent += np.uint64(is_candidate)
            next_bitset += width if is_candidate else 0
        elif not absorb_perfect_extension(buffers, parameters, parent, child, np.int64(candidate)):
            return PRUNED
    child.n_candidates = n_frequent
    child.n_blocks = n_blocks
    child.weights_start = weights_start
    child.bitsets_end = child.rows_start + child.n_candidates * width
    if parent.is_root and stores_bitsets and weights_start >= 0:
        child.weights_start = parent.bitsets_end
        copy_values(source[weights_start:], buffers.bitsets[child.weights_start :], width)
    return EXTENDED


@helper
def has_long_rows(
    words: UInt64Array, counts: Int64Array, frame: Record, parameters: SearchParameters, bit_planes: UInt64Array
) -> bool:
    """Return whether the long rows of `frame` have a total weight of at least `parameters.min_count`.

    A row is long if it can extend `frame` to `parameters.min_len` items. `words` and `counts` contain the bitsets and
    the counts of the candidates. A bit-sliced counter counts the candidates of 64 rows at once, with one word of
    `bit_planes` per binary digit. Each counter starts at the value from which it overflows after `n_required`
    increments.
    """
    n_required = parameters.min_len - frame.length
    for candidate in range(frame.n_earlier, frame.n_candidates):
        if counts[candidate] == frame.count:
            n_required -= 1
    if n_required <= 1:
        return True
    n_planes = 1
    while 1 << n_planes < n_required:
        n_planes += 1
    width = frame.n_blocks * BLOCK_WORDS
    weight = 0
    for word in range(width):
        for plane in range(n_planes):
            bit_planes[plane] = ~np.uint64(0) if -n_required >> plane & 1 else np.uint64(0)
        long_rows = np.uint64(0)
        for candidate in range(frame.n_earlier, frame.n_candidates):
            carry = words[frame.rows_start + candidate * width + word] if counts[candidate] < frame.count else _NO_BITS
            for plane in range(n_planes):
                next_carry = bit_planes[plane] & carry
                bit_planes[plane] ^= carry
                carry = next_carry
            long_rows |= carry
        weight += popcount(long_rows) * get_word_weight(words, frame, word)
        if weight >= parameters.min_count:
            return True
    return False


@helper
def compact_bitsets(source: UInt64Array, buffers: SearchBuffers, parent: Record, child: Record) -> None:
    """Rebuild `child`'s bitsets from `parent`'s in `source`, with only the rows that contain `child`'s itemset.

    Compaction is skipped if its estimated cost, `COMPACTION_COST` intersections per bitset, exceeds the work saved.
    """
    width = parent.n_blocks * BLOCK_WORDS
    extension_start = parent.rows_start + (parent.n_unvisited - 1) * width
    mask = source[extension_start : extension_start + width]
    n_retained_bits = 0
    for word in mask:
        n_retained_bits += popcount(word)
    if parent.weights_start >= 0:
        weights = source[parent.weights_start :]
        for word in range(1, width):
            n_retained_bits += 32 * (weights[word] != weights[word - 1])  # a group leaves half a word empty
    saved_bits = width * 64 - n_retained_bits - BLOCK_BITS
    if (child.n_candidates - child.n_earlier) * saved_bits < COMPACTION_COST * width * 64:
        return
    words = buffers.bitsets
    bit_offsets = words[child.bitsets_end + BLOCK_WORDS :]
    word_indices = bit_offsets[width + 1 :]
    n_blocks, n_words = _plan_compaction(mask, source, parent, words[parent.bitsets_end :], bit_offsets, word_indices)
    new_width = n_blocks * BLOCK_WORDS
    for candidate in range(child.n_candidates):
        old_bitset = source[parent.rows_start + np.int64(buffers.parent_indices[candidate]) * width :]
        _compact_bitset(
            old_bitset,
            mask,
            bit_offsets,
            word_indices[:n_words],
            words[child.rows_start + candidate * new_width :],
            new_width,
        )
    child.n_blocks = n_blocks
    child.bitsets_end = child.rows_start + child.n_candidates * new_width
    if parent.weights_start >= 0:
        child.weights_start = parent.bitsets_end


@inlined
def _plan_compaction(
    mask: UInt64Array,
    source: UInt64Array,
    parent: Record,
    new_weights: UInt64Array,
    bit_offsets: UInt64Array,
    word_indices: UInt64Array,
) -> tuple[int, int]:
    """Write the indices of the nonzero words of `mask` to `word_indices`, and their new offsets to `bit_offsets`.

    Write the new word weights to `new_weights`. Return the new number of blocks, and the number of nonzero words.
    """
    bit = 0
    n_listed = 0
    n_weighted_words = 0
    group_weight = get_word_weight(source, parent, 0)
    for word in range(len(mask) + 1):
        weight = get_word_weight(source, parent, word) if word < len(mask) else -1
        if weight != group_weight:
            end = (bit + 63) >> 6
            for new_word in range(n_weighted_words, end if parent.weights_start >= 0 else 0):
                new_weights[new_word] = group_weight
            n_weighted_words = end
            bit = n_weighted_words * 64
            group_weight = weight
        bit_offsets[n_listed] = bit
        if word < len(mask):
            word_indices[n_listed] = word
            bit += popcount(mask[word])
            n_listed += int(mask[word] != 0)
    return count_blocks(n_weighted_words * 64), n_listed


@inlined
def _compact_bitset(
    old_bitset: UInt64Array,
    mask: UInt64Array,
    bit_offsets: UInt64Array,
    word_indices: UInt64Array,
    new_bitset: UInt64Array,
    width: int,
) -> None:
    """Pack the bits of `old_bitset` that `mask` selects into `new_bitset`, padded with zeros to `width` words.

    `word_indices` and `bit_offsets` come from `_plan_compaction`.
    """
    current_word = np.uint64(0)
    previous_target = np.uint64(0)
    carry = np.uint64(0)
    for index in range(len(word_indices)):
        target = bit_offsets[index] >> np.uint64(6)
        offset = bit_offsets[index] & np.uint64(63)
        bits = extract_bits(old_bitset[word_indices[index]], mask[word_indices[index]])
        current_word = (
            current_word if target == previous_target else carry if target == previous_target + ONE else np.uint64(0)
        ) | bits << offset
        carry = bits >> (np.uint64(63) - offset) >> ONE
        previous_target = target
        new_bitset[target] = current_word
        new_bitset[target + ONE] = carry
    for word in range(np.int64(bit_offsets[len(word_indices)] >> np.uint64(6)), width):
        new_bitset[word] = 0
