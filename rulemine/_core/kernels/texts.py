"""Kernels that encode short strings and join lists of labels.

Arrow's hash table stalls on a cache miss for each of millions of keys. `encode_strings` stores the strings inline in
its slots and prefetches them, which is about three times as fast for the shuffled keys of a long table. To join labels,
Arrow would copy each one three times.
"""

import numpy as np

from rulemine._jit.compiler import inlined, kernel, make_record_dtype
from rulemine._jit.intrinsics import LANES, ONE, copy_lanes, load_word, multiply_wrapping, prefetch
from rulemine._utils.types import Int32Array, Int64Array, IntArray, Record, RecordArray, UInt8Array

MAX_BYTES = 19  # the longest string that fits in a slot
TOO_LONG = -1
# `tail` stores the last three bytes, and the length + 1 in its top byte. So it is 0 only in a free slot.
SLOT = make_record_dtype([("first", np.uint64), ("second", np.uint64), ("tail", np.uint32), ("code", np.uint32)])
BATCH_SIZE = 64
type StringBuffers = tuple[Int32Array, UInt8Array]  # the offsets, and the bytes followed by LANES bytes of padding
OPENING, SEPARATOR, CLOSING = range(3)


@inlined
def _load_padded_word(data: UInt8Array, start: int, stop: int) -> np.uint64:
    """Return up to eight bytes of `data[start:stop]` as a word, padded with zeros."""
    if start + 8 <= len(data):
        size = np.uint64(max(0, min(stop - start, 8)) * 4)
        return load_word(data, start) & ((ONE << size << size) - ONE)
    word = np.uint64(0)
    for index in range(start, min(stop, start + 8)):
        word |= np.uint64(data[index]) << np.uint64(8 * (index - start))
    return word


@inlined
def _compute_home_slot(key: Record, slots: RecordArray) -> np.uint64:
    hash_value = multiply_wrapping(key.first ^ key.first >> np.uint64(29), np.uint64(0x9E3779B97F4A7C15)) ^ key.second
    hash_value = multiply_wrapping(hash_value ^ hash_value >> np.uint64(32), np.uint64(0xD6E8FEB86659FD93)) ^ np.uint64(
        key.tail
    )
    return multiply_wrapping(hash_value, np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32) & np.uint64(len(slots) - 1)


@inlined
def _probe_slots(key: Record, slot_index: np.uint64, slots: RecordArray) -> np.uint64:
    """Return the index of the slot that contains `key`, or else of a free slot, by linear probing from `slot_index`."""
    while True:
        slot = slots[slot_index]
        if (slot.first ^ key.first) | (slot.second ^ key.second) | (slot.tail ^ key.tail) == 0 or slot.tail == 0:
            return slot_index
        slot_index = slot_index + ONE & np.uint64(len(slots) - 1)


@inlined
def _fill_slot(slot: Record, key: Record, code: int) -> None:
    slot.first = key.first
    slot.second = key.second
    slot.tail = key.tail
    slot.code = code


@kernel
def encode_strings(
    offsets: IntArray,
    data: UInt8Array,
    slots: RecordArray,
    code_count: int,
    keys: RecordArray,
    codes: IntArray,
    first_indices: Int64Array,
) -> int:
    """Write each string's code to `codes`, and the indices of new strings to `first_indices`.

    Return the new `code_count`, or TOO_LONG if a string exceeds MAX_BYTES. The number of `slots` is a power of two.
    `keys` is a scratch buffer of BATCH_SIZE slots, whose `code` field stores the home slot.
    """
    ends = offsets[1:]
    max_size = 0
    for index in range(len(ends)):
        max_size = max(max_size, ends[index] - offsets[index])
    if max_size > MAX_BYTES:
        return TOO_LONG
    new_code_count = code_count
    for batch_start in range(0, len(codes), BATCH_SIZE):
        for index in range(min(BATCH_SIZE, len(codes) - batch_start)):
            start = np.int64(offsets[np.uint64(batch_start + index)])
            stop = np.int64(ends[np.uint64(batch_start + index)])
            key = keys[index]
            key.first = _load_padded_word(data, start, stop)
            key.second = _load_padded_word(data, start + 8, stop) if max_size > 8 else np.uint64(0)
            last = _load_padded_word(data, start + 16, stop) if max_size > 16 else np.uint64(0)
            key.tail = last | np.uint64(stop - start + 1) << np.uint64(24)
            key.code = _compute_home_slot(key, slots)
            prefetch(slots, key.code)
            prefetch(slots, key.code + 2)  # the next cache line
        for index in range(min(BATCH_SIZE, len(codes) - batch_start)):
            slot = slots[_probe_slots(keys[index], np.uint64(keys[index].code), slots)]
            if slot.tail == 0:
                _fill_slot(slot, keys[index], new_code_count)
                first_indices[new_code_count - code_count] = batch_start + index
                new_code_count += 1
            codes[np.uint64(batch_start + index)] = slot.code
    return new_code_count


@kernel
def rehash_slots(old_slots: RecordArray, new_slots: RecordArray) -> None:
    for slot in old_slots:
        if slot.tail:
            _fill_slot(new_slots[_probe_slots(slot, _compute_home_slot(slot, new_slots), new_slots)], slot, slot.code)


@inlined
def _append_string(strings: StringBuffers, string_id: int, out: UInt8Array, position: int) -> int:
    offsets, data = strings
    start = offsets[np.uint32(string_id)]
    size = offsets[np.uint32(string_id + 1)] - start
    copied = 0
    while copied < size:
        copy_lanes(data, start + copied, out, position + copied)
        copied += LANES
    return position + size


@kernel
def sum_string_sizes(ids: IntArray, offsets: IntArray) -> int:
    size = 0
    for string_id in ids:
        size += offsets[np.uint32(string_id + 1)] - offsets[np.uint32(string_id)]
    return size


@kernel
def join_strings(
    offsets: IntArray, ids: IntArray, strings: StringBuffers, delimiters: StringBuffers, out: StringBuffers
) -> None:
    """Write to `out` one string per list r, which joins the `strings` of `ids[offsets[r]:offsets[r + 1]]`.

    `delimiters` contains the opening delimiter, the separator and the closing delimiter.
    """
    new_offsets, data = out
    position = 0
    new_offsets[0] = 0
    for row in range(len(offsets) - 1):
        position = _append_string(delimiters, OPENING, data, position)
        for index in range(offsets[row], offsets[row + 1]):
            if index > offsets[row]:
                position = _append_string(delimiters, SEPARATOR, data, position)
            position = _append_string(strings, ids[index], data, position)
        position = _append_string(delimiters, CLOSING, data, position)
        new_offsets[row + 1] = position
