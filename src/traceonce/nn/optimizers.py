"""Optimisers, with Keras's update rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from traceonce import Module, Variable, extend
from traceonce.extend import init_scope, stage
from traceonce.nn._options import cast, fraction

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]


class _Targets:
    """The variables that have slots. A module does not look in here, and so does not own them."""

    __guard_attributes__ = True

    def __init__(self) -> None:
        self.variables: list[Variable] = []

    def positions(self) -> dict[int, int]:
        return {id(variable): position for position, variable in enumerate(self.variables)}


class Optimizer(Module):
    """Updates variables from their gradients, and keeps `slots` of state for each.

    `learning_rate` is a number, a variable, or a function of the number of steps taken. Gradients
    are clipped by at most one of `clipnorm` (each to a length), `clipvalue` (each element) and
    `global_clipnorm` (all of them together). `weight_decay` shrinks variables directly.
    A complex variable is updated as its real and imaginary parts would be.
    """

    __guard_attributes__ = True

    def __init__(
        self,
        learning_rate: Any,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        limits = [each for each in (clipnorm, clipvalue, global_clipnorm) if each is not None]
        if len(limits) > 1 or not all(each > 0 for each in limits):
            raise ValueError("give at most one of clipnorm, clipvalue and global_clipnorm, above 0")
        self.clipnorm, self.clipvalue, self.global_clipnorm = clipnorm, clipvalue, global_clipnorm
        self.weight_decay = weight_decay
        self.iterations = Variable(np.int64(0), trainable=False, name="iterations")
        self._rate: Variable | Callable[[Any], Any] = learning_rate
        if not callable(learning_rate) and not isinstance(learning_rate, Variable):
            if not learning_rate >= 0:
                raise ValueError(f"learning_rate must not be negative, and is {learning_rate!r}")
            self._rate = Variable(float(learning_rate), trainable=False, name="learning_rate")
        self.slots: list[dict[str, Variable]] = []
        self._targets, self.built = _Targets(), False

    @property
    def learning_rate(self) -> Any:
        """The variable that holds it, or a schedule's value. Setting it causes no new trace."""
        if isinstance(self._rate, Variable):
            return self._rate
        return extend.call(self._rate, self.iterations.numpy())

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if not isinstance(self._rate, Variable):
            raise TypeError("this optimiser's learning rate follows a schedule, and cannot be set")
        self._rate.assign(rate)

    def build(self, variables: Iterable[Variable]) -> None:
        """Make slots for the variables that have none. Do this before `load_weights`."""
        known, names = self._targets.positions(), self._slot_names()
        fresh = {id(each): each for each in variables if names and id(each) not in known}
        with init_scope():
            for variable in fresh.values():
                shape = (*variable.shape, 2) if _is_complex(variable) else variable.shape
                zeros = np.zeros(shape, _working_dtype(variable))
                self.slots.append({name: Variable(zeros, False, name) for name in names})
                self._targets.variables.append(variable)
            self.built = True

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> None:
        """Take one step. A variable whose gradient is None is left alone."""
        pairs = [_checked(pair) for pair in grads_and_vars]
        variables = [variable for _, variable in pairs]
        if len(set(map(id, variables))) < len(variables):
            raise ValueError("a variable is listed twice. Add its gradients, and list it once")
        if not (used := [pair for pair in pairs if pair[0] is not None]):
            raise ValueError(
                "no variable has a gradient. Check that the loss depends on them, and that "
                "trainable_variables was read after the model's first call"
            )
        self.build(variables)
        stage(self._step, *zip(*used, strict=True))

    def _step(self, gradients: Sequence[Any], variables: Sequence[Variable]) -> None:
        rate, positions = self.learning_rate, self._targets.positions()
        count = self.iterations.assign_add(1).numpy()
        gradients = self._clipped(list(map(_as_reals, gradients, variables)))
        for gradient, variable in zip(gradients, variables, strict=True):
            slots = self.slots[positions[id(variable)]] if self._slot_names() else {}
            value = _as_reals(variable, variable)
            if self.weight_decay:
                value = value - value * _like(self.weight_decay * rate, gradient)
            value = value + self._change(gradient, slots, rate, count)
            variable.assign(value[..., 0] + 1j * value[..., 1] if _is_complex(variable) else value)

    def _clipped(self, gradients: list[Any]) -> list[Any]:
        if self.clipvalue is not None:
            return [np.clip(each, -self.clipvalue, self.clipvalue) for each in gradients]
        limit = self.clipnorm or self.global_clipnorm
        if limit is None:
            return gradients
        squares = [np.sum(each * each) for each in gradients]
        if self.clipnorm is None:
            squares = [sum(squares)] * len(squares)
        return [
            each * _like(limit / np.maximum(np.sqrt(square), limit), each)
            for each, square in zip(gradients, squares, strict=True)
        ]

    def _slot_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _change(self, gradient: Any, slots: dict[str, Variable], rate: Any, count: Any) -> Any:
        """Update the slots, and give what to add to the variable. `count` includes this step."""
        raise NotImplementedError


