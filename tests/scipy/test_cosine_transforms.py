"""The cosine and sine transforms agree with `scipy.fft`."""

import itertools

import numpy as np
import pytest
from scipy import fft
from support.call_tables import agreement_test, call, derivative_test, normal
from support.oracle import agree_on

import traceonce as to

FUNCTIONS, TYPES = (fft.dct, fft.idct, fft.dst, fft.idst), (1, 2, 3, 4)
NORMS = itertools.cycle([None, "ortho", "forward"])
PARITIES = itertools.cycle([0, 1, 1, 0, 1, 0, 0, 1, 1])

test_values = agreement_test(
    [
        *(
            call(f, normal(2, 34 + next(PARITIES)), type=t, norm=next(NORMS))
            for f in FUNCTIONS
            for t in TYPES
        ),
        call(fft.dct, normal(7, 3, dtype="f4"), axis=0, n=4, norm="ortho"),
        call(fft.idst, normal(3, dtype="f4"), n=8, orthogonalize=True),
        call(fft.dct, normal(6, dtype="i2"), norm="ortho", orthogonalize=False),
        call(fft.dst, normal(6, dtype="c8"), type=3, norm="ortho"),
        call(fft.dctn, normal(4, 5), norm="ortho"),
        call(fft.idctn, normal(2, 4, 5), s=(6, -1), type=1),
        call(fft.dstn, normal(2, 4, 5), axes=0, type=4),
        call(fft.idstn, normal(4, 5), s=(3, 2), axes=(1, 0)),
    ]
)
test_errors = agreement_test(
    [
        call(fft.dct, normal(0)),
        call(fft.dct, normal(4), type=5),
        call(fft.dct, normal(4), norm="unit"),
        call(fft.dct, normal(1), type=1),
        call(fft.dctn, normal(4, 4), axes=(0, 0)),
    ],
    raises=Exception,
)
test_derivatives = derivative_test(
    [call(f, normal(2, 34), type=t, norm="ortho") for f, t in zip(FUNCTIONS, TYPES, strict=True)]
    + [call(fft.dctn, normal(3, 5))]
)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("kind", TYPES)
def test_every_norm_and_short_length(function, kind):
    def every_norm(x):
        return [function(x, kind, norm=norm) for norm in (None, "ortho", "forward")]

    calls = [(normal(n),) for n in range(1, 8)]
    agree_on(every_norm, calls, open_sizes=True, modes=["interpreted"], may_raise=RuntimeError)


def test_a_transform_of_constants_is_folded():
    def scaled(x):
        return x * fft.dct(np.arange(4.0))

    assert "fourier" not in str(to.function(scaled).get_concrete_function(1.0).graph)
