"""Runs a kernel as plain Python for as long as that is faster than compiling it, so a small job compiles nothing.

A call works on copies of its arrays, and its writes are applied only if it completes within the kernel's time budget.
Otherwise the kernel is compiled, and the call is repeated. So a job waits at most about twice as long as for the
compiler alone.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache, cached_property
from itertools import cycle
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from rulemine._utils.types import Array, UInt8Array

# A kernel's budget of processor time is somewhat below its compile time, which grows with its bytecode.
_BASE_SECONDS = 0.15
_SECONDS_PER_CODE_BYTE = 2e-4
_MAX_SECONDS = 2.0  # per kernel; a job that needs more is large, and its next run needs the machine code too
_ARRAY_BYTES_PER_SECOND = 2**23  # of the budget; larger arguments are not worth an attempt
_MAX_INPUT_BYTES = 2**18  # of the first argument, which is the input of a search
_MONITORING_TOOL_IDS = (4, 3)  # those that Python reserves for no debugger or profiler

_is_compilation_forced = ContextVar("is_compilation_forced", default=False)
_exempt_kernel = ContextVar("exempt_kernel", default="")
_check_schedule = cycle(range(64))  # reading the clock takes a system call
_thread_state = threading.local()
_lock = threading.RLock()  # threads would only compete for the GIL, and spend each other's budget


def force_compilation() -> AbstractContextManager[object]:
    return _is_compilation_forced.set(True)


def is_compilation_forced() -> bool:
    return _is_compilation_forced.get() or os.environ.get("RULEMINE_ALWAYS_COMPILE") == "1"


def force_compilation_after(kernel_name: str) -> None:
    """From the first call of the kernel `kernel_name` on, compile all other kernels instead of interpreting them."""
    _exempt_kernel.set(kernel_name)


def _check_deadline(code: CodeType, source: int, destination: int) -> object:
    if destination > source:  # only loops can take long
        return sys.monitoring.DISABLE
    if not next(_check_schedule) and time.thread_time() > _thread_state.deadline:
        raise TimeoutError
    return None


@cache
def _register_monitoring_tool() -> int | None:
    tool_id = next((tool_id for tool_id in _MONITORING_TOOL_IDS if sys.monitoring.get_tool(tool_id) is None), None)
    if tool_id is not None:
        sys.monitoring.use_tool_id(tool_id, "rulemine")
        sys.monitoring.register_callback(tool_id, sys.monitoring.events.JUMP, _check_deadline)
    return tool_id


def _copy_function(function: Any, tool_id: int, copies: dict[Any, FunctionType]) -> Callable[..., Any]:
    """Return a copy of `function` that checks the deadline and calls such copies of its helpers, as `copies` lists."""
    if isinstance(function, Dispatcher):
        function = function.py_func
    elif implementations := vars(function).get("implementations"):  # from `dispatch_on_type`
        by_type = {key: _copy_function(helper, tool_id, copies) for key, helper in implementations.items()}
        return lambda subject, *rest: by_type[type(subject)](subject, *rest)
    if function not in copies:
        code, namespace = function.__code__.replace(), dict(function.__globals__)
        copies[function] = FunctionType(code, namespace, argdefs=function.__defaults__, closure=function.__closure__)
        sys.monitoring.set_local_events(tool_id, code, sys.monitoring.events.JUMP)
        for name in code.co_names:
            if isinstance(value := namespace.get(name), Dispatcher) or hasattr(value, "implementations"):
                namespace[name] = _copy_function(value, tool_id, copies)
    return copies[function]


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return `function(value)`, or if `value` is a tuple, a tuple of its type with that applied to each element."""
    if not isinstance(value, tuple):
        return function(value)
    return tuple.__new__(type(value), [_map_leaves(function, element) for element in value])


