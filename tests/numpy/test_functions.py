"""NumPy's functions on matrices, first of constant and then of symbolic sizes, 0 and 1 too."""

import numpy as np
import pytest
from support.oracle import agree_on
from support.primitives import sample

ROWS = {
    "sums": lambda x: (x.sum(), np.sum(x, (0, 1), keepdims=True), x.prod(-1), x.sum(0, "f4")),
    "masked sums": lambda x: (x.sum(1, where=x > 0, initial=2), x.mean(0, where=x > -2)),
    "extremes": lambda x: (x.max(), np.amin(x, 0), np.ptp(x, 1)),
    "initial": lambda x: (x.max(initial=0), x.min(0, initial=1, where=x > 0)),
    "positions": lambda x: (x.argmax(), x.argmin(0), np.argmax(x, keepdims=True)),
    "moments": lambda x: (x.mean(), x.var(0), x.std(1, ddof=1), (x > 0).mean(1), (x > 0).var()),
    "truth": lambda x: (x.any(), (x > 0).all(1), np.count_nonzero(x > 0, axis=0), (x > 0).sum()),
    "running": lambda x: (x.cumsum(), np.cumprod(x, 0), (x > 0).cumsum(1), x.sum().cumsum()),
    "folds": lambda x: (np.logaddexp.reduce(x), np.logical_xor.reduce(x > 0, None)),
    "folds without identity": lambda x: (np.subtract.reduce(x, 1), np.fmax.reduce(x, None)),
    "accumulate": lambda x: (np.subtract.accumulate(x, 1), np.subtract.outer(x, x.sum(0))),
    "sort": lambda x: (np.sort(x, 0), x.argsort(), np.sort(x, None)),
    "nonzero": lambda x: (np.nonzero(x > 0), np.argwhere(x > 0), np.where(x > 1)),
    "clip": lambda x: (x.clip(0), np.clip(x, -1, x.sum(0)), np.clip(x.astype("i1"), -999, 1)),
    "round": lambda x: (x.round(), np.round(x, 2), np.round((x * 99).astype(int), -1)),
    "reshape": lambda x: (x.reshape(-1, 1), x.ravel("F"), x.T.flatten(), x.reshape(x.shape[::-1])),
    "reshape by halves": lambda x: x.reshape(2, -1),
    "axes": lambda x: (np.moveaxis(x[None], 0, -1), x.swapaxes(0, 1), np.expand_dims(x, (0, 2))),
    "ranks": lambda x: (x.squeeze(), np.atleast_3d(x), np.atleast_2d(x.sum()), np.flip(x)),
    "squeeze": lambda x: x.squeeze(0),
    "broadcast": lambda x: (np.broadcast_arrays(x, x.sum(0)), np.broadcast_to(x, (2, *x.shape))),
    "mismatch": lambda x: x + x.T,
    "roll": lambda x: (np.roll(x, 1, 0), np.roll(x, -7), np.roll(x, (1, x.shape[0]), (0, 1))),
    "tile": lambda x: (np.tile(x, (2, 1, 3)), x.repeat(2), np.repeat(x, x.shape[0], 1)),
    "repeat": lambda x: np.repeat(x, (x > 0).sum(0), 1),
    "split": lambda x: np.split(x, 2, 1),
    "array_split": lambda x: (np.array_split(x, 3, 1), np.split(x, [1, 3]), np.unstack(x)),
    "joins": lambda x: (np.stack([x, x > 0], -1), np.hstack([x, x]), np.vstack([x, x.sum(0)])),
    "more joins": lambda x: (np.column_stack([x, x.sum(1)]), np.append(x, 1), np.dstack([x, x])),
    "join of rows": lambda x: np.concatenate([x, x.T]),
    "like": lambda x: (np.ones_like(x, int), np.full_like(x, x.sum()), np.zeros_like(x, shape=2)),
    "take": lambda x: (x.take([0, -1], 1), np.take(x, [[9]], mode="wrap"), x.take(9, mode="clip")),
    "take_along_axis": lambda x: np.take_along_axis(x, x.argsort(0), 0),
    "matmul": lambda x: (x @ x.T, x @ x.sum(0), x.sum(1) @ x, x[:, None] @ x.T, np.vecdot(x, x)),
    "square matmul": lambda x: x @ x,
    "dot": lambda x: (x.dot(x.T), np.dot(x, 2), np.vdot(x, x), np.inner(x, x), np.outer(x, x)),
    "tensordot": lambda x: (np.tensordot(x, x), np.tensordot(x, x[None], (0, 1))),
    "einsum": lambda x: (
        np.einsum("ij,kj,kl->li", x, x, x, optimize=True),
        np.einsum("...j,...j", x, x),
        np.einsum("ba", x),
        np.einsum(x, [0, 1], x, [0, 2], [2]),
    ),
    "diagonal": lambda x: (np.einsum("ii", x), np.einsum("ii->i", x)),
    "norm": lambda x: [np.linalg.norm(x, ord, 1) for ord in (None, 0, 1, 3)],
    "attributes": lambda x: (x.shape, x.size, x.nbytes, x.ndim, len(x), x.real, x.imag),
    "lists": lambda x: (x.sum(0) * [x.sum()], np.add(x, [[1]]), x.sum().item(), x.tolist()),
}


@pytest.mark.parametrize("name", ROWS)
def test_agrees_with_numpy(name):
    shapes = [(3, 4), (5, 5), (1, 6), (2, 1), (0, 2), (2, 0)]
    agree_on(ROWS[name], [(sample(shape),) for shape in shapes], may_raise=(ValueError, IndexError))
