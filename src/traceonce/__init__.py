"""A tracing compiler for plain NumPy code."""
