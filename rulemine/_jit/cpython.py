"""CPython's C API as intrinsics, for kernels that hold the GIL.

An object is passed as its address. Each function is part of CPython's public API, so its reference counting rules
apply. If a call fails, the kernel raises the Python exception. Under NUMBA_DISABLE_JIT=1, calls go through ctypes.
"""

import ctypes
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext

from rulemine._jit.codegen import emit_call, intrinsic
from rulemine._utils.types import IntArray, ObjectArray

PY_EQ = 2  # the operator code for `py_rich_compare_bool`

_OBJECT = ctypes.c_void_p
_SIZE = ctypes.c_ssize_t
_LLVM_TYPES = {_OBJECT: cgutils.voidptr_t, _SIZE: cgutils.intp_t, ctypes.c_int: cgutils.int32_t, None: ir.VoidType()}


def _bind_c_function(
    name: str, return_type: Any, *parameter_types: Any, error_value: int | None = None
) -> Callable[..., int]:
    """Return an intrinsic that calls the C function `name`. `error_value` is the result that may signal an error."""
    c_function = ctypes.PYFUNCTYPE(return_type, *parameter_types)((name, ctypes.pythonapi))

    def emit_c_call(context: BaseContext, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        arguments = [
            builder.inttoptr(value, cgutils.voidptr_t)
            if parameter_type is _OBJECT
            else builder.trunc(value, _LLVM_TYPES[parameter_type])
            for parameter_type, value in zip(parameter_types, values, strict=True)
        ]
        raw_result = emit_call(builder, name, _LLVM_TYPES[return_type], *arguments)
        if return_type is None:
            return cgutils.intp_t(0)
        result = (
            builder.ptrtoint(raw_result, cgutils.intp_t)
            if return_type is _OBJECT
            else builder.sext(raw_result, cgutils.intp_t)
        )
        if error_value is not None:
            with cgutils.if_unlikely(builder, builder.icmp_signed("==", result, result.type(error_value))):
                has_error = cgutils.is_not_null(builder, context.get_python_api(builder).err_occurred())
                with builder.if_then(has_error):
                    context.call_conv.return_exc(builder)
        return result

    def call_with_ctypes(*arguments: int) -> int:
        return c_function(*map(int, arguments)) or 0

    parameters = [
        Parameter(f"argument_{index}", Parameter.POSITIONAL_OR_KEYWORD) for index in range(len(parameter_types))
    ]
    # Without explicit parameters, Numba would pack the arguments into a tuple.
    call_with_ctypes.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(emit_c_call, types.intp)(call_with_ctypes)


py_incref = _bind_c_function("Py_IncRef", None, _OBJECT)
py_decref = _bind_c_function("Py_DecRef", None, _OBJECT)
py_size = _bind_c_function("PyObject_Size", _SIZE, _OBJECT, error_value=-1)
py_iter_next = _bind_c_function("PyIter_Next", _OBJECT, _OBJECT, error_value=0)
py_hash = _bind_c_function("PyObject_Hash", _SIZE, _OBJECT, error_value=-1)
py_rich_compare_bool = _bind_c_function(
    "PyObject_RichCompareBool", ctypes.c_int, _OBJECT, _OBJECT, ctypes.c_int, error_value=-1
)
py_unicode_equal = _bind_c_function("PyUnicode_Equal", ctypes.c_int, _OBJECT, _OBJECT, error_value=-1)
py_get_item = _bind_c_function("PyObject_GetItem", _OBJECT, _OBJECT, _OBJECT, error_value=0)
py_long_as_ssize_t = _bind_c_function("PyLong_AsSsize_t", _SIZE, _OBJECT, error_value=-1)
py_list_get_item = _bind_c_function("PyList_GetItem", _OBJECT, _OBJECT, _SIZE, error_value=0)
py_tuple_from_array = _bind_c_function("PyTuple_FromArray", _OBJECT, _OBJECT, _SIZE, error_value=0)
py_gc_untrack = _bind_c_function("PyObject_GC_UnTrack", None, _OBJECT)


def _emit_type_load(context: BaseContext, builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Emit a load of the type of the object at `address`, the last field of its header, as `Py_TYPE` does."""
    field_address = builder.add(address, address.type(object.__basicsize__ - ctypes.sizeof(_OBJECT)))
    return builder.load(builder.inttoptr(field_address, cgutils.intp_t.as_pointer()))


@intrinsic(_emit_type_load, types.intp)
def py_type(address: int) -> int:
    return id(type(ctypes.cast(int(address), ctypes.py_object).value))


def view_as_addresses(objects: ObjectArray) -> IntArray:
    """Return a view of the contiguous object array `objects` as integer addresses."""
    return np.ndarray(len(objects), np.intp, objects)
