"""Serial Numba kernels of Bayesian model averaging. In linear models, all columns are centred and have norm 1."""
