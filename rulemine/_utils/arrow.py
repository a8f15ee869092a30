"""Creates Arrow arrays without `pyarrow.array`, whose import of pandas would slow the CLI by 20%."""

from collections.abc import Iterable

import numpy as np
lazy import pyarrow as pa

from rulemine._utils.types import Array


def wrap_in_arrow(numbers: Array) -> pa.Array:
    """Return an Arrow array that shares the memory of `numbers`, if that is contiguous."""
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def build_arrow_strings(strings: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )
