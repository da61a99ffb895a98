"""Fuzzers: random programs against plain NumPy, and damaged files against both readers."""
