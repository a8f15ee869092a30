"""Intrinsics that count bits, intersect bitsets and copy items."""

from collections.abc import Callable
from itertools import compress

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numpy.typing import DTypeLike

from rulemine._jit.codegen import I32, I64, emit_broadcast, emit_call, emit_vector_pointer, has_feature, intrinsic
from rulemine._utils.types import Array, Int64Array, IntArray, UInt8Array, UInt64Array

BLOCK_WORDS = 8  # the number of words in a block, the unit of a bitset's size
BLOCK_BITS = 64 * BLOCK_WORDS
LANES = 16  # the number of item ids in one SIMD vector
ONE = np.uint64(1)
NO_WEIGHTS = -(2**62)  # the weight offset of an unweighted bitset; it stays negative when an offset is added

_SLOW_PEXT_PROCESSORS = ("bdver4", "znver1", "znver2")  # microcode takes up to 300 cycles
_BLOCK = ir.VectorType(I64, BLOCK_WORDS)


@intrinsic(lambda context, builder, word: builder.ctpop(word), types.int64)
def popcount(word: int | np.integer) -> int:
    return int(word).bit_count()


@intrinsic(lambda context, builder, word: builder.cttz(word, ir.IntType(1)(0)), types.int64)
def count_trailing_zeros(word: int | np.integer) -> int:
    """Return the index of the lowest set bit of `word`, which must not be 0."""
    return (int(word) & -int(word)).bit_length() - 1


@intrinsic(lambda context, builder, word, factor: builder.mul(word, factor), types.uint64)
def multiply_wrapping(word: int | np.integer, factor: int | np.integer) -> np.uint64:
    """Return the low 64 bits of the product, for hashing. The interpreter treats any other overflow as an error."""
    return np.uint64(int(word) * int(factor) % 2**64)


def _emit_bit_extraction(context: BaseContext, builder: ir.IRBuilder, word: ir.Value, mask: ir.Value) -> ir.Value:
    if has_feature(context, "bmi2") and context.codegen().magic_tuple()[1] not in _SLOW_PEXT_PROCESSORS:
        return emit_call(builder, "llvm.x86.bmi.pext.64", I64, word, mask)

    def extract_portably(word: np.uint64, mask: np.uint64) -> np.uint64:
        packed = np.uint64(0)
        word = word & mask
        while word:
            packed |= ONE << np.uint64(popcount(mask & ~word & (word - ONE)))
            word &= word - ONE
        return packed

    return context.compile_internal(builder, extract_portably, types.uint64(types.uint64, types.uint64), [word, mask])


@intrinsic(_emit_bit_extraction, types.uint64)
def extract_bits(word: int | np.integer, mask: int | np.integer) -> np.uint64:
    """Return the bits of `word` that `mask` selects, packed into the low bits, as x86's PEXT does."""
    return np.uint64(int("0" + "".join(compress(f"{word:064b}", map(int, f"{mask:064b}"))), 2))


def _emit_intersection_count(
    context: BaseContext,
    builder: ir.IRBuilder,
    left_words: ir.Value,
    left_start: ir.Value,
    words: ir.Value,
    right_start: ir.Value,
    weights_start: ir.Value,
    block_count: ir.Value,
    *target: ir.Value,
) -> ir.Value:
    total = cgutils.alloca_once(builder, _BLOCK)
    builder.store(_BLOCK(None), total)

    def emit_loop(is_weighted: bool) -> None:
        with cgutils.for_range(builder, block_count) as loop:
            step = builder.mul(loop.index, I64(BLOCK_WORDS))

            def emit_block_pointer(data: ir.Value, start: ir.Value) -> ir.Value:
                return emit_vector_pointer(builder, data, builder.add(start, step), _BLOCK)

            intersection = builder.and_(
                builder.load(emit_block_pointer(left_words, left_start), align=8),
                builder.load(emit_block_pointer(words, right_start), align=8),
            )
            if target:
                builder.store(intersection, emit_block_pointer(*target), align=8)
            counts = emit_call(builder, "llvm.ctpop.v8i64", _BLOCK, intersection)
            if is_weighted:
                counts = builder.mul(counts, builder.load(emit_block_pointer(words, weights_start), align=8))
            builder.store(builder.add(builder.load(total), counts), total)

    with builder.if_else(builder.icmp_signed("<", weights_start, I64(0))) as (unweighted, weighted):
        with unweighted:
            emit_loop(is_weighted=False)
        with weighted:
            emit_loop(is_weighted=True)
    return emit_call(builder, "llvm.vector.reduce.add.v8i64", I64, builder.load(total))


