"""A program with the calls to make of it."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Input:
    dtype: str
    shape: tuple
    """Integers, and names of sizes."""
    layout: str = "C"
    values: str = "small"

    def make(self, sizes, seed):
        shape = tuple(sizes.get(size, size) for size in self.shape)
        rng, dtype = np.random.default_rng(seed), np.dtype(self.dtype)
        # Small multiples of a half keep most arithmetic exact, and make ties common.
        data = rng.integers(-6, 7, shape) / (2 if dtype.kind in "fc" else 1)
        if self.values == "normal":
            data = rng.normal(size=shape)
        elif self.values == "extreme" and dtype.kind == "f":
            odd = rng.choice([np.nan, np.inf, -np.inf], shape)
            data = np.where(rng.random(shape) < 0.1, odd, data)
        if dtype.kind == "c":
            data = data + 1j * rng.integers(-3, 4, shape)
        data = np.asarray(data > 0 if dtype.kind == "b" else data)
        data = (abs(data) if dtype.kind == "u" else data).astype(dtype)
        if self.values == "extreme" and dtype.kind in "iu":
            ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
            data = np.where(rng.random(shape) < 0.3, rng.choice(ends, shape), data)
        if not shape:
            return data[()]
        if self.layout == "strided":
            return np.repeat(data[::-1], 2, axis=0)[::-2]
        return data.copy(self.layout)


@dataclasses.dataclass(frozen=True)
class Case:
    source: str
    """It defines `program`, with `np` and `to` as its globals."""
    inputs: tuple
    sizes: tuple
    """For each call, the value of each named size."""

    def arguments(self, sizes):
        return [each.make(sizes, seed) for seed, each in enumerate(self.inputs)]

    def __str__(self):
        return "\n".join([self.source.rstrip(), *(f"# {x}" for x in (*self.inputs, self.sizes))])
