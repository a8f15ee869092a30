"""An intrinsic that adds short vectors of floats, which LLVM would otherwise add one element at a time."""

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext

from rulemine._jit.codegen import emit_vector_pointer, intrinsic
from rulemine._utils.types import FloatArray

VECTOR_SIZE = 8  # one cache line


def _emit_vector_addition(
    context: BaseContext,
    builder: ir.IRBuilder,
    source: ir.Value,
    source_row: ir.Value,
    target: ir.Value,
    target_row: ir.Value,
) -> ir.Value:
    vector = ir.VectorType(ir.DoubleType(), VECTOR_SIZE)
    source_pointer, target_pointer = (
        emit_vector_pointer(builder, data, builder.mul(row, row.type(VECTOR_SIZE)), vector)
        for data, row in ((source, source_row), (target, target_row))
    )
    total = builder.fadd(builder.load(source_pointer, align=8), builder.load(target_pointer, align=8))
    builder.store(total, target_pointer, align=8)
    return context.get_dummy_value()


@intrinsic(_emit_vector_addition, types.none)
def add_vector(source: FloatArray, source_row: int, target: FloatArray, target_row: int) -> None:
    """Add a row of `source` to a row of `target`. Both are C-contiguous matrices with `VECTOR_SIZE` columns."""
    target[target_row] += source[source_row]
