"""The unrolled networks: their inputs, layers, export and runtime."""
