"""TensorFlow Probability's transition kernels, which here only gather a sampler's options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce.extend import error
from traceonce.prob._bijectors.base import Bijector


class TransitionKernel:
    """A density, and keywords for `prob.sample_chain`."""

    def __init__(self, target_log_prob_fn: Callable[..., Any], **options: Any) -> None:
        self.target_log_prob_fn, self._options = target_log_prob_fn, options


def expect_kernel(kernel: Any) -> TransitionKernel:
    if not isinstance(kernel, TransitionKernel):
        raise error(TypeError, f"expected a kernel of prob.mcmc, not {kernel!r}")
    return kernel


class HamiltonianMonteCarlo(TransitionKernel):
    """Trajectories of a fixed number of steps. `step_size` may be like the state."""

    def __init__(
        self,
        target_log_prob_fn: Callable[..., Any],
        step_size: Any,
        num_leapfrog_steps: int,
        *,
        store_parameters_in_results: bool = False,
        name: str | None = None,
    ) -> None:
        options = {"step_size": step_size, "num_leapfrog_steps": num_leapfrog_steps}
        super().__init__(target_log_prob_fn, method="hmc", **options)


class NoUTurnSampler(TransitionKernel):
    """Trajectories that go on until they turn back. `step_size` may be like the state."""

    def __init__(
        self,
        target_log_prob_fn: Callable[..., Any],
        step_size: Any,
        max_tree_depth: int = 10,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(target_log_prob_fn, step_size=step_size, max_tree_depth=max_tree_depth)


class TransformedTransitionKernel(TransitionKernel):
    """Runs a kernel on unconstrained numbers. `bijector` is one, or is like the state."""

    def __init__(
        self, inner_kernel: TransitionKernel, bijector: Bijector | Any, name: str | None = None
    ):
        if "bijectors" in expect_kernel(inner_kernel)._options:
            raise error(ValueError, "the kernel is transformed already. Use one Chain of bijectors")
        options = inner_kernel._options | {"bijectors": bijector}
        super().__init__(inner_kernel.target_log_prob_fn, **options)


class DualAveragingStepSizeAdaptation(TransitionKernel):
    """Makes the whole burn-in a warm-up, which tunes the step size and the mass matrix.

    The functions that would reach into an inner kernel's results are not needed, and not called.
    """

    def __init__(
        self,
        inner_kernel: TransitionKernel,
        num_adaptation_steps: int,
        target_accept_prob: float = 0.75,
        *,
        step_size_setter_fn: Any = None,
        step_size_getter_fn: Any = None,
        log_accept_prob_getter_fn: Any = None,
        name: str | None = None,
    ) -> None:
        own = {"warmup": num_adaptation_steps, "target_accept": target_accept_prob}
        options = expect_kernel(inner_kernel)._options | own
        super().__init__(inner_kernel.target_log_prob_fn, **options)


class SimpleStepSizeAdaptation(DualAveragingStepSizeAdaptation):
    """The same as `DualAveragingStepSizeAdaptation`, which needs no `adaptation_rate`."""

    def __init__(
        self,
        inner_kernel: TransitionKernel,
        num_adaptation_steps: int,
        target_accept_prob: float = 0.75,
        adaptation_rate: float = 0.01,
        **options: Any,
    ) -> None:
        super().__init__(inner_kernel, num_adaptation_steps, target_accept_prob, **options)
