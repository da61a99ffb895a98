"""Fusion and loop nests, free of any target."""
