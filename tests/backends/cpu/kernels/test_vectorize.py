"""Which loop of a kernel runs on vectors, and how wide, for each kind of processor."""

import numpy as np
import pytest
from support.node_programs import planned

import traceonce as to
from traceonce._backends.cpu.kernels.vectorize import choose_vectors, column_reduction
from traceonce._backends.llvm.target import Target
from traceonce._schedule.affine import AffinePositions
from traceonce._schedule.scalarize import scalarize

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", ("avx2", "fma"))
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", ("avx2", "fma", "avx512bw"))
NEON = Target("aarch64-unknown-linux-gnu", "generic", ("neon",))


def vectorized(fn, spec, target=AVX2):
    nest = scalarize(planned(fn, spec)[0], AffinePositions())
    ((loop, widths),) = choose_vectors(nest, target, None).items()
    return nest, loop, widths


@pytest.mark.parametrize(
    ("fn", "extent", "by_bands"),
    [
        (lambda x: x + x[0], 400, False),
        (lambda x: x.sum(axis=1), 400, False),
        (lambda x: x.sum(axis=0), 400, True),
        (lambda x: np.exp(x[:, :5] + x[0, :5]), 300, False),  # Five would leave lanes idle.
    ],
)
def test_the_loop_that_is_chosen(fn, extent, by_bands):
    nest, loop, widths = vectorized(fn, (300, 400))
    assert loop.extent == extent
    assert (column_reduction(nest, loop, widths) is not None) == by_bands


@pytest.mark.parametrize(
    ("fn", "length", "dtype", "target", "widths"),
    [
        (lambda x: -x, None, "f8", AVX2, (8, 4, 4)),
        (lambda x: -x, None, "f4", AVX2, (16, 8, 8)),
        (lambda x: -x, None, "f8", AVX512, (16, 8, 8)),
        (lambda x: -x, None, "f8", NEON, (4, 2, 2)),
        (lambda x: -x, None, "i1", AVX2, (64, 8, 32)),  # Bytes cannot be masked.
        (lambda x: x.astype("f8"), None, "f4", AVX2, (8, 4, 4)),  # The widest type decides.
        (lambda x: -x, 1024, "f8", AVX2, (8, 0, 4)),  # Nothing is left over.
        (lambda x: x.sum(), 1024, "f8", AVX2, (16, 0, 4)),  # Four sums hide the latency.
        (lambda x: x.sum(), 1024, "f8", AVX512, (32, 0, 8)),
        (lambda x: np.sin(x) ** x + np.tanh(x) % x, None, "f8", AVX2, (0, 8, 4)),  # All masked.
    ],
)
def test_the_widths_of_the_main_loop_and_its_remainder(fn, length, dtype, target, widths):
    assert vectorized(fn, to.TensorSpec((length,), dtype), target)[2] == widths
