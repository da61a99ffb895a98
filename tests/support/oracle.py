"""The undecorated function is the specification. `agree` holds a traced one to it."""

import copy
import warnings

import numpy as np
import optree

import traceonce as to

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-11}
TOLERANCES |= {"complex64": 2e-5, "complex128": 1e-11}
MODES = ("interpreted", "compiled")


def agree(fn, *args, **options):
    """Run `fn` plain, interpreted and compiled, each on its own copy of the arguments.

    Values, dtypes, shapes, Python types, changed arguments and exception types must all match.
    Gives the plain outcome. See `agree_on` for the options.
    """
    return agree_on(fn, [args], **options)[0]


def agree_on(
    fn,
    calls,
    *,
    rtol=None,
    atol=None,
    open_sizes=False,
    signature=None,
    modes=MODES,
    raises=(),
    may_raise=(),
):
    """Like `agree`, for several tuples of arguments that go to the same decorated function.

    With `open_sizes`, the arguments are arrays and every size is symbolic. An error of the plain
    function must be declared, by `raises` or `may_raise`: see `assert_errors_declared`.
    """
    if open_sizes:
        signature = [to.TensorSpec((None,) * np.ndim(x), np.asarray(x).dtype) for x in calls[0]]
    traced = {
        mode: to.function(fn, input_signature=signature, strict=True, **options_for(mode))
        for mode in modes
    }
    calls = list(calls)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        plain = [_run(fn, args) for args in calls]
    outcomes = [expected for expected, _ in plain]
    assert_errors_declared(outcomes, raises, may_raise)
    for args, (expected, changed) in zip(calls, plain, strict=True):
        for mode, function in traced.items():
            actual, written = _run(function, args)
            where = f"{mode}, for shapes {[getattr(x, 'shape', x) for x in args]}"
            if isinstance(expected, Exception):
                _assert_same_error(actual, expected, where)
            elif isinstance(actual, Exception):
                actual.add_note(where)
                raise actual
            else:
                assert_same(actual, expected, rtol, atol, f"{where}: result")
                assert_same(written, changed, rtol, atol, f"{where}: argument")
    return outcomes


def options_for(mode):
    """The decorator's keywords for one of `MODES`, or for the name of a device."""
    return {"jit_compile": mode == "compiled"} if mode in MODES else {"device": mode}


def assert_errors_declared(outcomes, raises=(), may_raise=()):
    """A program that is simply broken raises both plain and traced, which is no agreement.

    So each exception among the plain outcomes must be of a declared class. Each class in `raises`
    must be seen. Those in `may_raise` need not be, but cannot account for every outcome.
    """
    errors = [each for each in outcomes if isinstance(each, Exception)]
    for error in errors:
        if not isinstance(error, (raises, may_raise)):
            raise AssertionError(f"the plain program raises {error!r}, undeclared") from error
    for kind in raises if isinstance(raises, tuple) else [raises]:
        assert any(isinstance(each, kind) for each in errors), f"no call raises {kind.__name__}"
    if errors and len(errors) == len(outcomes) and not raises:
        raise AssertionError("every call of the plain program raises") from errors[0]


def assert_same(actual, expected, rtol=None, atol=None, where="value"):
    """Two nests have one structure, and leaves of the same type, dtype, shape and value."""
    paths, leaves, structure = optree.tree_flatten_with_path(expected)
    assert optree.tree_structure(actual) == structure, f"{where}: {actual!r} is not {expected!r}"
    for path, got, wanted in zip(paths, optree.tree_leaves(actual), leaves, strict=True):
        name = f"{where} {list(path)}"
        # On Windows, these two are distinct classes for one dtype.
        assert type(got) is type(wanted) or {type(got), type(wanted)} == {np.intc, np.int32}, (
            f"{name}: {got!r} is not {wanted!r}"
        )
        if not isinstance(wanted, np.ndarray | np.generic | float | complex):
            assert got is wanted or got == wanted, f"{name}: {got!r} is not {wanted!r}"
            continue
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype.name, got.shape) == (wanted.dtype.name, wanted.shape), (
            f"{name}: {got.dtype}{got.shape} is not {wanted.dtype}{wanted.shape}"
        )
        if np.array_equal(got, wanted):
            continue
        if wanted.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, wanted, err_msg=name)
        default = TOLERANCES[wanted.dtype.name]
        tolerances = (default if each is None else each for each in (rtol, atol))
        if wanted.dtype.kind == "c":
            got, wanted = (
                _parts_unless_finite(each, np.isfinite(wanted)) for each in (got, wanted)
            )
        np.testing.assert_allclose(got, wanted, *tolerances, err_msg=name)


def _parts_unless_finite(numbers, is_finite):
    """A finite number is as accurate as its larger part. Otherwise each part must match."""
    return np.where(is_finite, [numbers, np.zeros_like(numbers)], [numbers.real, numbers.imag])


def _assert_same_error(actual, expected, where):
    # NumPy raises private subclasses of the built-in errors.
    kind = next(cls for cls in type(expected).__mro__ if "._" not in cls.__module__)
    is_refusal = isinstance(actual, to.TraceError) and not isinstance(expected, to.TraceError)
    if is_refusal or not isinstance(actual, kind):
        cause = actual if isinstance(actual, Exception) else None
        raise AssertionError(f"{where}: got {actual!r} in place of {expected!r}") from cause


def _run(fn, args):
    args = optree.tree_map(_copy, args)
    try:
        return fn(*args), args
    except Exception as error:
        return error, args


def _copy(leaf):
    """A copy with the same strides, which `ndarray.copy` would not keep."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    if leaf.flags.c_contiguous or leaf.dtype.hasobject:
        return copy.copy(leaf)
    reach = sum(abs(stride) * size for stride, size in zip(leaf.strides, leaf.shape, strict=True))
    memory = np.zeros(2 * reach + leaf.itemsize, np.uint8)
    clone = np.ndarray(leaf.shape, leaf.dtype, memory, reach, leaf.strides)
    clone[...] = leaf
    return clone
