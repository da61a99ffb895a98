"""Sparse matrices with every irregularity, and an oracle that looks into sparse results."""

import warnings

import numpy as np
import optree
import scipy.sparse as sp

import traceonce as to
from support.oracle import assert_same

CLASSES = [f"{f}_{kind}" for f in ("csr", "csc", "coo", "dia") for kind in ("array", "matrix")]


def irregular(name="csr_array", dtype=float, index=np.int32, seed=0):
    """4 by 5, with unsorted indices, a duplicate, an explicit zero, an empty row and column."""
    values = np.random.default_rng(seed).integers(1, 9, 8) * [1, -1, 1, 1, 0, 1, -1, 1]
    values = (values * (1 + 0.5j if np.dtype(dtype).kind == "c" else 1)).astype(dtype)
    kind, row = getattr(sp, name), np.array([0, 0, 0, 2, 2, 3, 3, 3], index)
    column = np.roll([3, 0, 3, 2, 1, 0, 3, 2], seed).astype(index)
    if name.startswith("dia"):
        return kind((values.reshape(2, 4), [1, seed - 2]), shape=(4, 5))
    if name.startswith("coo"):
        return kind((values, (row[::-1].copy(), column)), shape=(4, 5))
    pointers = np.array([0, 3, 3, 5, 8, 8][: 5 + name.startswith("csc")], index)
    return kind((values, column, pointers), shape=(4, 5))


def laplacian(n, skew=0.0):
    return sp.diags_array([-1 - skew, 2.5, -1 + skew], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def opened(nest):
    """The nest with each sparse matrix as all that must agree: not the order of its entries."""

    def parts(x):
        if not sp.issparse(x):
            return x
        if x.format == "dia":
            return type(x).__name__, x.toarray()
        return (
            type(x).__name__,
            x.toarray(),
            x.nnz,
            (x.row if x.format == "coo" else x.indptr).dtype,
        )

    return optree.tree_map(parts, nest)


def agrees(fn, *args, modes=(False, True), rtol=None):
    """Like `oracle.agree`. Each mode is a value of `jit_compile`."""

    def run(function):
        copies = optree.tree_map(lambda x: x.copy() if hasattr(x, "copy") else x, args)
        with warnings.catch_warnings(action="ignore"):
            return opened(function(*copies))

    expected = run(fn)
    for compiles in modes:
        assert_same(run(to.function(fn, strict=True, jit_compile=compiles)), expected, rtol, rtol)
