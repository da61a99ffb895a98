"""A training step's gradient for a physics-informed network: reverse mode over a Laplacian."""

from functools import partial
from itertools import pairwise

import numpy as np

from benchmarks.peers import import_jax, jax_call
from benchmarks.workload import OURS, Faster, Workload


def random_weights(seed):
    """A matrix and a bias for each layer, in one list."""
    rng = np.random.default_rng(seed)
    return [
        (rng.normal(size=shape) / np.sqrt(before)).astype(np.float32)
        for before, after in pairwise((3, 64, 64, 64, 1))
        for shape in ((before, after), (after,))
    ]


def problem():
    return random_weights(0), np.random.default_rng(1).uniform(-1, 1, (1024, 3)).astype(np.float32)


def network(xp, weights, point):
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        point = xp.tanh(point @ matrix + bias)
    return (point @ weights[-2] + weights[-1])[0]


def loss(xp, vmap, laplacian, weights, points):
    return xp.mean((vmap(laplacian(partial(network, xp, weights)))(points) - 1) ** 2)


def loss_by_hand(weights, points):
    value, slopes, curvature = points, np.eye(3)[:, None, :], np.zeros_like(points)
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        value, slopes = np.tanh(value @ matrix + bias), slopes @ matrix
        curvature = (1 - value**2) * (curvature @ matrix - 2 * value * np.sum(slopes**2, axis=0))
        slopes = (1 - value**2) * slopes
    return np.mean((curvature @ weights[-2] - 1) ** 2)


def by_complex_steps(weights, points):
    """The loss's slope along a random direction in each array of weights."""
    slopes = []
    for position, direction in enumerate(random_weights(2)):
        nudged = [each.astype(complex) for each in weights]
        nudged[position] += 1e-20j * direction
        slopes.append(loss_by_hand(nudged, points).imag / 1e-20)
    return np.array(slopes, np.float32)


def along_directions(gradient, *inputs):
    return [np.vdot(*pair) for pair in zip(gradient, random_weights(2), strict=True)]


pinn = Workload(
    "pinn",
    "The weight gradient of a loss on the Laplacian of a 3-64-64-64-1 tanh network, "
    "at 1,024 points in float32.",
    inputs=problem,
    expected=by_complex_steps,
    target=Faster(1.2, "folx"),
    tolerance=1e-4,
    answer=along_directions,
)


@pinn.contender(OURS)
def _(*inputs):
    import traceonce as to

    return partial(to.function(to.grad(partial(loss, np, to.vmap, to.laplacian))), *inputs)


def jax_gradient(laplacian, *inputs):
    jax = import_jax()
    return jax_call(jax.jit(jax.grad(partial(loss, jax.numpy, jax.vmap, laplacian))), *inputs)


@pinn.contender("folx")
def _(*inputs):
    import folx

    return jax_gradient(lambda field: lambda x: folx.forward_laplacian(field)(x).laplacian, *inputs)


@pinn.contender("JAX hessian")
def _(*inputs):
    return jax_gradient(lambda field: lambda x: import_jax().hessian(field)(x).trace(), *inputs)
