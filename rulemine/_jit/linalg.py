"""Intrinsics for linear algebra on short rows of floats."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext

from rulemine._jit.codegen import I32, I64, emit_broadcast, emit_call, emit_vector_pointer, intrinsic
from rulemine._jit.intrinsics import BLOCK_WORDS
from rulemine._utils.types import FloatArray

_FLOATS = ir.VectorType(ir.DoubleType(), BLOCK_WORDS)


def _emit_scaled_addition(
    context: BaseContext, builder: ir.IRBuilder, target: ir.Value, source: ir.Value, factor: ir.Value, size: ir.Value
) -> ir.Value:
    factors = emit_broadcast(builder, factor, _FLOATS)
    with cgutils.for_range_slice(builder, I64(0), size, I64(BLOCK_WORDS)) as (index, _):
        source_pointer = emit_vector_pointer(builder, source, index, _FLOATS)
        target_pointer = emit_vector_pointer(builder, target, index, _FLOATS)
        operands = builder.load(source_pointer, align=8), factors, builder.load(target_pointer, align=8)
        builder.store(emit_call(builder, "llvm.fmuladd.v8f64", _FLOATS, *operands), target_pointer, align=8)
    return context.get_dummy_value()


@intrinsic(_emit_scaled_addition, types.none)
def add_scaled(target: FloatArray, source: FloatArray, factor: float, size: int) -> None:
    """Compute `target += factor * source` for the first `size` floats, rounded up to a multiple of `BLOCK_WORDS`."""
    size = -(-size // BLOCK_WORDS) * BLOCK_WORDS
    target[:size] += factor * source[:size]


def _emit_dot_product(
    context: BaseContext, builder: ir.IRBuilder, first: ir.Value, second: ir.Value, size: ir.Value
) -> ir.Value:
    total = cgutils.alloca_once(builder, _FLOATS)
    builder.store(_FLOATS(None), total)
    with cgutils.for_range_slice(builder, I64(0), size, I64(BLOCK_WORDS)) as (index, _):
        factors = [
            builder.load(emit_vector_pointer(builder, data, index, _FLOATS), align=8) for data in (first, second)
        ]
        builder.store(emit_call(builder, "llvm.fmuladd.v8f64", _FLOATS, *factors, builder.load(total)), total)
    lanes = builder.load(total)
    for half in (4, 2, 1):
        upper = ir.VectorType(I32, BLOCK_WORDS)([lane ^ half for lane in range(BLOCK_WORDS)])
        lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, upper))
    return builder.extract_element(lanes, I32(0))


@intrinsic(_emit_dot_product, types.float64)
def dot(first: FloatArray, second: FloatArray, size: int) -> float:
    """Return `first[:size] @ second[:size]`, with `size` rounded up to a multiple of `BLOCK_WORDS`."""
    size = -(-size // BLOCK_WORDS) * BLOCK_WORDS
    return float(first[:size] @ second[:size])


def _emit_row_combination(
    context: BaseContext,
    builder: ir.IRBuilder,
    out: ir.Value,
    rows: ir.Value,
    width: ir.Value,
    factors: ir.Value,
    size: ir.Value,
) -> ir.Value:
    total = cgutils.alloca_once(builder, _FLOATS)
    with cgutils.for_range_slice(builder, I64(0), size, I64(BLOCK_WORDS)) as (index, _):
        builder.store(_FLOATS(None), total)
        with cgutils.for_range(builder, size) as row:
            start = builder.add(builder.mul(row.index, width), index)
            block = builder.load(emit_vector_pointer(builder, rows, start, _FLOATS), align=8)
            factor = emit_broadcast(builder, builder.load(builder.gep(factors, [row.index])), _FLOATS)
            builder.store(emit_call(builder, "llvm.fmuladd.v8f64", _FLOATS, block, factor, builder.load(total)), total)
        builder.store(builder.load(total), emit_vector_pointer(builder, out, index, _FLOATS), align=8)
    return context.get_dummy_value()


@intrinsic(_emit_row_combination, types.none)
def combine_rows(out: FloatArray, rows: FloatArray, width: int, factors: FloatArray, size: int) -> None:
    """Compute `out = factors @ rows` for the first `size` rows and columns of a matrix with `width` floats per row.

    The number of columns is rounded up to a multiple of `BLOCK_WORDS`.
    """
    columns = -(-size // BLOCK_WORDS) * BLOCK_WORDS
    out[:columns] = factors[:size] @ rows[:size, :columns]
