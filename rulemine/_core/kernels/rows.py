"""Kernels that validate, deduplicate, count and convert rows."""

import numpy as np

from rulemine._jit.compiler import inlined, kernel
from rulemine._jit.intrinsics import ONE, count_trailing_zeros, multiply_wrapping, pack_64_bytes, prefetch
from rulemine._utils.types import BoolArray, Int32Array, Int64Array, IntArray, UInt8Array, UInt64Array

NO_ROW = np.uint32(2**32 - 1)


@kernel
def are_rows_valid(offsets: IntArray, items: IntArray, n_items: int) -> bool:
    """Return whether `items` are below `n_items` and strictly increase per row, so `drop_duplicates` can be skipped."""
    descent_count = 0
    max_id = np.uint32(0)
    next_items = items[1:]
    for index in range(len(next_items)):
        descent_count += 1 if next_items[index] <= items[index] else 0
    for index in range(len(items)):
        max_id = max(max_id, items[index])
    for row in range(1, len(offsets) - 1):
        if 0 < offsets[row] < offsets[row + 1]:
            descent_count -= 1 if items[offsets[row]] <= items[offsets[row] - 1] else 0
    return bool(descent_count == 0 and max_id < n_items)


@kernel
def drop_duplicates(offsets: IntArray, items: IntArray, last_rows: Int32Array) -> None:
    """Remove duplicates within a row and ids of at least `len(last_rows)` from `items`, updating `offsets` in place."""
    size = np.uint64(0)
    start = 0
    for row in range(len(offsets) - 1):
        for item in items[start : offsets[row + 1]]:
            if item < len(last_rows) and last_rows[item] != row:
                last_rows[item] = row
                items[size] = item
                size += ONE
        start = offsets[row + 1]
        offsets[row + 1] = size


@kernel
def find_first_duplicates(
    offsets: IntArray, items: IntArray, latest_indices: Int64Array, first_indices: IntArray
) -> None:
    """Write to `first_indices`, for each of `items`, the index of the first occurrence of that item in its row.

    `latest_indices` must be initialized to −1 for each item. A negative id has no duplicates.
    """
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            first_indices[index] = index
            if items[index] >= 0:
                if latest_indices[items[index]] < offsets[row]:
                    latest_indices[items[index]] = index
                first_indices[index] = latest_indices[items[index]]


@kernel
def count_items(offsets: IntArray, items: IntArray, weights: IntArray, counts: IntArray) -> None:
    """Add `weights[row]` to `counts[item]` for each item in each row of the ragged array (`offsets`, `items`).

    If `weights` is empty, every weight is 1.
    """
    if len(weights) == 0:
        for item in items[offsets[0] : offsets[-1]]:
            counts[item] += 1
        return
    for row in range(len(offsets) - 1):
        for item in items[offsets[row] : offsets[row + 1]]:
            counts[item] += weights[row]


@kernel
def pack_rows(offsets: IntArray, items: IntArray, targets: IntArray, words: UInt64Array) -> None:
    """Set bit `targets[item]` of `words[row]` for each item in each row of the ragged array (`offsets`, `items`).

    A negative target drops the item.
    """
    for row in range(len(words)):
        if words.shape[1] == 1:  # accumulating in a register is several times faster
            word = np.uint64(0)
            for item in items[offsets[row] : offsets[row + 1]]:
                word |= np.uint64(targets[item] >= 0) << np.uint64(targets[item] & 63)
            words[row, 0] = word
            continue
        for item in items[offsets[row] : offsets[row + 1]]:
            target = targets[item]
            if target >= 0:
                words[row, target >> 6] |= ONE << np.uint64(target & 63)


@kernel
def set_bits(codes: IntArray, first_bit: int, words: UInt64Array) -> None:
    """Set bit `first_bit + codes[row]` of `words[row]` for each row. A negative code sets no bit."""
    for row in range(len(words)):
        if codes[row] >= 0:
            bit = np.uint64(first_bit + codes[row])
            words[row, bit >> np.uint64(6)] |= ONE << (bit & np.uint64(63))


@kernel
def pack_booleans(flags: UInt8Array, n_items: int, words: UInt64Array) -> None:
    """Pack `flags`, a flat row-major matrix with one byte per element, into `words`."""
    for row in range(len(words)):
        for column in range(words.shape[1]):
            start = row * n_items + column * 64
            width = min(64, n_items - column * 64)
            if start + 64 <= len(flags):
                word = pack_64_bytes(flags, start) & ~np.uint64(0) >> np.uint64(64 - width)
            else:
                word = np.uint64(0)
                for bit in range(width):
                    word |= np.uint64(flags[start + bit] != 0) << np.uint64(bit)
            words[row, column] = word


@kernel
def unpack_rows(words: UInt64Array, offsets: IntArray, items: IntArray) -> None:
    size = 0
    for row in range(len(words)):
        for column in range(words.shape[1]):
            word = words[row, column]
            while word:
                items[size] = column * 64 + count_trailing_zeros(word)
                size += 1
                word &= word - ONE
        offsets[row + 1] = size


