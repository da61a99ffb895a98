"""Fused work on the card: derivatives over all pairs, masks and a stencil."""

from functools import partial

import numpy as np

from benchmarks.workload import OURS, Faster, Workload
from benchmarks.workloads import maps, pairs, rbf
from benchmarks.workloads.gpu.contenders import (
    PEERS,
    jax_on_card,
    on_host,
    ours,
    torch_on_card,
    with_jax,
    with_torch,
)

STEPS = 10


def rbf_by_parts(*inputs):
    parts = zip(*(np.array_split(each, 64) for each in inputs[:3]), strict=True)
    return np.concatenate([rbf.closed_form(*part, *inputs[3:]) for part in parts], axis=1)


gpu_rbf = Workload(
    "gpu_rbf",
    "`rbf` for 1,024 Gaussians at 65,536 points.",
    inputs=partial(rbf.problem, 65_536, 1024),
    expected=rbf_by_parts,
    target=Faster(3, PEERS),
    answer=on_host,
)


@gpu_rbf.contender(OURS)
def _(*inputs):
    return ours(rbf.example().derivatives, *inputs, input_signature=rbf.example().SIGNATURE)


@gpu_rbf.contender("JAX")
def _(*inputs):
    jax_on_card()
    return with_jax(rbf.jax_function(rbf.jax_fields_rewritten), *inputs)


@gpu_rbf.contender("PyTorch")
def _(*inputs):
    torch = torch_on_card()

    def fields(centres, weights, x, z, t):
        squares = (x - centres[:, 0]) ** 2 + (z - centres[:, 1]) ** 2 + (t - centres[:, 2]) ** 2
        return (torch.exp(-0.5 * squares) @ torch.cat(weights).T).split(1, dim=1)

    return with_torch(rbf.by_forward_mode(fields, torch.func.jvp, torch.ones_like), *inputs)


gpu_pairs = Workload(
    "gpu_pairs",
    "`pairs` for 16,384 points.",
    inputs=lambda: (np.random.default_rng(0).normal(size=(16_384, 3)),),
    expected=pairs.closed_form,
    target=Faster(3, PEERS),
    answer=on_host,
)


@gpu_pairs.contender(OURS)
def _(points):
    import traceonce as to

    spec = to.TensorSpec(("n", 3), np.float64)
    return ours(to.grad(partial(pairs.energy, np)), points, input_signature=[spec])


@gpu_pairs.contender("JAX")
def _(points):
    jax = jax_on_card()
    return with_jax(jax.grad(partial(pairs.energy, jax.numpy)), points)


@gpu_pairs.contender("PyTorch")
def _(points):
    torch = torch_on_card()
    return with_torch(torch.func.grad(partial(pairs.energy, torch)), points)


def mean_by_where(xp, rows):
    """Neither peer can map a selection by mask, so this is what their users write."""
    return xp.where(rows > 0, rows, 0).sum(1) / (rows > 0).sum(1)


gpu_mask = Workload(
    "gpu_mask",
    "`mask` for 131,072 rows of 512. The peers' programs are rewritten with `where`.",
    inputs=maps.uniform((131_072, 512), np.float32, low=-1),
    expected=maps.mask.expected,
    target=Faster(3, PEERS),
    tolerance=1e-5,
    answer=on_host,
)


@gpu_mask.contender(OURS)
def _(rows):
    import traceonce as to

    return ours(lambda rows: to.vectorized_map(maps.positive_mean, rows), rows)


@gpu_mask.contender("JAX")
def _(rows):
    return with_jax(partial(mean_by_where, jax_on_card().numpy), rows)


@gpu_mask.contender("PyTorch")
def _(rows):
    return with_torch(partial(mean_by_where, torch_on_card()), rows)


def relaxed(u):
    across = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return 0.125 * (across + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]) + 0.25 * u[1:-1, 1:-1, 1:-1]


def diffuse(u):
    u = u + 0  # A copy, in every library.
    for _ in range(STEPS):
        u[1:-1, 1:-1, 1:-1] = relaxed(u)
    return u


gpu_stencil = Workload(
    "gpu_stencil",
    f"{STEPS} steps of a seven-point stencil on a cube of 384 float32 a side.",
    inputs=maps.uniform((384,) * 3, np.float32),
    expected=diffuse,
    target=Faster(1, PEERS),
    tolerance=1e-5,
    answer=on_host,
)
gpu_stencil.contender(OURS)(partial(ours, diffuse))
gpu_stencil.contender("PyTorch")(partial(with_torch, diffuse))


@gpu_stencil.contender("JAX")
def _(u):
    def step(_, u):
        return u.at[1:-1, 1:-1, 1:-1].set(relaxed(u))

    return with_jax(partial(jax_on_card().lax.fori_loop, 0, STEPS, step), u)
