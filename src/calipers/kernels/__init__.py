"""Numba kernels over arrays, and the thread pool that runs them."""
