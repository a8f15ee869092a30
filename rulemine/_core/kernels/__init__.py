"""Serial Numba kernels that prepare rows."""
