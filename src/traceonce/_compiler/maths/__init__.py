"""Inline vector maths."""