def _checked(pair: Any) -> tuple[Any, Variable]:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[1], Variable):
        raise TypeError("apply_gradients takes (gradient, variable) pairs: zip(grads, variables)")
    gradient, variable = pair
    if variable.dtype.kind not in "fc":
        raise TypeError(f"{variable.name!r} has dtype {variable.dtype}, and cannot be trained")
    shape = variable.shape if gradient is None else np.shape(gradient)
    sizes = zip(shape, variable.shape, strict=False)
    if len(shape) != len(variable.shape) or any(type(a) is int and a != b for a, b in sizes):
        raise ValueError(
            f"{variable.name!r} has shape {variable.shape}, and its gradient has shape {shape}"
        )
    return gradient, variable


def _working_dtype(variable: Variable) -> Any:
    return np.promote_types(np.finfo(variable.dtype).dtype, np.float32)


def _is_complex(variable: Variable) -> bool:
    return bool(variable.dtype.kind == "c")


def _as_reals(value: Any, variable: Variable) -> Any:
    """A variable's value or gradient to compute with. Complex parts get a last axis."""
    if _is_complex(variable):
        value = np.stack([np.real(value), np.imag(value)], axis=-1)
    return cast(value, _working_dtype(variable))


def _like(number: Any, gradient: Any) -> Any:
    """Rates are kept in float64, which must not spread to float32 weights."""
    return cast(number, gradient.dtype)


class SGD(Optimizer):
    """Gradient descent, with momentum if that is not 0."""

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.momentum, self.nesterov = fraction(momentum, "momentum"), nesterov

    def _slot_names(self) -> Sequence[str]:
        return ["momentum"] if self.momentum else []

    def _change(self, gradient: Any, slots: dict[str, Variable], rate: Any, count: Any) -> Any:
        descent = gradient * _like(-rate, gradient)
        if not slots:
            return descent
        velocity = slots["momentum"] * self.momentum + descent
        slots["momentum"].assign(velocity)
        return velocity * self.momentum + descent if self.nesterov else velocity


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). `epsilon` is added before the correction for bias."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        if not (0 <= beta_1 < 1 and 0 <= beta_2 < 1):
            raise ValueError(f"beta_1 and beta_2 must lie in [0, 1), not {beta_1} and {beta_2}")
        self.beta_1, self.beta_2 = float(beta_1), float(beta_2)
        self.epsilon, self.amsgrad = float(epsilon), amsgrad

    def _slot_names(self) -> Sequence[str]:
        return ["momentum", "velocity", *["peak"] * self.amsgrad]

    def _change(self, gradient: Any, slots: dict[str, Variable], rate: Any, count: Any) -> Any:
        momentum = slots["momentum"] + (gradient - slots["momentum"]) * (1 - self.beta_1)
        velocity = slots["velocity"] + (gradient * gradient - slots["velocity"]) * (1 - self.beta_2)
        slots["momentum"].assign(momentum)
        slots["velocity"].assign(velocity)
        if self.amsgrad:
            slots["peak"].assign(velocity := np.maximum(slots["peak"], velocity))
        corrected = rate * np.sqrt(1 - self.beta_2**count) / (1 - self.beta_1**count)
        return momentum * _like(-corrected, gradient) / (np.sqrt(velocity) + self.epsilon)


class AdamW(Adam):
    """Adam with `weight_decay` (Loshchilov and Hutter, 2019)."""

    def __init__(
        self, learning_rate: Any = 0.001, weight_decay: float = 0.004, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay, **kwargs)