@intrinsic(_emit_intersection_count, types.int64)
def count_intersection(
    left_words: UInt64Array, left_start: int, words: UInt64Array, right_start: int, weights_start: int, block_count: int
) -> int:
    """Return the weight of the rows in both bitsets, which start at `left_words[left_start]` and `words[right_start]`.

    The weight per bit of each word is stored in `words[weights_start:]`. All weights are 1 if `weights_start` is
    negative.
    """
    size = block_count * BLOCK_WORDS
    bits = np.bitwise_count(
        left_words[left_start : left_start + size] & words[right_start : right_start + size]
    ).astype(np.uint64)
    return int(bits.sum() if weights_start < 0 else bits @ words[weights_start : weights_start + size])


@intrinsic(_emit_intersection_count, types.int64)
def store_and_count_intersection(
    left_words: UInt64Array,
    left_start: int,
    words: UInt64Array,
    right_start: int,
    weights_start: int,
    block_count: int,
    target: UInt64Array,
    position: int,
) -> int:
    """Write the intersection of two bitsets to `target[position:]`, and return its weight.

    The bitsets have `block_count` blocks, and start at `left_words[left_start]` and `words[right_start]`.
    `weights_start` locates the weights, as in `count_intersection`.
    """
    size = block_count * BLOCK_WORDS
    target[position : position + size] = (
        left_words[left_start : left_start + size] & words[right_start : right_start + size]
    )
    return count_intersection(left_words, left_start, words, right_start, weights_start, block_count)


def _emit_sorted_insertion(
    context: BaseContext,
    builder: ir.IRBuilder,
    items: ir.Value,
    start: ir.Value,
    length: ir.Value,
    item: ir.Value,
    position: ir.Value,
) -> ir.Value:
    vector = ir.VectorType(items.type.pointee, LANES)
    lanes = ir.VectorType(I32, LANES)
    old = builder.load(emit_vector_pointer(builder, items, start, vector), align=1)
    shifted = builder.shuffle_vector(old, vector(None), lanes([LANES, *range(LANES - 1)]))
    new = emit_broadcast(builder, item, vector)
    larger = builder.select(builder.icmp_signed(">", shifted, new), shifted, new)
    in_range = builder.icmp_signed("<", vector(list(range(LANES))), emit_broadcast(builder, length, vector))
    is_unchanged = builder.and_(in_range, builder.icmp_signed("<", old, larger))
    builder.store(
        builder.select(is_unchanged, old, larger), emit_vector_pointer(builder, items, position, vector), align=1
    )
    return context.get_dummy_value()


@intrinsic(_emit_sorted_insertion, types.none)
def insert_sorted(items: IntArray, start: int, length: int, item: int, position: int) -> None:
    """Copy a sorted run of `length` < LANES items from `items[start:]` to `items[position:]`, inserting `item`.

    All of `items[position : position + LANES]` may be overwritten.
    """
    items[position : position + length + 1] = sorted([*items[start : start + length], item])


def _emit_vector_copy(
    context: BaseContext, builder: ir.IRBuilder, source: ir.Value, start: ir.Value, target: ir.Value, position: ir.Value
) -> ir.Value:
    vector = ir.VectorType(source.type.pointee, LANES)
    lanes = builder.load(emit_vector_pointer(builder, source, start, vector), align=1)
    builder.store(lanes, emit_vector_pointer(builder, target, position, vector), align=1)
    return context.get_dummy_value()


