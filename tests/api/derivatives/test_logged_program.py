"""From a tape's log to the program that is replayed. Nothing here is traced."""

import numpy as np
import pytest

import traceonce as to
from traceonce._api.derivatives.logged_program import LogSlice
from traceonce._state.call_log import CallLog

X = np.array([0.5, -1.0, 2.0])


def program_of(fn, source):
    log = CallLog(())
    log.open()
    try:
        target = fn(source)
    finally:
        log.close()
    is_variable = isinstance(source, to.Variable)
    return LogSlice(log, [target.value], [source if is_variable else source.value]).program()


@pytest.mark.parametrize(
    ("fn", "calls", "inputs"),
    [
        (lambda x: np.sin(x) * x, ["sin", "mul"], 1),
        (lambda x: (np.cos(x), np.sin(x))[1], ["sin"], 1),
        (lambda x: x * 2.0 + 2.0, ["mul", "add"], 2),
        (lambda x: x * 2.0 + 3.0, ["mul", "add"], 3),
        (lambda x: x**2, ["pow"], 1),
        (lambda x: np.add(*np.split(x, 3)[:2]), ["split", "add"], 1),
    ],
)
def test_it_has_the_calls_that_the_target_needs_and_each_constant_once(fn, calls, inputs):
    program, given = program_of(fn, to.watch(X))
    assert ([call.function.__name__ for call in program.calls], len(given)) == (calls, inputs)


def test_data_is_no_part_of_it_and_an_int_is():
    def scaled_power(scale, power):
        return program_of(lambda x: (x * scale) ** power, to.watch(X * scale))[0]

    assert len({scaled_power(2.0, 2), scaled_power(3.0, 2)}) == 1
    assert scaled_power(2.0, 2) != scaled_power(2.0, 3)


def test_work_from_before_the_log_began_is_an_input():
    x = to.watch(X)
    with to.GradientTape():
        before = np.sin(x)
        program, inputs = program_of(lambda x: before * x, x)
    assert (len(program.calls), inputs) == (1, [x.value, inputs[1]])
    assert inputs[1].array is before.value.array


def test_a_variable_has_a_register_for_each_value_that_was_read():
    program = program_of(lambda v: v * v * v.assign(X + 1), to.Variable(X))[0]
    assert len(program.sources[0].registers) == 2
