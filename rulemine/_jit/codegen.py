"""Defines intrinsics for kernels, and emits the LLVM IR that they share.

Each intrinsic has an LLVM body, and a Python body that specifies it and runs under NUMBA_DISABLE_JIT=1.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable

I32 = ir.IntType(32)
I64 = ir.IntType(64)


def intrinsic[F: Callable[..., Any]](emit: Callable[..., Any], return_type: types.Type) -> Callable[[F], F]:
    """Return a decorator that makes kernels compile calls of a function as `emit(context, builder, *values)`.

    `emit` receives arrays as data pointers and integers as 64-bit values, and returns a value of `return_type`.
    """

    def register_intrinsic(function: F) -> F:
        @wraps(function)
        def infer_return_type(*arguments: types.Type) -> types.Type:
            return return_type

        def lower_call(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            values = [
                context.make_array(argument_type)(context, builder, value).data
                if isinstance(argument_type, types.Array)
                else context.cast(
                    builder,
                    value,
                    argument_type,
                    argument_type if isinstance(argument_type, types.Float) else types.int64,
                )
                for argument_type, value in zip(signature.args, arguments, strict=True)
            ]
            return emit(context, builder, *values)

        type_callable(function)(lambda context: infer_return_type)
        lower_builtin(function, types.VarArg(types.Any))(lower_call)
        return function

    return register_intrinsic


def emit_call(builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_vector_pointer(builder: ir.IRBuilder, data: ir.Value, index: ir.Value, vector_type: ir.Type) -> ir.Value:
    return builder.bitcast(builder.gep(data, [index]), vector_type.as_pointer())


def emit_broadcast(builder: ir.IRBuilder, value: ir.Value, vector_type: ir.Type) -> ir.Value:
    element = value if value.type == vector_type.element else builder.trunc(value, vector_type.element)
    first = builder.insert_element(vector_type(None), element, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, vector_type.count)(None))


def has_feature(context: BaseContext, name: str) -> bool:
    return f"+{name}" in context.codegen().magic_tuple()[2].split(",")
