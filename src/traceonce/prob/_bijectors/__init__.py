"""Invertible maps with their Jacobians.

Start at `base.py`, which also has inverses and chains. `scalar.py` maps single numbers, and
`structured.py` vectors and matrices. `overrides.py` serves the user's subclasses.
"""
