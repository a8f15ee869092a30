"""The serial Numba kernels of the searches. `state.py` has a diagram of their buffers."""
