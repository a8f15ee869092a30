"""While a search kernel compiles, a second process compiles the kernels that follow it, and stores them in the cache.

Nothing waits for that process: a kernel that it has not stored in time is compiled as usual. Threads would not help,
since Numba's compiler holds a global lock.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

lazy import pyarrow as pa

from rulemine._jit.interpreter import is_compilation_forced
from rulemine._utils.memory import fits_in_memory

_PROCESS_BYTES = 400 * 2**20
# The parent's exit closes standard input, even if the parent is killed.
_SCRIPT = """
import os, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
from rulemine.compiling import _compile_successors
_compile_successors(sys.argv[1])
"""

_pending_kernels = {"search_frequent_itemsets", "search_rules"}  # each starts at most one process


def _can_start_process(cache_directory: Path) -> bool:
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # not a frozen or embedding program
    # Unlike `get_thread_count`, the size of Arrow's pool is the call's thread limit even within a parallel task.
    if not is_python or is_compilation_forced() or pa.cpu_count() == 1 or not fits_in_memory(2 * _PROCESS_BYTES):
        return False
    with suppress(OSError):
        cache_directory.mkdir(parents=True, exist_ok=True)
    return os.access(cache_directory, os.W_OK)


def start_successor_compilation(kernel_name: str, cache_directory: Path) -> None:
    """Start a process that compiles the kernels that run after `kernel_name` into `cache_directory`, if it can."""
    if kernel_name not in _pending_kernels or not _can_start_process(cache_directory):
        return
    _pending_kernels.discard(kernel_name)
    variables = {"NUMBA_CACHE_DIR": str(cache_directory), "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with suppress(OSError, RuntimeError):  # no process or no thread can start
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SCRIPT, kernel_name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables,
        )
        # Reaps the process, and only then closes its standard input.
        threading.Thread(target=lambda: (process.wait(), process.communicate()), daemon=True).start()
