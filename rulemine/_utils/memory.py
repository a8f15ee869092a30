"""Allocates large arrays, and checks in advance that they fit, since a container kills the process without an error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy import numpy as np
lazy import proclimits
lazy import psutil
lazy from numpy.typing import DTypeLike

from rulemine.errors import InputError
lazy from rulemine._utils.types import Array

_MAX_UNCHECKED_BYTES = 2**26
_HUGE_PAGE_BYTES = 2**21


def allocate_array(size: int, dtype: DTypeLike) -> Array:
    """Return `np.empty(size, dtype)`, in whole huge pages if it fills at least half of one.

    NumPy requests huge pages only from 4 MB, and does not align to them. Filling small pages takes ten times as long.
    """
    if (byte_count := int(size) * np.dtype(dtype).itemsize) < _HUGE_PAGE_BYTES // 2:
        return np.empty(size, dtype)
    buffer = np.empty(byte_count + -byte_count % _HUGE_PAGE_BYTES + _HUGE_PAGE_BYTES, np.uint8)
    return np.frombuffer(buffer.data, dtype, size, -buffer.ctypes.data % _HUGE_PAGE_BYTES)


def copy_array(values: Array, dtype: DTypeLike) -> Array:
    """Return the one-dimensional `values` as `dtype`, in an array from `allocate_array`."""
    copy = allocate_array(len(values), dtype)
    copy[:] = values
    return copy


def copy_if_view(values: Array) -> Array:
    """Return a copy of `values` if it is a view of another array. A result of `allocate_array` is not."""
    return copy_array(values, values.dtype) if isinstance(values.base, np.ndarray) else values


def fits_in_memory(size: int) -> bool:
    """Return whether `size` more bytes are within the limits of the machine, the container and the address space."""
    if size <= _MAX_UNCHECKED_BYTES:
        return True
    available = psutil.virtual_memory().available + psutil.swap_memory().free
    if (budget := proclimits.get_memory_budget()) is not None:
        available = min(available, budget.available)
    if size > available:
        return False
    try:
        np.empty(size, np.uint8)  # commits no page, but fails if it exceeds the address-space limit
    except MemoryError:
        return False
    return True


@contextmanager
def convert_memory_error(make_error: Callable[[], InputError]) -> Iterator[None]:
    """Convert a `MemoryError` in the block, which the size estimates did not predict, to the error of `make_error`."""
    try:
        yield
    except MemoryError:
        raise make_error() from None


def make_reading_memory_error(size: int | None = None) -> InputError:
    requirement = "more memory" if size is None else f"about {size / 1e9:.1f} GB of memory or more, which is more"
    return InputError(
        f"Reading this data needs {requirement} than is available.",
        "Scan it in partitions instead: use scan_transactions, or give the command a directory or a pattern. "
        "A scan reads a compressed file whole, so decompress or split it first.",
    )


def check_reading_memory(size: int) -> None:
    if not fits_in_memory(size):
        raise make_reading_memory_error(size)
