"""Numba's compilation options, and the decorators that compile a kernel and its helpers as one unit.

By default, Numba optimises each function and generates machine code for it, and does both again for every transitive
caller. With these decorators, a helper remains LLVM IR until a kernel links it. This module uses private Numba APIs, so
`pyproject.toml` bounds its version.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numba
import numpy as np
from llvmlite.binding import Linkage
from llvmlite.ir import Module
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload

from rulemine._jit.cache import KernelCache
from rulemine._jit.interpreter import Interpreter

# Kernels never allocate: callers pass every array as an argument. This allows disabling Numba's reference
# counting, which costs two atomic operations per array and call.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _NoEnvironment:
    """A stub that discards the Python environment that Numba creates for each function, since helpers need none."""

    def set_env(self, name: str, environment: object) -> None:
        pass


class _HelperLibrary(JITCodeLibrary):
    @property
    def codegen(self) -> _NoEnvironment:
        return _NoEnvironment()

    def add_ir_module(self, module: Module) -> None:
        # Only `@inlined` helpers are inlined, which reduces the compile time.
        for function in module.functions:
            is_helper = function.name.startswith("_ZN8rulemine") and not function.is_declaration
            if is_helper and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _KernelLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        # Once helpers are internal, LLVM drops the parts of their tuples that they do not read.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class HelperCompiler(Compiler):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), "helper")


class KernelCompiler(Compiler):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()


def _compile_with_cache[F: Callable[..., Any]](function: F, options: dict[str, Any]) -> F:
    compiled = numba.njit(pipeline_class=KernelCompiler, **options)(function)
    if not numba.config.DISABLE_JIT:
        compiled._cache = cache = KernelCache(function)
        interpreter = Interpreter(function, is_repeatable=options["nogil"])
        compile_for_arguments = compiled._compile_for_args

        def select_implementation(*arguments: Any) -> Callable[..., Any]:
            """Return the function to call with `arguments`. Numba asks for it if no machine code is loaded for them."""
            signature = tuple(map(compiled.typeof_pyval, arguments))
            if cache.has_overload(signature, compiled.targetctx) or not interpreter.accepts_arguments(arguments):
                return compile_for_arguments(*arguments)
            return partial(interpreter.call_function, compile_for_arguments)

        compiled._compile_for_args = select_implementation
    return compiled


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Make `function` a kernel that Python calls. It is compiled once that pays off, and then cached on disk."""
    return _compile_with_cache(function, _OPTIONS)


def object_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a kernel that holds the GIL, so that it may call the functions of `cpython.py`."""
    return _compile_with_cache(function, _OPTIONS | {"nogil": False})


def _compile_helper[F: Callable[..., Any]](function: F, *, forceinline: bool) -> F:
    compiled = numba.njit(no_cpython_wrapper=True, pipeline_class=HelperCompiler, forceinline=forceinline, **_OPTIONS)(
        function
    )
    if not numba.config.DISABLE_JIT:  # Numba would recompile it for each literal argument
        get_call_template = compiled.get_call_template
        compiled.get_call_template = lambda argument_types, keyword_types: get_call_template(
            tuple(map(numba.types.unliteral, argument_types)), keyword_types
        )
    return compiled


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a helper, which only kernels call."""
    return _compile_helper(function, forceinline=False)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a helper that is always inlined, for inner loops in which the call overhead matters."""
    return _compile_helper(function, forceinline=True)


def view[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as a helper that returns a slice.

    Without reference counting, Numba requires such a helper to be inlined at the level of Numba IR.
    """
    return numba.njit(inline="always", **_OPTIONS)(function)


def get_python_function[F: Callable[..., Any]](compiled: F) -> F:
    """Return the uncompiled function of the helper `compiled`, so that Python code can call it."""
    return getattr(compiled, "py_func", compiled)


def dispatch_on_type(implementations: dict[type, Any]) -> Callable[..., Any]:
    """Return a helper that calls the entry of `implementations` for its first argument's named tuple type.

    The dispatch happens at compile time.
    """

    def dispatch_call(subject: Any, *rest: Any) -> Any:
        return implementations[type(subject)](subject, *rest)

    @overload(
        dispatch_call, strict=False, jit_options={"pipeline_class": HelperCompiler, "forceinline": True, **_OPTIONS}
    )
    def resolve_overload(subject: Any, *rest: Any) -> Any:
        implementation = implementations[subject.instance_class]
        return lambda subject, *rest: implementation(subject, *rest)

    vars(dispatch_call)["implementations"] = implementations  # for the interpreter
    return dispatch_call


def _set_field(name: str, record: np.void, value: Any) -> None:
    record[name] = value


def make_record_dtype(fields: list[tuple[str, type]]) -> np.dtype[Any]:
    """Return a dtype whose `fields` are attributes in plain Python too.

    Properties are several times faster there than the attribute lookup of `np.record`.
    """
    properties = {name: property(itemgetter(name), partial(_set_field, name)) for name, _ in fields}
    return np.dtype((type("Record", (np.void,), properties), fields))
