"""Stream compaction intrinsics, which filter an array with SIMD instructions and without branches."""

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext

from rulemine._jit.codegen import I32, I64, emit_broadcast, emit_call, emit_vector_pointer, has_feature, intrinsic
from rulemine._jit.intrinsics import LANES
from rulemine._utils.types import IntArray


def _get_lane_count(context: BaseContext) -> int:
    """Return the number of 32-bit lanes that `_emit_lane_compression` supports on the processor of `context`."""
    return LANES if has_feature(context, "avx512f") else 8 if has_feature(context, "avx2") else 1


def _emit_mask_count(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.ctpop(builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64))


def _emit_lane_compression(builder: ir.IRBuilder, values: ir.Value, mask: ir.Value) -> ir.Value:
    """Emit code with `builder` that moves the lanes of `values` that `mask` selects to the front.

    AVX2 has no such instruction, so the code for AVX2 uses a permutation table.
    """
    lanes = values.type.count
    if lanes == LANES:
        return emit_call(builder, "llvm.x86.avx512.mask.compress.v16i32", values.type, values, values, mask)
    if lanes == 1:
        return values
    permutations = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable").astype(np.uint8)
    table = cgutils.global_constant(
        builder.module, builder.module.get_unique_name("orders"), cgutils.make_bytearray(permutations.tobytes())
    )
    row = builder.zext(builder.bitcast(mask, ir.IntType(8)), I64)
    rows = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
    permutation = builder.zext(builder.load(builder.gep(rows, [row]), align=1), values.type)
    return emit_call(builder, "llvm.x86.avx2.permd", values.type, values, permutation)


def _emit_threshold_filter(
    context: BaseContext,
    builder: ir.IRBuilder,
    source: ir.Value,
    start: ir.Value,
    stop: ir.Value,
    threshold: ir.Value,
    *rest: ir.Value,
) -> ir.Value:
    tag, out, tags, initial_size = rest
    lanes = _get_lane_count(context)
    vector = ir.VectorType(I32, lanes)
    size = cgutils.alloca_once_value(builder, initial_size)

    def emit_step(index: ir.Value) -> None:
        values = builder.load(emit_vector_pointer(builder, source, index, vector), align=4)
        in_range = builder.icmp_signed(
            "<", vector(list(range(lanes))), emit_broadcast(builder, builder.sub(stop, index), vector)
        )
        mask = builder.and_(in_range, builder.icmp_unsigned(">=", values, emit_broadcast(builder, threshold, vector)))
        output_size = builder.load(size)
        builder.store(
            _emit_lane_compression(builder, values, mask),
            emit_vector_pointer(builder, out, output_size, vector),
            align=4,
        )
        builder.store(
            emit_broadcast(builder, tag, vector), emit_vector_pointer(builder, tags, output_size, vector), align=4
        )
        builder.store(builder.add(output_size, _emit_mask_count(builder, mask)), size)

    stride = 1 if lanes == 1 else LANES  # most rows then need one iteration, which the processor can predict
    with cgutils.for_range_slice(builder, start, stop, I64(stride)) as (index, _):
        for offset in range(0, stride, lanes):
            emit_step(builder.add(index, I64(offset)))
    return builder.load(size)


@intrinsic(_emit_threshold_filter, types.int64)
def filter_at_least(
    source: IntArray, start: int, stop: int, threshold: int, tag: int, out: IntArray, tags: IntArray, size: int
) -> int:
    """Append the values of `source[start:stop]` that are at least `threshold` to `out[:size]`.

    Append `tag` to `tags` for each value, and return the new size. All three arrays are 32-bit, and need `LANES`
    entries of padding at the end.
    """
    selected = source[start:stop][source[start:stop] >= threshold]
    out[size : size + len(selected)] = selected
    tags[size : size + len(selected)] = tag
    return size + len(selected)


def _emit_slot_gather(
    context: BaseContext,
    builder: ir.IRBuilder,
    source: ir.Value,
    tags: ir.Value,
    size: ir.Value,
    slots: ir.Value,
    *out: ir.Value,
) -> ir.Value:
    lanes = _get_lane_count(context)
    vector = ir.VectorType(I32, lanes)
    n_selected = cgutils.alloca_once_value(builder, I64(0))

    def emit_step(index: ir.Value, width: int) -> None:
        slot_values = vector(None)
        for lane in range(width):
            slot_index = builder.load(builder.gep(source, [builder.add(index, I64(lane))]))
            slot = builder.load(builder.gep(slots, [builder.zext(slot_index, I64)]))
            slot_values = builder.insert_element(slot_values, slot, I32(lane))
        mask = builder.icmp_unsigned("!=", slot_values, vector(None))
        output_size = builder.load(n_selected)
        tag_values = builder.load(emit_vector_pointer(builder, tags, index, vector), align=4)
        for values, target in zip((slot_values, tag_values), out, strict=True):
            builder.store(
                _emit_lane_compression(builder, values, mask),
                emit_vector_pointer(builder, target, output_size, vector),
                align=4,
            )
        builder.store(builder.add(output_size, _emit_mask_count(builder, mask)), n_selected)

    vector_end = builder.and_(size, I64(-lanes))
    with cgutils.for_range_slice(builder, I64(0), vector_end, I64(lanes)) as (index, _):
        emit_step(index, lanes)
    with cgutils.for_range_slice(builder, vector_end, size, I64(1)) as (index, _):
        emit_step(index, 1)
    return builder.load(n_selected)


@intrinsic(_emit_slot_gather, types.int64)
def gather_nonzero_slots(
    source: IntArray, tags: IntArray, size: int, slots: IntArray, out: IntArray, out_tags: IntArray
) -> int:
    """Write the nonzero values of `slots[source[:size]]` to `out` and their tags to `out_tags`; return their count.

    All arrays are 32-bit. `tags` and the outputs need `LANES` entries of padding at the end.
    """
    selected = np.flatnonzero(slots[source[:size]])
    out[: len(selected)] = slots[source[selected]]
    out_tags[: len(selected)] = tags[selected]
    return len(selected)
