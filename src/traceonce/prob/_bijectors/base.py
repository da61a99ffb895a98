"""Invertible maps with their Jacobians: the base class, inverses and compositions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from traceonce.extend import error
from traceonce.prob._bijectors.overrides import formulas_by_method
from traceonce.prob._maths import (
    Shape,
    any_last,
    as_shape,
    broadcast_shapes,
    split,
    sum_last,
)
from traceonce.prob._parameterized import Parameterized, is_ours
from traceonce.prob._staging import operand, staged
from traceonce.prob._subclassing import adapt, as_called, overrides, parameter_ranks


class Bijector(Parameterized):
    """An invertible, differentiable map. Leading axes of its input are a batch.

    Called on an array it maps it, on a distribution it transforms it, and on a bijector it chains.

    A subclass defines `forward`, `inverse` and one of the two Jacobians. If it maps vectors or
    matrices, it sets `forward_min_event_ndims`.
    """

    _RANKS: ClassVar[Mapping[str, int]] = {}

    _least_ndims = 0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        adapt(cls, Bijector, formulas_by_method(Bijector))
        is_new_map = overrides(cls, "forward") or overrides(cls, "_forward")
        if is_new_map and not overrides(cls, "_is_affine"):
            cls._is_affine = False  # type: ignore[method-assign,assignment]

    def __init__(
        self, *, name: str | None = None, forward_min_event_ndims: int = 0, **parameters: Any
    ) -> None:
        """Keep the parameters as attributes."""
        self.name = name
        if forward_min_event_ndims:
            self._least_ndims = operator.index(forward_min_event_ndims)
        self._keep(**parameters)

    @property
    def forward_min_event_ndims(self) -> int:
        """How many last axes of the input it works on at once."""
        return operator.index(self._least_ndims)

    @property
    def inverse_min_event_ndims(self) -> int:
        """How many last axes of the output those become."""
        return self.forward_min_event_ndims

    def forward(self, x: Any) -> Any:
        """The image of `x`."""
        return staged(_image, as_called(self, "forward"), operand(x, f"the input of {self._label}"))

    def inverse(self, y: Any) -> Any:
        """The `x` whose image is `y`."""
        return Invert(as_called(self, "inverse")).forward(y)

    def forward_log_det_jacobian(self, x: Any, event_ndims: int | None = None) -> Any:
        """The log of the Jacobian's absolute determinant, over the last `event_ndims` axes."""
        least = self.forward_min_event_ndims
        rank = least if event_ndims is None else operator.index(event_ndims)
        x = operand(x, f"the input of {self._label}")
        if rank < least or (rank > least and rank > np.ndim(x)):
            message = f"event_ndims must be from {least} to the input's {np.ndim(x)}, not {rank}"
            raise error(ValueError, f"{self._label}: {message}")
        return staged(_log_volume, as_called(self, "forward_log_det_jacobian"), x, rank)

    def inverse_log_det_jacobian(self, y: Any, event_ndims: int | None = None) -> Any:
        """The same for the inverse, at `y`."""
        inverse = Invert(as_called(self, "inverse_log_det_jacobian"))
        return inverse.forward_log_det_jacobian(y, event_ndims)

    def forward_event_shape(self, input_shape: Any) -> Shape:
        """The shape of the image of an array of this shape."""
        shape = self._with_event(as_shape(input_shape, "the shape"))
        return as_called(self, "forward_event_shape")._forward_shape(shape)

    def inverse_event_shape(self, output_shape: Any) -> Shape:
        """The shape of an array whose image has this shape."""
        return Invert(as_called(self, "inverse_event_shape")).forward_event_shape(output_shape)

    def __call__(self, value: Any) -> Any:
        return applied(value, self) if isinstance(value, Parameterized) else self.forward(value)

    def _forward(self, x: Any) -> Any:
        raise self._lacks("forward")

    def _inverse(self, y: Any) -> Any:
        raise self._lacks("inverse")

    def _log_det(self, x: Any) -> Any:
        """`log|det J|` for each event of the minimum rank. It need not be broadcast."""
        raise self._lacks("forward_log_det_jacobian")

    def _inverse_log_det(self, y: Any) -> Any:
        return -self._log_det(self._inverse(y))

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def _misses(self, y: Any) -> Any:
        """Whether each event lies outside the bijector's range."""
        return any_last(~np.isfinite(self._inverse(y)), self.forward_min_event_ndims)

    @property
    def _is_affine(self) -> bool:
        return False

    def _log_det_over(self, x: Any, rank: int) -> Any:
        least = self.forward_min_event_ndims
        events = broadcast_shapes(split(x.shape, least)[0], self._batch_shape())
        return sum_last(self._log_det(x), events, rank - least)

    def _rank_after(self, rank: int) -> int:
        return rank + self.inverse_min_event_ndims - self.forward_min_event_ndims

    def _with_event(self, shape: Shape) -> Shape:
        if len(shape) < (least := self.forward_min_event_ndims):
            raise error(ValueError, f"{self._label} takes at least {least} axes, not {shape}")
        return shape

    def _ranks(self) -> Mapping[str, int]:
        if is_ours(type(self)):
            return self._RANKS
        return parameter_ranks(self, self._RANKS, self.forward_min_event_ndims)


