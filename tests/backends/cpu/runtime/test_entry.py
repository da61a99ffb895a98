import ctypes
import functools
import gc
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native_programs import (
    INT64,
    INTEGER,
    CheckFailed,
    Program,
    check,
    copy_bytes,
    words,
    wrap,
)

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.entry import ArrayParameter, Dimension, ResultSpec, SizeOf
from traceonce._backends.llvm.builder import I64, PTR

FLOAT64 = np.dtype(np.float64)
DTYPES = [np.dtype(code) for code in "?bBhHiIlLqQefdFD"]


@functools.cache
def copier():
    """(bytes, n, x) gives a copy of x, of rank 0 or of shape (n,)."""
    program = Program()
    output = program.result(0, program.integer(1))
    copy_bytes(program.code, output, program.input(2), program.integer(0))
    return program.finish()


def copy_scalar(dtype, value):
    dtype = np.dtype(dtype)
    function = wrap(copier(), [INTEGER, INTEGER, ArrayParameter(dtype, ())], [ResultSpec(dtype, 0)])
    return function(dtype.itemsize, 0, value)


def vector_copier(dtype):
    parameters = [INTEGER, Dimension(), ArrayParameter(dtype, (SizeOf(1),))]
    return wrap(copier(), parameters, [ResultSpec(dtype, 1)])


@functools.cache
def calling_back():
    """(site) makes a result of 8 MB, then calls back, then fails if `site` is not 0."""
    program = Program()
    code, site = program.code, program.integer(0)
    program.result(0, 1 << 20)
    check(abi.poll(code, program.call))
    check(abi.callback(code, program.call, site, words(code, 7, -8)))
    with code.when(site.differs(0)):
        code.ret(abi.fail(code, program.call, site, words(code, *range(-1, 19)), 20))
    return program.finish()


def with_handler(handler):
    return wrap(calling_back(), [INTEGER], [ResultSpec(INT64, 1)], handler)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.char)