def _find_owner(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _count_bytes(value: Any) -> int:
    """Return the total size of the buffers of the arrays in `value`."""
    leaves: list[Any] = []
    _map_leaves(leaves.append, value)
    owners = (_find_owner(leaf) for leaf in leaves if isinstance(leaf, np.ndarray))
    return sum({id(owner): owner.nbytes for owner in owners}.values())


class _ShadowMemory:
    """Copies of the buffers of some arrays. Views of one buffer remain views of one copy."""

    def __init__(self) -> None:
        self._buffers: dict[int, tuple[UInt8Array, UInt8Array, UInt8Array]] = {}  # the original and two copies

    def copy_value(self, value: Any) -> Any:
        if not (isinstance(value, np.ndarray) and value.flags.writeable and value.size):
            return value
        owner = _find_owner(value)
        if id(owner) not in self._buffers:
            original = np.ndarray(owner.nbytes, np.uint8, owner.T if owner.flags.f_contiguous else owner)
            snapshot = original.copy()
            self._buffers[id(owner)] = original, snapshot, snapshot.copy()
        offset = value.ctypes.data - owner.ctypes.data
        return np.ndarray(value.shape, value.dtype, self._buffers[id(owner)][2], offset, value.strides)

    def commit_writes(self) -> None:
        """Write back only the bytes that changed, since other threads may be writing to the rest."""
        for original, snapshot, modified in self._buffers.values():
            if (has_changed := modified != snapshot).any():
                np.copyto(original, modified, where=has_changed)


class Interpreter:
    """Interprets the calls of the kernel `function`, until they have used up its budget.

    If `is_repeatable` is false, the kernel has effects beyond its arrays, so a call that starts is never abandoned.
    """

    def __init__(self, function: Callable[..., Any], *, is_repeatable: bool) -> None:
        self._function = function
        self._is_repeatable = is_repeatable
        self._used_seconds = 0.0

    @cached_property
    def _copies(self) -> dict[Any, FunctionType]:
        copies: dict[Any, FunctionType] = {}
        if (tool_id := _register_monitoring_tool()) is not None:
            _copy_function(self._function, tool_id, copies)
        return copies

    def _get_remaining_seconds(self) -> float:
        code_size = sum(len(function.__code__.co_code) for function in self._copies)
        return _BASE_SECONDS + _SECONDS_PER_CODE_BYTE * code_size - self._used_seconds

    def accepts_arguments(self, arguments: tuple[Any, ...]) -> bool:
        """Return whether a call with `arguments` may complete within the remaining budget."""
        if self._function.__name__ == _exempt_kernel.get():
            _is_compilation_forced.set(True)
            return True
        if is_compilation_forced():
            return False
        byte_count = _count_bytes(arguments)
        is_unbounded = not (self._is_repeatable or byte_count)
        if is_unbounded or _count_bytes(arguments[0]) > _MAX_INPUT_BYTES:
            return False
        with _lock:
            return bool(self._copies) and byte_count < _ARRAY_BYTES_PER_SECOND * self._get_remaining_seconds()

    def call_function(self, compile_function: Callable[..., Callable[..., Any]], *arguments: Any) -> Any:
        """Call the kernel with `arguments`. If that exceeds the budget, call the result of `compile_function`."""
        with _lock:
            start_time = time.thread_time()
            timeout = min(self._get_remaining_seconds(), _MAX_SECONDS - self._used_seconds)
            _thread_state.deadline = start_time + timeout if self._is_repeatable else math.inf
            try:
                return self._interpret_call(arguments)
            except Exception:  # also an overflow in a NumPy type that Numba would have widened
                if not self._is_repeatable:
                    raise
                self._used_seconds = math.inf
            finally:
                self._used_seconds += time.thread_time() - start_time
        return compile_function(*arguments)(*arguments)

    def _interpret_call(self, arguments: tuple[Any, ...]) -> Any:
        memory = _ShadowMemory()
        if self._is_repeatable:
            arguments = _map_leaves(memory.copy_value, arguments)
        with np.errstate(all="ignore", over="raise"):
            result = self._copies[self._function](*arguments)
        memory.commit_writes()
        return _map_leaves(lambda value: value.item() if isinstance(value, np.generic) else value, result)
