"""Sparse matrices: a gradient through a direct solve, and conjugate gradients."""

import numpy as np

from benchmarks.workload import OURS, Faster, Slower, Workload

GRID, SIDE, ROUNDS = 256, 1000, 200


def differences(side):
    """The matrix that gives the change along each edge of a square grid that is 0 on its border."""
    import scipy.sparse as sp

    along = sp.eye_array(side + 1, side) - sp.eye_array(side + 1, side, k=-1)
    across = sp.eye_array(side)
    return sp.vstack([sp.kron(along, across), sp.kron(across, along)], format="csr")


def poisson_inputs():
    rng = np.random.default_rng(0)
    edges = 2 * GRID * (GRID + 1)
    return rng.uniform(0.5, 2, edges), np.full(GRID**2, GRID**-2.0), rng.uniform(0, 0.1, GRID**2)


def poisson_loss(source, measured):
    import scipy.sparse as sp
    from scipy.sparse.linalg import spsolve

    d = differences(GRID)

    def loss(conductivity):
        potential = spsolve(d.T @ sp.diags_array(conductivity) @ d, source)
        return np.sum((potential - measured) ** 2)

    return loss


def adjoint_gradient(conductivity, source, measured):
    import scipy.sparse as sp
    from scipy.sparse.linalg import splu

    d = differences(GRID)

    def gradient():
        factors = splu(d.T @ sp.diags_array(conductivity) @ d)
        potential = factors.solve(source)
        adjoint = factors.solve(2 * (potential - measured), "T")
        return -(d @ adjoint) * (d @ potential)

    return gradient


poisson_inverse = Workload(
    "poisson_inverse",
    "The gradient by 131,584 conductivities through `spsolve`, on a 256 by 256 grid.",
    inputs=poisson_inputs,
    expected=lambda *inputs: adjoint_gradient(*inputs)(),
    target=Slower(0.3, 0.0, "SciPy, forward only"),
    tolerance=1e-8,
    # A forward solve gives only the loss, so it is checked by its ratio to the right one.
    answer=lambda result, k, *data: (
        result
        if np.ndim(result)
        else adjoint_gradient(k, *data)() * result / poisson_loss(*data)(k)
    ),
)
poisson_inverse.contender("SciPy, adjoint by hand")(adjoint_gradient)


@poisson_inverse.contender(OURS)
def _(conductivity, *data):
    import traceonce as to

    gradient = to.function(to.grad(poisson_loss(*data)))
    return lambda: gradient(conductivity)


@poisson_inverse.contender("SciPy, forward only")
def _(conductivity, *data):
    loss = poisson_loss(*data)
    return lambda: loss(conductivity)


def conjugate_gradients():
    from scipy.sparse.linalg import cg

    d = differences(SIDE)
    laplacian = (d.T @ d).tocsr()
    return lambda b: cg(laplacian, b, rtol=0.0, maxiter=ROUNDS)[0]


sparse_cg = Workload(
    "sparse_cg",
    "200 rounds of `cg` on a million unknowns, with a five-point Laplacian in CSR.",
    inputs=lambda: (np.random.default_rng(0).normal(size=SIDE**2),),
    expected=lambda b: conjugate_gradients()(b),
    target=Faster(1.5, "SciPy"),
    tolerance=1e-8,
)


@sparse_cg.contender(OURS)
def _(b):
    import traceonce as to

    solve = to.function(conjugate_gradients())
    return lambda: solve(b)


@sparse_cg.contender("SciPy")
def _(b):
    solve = conjugate_gradients()
    return lambda: solve(b)
