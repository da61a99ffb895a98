"""Observations with gaps, which are pinned as masked arrays.

If nothing else in the model reads the gaps, their terms are left out of the density, which sums
them out exactly. Otherwise they are a latent variable of their own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from traceonce.extend import as_array, error
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.composite import Independent, Sample
from traceonce.prob._distributions.improper import Flat
from traceonce.prob._distributions.markov import HiddenMarkovModel
from traceonce.prob._distributions.supports import Arrays, Support
from traceonce.prob._maths import Shape
from traceonce.random import Generator

LATENT, SUMMED_OUT = "latent", "summed out"


class Masked(NamedTuple):
    """A masked array as a nest."""

    values: Any
    """The gaps hold a value that was observed, so that their terms are harmless."""
    seen: Any
    gaps: Any
    """Like `seen`, indices into the flattened array."""
    treatment: str = LATENT

    @staticmethod
    def of(array: np.ma.MaskedArray[Any, Any]) -> Masked:
        mask = np.ma.getmaskarray(array)
        filler = array.compressed()[0] if array.count() else 0
        return Masked(array.filled(filler), np.flatnonzero(~mask), np.flatnonzero(mask))

    def filled(self, content: Any) -> Any:
        """The array, with `content` in the gaps."""
        values = as_array(self.values)
        flat = values.ravel().astype(np.result_type(values, content))
        flat[self.gaps] = content
        return flat.reshape(values.shape)

    def equals(self, other: Masked) -> bool:
        return np.array_equal(self.gaps, other.gaps) and np.array_equal(self.values, other.values)

    def is_missing(self) -> Any:
        return self._replace(values=np.zeros_like(self.values, bool)).filled(np.True_)


def gaps_name(name: str) -> str:
    return f"{name}_missing"


def ungrouped(distribution: Distribution) -> Distribution:
    """The distribution with the smallest events that are independent."""
    while isinstance(distribution, Independent | Sample):
        distribution = distribution._inner
    return distribution


def ignored(distribution: Distribution) -> Any:
    """Which entries of a value the distribution itself takes for missing."""
    inner = ungrouped(distribution)
    return inner._is_missing if isinstance(inner, HiddenMarkovModel) else np.False_


class Gaps(Flat):
    """The missing entries of an observed variable, whose own term has their density."""

    def __init__(self, source: Distribution, mask: Masked, name: str) -> None:
        super().__init__(mask.gaps.shape, name=name)
        self._source, self._mask = source, mask
        support = source.support
        if isinstance(source, HiddenMarkovModel) and (
            source.mask is not None or support.is_discrete
        ):
            message = f"the gaps in {source._label} cannot be imputed. Mark their steps in its mask"
            raise error(ValueError, f"{message}, and pin a plain array with NaN there")
        while isinstance(support, Arrays):
            support = support.base
        if support.event_ndims:
            message = f"the entries of {source._label} constrain each other, so none can be masked"
            raise error(ValueError, f"{message}. Leave out the rows that are incomplete")
        self._support = support._with_arrays(lambda x: self._picked(x) if np.ndim(x) else x)

    @property
    def support(self) -> Support:
        return self._support

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._source.dtype

    def _picked(self, array: Any) -> Any:
        return np.broadcast_to(as_array(array), self._mask.values.shape).ravel()[self._mask.gaps]

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        if self._source.event_shape:
            message = f"the gaps in {self._source._label} depend on what was observed beside them"
            raise error(ValueError, f"{message}, so only a fit can draw them")
        return self._picked(self._source._sample(rng, self._mask.values.shape))
