"""Fuzzers: random programs against plain Python, and damaged files against both readers."""
