"""Numba kernels for sequences."""
