"""What a program means: plain Python for control flow, and finite differences for derivatives."""

import ast

import numpy as np
import optree

STEP = 1e-4
_ROUNDING = """sin cos tanh arctan arcsinh exp sqrt log log1p hypot logaddexp abs square add
    subtract multiply sum nansum mean var prod cumsum cumprod einsum outer trace diff convolve
    solve norm fft linspace bincount median""".split()  # noqa: SIM905


class Undefined(Exception):
    """Plain Python has no answer, as for the shape of an empty map's result."""


class Transforms:
    """Stands in for `traceonce`. With `noise`, differences are taken a little off the point."""

    def __init__(self, noise=None):
        self._noise = noise

    def cond(self, test, yes, no):
        return yes() if test else no()

    def while_loop(self, test, body, carries):
        while test(*carries):
            carries = _shaped_like(carries, body(*carries))
        return carries

    def scan(self, fn, carry, rows, reverse=False):
        step, results = -1 if reverse else 1, []
        for row in rows[::step]:
            following, result = fn(carry, row)
            carry = _shaped_like(carry, following)
            results.append(np.array(result))
        return carry, _stack(results[::step], 0)

    def vmap(self, fn, out_axes=0):
        return lambda *rows: _stack(
            [np.array(fn(*row)) for row in zip(*rows, strict=True)], out_axes
        )

    def vectorized_map(self, fn, rows):
        return self.vmap(fn)(rows)

    map_fn = vectorized_map

    def _slope(self, fn, x, direction):
        if np.result_type(x) != np.float64 or np.any(np.abs(x) > 1e6):  # Rounding eats the step.
            raise Undefined
        centre = 0 if self._noise is None else self._noise.uniform(-3, 3)
        ahead, behind = (fn(x + (centre + side) * STEP * direction) for side in (1, -1))
        if np.shape(ahead) != np.shape(behind) or np.result_type(ahead) != np.float64:
            raise Undefined
        if np.any(np.abs(ahead - behind) > 0.1 * (1 + np.abs(ahead))):
            raise Undefined  # It changes too fast for the step.
        return (ahead - behind) / (2 * STEP)

    def jvp(self, fn, primals, tangents):
        return None, _as_value(self._slope(fn, *primals, *tangents))

    def jacobian(self, fn):
        def derived(x):
            columns = _stack([self._slope(fn, x, unit) for unit in _units(x)], -1)
            return _as_value(columns.reshape(columns.shape[:-1] + np.shape(x)))

        return derived

    grad = jacobian

    def vjp(self, fn, x):
        return None, lambda weights: [self.grad(lambda x: np.sum(fn(x) * weights))(x)]

    def hessian(self, fn):
        return self.jacobian(self.jacobian(fn))

    def laplacian(self, fn):
        def along(x, unit):
            return self._slope(lambda x: self._slope(fn, x, unit), x, unit)

        return lambda x: _as_value(_stack([along(x, unit) for unit in _units(x)], 0).sum(axis=0))


def _shaped_like(old, new):
    """A loop's variables must keep their shapes."""
    if optree.tree_map(np.shape, old) != optree.tree_map(np.shape, new):
        raise Undefined
    return new


def _units(x):
    if np.size(x) > 100:
        raise Undefined
    return np.eye(np.size(x)).reshape(np.size(x), *np.shape(x))


def _as_value(array):
    return np.asarray(array)[()]


def _stack(rows, axis):
    if not rows:
        raise Undefined
    return np.stack(rows, axis)


class _Roughen(ast.NodeTransformer):
    def visit_BinOp(self, node):
        return ast.Call(ast.Name("_jitter", ast.Load()), [self.generic_visit(node)], [])

    def visit_Call(self, node):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        return self.visit_BinOp(node) if name in _ROUNDING else self.generic_visit(node)


def define(source, noise=None):
    """The program in plain Python. With `noise`, a generator, each rounding is a random one.

    How far that moves the answer is how far a correct compiler may move it.
    """

    def jitter(value):
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "fc":
            return value
        parts = np.finfo(value.dtype)
        # A value with few digits was most likely computed exactly.
        digits = np.frexp(np.abs(value.real) + np.abs(value.imag))[0] * 2.0 ** (parts.nmant - 3)
        error = noise.uniform(-3, 3, value.shape) * parts.eps * (digits % 1 > 0)
        rough = np.array(value, order="K")
        np.multiply(rough, 1 + error, out=rough, where=error != 0, casting="unsafe")
        return rough if isinstance(value, np.ndarray) else rough[()]

    tree = ast.parse(source)
    if noise is not None:
        tree = ast.fix_missing_locations(_Roughen().visit(tree))
    namespace = {"np": np, "to": Transforms(noise), "_jitter": jitter}
    exec(compile(tree, "<plain>", "exec"), namespace)
    return namespace["program"]