@functools.singledispatch
def applied(operand: Any, bijector: Bijector) -> Any:
    """What calling a bijector on another gives. `composite.py` adds the case of a distribution."""
    return Chain([bijector, operand])


def _image(bijector: Bijector, x: Any) -> Any:
    bijector, x = bijector._at(x)
    bijector._with_event(x.shape)
    return bijector._forward(x)[()]


def _log_volume(bijector: Bijector, x: Any, rank: int) -> Any:
    (bijector, x), rank = bijector._at(x), operator.index(rank)
    least = bijector.forward_min_event_ndims
    events = broadcast_shapes(
        split(bijector._with_event(x.shape), least)[0], bijector._batch_shape()
    )
    shape = split(events, rank - least)[0]
    return np.broadcast_to(bijector._log_det_over(x, rank), shape).copy()[()]


def expect_bijector(value: Any, what: str) -> Bijector:
    if not isinstance(value, Bijector):
        raise error(TypeError, f"{what} must be a bijector, such as prob.Exp(), not {value!r}")
    return value


class Invert(Bijector):
    """Another bijector, run backwards."""

    bijector: Bijector
    _RANKS: ClassVar = {"bijector": 0}

    def __init__(self, bijector: Bijector, *, name: str | None = None) -> None:
        self.name, self.bijector = name, expect_bijector(bijector, "the argument of Invert")

    @property
    def forward_min_event_ndims(self) -> int:
        return self.bijector.inverse_min_event_ndims

    @property
    def inverse_min_event_ndims(self) -> int:
        return self.bijector.forward_min_event_ndims

    def _forward(self, x: Any) -> Any:
        return self.bijector._inverse(x)

    def _inverse(self, y: Any) -> Any:
        return self.bijector._forward(y)

    def _log_det(self, x: Any) -> Any:
        return self.bijector._inverse_log_det(x)

    def _inverse_log_det(self, y: Any) -> Any:
        return self.bijector._log_det(y)

    def _forward_shape(self, shape: Shape) -> Shape:
        return self.bijector._inverse_shape(shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self.bijector._forward_shape(shape)

    @property
    def _is_affine(self) -> bool:
        return self.bijector._is_affine

    @property
    def _family(self) -> Any:
        return Invert, self.bijector._family

    @property
    def _label(self) -> str:
        return f"the inverse of {self.bijector._label}"


class Chain(Bijector):
    """Bijectors in turn, the last first: `Chain([f, g])` maps `x` to `f(g(x))`."""

    _outer: Bijector
    _inner: Bijector

    def __init__(self, bijectors: Sequence[Bijector] = (), *, name: str | None = None) -> None:
        parts = [expect_bijector(each, "each part of a Chain") for each in bijectors]
        outer, *rest = parts or [Identity()]
        self._is_empty = not parts
        super().__init__(name=name, _outer=outer, _inner=Chain(rest) if rest else Identity())

    @property
    def bijectors(self) -> list[Bijector]:
        """The parts, as they were given."""
        rest = self._inner.bijectors if isinstance(self._inner, Chain) else []
        return [] if self._is_empty else [self._outer, *rest]

    @property
    def forward_min_event_ndims(self) -> int:
        needed = self._outer.forward_min_event_ndims - self._inner._rank_after(0)
        return max(self._inner.forward_min_event_ndims, needed)

    @property
    def inverse_min_event_ndims(self) -> int:
        return self._outer._rank_after(self._middle_rank)

    @property
    def _middle_rank(self) -> int:
        return self._inner._rank_after(self.forward_min_event_ndims)

    def _ranks(self) -> Mapping[str, int]:
        return {
            "_outer": self._middle_rank - self._outer.forward_min_event_ndims,
            "_inner": self._middle_rank - self._inner.inverse_min_event_ndims,
        }

    def _forward(self, x: Any) -> Any:
        return self._outer._forward(self._inner._forward(x))

    def _inverse(self, y: Any) -> Any:
        return self._inner._inverse(self._outer._inverse(y))

    def _log_det(self, x: Any) -> Any:
        middle = self._inner._forward(x)
        outer = self._outer._log_det_over(middle, self._middle_rank)
        return self._inner._log_det_over(x, self.forward_min_event_ndims) + outer

    def _inverse_log_det(self, y: Any) -> Any:
        return Chain([Invert(self._inner), Invert(self._outer)])._log_det(y)

    def _forward_shape(self, shape: Shape) -> Shape:
        return self._outer._forward_shape(self._inner._forward_shape(shape))

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._inner._inverse_shape(self._outer._inverse_shape(shape))

    def _misses(self, y: Any) -> Any:
        ranks, inner = self._ranks(), self._inner._misses(self._outer._inverse(y))
        return any_last(self._outer._misses(y), ranks["_outer"]) | any_last(inner, ranks["_inner"])

    @property
    def _is_affine(self) -> bool:
        return self._outer._is_affine and self._inner._is_affine

    def __repr__(self) -> str:
        return f"Chain({self.bijectors})"


class Identity(Bijector):
    """`y = x`."""

    _is_affine = True

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name=name)

    def _forward(self, x: Any) -> Any:
        return x

    def _inverse(self, y: Any) -> Any:
        return y

    def _log_det(self, x: Any) -> Any:
        return np.zeros_like(x, shape=())
