"""Kernels on Python objects: they encode the items of lists and create tuples.

They are several times faster than encoding with a dict and `numpy.fromiter`, or than creating tuples with `zip`.
"""

from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, make_record_dtype, object_kernel
from rulemine._jit.cpython import (
    PY_EQ,
    py_decref,
    py_gc_untrack,
    py_get_item,
    py_hash,
    py_incref,
    py_iter_next,
    py_list_get_item,
    py_long_as_ssize_t,
    py_rich_compare_bool,
    py_size,
    py_tuple_from_array,
    py_type,
    py_unicode_equal,
)
from rulemine._jit.intrinsics import prefetch
from rulemine._utils.types import Int32Array, IntArray, RecordArray

CACHE_ENTRY = make_record_dtype([("key", np.intp), ("label", np.intp), ("code", np.intp)])
PENDING_ENTRY = make_record_dtype([("hash", np.intp), ("position", np.intp)])
_MAX_LENGTH = 2**31  # exceeds `rows.MAX_SIZE`; clamping lengths to it prevents their sum from overflowing


class EncoderState(NamedTuple):
    """A dict that assigns codes and keeps its keys alive, and two zeroed lookup caches with power-of-two sizes."""

    codes: int  # a dict that assigns the next code to each new label
    text_type: int  # the class `str`
    by_address: RecordArray  # of CACHE_ENTRY
    by_hash: RecordArray  # of CACHE_ENTRY
    pending_items: IntArray  # an address view of an object array, for items whose cache slots are being prefetched
    pending_entries: RecordArray  # a PENDING_ENTRY for each of `pending_items`
    current_list: IntArray  # an address view of one object slot, which owns the list even if the kernel raises


@inlined
def _store_reference(slots: IntArray, index: int, reference: int) -> None:
    """Move `reference` into `slots[index]`. The old reference is released last, since a finalizer can run any code."""
    previous = slots[index]
    slots[index] = reference
    py_decref(previous)


@inlined
def _compute_cache_slot(key: int, cache: RecordArray) -> np.uint64:
    return np.uint64((key ^ key >> 4 ^ key >> 21) & len(cache) - 1)


@inlined
def _insert_cache_entry(cache: RecordArray, key: int, label: int, code: int) -> None:
    entry = cache[_compute_cache_slot(key, cache)]
    if not entry.label:
        entry.key = key
        entry.label = label
        entry.code = code


@inlined
def _are_labels_equal(label: int, item: int, text_type: int) -> bool:
    if py_type(item) == text_type and py_type(label) == text_type:  # this comparison is faster and cannot fail
        return py_unicode_equal(label, item) != 0
    return py_rich_compare_bool(label, item, PY_EQ) != 0


@inlined
def _find_cached_text(item: int, state: EncoderState) -> int:
    """Return the cached code of `item` if it is a `str`, or else −1. No Python code runs, so `item` may be borrowed."""
    if py_type(item) != state.text_type:
        return -1
    hash_value = py_hash(item)
    entry = state.by_hash[_compute_cache_slot(hash_value, state.by_hash)]
    if entry.label == 0 or entry.key != hash_value or py_type(entry.label) != state.text_type:
        return -1
    return entry.code if py_unicode_equal(entry.label, item) else -1


@inlined
def _look_up_code(item: int, hash_value: int, state: EncoderState) -> int:
    n_labels = py_size(state.codes)
    code_object = py_get_item(state.codes, item)
    code = py_long_as_ssize_t(code_object)
    py_decref(code_object)
    if code >= py_size(state.codes):  # the dict did not store the item
        raise TypeError("its hash or its equality changes between calls")
    if code == n_labels:
        _insert_cache_entry(state.by_hash, hash_value, item, code)
        _insert_cache_entry(state.by_address, item, item, code)
    return code


