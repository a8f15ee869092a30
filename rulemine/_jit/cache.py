"""Stores compiled kernels in the user's cache directory.

Numba's own cache writes to the source directory, tracks only a kernel's own file, and loads corrupt machine code
without validation. `KernelCache` uses private Numba APIs, so `pyproject.toml` bounds its version.
"""

import ast
import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
import platformdirs
from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult

from rulemine._jit.background import start_successor_compilation
from rulemine._utils import progress

_SOURCE_ROOT = Path(__file__).parents[2]
_RUNTIME_MODULES = (__name__, "rulemine._jit.interpreter")  # they and their imports do not affect machine code
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class _ParsedModule(NamedTuple):
    syntax: str  # without docstrings, comments and line numbers
    imports: list[str]  # includes imported names that are not modules


@cache
def _parse_module(name: str) -> _ParsedModule:
    stem = _SOURCE_ROOT.joinpath(*name.split("."))
    path, package = (
        (stem / "__init__.py", name) if stem.is_dir() else (stem.with_suffix(".py"), name.rpartition(".")[0])
    )
    if not path.is_file():
        return _ParsedModule("", [])
    tree = ast.parse(path.read_bytes(), optimize=2)  # this level drops docstrings
    imports = []
    for node in tree.body:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            imports += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return _ParsedModule(
        ast.dump(tree), [name for name in imports if name.startswith("rulemine.") and name not in _RUNTIME_MODULES]
    )


@cache
def _compute_source_digest(module: str) -> str:
    """Return a hash of the source of `module`, its transitive imports, and the compiler versions and options."""
    compiler = (sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK, int(numba.config.OPT))
    digest = hashlib.sha256(repr(compiler).encode())
    modules = [module]
    for name in modules:
        syntax, imports = _parse_module(name)
        digest.update(syntax.encode())
        modules += [imported for imported in dict.fromkeys(imports) if imported not in modules]
    return digest.hexdigest()[:16]


def get_cache_directory() -> Path:
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("rulemine"))


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """Return the SHA-256 digest of `path` and `payload`, so that a file under another kernel's name is rejected."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()


class KernelCache(NullCache):
    """A cache with one file per kernel, signature and processor.

    If the cache is corrupt, full or read-only, the kernel is recompiled and no error is raised.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._directory = get_cache_directory() / _compute_source_digest(function.__module__)

    def _get_path(self, signature: Sequence[numba.types.Type], codegen: Codegen) -> Path:
        variant = hashlib.sha256(repr((tuple(signature), codegen.magic_tuple())).encode()).hexdigest()[:16]
        return self._directory / f"{self._name}-{variant}.kernel"

    def has_overload(self, signature: Sequence[numba.types.Type], context: BaseContext) -> bool:
        return os.path.isfile(self._get_path(signature, context.codegen()))

    def load_overload(self, signature: Sequence[numba.types.Type], context: BaseContext) -> CompileResult | None:
        context.refresh()
        path = self._get_path(signature, context.codegen())
        with suppress(OSError):
            content = path.read_bytes()
            checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
            if checksum == _compute_checksum(path, payload):
                compiled = CompileResult._rebuild(context, *pickle.loads(payload))
                if compiled.signature.args == tuple(signature):  # distinct types can have the same repr
                    return compiled
        progress.print_compile_notice()
        start_successor_compilation(self._name.rpartition(".")[2], self._directory.parent)
        return None

    def save_overload(self, signature: Sequence[numba.types.Type], compiled: CompileResult) -> None:
        if compiled.library.has_dynamic_globals:  # addresses are valid in this process only
            return
        path = self._get_path(signature, compiled.codegen)
        payload = serialize.dumps(compiled._reduce())
        temporary = path.with_suffix(f".{secrets.token_hex(6)}")
        with suppress(OSError):
            self._directory.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(_compute_checksum(path, payload) + payload)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
