"""Derivatives by complex values, against finite differences of their two parts."""

import numpy as np
import pytest
from support.derivatives import assert_close

import traceonce as to

RNG = np.random.default_rng(0)
Z, T = RNG.normal(size=(2, 3)) + 1j * RNG.normal(size=(2, 3))
A = RNG.normal(size=(3, 3)) + 1j * RNG.normal(size=(3, 3))


def along(fn, z, direction):
    return (fn(z + 1e-6 * direction) - fn(z - 1e-6 * direction)) / 2e-6


def by_parts(fn, z):
    """`df/dx + i df/dy`, with the elements of `z` along the last axis."""
    return np.stack([along(fn, z, e) + 1j * along(fn, z, 1j * e) for e in np.eye(len(z))], -1)


def near(found, expected):
    np.testing.assert_allclose(found, expected, 1e-6, 1e-7, equal_nan=False)


def interpreted(fn):
    return to.function(fn, jit_compile=False, strict=True)


LOSSES = {
    "squares": lambda z: np.sum(abs(A @ z - T) ** 2),
    "parts": lambda z: np.sum(np.sin(z).real * z.imag + np.angle(z)),
    "conjugate": lambda z: np.vdot(z, np.exp(z) / (z + 3)).imag,
    "spectrum": lambda z: abs(np.fft.fft(z * T)).max(),
    "solve": lambda z: np.linalg.norm(np.linalg.solve(A + np.diag(z), T)),
    "eigenvalues": lambda z: np.linalg.eigvalsh(np.outer(z, z.conj()) + A @ A.conj().T)[0],
    "loop": lambda z: to.scan(lambda c, x: (c * x.conj() + x, None), 1 + 0j, z)[0].real,
}


@pytest.mark.parametrize("name", LOSSES)
def test_first_and_second_derivatives(name):
    fn = LOSSES[name]

    def derivatives(z):
        value, slope = to.value_and_grad(fn)(z)
        reverse = to.grad(lambda z: np.vdot(T, to.grad(fn)(z)).real)(z)
        return value, slope, to.jvp(fn, (z,), (T,))[1], to.jvp(to.grad(fn), (z,), (T,))[1], reverse

    value, slope, forward, *seconds = to.function(derivatives, jit_compile=name == "squares")(Z)
    near(value, fn(Z))
    near(slope, by_parts(fn, Z))
    near(forward, along(fn, Z, T))
    near(seconds, [along(interpreted(to.grad(fn)), Z, T)] * 2)


def test_a_python_number_and_single_precision():
    assert to.grad(lambda z: abs(z) ** 2)(1 + 2j) == 2 + 4j
    assert interpreted(to.grad(lambda z: z.imag.sum()))(Z.astype("F")).dtype == np.complex64


def test_a_pullback_is_the_adjoint():
    def fn(z):
        return A @ z + z.conj() ** 2

    found = interpreted(lambda z: to.vjp(fn, z)[1](T)[0])(Z)
    near(found, by_parts(lambda z: np.vdot(T, fn(z)).real, Z))


def test_jacobians():
    near(interpreted(to.jacobian(lambda z: abs(A @ z)))(Z), by_parts(lambda z: abs(A @ z), Z))
    assert_close(interpreted(to.jacobian(lambda z: A @ np.sin(z)))(Z), A * np.cos(Z))
    assert_close(interpreted(to.hessian(lambda z: np.sum(T * z**3)))(Z), np.diag(6 * T * Z))
    for rows in (1, 3):  # Reverse mode, and then forward.
        found = interpreted(to.jacobian(lambda x, rows=rows: A[:rows] @ x**2))(Z.real)
        assert_close(found, 2 * A[:rows] * Z.real)
    assert_close(interpreted(to.laplacian(lambda z: np.sum(abs(z) ** 4)))(Z), 16 * np.vdot(Z, Z))


def test_tapes_in_and_outside_a_trace():
    def taped(z):
        z = to.watch(z)
        with to.ForwardAccumulator(z, T) as forward, to.GradientTape(persistent=True) as tape:
            y = A @ z
            loss = np.sum(abs(y) ** 2)
        return (
            tape.gradient(loss, z),
            tape.gradient(y, z, T),
            tape.jacobian(y, z)[0],
            forward.jvp(y),
        )

    for fn in (taped, interpreted(taped)):
        assert_close(fn(Z), [2 * A.conj().T @ A @ Z, A.conj().T @ T, A[0], A @ T])


def test_custom_rules():
    @to.custom_gradient
    def by_gradient(z):
        return A @ np.sin(z), lambda dy: np.cos(z).conj() * (A.conj().T @ dy)

    by_jvp = to.custom_jvp(lambda z: A @ np.sin(z))
    by_jvp.defjvp(lambda zs, ts: (by_jvp(*zs), A @ (np.cos(zs[0]) * ts[0])))
    for fn in (by_gradient, by_jvp):

        def loss(z, fn=fn):
            return np.sum(abs(fn(z) - T))

        near(interpreted(to.grad(loss))(Z), by_parts(loss, Z))
        near(interpreted(lambda z, fn=fn: to.jvp(fn, (z,), (T,))[1])(Z), along(fn, Z, T))


@pytest.mark.parametrize(
    "make",
    [
        lambda: to.nn.Adam(0.1, clipvalue=2.0, weight_decay=0.1),
        lambda: to.nn.SGD(0.01, 0.5, clipnorm=1.0),
    ],
)
def test_an_optimiser_treats_the_parts_as_reals(make):
    def train(variable, as_complex):
        optimizer = make()

        @interpreted
        def step():
            with to.GradientTape() as tape:
                loss = LOSSES["squares"](as_complex(variable))
            optimizer.apply_gradients([(tape.gradient(loss, variable), variable)])

        for _ in range(3):
            step()
        return as_complex(variable.numpy())

    found = train(to.Variable(Z), lambda z: z)
    assert_close(found, train(to.Variable([Z.real, Z.imag]), lambda x: x[0] + 1j * x[1]))
    assert LOSSES["squares"](found) < LOSSES["squares"](Z)


def test_a_flat_vector_holds_both_parts():
    vector, unflatten = to.flatten({"z": Z})
    assert_close(unflatten(vector)["z"], Z)
    found = interpreted(to.grad(lambda v: LOSSES["parts"](unflatten(v)["z"])))(vector)
    assert_close(found, to.flatten(interpreted(to.grad(LOSSES["parts"]))(Z))[0])


def complex_target(z):
    with to.GradientTape() as tape:
        tape.watch(z)
        return tape.gradient(z * z, z)


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (to.grad(np.sum), "a complex one"),
        (complex_target, "output_gradients"),
        (to.jacobian(np.conj), "holomorphic"),
        (to.jacobian(lambda z: to.scan(lambda c, x: (c * abs(x), c), z[0], z)[1]), "holomorphic"),
        (to.hessian(LOSSES["squares"]), "holomorphic"),
        (lambda z: to.jvp(np.sin, (z.real,), (z,)), "is complex, and the value"),
    ],
)
def test_what_has_no_one_meaning_is_refused(fn, words):
    with pytest.raises(to.TraceError, match=words):
        interpreted(fn)(Z)