@intrinsic(_emit_vector_copy, types.none)
def copy_lanes(source: Array, start: int, target: Array, position: int) -> None:
    target[position : position + LANES] = source[start : start + LANES]


def _emit_prefetch(context: BaseContext, builder: ir.IRBuilder, data: ir.Value, index: ir.Value) -> ir.Value:
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))
    return context.get_dummy_value()


@intrinsic(_emit_prefetch, types.none)
def prefetch(data: Array, index: int) -> None:
    """Prefetch `data[index]` into the CPU cache."""


def _emit_byte_packing(context: BaseContext, builder: ir.IRBuilder, flags: ir.Value, start: ir.Value) -> ir.Value:
    vector = ir.VectorType(ir.IntType(8), 64)
    loaded = builder.load(emit_vector_pointer(builder, flags, start, vector), align=1)
    return builder.bitcast(builder.icmp_unsigned("!=", loaded, vector(None)), I64)


@intrinsic(_emit_byte_packing, types.uint64)
def pack_64_bytes(flags: UInt8Array, start: int) -> np.uint64:
    """Return a word with a set bit for each nonzero byte of `flags[start:start + 64]`."""
    return np.packbits(flags[start : start + 64], bitorder="little").view(np.uint64)[0]


def _emit_threshold_packing(
    context: BaseContext, builder: ir.IRBuilder, values: ir.Value, start: ir.Value, threshold: ir.Value
) -> ir.Value:
    vector = ir.VectorType(I64, 64)
    loaded = builder.load(emit_vector_pointer(builder, values, start, vector), align=8)
    return builder.bitcast(builder.icmp_signed(">=", loaded, emit_broadcast(builder, threshold, vector)), I64)


@intrinsic(_emit_threshold_packing, types.uint64)
def pack_at_least(values: Int64Array, start: int, threshold: int) -> np.uint64:
    """Return a word with a set bit for each of `values[start:start + 64]` that is at least `threshold`."""
    return pack_64_bytes((values[start : start + 64] >= threshold).view(np.uint8), 0)


def _emit_clear_values(context: BaseContext, builder: ir.IRBuilder, target: ir.Value, size: ir.Value) -> ir.Value:
    cgutils.memset(builder, target, builder.mul(size, I64(context.get_abi_sizeof(target.type.pointee))), 0)
    return context.get_dummy_value()


@intrinsic(_emit_clear_values, types.none)
def clear_values(target: Array, size: int) -> None:
    target[:size] = 0


def _emit_copy_values(
    context: BaseContext, builder: ir.IRBuilder, source: ir.Value, target: ir.Value, size: ir.Value
) -> ir.Value:
    cgutils.raw_memmove(builder, target, source, size, context.get_abi_sizeof(source.type.pointee))
    return context.get_dummy_value()


@intrinsic(_emit_copy_values, types.none)
def copy_values(source: Array, target: Array, size: int) -> None:
    """Copy `source[:size]` to `target` with one memmove call, since a loop would be unrolled at every call site."""
    target[:size] = source[:size]


def allocate_aligned(size: int, dtype: DTypeLike, allocator: Callable[..., Array] = np.empty) -> Array:
    """Return an array of `size` elements of `dtype` from `allocator`, starting on a cache line boundary."""
    itemsize = np.dtype(dtype).itemsize
    buffer = allocator(size + 64 // itemsize, dtype)
    start = -buffer.ctypes.data % 64 // itemsize
    return buffer[start : start + size]


def _emit_word_load(context: BaseContext, builder: ir.IRBuilder, data: ir.Value, start: ir.Value) -> ir.Value:
    return builder.load(emit_vector_pointer(builder, data, start, I64), align=1)


@intrinsic(_emit_word_load, types.uint64)
def load_word(data: UInt8Array, start: int) -> np.uint64:
    """Return the eight bytes `data[start:start + 8]` as one word."""
    return data[start : start + 8].view(np.uint64)[0]
