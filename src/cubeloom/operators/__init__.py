"""Linear maps with exact adjoints, for NumPy and torch arrays alike."""
