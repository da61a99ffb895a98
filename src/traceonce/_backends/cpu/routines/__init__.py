"""Native code for the ops that neither fuse nor hold graphs.

Start at `registry.py`, which has the table of routines and the callback into Python for an op that
has none. Every other module fills the table for one family of ops, when a program first needs that.
`lapack_calls.py` holds the calling conventions that `lapack.py` is written with.
"""
