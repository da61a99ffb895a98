"""Strings in native code, as addresses and lengths of bytes that Python's objects own.

Start at `split.py`, which rewrites a graph on strings as one on integers, with the ops in `ops.py`.
Neither imports the code generator. `routines.py` has the native code for those ops, and
`farmhash.py` the hash function.
"""