@inlined
def swap_quadrants(tile: UInt64Array, size: int, half: int, low_mask: int) -> None:
    """Apply one step of the transposition of `size` × `size` bit matrices, whose rows are 8 words apart in `tile`."""
    for start in range(0, size, 2 * half):
        for upper in range(start, start + half):
            for lane in range(8):
                upper_index = np.uint64(upper * 8 + lane)
                lower_index = np.uint64((upper + half) * 8 + lane)
                swapped = ((tile[upper_index] >> np.uint64(half)) ^ tile[lower_index]) & np.uint64(low_mask)
                tile[upper_index] ^= swapped << np.uint64(half)
                tile[lower_index] ^= swapped


@kernel
def transpose_bits(
    words: UInt64Array, order: IntArray, targets: IntArray, span: tuple[int, int], tile: UInt64Array, out: UInt64Array
) -> None:
    """Set bit i of `out[targets[c]]` to bit c of row `order[i]`, for a `span` of 512-row blocks.

    `order` may contain NO_ROW as padding. A negative target drops the column. `tile` is a scratch buffer of 512 words,
    in which eight 64 × 64 bit matrices are transposed in parallel.
    """
    for block in range(span[0], span[1]):
        rows = order[block * 512 : block * 512 + 512]
        for column in range(words.shape[1]):
            for index in range(512):
                is_present = index < len(rows) and rows[index] != NO_ROW
                tile[(index & 63) * 8 + (index >> 6)] = words[rows[index], column] if is_present else np.uint64(0)
            half = 32
            low_mask = 0xFFFFFFFF
            while half:
                swap_quadrants(tile, 64, half, low_mask)
                half >>= 1
                low_mask ^= low_mask << half
            for bit in range(min(64, len(targets) - column * 64)):
                target = targets[column * 64 + bit]
                if target >= 0:
                    output = out[target, block * 8 : block * 8 + 8]
                    for lane in range(len(output)):
                        output[lane] = tile[bit * 8 + lane]


@kernel
def find_equal_rows(words: UInt64Array, slots: IntArray, groups: IntArray, first_indices: IntArray) -> int:
    """Write to `groups` an id per row of `words`, in order of first occurrence, and return the distinct row count.

    Equal rows share an id, and `first_indices` receives the index of the first row with each id.
    `slots` is a zeroed hash table whose size is a power of two above the number of rows.
    """
    group_count = 0
    mask = np.uint64(len(slots) - 1)
    for row in range(len(words)):
        hash_value = np.uint64(0)
        for column in range(words.shape[1]):
            hash_value = multiply_wrapping(hash_value ^ words[row, column], np.uint64(0x9E3779B97F4A7C15))
            hash_value = multiply_wrapping(hash_value ^ (hash_value >> np.uint64(32)), np.uint64(0xD6E8FEB86659FD93))
        slot = (hash_value >> np.uint64(32)) & mask
        while slots[slot]:
            other = first_indices[slots[slot] - 1]
            is_equal = True
            for column in range(words.shape[1]):
                is_equal &= words[other, column] == words[row, column]
            if is_equal:
                break
            slot = (slot + ONE) & mask
        if not slots[slot]:
            first_indices[group_count] = row
            group_count += 1
            slots[slot] = group_count
        groups[row] = slots[slot] - 1
    return group_count


@kernel
def accumulate_byte_weights(words: UInt64Array, weights: IntArray, byte_weights: Int64Array) -> None:
    """Add `weights[row]` to `byte_weights[position, value]` for each byte in the nonzero words of `words[row]`.

    If `weights` is empty, every weight is 1.
    """
    for row in range(len(words)):
        weight = weights[row] if len(weights) else 1
        for column in range(words.shape[1]):
            word = words[row, column]
            if word:
                for byte in range(8):
                    byte_weights[column * 8 + byte, (word >> np.uint64(8 * byte)) & np.uint64(255)] += weight


@kernel
def renumber_codes(codes: IntArray, new_codes: Int32Array, old_codes: Int32Array) -> int:
    """Renumber the non-negative `codes` in order of first occurrence, and return the number of distinct codes.

    `new_codes` must be initialized to −1. It receives the old-to-new mapping, and `old_codes` receives the inverse.
    """
    code_count = 0
    for index in range(len(codes)):
        code = codes[index]
        if code >= 0:
            if new_codes[code] < 0:
                new_codes[code] = code_count
                old_codes[code_count] = code
                code_count += 1
            codes[index] = new_codes[code]
    return code_count


@kernel
def scatter_items(rows: IntArray, items: IntArray, write_offsets: Int64Array, out: IntArray) -> None:
    for index in range(len(rows)):
        prefetch(write_offsets, rows[min(index + 32, len(rows) - 1)])
        prefetch(out, write_offsets[rows[min(index + 16, len(rows) - 1)]])
        out[write_offsets[rows[index]]] = items[index]
        write_offsets[rows[index]] += 1


@kernel
def look_up_codes(codes: IntArray, table: IntArray, out: IntArray) -> None:
    """Compute `out = table[codes]` without NumPy's conversion to 64-bit indices."""
    for index in range(len(codes)):
        out[index] = table[codes[index]]


@kernel
def count_matches(offsets: IntArray, items: IntArray, mask: BoolArray, match_counts: Int32Array) -> None:
    """Write to `match_counts` the number of `items` that `mask` selects in each row that `offsets` delimits."""
    for row in range(len(match_counts)):
        match_count = 0
        for item in items[offsets[row] : offsets[row + 1]]:
            match_count += mask[item]
        match_counts[row] = match_count