def test_every_dtype_goes_through(dtype):
    array = (np.arange(5) * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    for given in (array, array[:0], pickle.loads(pickle.dumps(array))):
        (copy,) = vector_copier(dtype)(given.nbytes, given)
        np.testing.assert_array_equal(copy, given, strict=True)
        assert copy.flags.owndata and copy.flags.writeable
    for given in (array[3], np.array(array[3])):
        (copy,) = copy_scalar(dtype, given)
        assert type(copy) is np.ndarray
        np.testing.assert_array_equal(copy, np.array(array[3]), strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.char)
def test_a_dtype_accepts_exactly_its_equals(dtype):
    for other in [*DTYPES, *map(np.dtype, ["g", "G", "O", "U1", "M8[s]", "m8[s]", "V8"])]:
        array = np.zeros(2, other)
        assert (vector_copier(dtype)(0, array) is not NotImplemented) == (other == dtype)
        if other.char not in "OgG":
            assert (copy_scalar(dtype, array[0]) is not NotImplemented) == (other == dtype)


@pytest.mark.parametrize("value", [1.5, -0.0, 0, -1, 2**63 - 1, -(2**63), True, False])
def test_python_scalars_have_one_dtype(value):
    for dtype in DTYPES:
        returned = copy_scalar(dtype, value)
        if dtype == np.array(value).dtype:
            assert returned[0].tobytes() == np.array(value).tobytes()
        else:
            assert returned is NotImplemented


@pytest.mark.parametrize("value", [2**63, -(2**63) - 1, None, "1", [1], np.ones(1, int)])
def test_other_things_are_not_integers(value):
    assert copy_scalar(np.int64, value) is NotImplemented


@functools.cache
def sizes_of_two_arrays():
    program = Program()
    output = program.result(0, 2)
    output.store(program.integer(0))
    output.at(I64, 1).store(program.integer(3))
    first = ArrayParameter(FLOAT64, (SizeOf(0), 3))
    second = ArrayParameter(FLOAT64, (SizeOf(3), SizeOf(0), SizeOf(3)))
    return wrap(program.finish(), [Dimension(), first, second, Dimension()], [ResultSpec(INT64, 1)])


def test_dimensions_come_from_axes():
    (sizes,) = sizes_of_two_arrays()(np.ones((2, 3)), np.ones((4, 2, 4)))
    assert sizes.tolist() == [2, 4]


MATRIX, CUBE = np.ones((2, 3)), np.ones((4, 2, 4))
MISMATCHES = {
    "too few": (MATRIX,),
    "too many": (MATRIX, CUBE, CUBE),
    "rank": (np.ones((2, 3, 1)), CUBE),
    "fixed size": (np.ones((2, 4)), CUBE),
    "size across arguments": (np.ones((5, 3)), CUBE),
    "size within an argument": (MATRIX, np.ones((4, 2, 5))),
    "order": (np.asfortranarray(MATRIX), CUBE),
    "strides": (np.ones((2, 6))[:, ::2], CUBE),
    "broadcast": (np.broadcast_to(1.0, (2, 3)), CUBE),
    "byte order": (MATRIX.astype(FLOAT64.newbyteorder()), CUBE),
    "alignment": (np.zeros(49, np.uint8)[1:].view(FLOAT64).reshape(2, 3), CUBE),
    "subclass": (np.ma.array(MATRIX), CUBE),
    "scalar": (1.0, CUBE),
    "list": (MATRIX.tolist(), CUBE),
}


@pytest.mark.parametrize("case", MISMATCHES)
def test_mismatch(case):
    assert sizes_of_two_arrays()(*MISMATCHES[case]) is NotImplemented


@pytest.mark.parametrize(
    ("parameters", "error"),
    [
        ([Dimension()], ValueError),
        ([ArrayParameter(INT64, (SizeOf(0),))], ValueError),
        ([ArrayParameter(np.dtype(object), ())], TypeError),
    ],
)
def test_bad_descriptions_are_refused(parameters, error):
    with pytest.raises(error):
        wrap(copier(), parameters)


def test_constants_and_several_results():
    program = Program()
    program.result(1).store(program.call.load(PTR).load(I64))
    program.result(0, 2, 0, 3)
    constants = np.array([42])
    results = [ResultSpec(FLOAT64, 3), ResultSpec(INT64, 0)]
    empty, constant = wrap(program.finish(), [], results, constants=constants.ctypes.data)()
    assert (empty.shape, constant) == ((2, 0, 3), 42)


def test_a_missing_result_is_an_error():
    library = Program().finish()
    assert wrap(library)() == ()
    with pytest.raises(SystemError, match="without giving its results"):
        wrap(library, [], [ResultSpec(INT64, 0)])()


@pytest.mark.parametrize(("size", "error"), [(1 << 55, MemoryError), (-1, ValueError)])
def test_a_result_that_cannot_be_made(size, error):
    with pytest.raises(error):
        wrap(copier(), [INTEGER] * 3, [ResultSpec(INT64, 1)])(0, size, 0)


def test_callback_and_failure_details():
    seen = []

    def handler(site, address):
        seen.append((site, *(ctypes.c_int64 * 2).from_address(address)))

    with pytest.raises(CheckFailed) as raised:
        with_handler(handler)(5)
    assert seen == [(5, 7, -8)]
    assert raised.value.args == (5, tuple(range(-1, abi.MAX_DETAILS - 1)))


def test_a_callbacks_exception_keeps_its_traceback():
    def handler(site, address):
        raise KeyError(site)

    with pytest.raises(KeyError) as raised:
        with_handler(handler)(3)
    assert raised.traceback[-1].name == "handler"


def test_nothing_leaks():
    token, array = object(), np.ones(3)

    def handler(site, address):
        if site == 1:
            raise KeyError(token)
        return token

    function, copy = with_handler(handler), vector_copier(FLOAT64)

    def counts():
        for _ in range(50):
            for site, error in [(1, KeyError), (2, CheckFailed)]:
                with pytest.raises(error):
                    function(site)
            function(0), copy(24, array), copy(24, token)
        gc.collect()
        watched = (token, array, handler, function.__self__, INT64, FLOAT64, NotImplemented)
        return [sys.getrefcount(thing) for thing in watched]

    tracemalloc.start()
    try:
        first, second = counts(), counts()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert first == second
    assert held < 1 << 20


def test_the_builtin_owns_what_it_needs_even_in_a_cycle():
    program = Program()
    check(abi.callback(program.code, program.call, 0, 0))
    library, kept, holder, alive = program.finish(), np.ones(1), [], []
    references = [weakref.ref(library), weakref.ref(kept)]

    def handler(site, address):
        holder.clear()
        gc.collect()
        alive.extend(reference() is not None for reference in references)

    cycle = [kept]
    holder.append(wrap(library, on_callback=handler, keep_alive=cycle))
    cycle.append(holder[0])
    del library, kept, cycle
    assert holder[0]() == ()
    assert alive == [True, True]
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_finalizer_in_a_dead_cycle_can_still_call():
    returned = []

    class Caller:
        def __del__(self):
            returned.append(self.function())

    library = Program().finish()
    caller = Caller()
    caller.function = wrap(library, keep_alive=caller)
    del caller, library
    gc.collect()
    assert returned == [()]


def test_many_threads_call_at_once():
    function = with_handler(lambda site, address: None)

    def failing_site(site):
        with pytest.raises(CheckFailed) as raised:
            function(site)
        return raised.value.args[0]

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(failing_site, range(1, 400))) == list(range(1, 400))
