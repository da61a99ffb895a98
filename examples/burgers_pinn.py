"""Train a network to solve Burgers' equation, with no data but the equation itself.

    u_t + u u_x = VISCOSITY u_xx,   u(x, 0) = -sin(pi x),   u(-1, t) = u(1, t) = 0

The wave steepens into a shock at x = 0. The loss is the squared residual at fresh random points,
so a step differentiates the network three times over: twice by x, and then by its weights.
"""

import argparse
from pathlib import Path

import numpy as np
from tqdm import trange

import traceonce as to
from traceonce import nn

VISCOSITY = 0.01 / np.pi
POINTS = 1024


class Solution(nn.Model):
    """It meets the initial and boundary conditions whatever its weights are."""

    def __init__(self):
        super().__init__(seed=0)
        self.network = nn.Sequential([*(nn.Dense(32, "tanh") for _ in range(4)), nn.Dense(1)])

    def call(self, x, t):
        correction = self.network(np.stack([4 * x, 2 * t - 1], axis=-1))[..., 0]
        return t * (1 - x * x) * correction - np.sin(np.pi * x)


def residual(model, x, t):
    """Each point's value depends on that point alone, so one tangent serves them all."""
    ones = np.ones_like(x)
    with to.ForwardAccumulator(x, ones) as twice:
        with to.ForwardAccumulator(x, ones) as along_x, to.ForwardAccumulator(t, ones) as along_t:
            u = model(x, t)
        u_x = along_x.jvp(u)
    return along_t.jvp(u) + u * u_x - VISCOSITY * twice.jvp(u_x)


def train(model, steps):
    rng = to.random.Generator(0)
    optimizer = nn.Adam(lambda step: 0.005 * 0.01 ** (step / steps), global_clipnorm=1.0)

    @to.function
    def step():
        spread, t = rng.random((2, POINTS), dtype=np.float32)
        spread = 2 * spread - 1
        x = 0.2 * spread + 0.8 * spread**3  # Points gather where the shock forms.
        with to.GradientTape() as tape:
            loss = np.mean(residual(model, x, t) ** 2)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    for number in (bar := trange(steps, unit="step")):
        loss = step()
        if number % 100 == 0:
            bar.set_postfix_str(f"loss {loss:.1e}", refresh=False)


def exact(x, t):
    """The Cole-Hopf solution, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    origins = x[..., None] - np.sqrt(4 * VISCOSITY * t)[..., None] * nodes
    heat = weights * np.exp(-np.cos(np.pi * origins) / (2 * np.pi * VISCOSITY))
    return -np.sum(np.sin(np.pi * origins) * heat, axis=-1) / np.sum(heat, axis=-1)


def plot(x, t, learned, truth, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    field, slices = figure.subplots(1, 2)
    figure.colorbar(field.pcolormesh(x, t, learned, cmap="RdBu_r"), label="u")
    field.set(xlabel="x", ylabel="t", title="The network")
    for row in range(0, len(t), len(t) // 4):
        slices.plot(x[row], learned[row], label=f"t = {t[row, 0]:.2f}")
        slices.plot(x[row], truth[row], "k:")
    slices.set(xlabel="x", ylabel="u", title="Beside the exact solution (dotted)")
    slices.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--plot", type=Path, default="burgers.png", help="where to save the figure")
    options = parser.parse_args()
    if options.steps < 1 or not options.plot.parent.is_dir():
        parser.error("--steps must be 1 or more, and --plot must be in a folder that exists")

    train(model := Solution(), options.steps)
    x, t = np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 1, 101))
    learned, truth = model(x, t), exact(x, t)
    print(f"Relative L2 error: {np.linalg.norm(learned - truth) / np.linalg.norm(truth):.2e}")
    try:
        plot(x, t, learned, truth, options.plot)
    except ImportError:
        print("The plot needs matplotlib: pip install 'traceonce[examples]'")
    else:
        print(f"The plot is in {options.plot}")


if __name__ == "__main__":
    main()
