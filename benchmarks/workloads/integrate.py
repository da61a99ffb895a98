"""Fitting ODEs to data, and an ensemble of them, through SciPy's own `solve_ivp`."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import import_jax, jax_call
from benchmarks.workload import OURS, Faster, Workload


def lotka_volterra(t, y, rates):
    prey, predators = y
    return [prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])]


def robertson(t, y, rates):
    a, b, c = y
    decay, pairing, reverse = rates[0] * a, rates[1] * b**2, rates[2] * b * c
    return [reverse - decay, decay - reverse - pairing, pairing]


def lorenz(t, state, _=None):
    x, y, z = state
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


class Model(NamedTuple):
    slope: Any
    times: Any
    method: str
    peer_method: str
    """Diffrax's fastest for this problem."""
    rtol: float
    peer_rtol: float
    """One at which Diffrax's error is within a few times ours, or larger."""
    floor: float
    """The size below which `atol` takes over from `rtol`."""

    def by_scipy(self, start, *args, **options):
        from scipy.integrate import solve_ivp

        options = {"method": self.method, "rtol": self.rtol} | options
        span, atol = (0, self.times[-1]), options["rtol"] * self.floor
        return solve_ivp(
            self.slope, span, start, t_eval=self.times, args=args, atol=atol, **options
        ).y

    def by_diffrax(self, start, args=None):
        import diffrax

        xp = import_jax().numpy
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda *given: xp.stack(self.slope(*given))),
            getattr(diffrax, self.peer_method)(),
            t0=0.0,
            t1=self.times[-1],
            dt0=None,
            y0=start,
            args=args,
            saveat=diffrax.SaveAt(ts=self.times),
            stepsize_controller=diffrax.PIDController(self.peer_rtol, self.peer_rtol * self.floor),
            # With so few parameters, forward mode is faster than its default adjoint.
            adjoint=diffrax.ForwardMode(),
            throw=False,
        ).ys.T


def squared_error(xp, solve, log_rates, start, data):
    return xp.sum((solve(start, xp.exp(log_rates)) - data) ** 2)


def fit(name, problem, model, start, rates):
    precisely = partial(model.by_scipy, method="LSODA", rtol=1e-12)

    def inputs():
        return np.log(rates) + 0.1 * np.cos(np.arange(len(rates))), start, precisely(start, rates)

    def by_differences(point, *others):
        loss = partial(squared_error, np, precisely)
        steps = 1e-5 * np.eye(len(point))
        return [(loss(point + h, *others) - loss(point - h, *others)) / 2e-5 for h in steps]

    summary = f"The gradient of a least-squares loss through `solve_ivp`: {problem}."
    workload = Workload(name, summary, inputs, by_differences, Faster(3, "Diffrax"), tolerance=1e-4)

    @workload.contender(OURS)
    def _(*inputs):
        import traceonce as to

        return partial(to.function(to.grad(partial(squared_error, np, model.by_scipy))), *inputs)

    @workload.contender("Diffrax")
    def _(*inputs):
        jax = import_jax()
        loss = partial(squared_error, jax.numpy, model.by_diffrax)
        return jax_call(jax.jit(jax.jacfwd(loss)), *inputs)


PREDATORS = Model(lotka_volterra, np.linspace(0, 10, 50), "DOP853", "Dopri8", 1e-7, 1e-7, 1e-2)
KINETICS = Model(robertson, np.logspace(-2, 5, 50), "Radau", "Kvaerno5", 1e-7, 1e-5, 1e-4)
CHAOS = Model(lorenz, np.linspace(0, 2, 11), "RK45", "Tsit5", 1e-6, 1e-6, 1e-3)

fit("ode_fit", "Lotka-Volterra", PREDATORS, np.ones(2), np.array([1.5, 1.0, 1.0, 3.0]))
fit("ode_fit_stiff", "Robertson", KINETICS, np.eye(3)[0], np.array([0.04, 3e7, 1e4]))


def ensemble(name, count, target):
    checked = slice(None, None, count // 20)
    workload = Workload(
        name,
        f"{count:,} runs of `solve_ivp` on the Lorenz system, mapped over initial states.",
        inputs=lambda: (np.random.default_rng(0).normal((1, 1, 20), size=(count, 3)),),
        expected=lambda starts: [CHAOS.by_scipy(x, rtol=1e-11) for x in starts[checked]],
        target=target,
        tolerance=1e-3,
        answer=lambda result, starts: np.asarray(result)[checked],
    )

    @workload.contender(OURS)
    def _(starts):
        import traceonce as to

        return partial(to.function(to.vmap(CHAOS.by_scipy)), starts)

    return workload


@ensemble("ode_ensemble", 10_000, Faster(3, "Diffrax")).contender("Diffrax")
def _(starts):
    jax = import_jax()
    return jax_call(jax.jit(jax.vmap(CHAOS.by_diffrax)), starts)


# SciPy would take minutes over the whole ensemble, and its time for each run is the same.
@ensemble("ode_ensemble_small", 200, Faster(200, "SciPy")).contender("SciPy")
def _(starts):
    return lambda: [CHAOS.by_scipy(start) for start in starts]
