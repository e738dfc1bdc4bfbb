"""Training of the unrolled networks; it needs only NumPy, SciPy, Pillow, numba and torch."""