@helper
def _encode_pending_items(state: EncoderState, size: int, codes: Int32Array) -> bool:
    """Write to `codes` the codes of the first `size` pending items of `state`, and return whether most were copies.

    A copy is equal to a cached label, but is not the same object.
    """
    for index in range(size):
        state.pending_entries[index].hash = py_hash(state.pending_items[index])
        prefetch(state.by_hash, _compute_cache_slot(state.pending_entries[index].hash, state.by_hash))
    n_copies = 0
    for index in range(size):
        item = state.pending_items[index]
        pending = state.pending_entries[index]
        entry = state.by_hash[_compute_cache_slot(pending.hash, state.by_hash)]
        if entry.label and entry.key == pending.hash and _are_labels_equal(entry.label, item, state.text_type):
            codes[np.uint64(pending.position)] = entry.code
            n_copies += entry.label != item
        else:
            codes[np.uint64(pending.position)] = _look_up_code(item, pending.hash, state)
    return 2 * n_copies > size


@object_kernel
def have_one_type(objects: int) -> bool:
    """Return whether all elements of the non-empty list `objects` share a type. The loop overlaps cache misses."""
    first_type = py_type(py_list_get_item(objects, 0))
    n_others = 0
    for index in range(py_size(objects)):
        n_others += py_type(py_list_get_item(objects, index)) != first_type
    return n_others == 0


@object_kernel
def write_offsets(collections: int, offsets: IntArray) -> None:
    """Write the cumulative lengths of the elements of the list `collections` to `offsets`."""
    offsets[0] = 0
    for row in range(len(offsets) - 1):
        length = py_size(py_list_get_item(collections, row))
        offsets[row + 1] = offsets[row] + min(length, _MAX_LENGTH)


@object_kernel
def encode_items(lists: int, offsets: IntArray, state: EncoderState, codes: Int32Array) -> None:
    """Write to `codes` the code in `state` of each item in the lists that the iterator `lists` yields.

    `offsets` contains the start of each list in `codes`, followed by the end of the last list.
    """
    n_pending = 0
    are_copies = False  # true for the tokens of split lines, whose address lookups would always miss
    for row in range(len(offsets) - 1):
        basket = py_iter_next(lists)
        _store_reference(state.current_list, 0, basket)
        if not basket or py_size(basket) != offsets[row + 1] - offsets[row]:
            raise RuntimeError("The baskets changed while rulemine was reading them.")
        for index in range(offsets[row], offsets[row + 1]):
            item = py_list_get_item(basket, index - offsets[row])
            if not are_copies:
                entry = state.by_address[_compute_cache_slot(item, state.by_address)]
                if entry.label == item:
                    codes[np.uint64(index)] = entry.code
                    continue
            else:
                code = _find_cached_text(item, state)
                if code >= 0:
                    codes[np.uint64(index)] = code
                    continue
            py_incref(item)
            _store_reference(state.pending_items, n_pending, item)
            state.pending_entries[n_pending].position = index
            n_pending += 1
            if n_pending == len(state.pending_items):
                are_text_copies = are_copies and py_type(item) == state.text_type  # of which only misses are pending
                are_copies = _encode_pending_items(state, n_pending, codes) or are_text_copies
                n_pending = 0
    _encode_pending_items(state, n_pending, codes)


@object_kernel
def make_tuples(
    offsets: IntArray, items: IntArray, labels: IntArray, scratch: tuple[IntArray, int], out: IntArray
) -> None:
    """Store in `out` a tuple of `labels` for each itemset of the ragged array (`offsets`, `items`).

    `labels` and `out` are address views of object arrays. `out` must contain only None, which is immortal.
    `scratch` is an array that fits any itemset, and its address.
    """
    elements, elements_address = scratch
    for row in range(len(out)):
        itemset = items[offsets[row] : offsets[row + 1]]
        for position in range(len(itemset)):
            elements[position] = labels[np.uint32(itemset[position])]
        new_tuple = py_tuple_from_array(elements_address, len(itemset))
        py_gc_untrack(new_tuple)  # the garbage collector would untrack it too, since labels form no reference cycle
        out[row] = new_tuple


@object_kernel
def gather_objects(objects: IntArray, indices: Int32Array, out: IntArray) -> None:
    """Compute `out = objects[indices]` on address views of object arrays. `out` must contain only None."""
    for row in range(len(out)):
        prefetch(objects, indices[min(row + 16, len(out) - 1)])
        out[row] = objects[np.uint32(indices[row])]
    for address in out:
        py_incref(address)
