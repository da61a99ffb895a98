"""Distance tables against SciPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist, squareform
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on

RNG = np.random.default_rng(0)
A, B = (RNG.integers(0, 4, (rows, 3)) + np.array([0, 0, 0.5]) for rows in (6, 4))
WEIGHTS = np.array([1.0, 0.0, 2.5])
WEIGHTED = [
    "euclidean",
    "sqeuclidean",
    "cityblock",
    "chebyshev",
    "minkowski",
    "cosine",
    "correlation",
    "braycurtis",
    "canberra",
    "hamming",
    "jaccard",
]
OPTIONS = [
    *(
        {"metric": name}
        for name in [*WEIGHTED, "seuclidean", "mahalanobis", "jensenshannon", "Euclid"]
    ),
    *({"metric": name, "w": WEIGHTS} for name in WEIGHTED),
    *({"metric": "minkowski", "p": p} for p in (0.5, 3, np.inf)),
    {"metric": "seuclidean", "V": WEIGHTS + 1},
    {"metric": "mahalanobis", "VI": np.eye(3) + 0.2},
    {"metric": lambda u, v: (u - 2 * v).max()},
]
BAD_OPTIONS = [
    {"metric": "nearest"},
    {"metric": "cityblock", "w": -WEIGHTS},
    {"metric": "cityblock", "w": WEIGHTS[:2]},
]


@pytest.mark.parametrize("options", BAD_OPTIONS)
def test_bad_options(options):
    agree(lambda a, b: cdist(a, b, **options), A, B, modes=["interpreted"], raises=ValueError)


@pytest.mark.parametrize(
    "options", OPTIONS, ids=lambda options: f"{options['metric']}-{len(options)}"[:20]
)
def test_metrics(options):
    agree(
        lambda a, b: (cdist(a, b, **options), pdist(a, **options)),
        A,
        B,
        modes=["interpreted"],
        atol=1e-7,
    )


CALLS = {
    "dtypes": lambda a, b: (cdist(a.astype("f"), b.astype("f")), cdist(a.astype("B"), b > 1)),
    "columns differ": lambda a, b: cdist(a, b[:, :2]),
    "one axis": lambda a, b: cdist(a[0], b),
    "to a vector": lambda a, b: squareform(cdist(a, a)),
    "not symmetric": lambda a, b: squareform(cdist(a[:4], b)),
    "no such square": lambda a, b: squareform(b[:, 0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    errors = dict.fromkeys(
        ["columns differ", "one axis", "not symmetric", "no such square"], ValueError
    )
    agree(CALLS[name], A, B, modes=["interpreted"], raises=errors.get(name, ()))


def test_compiled_for_every_size():
    calls = [(A, B), (A[:0], B), (A[:1], B[:0]), (A[:2, :1], B[:, :1])]
    agree_on(lambda a, b: (cdist(a, b), squareform(pdist(a))), calls, open_sizes=True)


def test_a_zero_distance_has_no_slope():
    check_derivatives(
        lambda x: cdist(x, x).sum() * pdist(x), RNG.normal(size=(3, 2)), modes=("reverse",)
    )
