"""A call of each function of linear algebra, and matrices to try them on."""

import numpy as np
import scipy.linalg as sl
from numpy import linalg as la


def random(*shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng([seed, *shape])
    x, y = rng.normal(size=(2, *shape))
    return (x + 1j * y if np.dtype(dtype).kind == "c" else x).astype(dtype)


def conditioned(*shape, dtype=np.float64, seed=0):
    """Matrices whose singular values are well apart, and between 1 and 3."""
    u, values, vh = la.svd(random(*shape, dtype=dtype, seed=seed), full_matrices=False)
    return (u * np.linspace(3, 1, values.shape[-1]) @ vh).astype(dtype)


def positive(a):
    """A positive definite matrix."""
    return a @ a.conj().mT


def dominant(a):
    """A matrix whose triangles and bands are all far from singular."""
    return a.real / 8 + positive(a) / 2


def first_column(b):
    return b.sum(-1)[(0,) * (b.ndim - 2)]


def complex_spectrum(a):
    values, vectors = la.eig(a + 0j)
    return values, a @ vectors - vectors * values[..., None, :], abs(vectors)


SQUARE = {
    "solve": lambda a, b: (la.solve(a, b), la.solve(a, first_column(b))),
    "inv": lambda a, b: la.inv(a),
    "det": lambda a, b: (la.det(a), la.slogdet(a)),
    "cholesky": lambda a, b: (la.cholesky(dominant(a)), la.cholesky(dominant(a), upper=True)),
    "eigh": lambda a, b: (la.eigh(a), la.eigh(a, "U")),
    "eigvalsh": lambda a, b: (la.eigvalsh(a), la.eigvalsh(a, "u")),
    "eig": lambda a, b: (la.eigvals(a + 0j), complex_spectrum(a)),
    "hermitian": lambda a, b: (
        la.svd(dominant(a), hermitian=True),
        la.svd(a, compute_uv=False, hermitian=True),
        la.pinv(dominant(a), hermitian=True),
    ),
    "matrix_power": lambda a, b: [la.matrix_power(a / 2, n) for n in (0, 1, 5, -2)],
    "scipy solve": lambda a, b: (sl.solve(a, b), sl.inv(a), sl.det(a)),
    "scipy structures": lambda a, b: [
        sl.solve(dominant(a), b, assume_a=structure, lower=lower)
        for structure, lower in [("pos", False), ("pos", True), ("sym", True), ("her", False)]
    ],
    "scipy cholesky": lambda a, b: (
        sl.cholesky(dominant(a)),
        np.tril(sl.cho_factor(dominant(a), lower=True)[0]),  # The rest is unspecified.
        sl.cho_solve((dominant(a), False), b),
        sl.cho_solve((dominant(a), True), first_column(b)),
    ),
    "scipy triangular": lambda a, b: [
        sl.solve_triangular(dominant(a) / 3, b, trans, lower, unit)
        for trans, lower, unit in [(0, True, False), ("T", False, True), (2, True, False)]
    ],
    "scipy lu": lambda a, b: (
        tuple(sl.lu_factor(a)),
        [sl.lu_solve(sl.lu_factor(a), b, trans) for trans in (0, 2)],
        sl.lu(a, permute_l=True),
    ),
    "scipy eigh": lambda a, b: (tuple(sl.eigh(a)), sl.eigvalsh(a, lower=False)),
    "scipy generalized": lambda a, b: [
        tuple(sl.eigh(a, dominant(a), type=kind, lower=kind != 2)) for kind in (1, 2, 3)
    ],
    "scipy eigvals": lambda a, b: sl.eigvals(a),
    "scipy expm": lambda a, b: (sl.expm(a), sl.expm(a - 4 * positive(a))),
}
"""Each takes a stack of square matrices, and one of right-hand sides."""

RECTANGULAR = {
    "qr": lambda a, b: (la.qr(a), la.qr(a, "r")),
    "complete qr": lambda a, b: la.qr(a, "complete"),
    "svd": lambda a, b: (la.svd(a, full_matrices=False), la.svdvals(a)),
    "complete svd": lambda a, b: la.svd(a),
    "pinv": lambda a, b: (la.pinv(a), la.pinv(a, 0.45), la.matrix_rank(a), la.matrix_rank(a, 1.3)),
    "norms": lambda a, b: [la.matrix_norm(a, ord=p) for p in ("fro", "nuc", 1, 2, np.inf)],
    "scipy qr": lambda a, b: (tuple(sl.qr(a, mode="economic")), sl.svdvals(a)),
    "scipy pinv": lambda a, b: (sl.pinv(a), tuple(sl.pinv(a, atol=1.3, return_rank=True))),
}

UNSTACKED = {
    "lstsq": lambda a, b: (la.lstsq(a, b), la.lstsq(a, first_column(b), 0.45)),
    "scipy lstsq": lambda a, b: sl.lstsq(a, b)[::3],
}
"""These take one rectangular matrix."""
