"""The one `METH_FASTCALL` function through which Python enters every program.

It unboxes the arguments, runs the program and boxes the results, all as a table says: a
`TableHeader`, a `ResultType` for each result, and for each Python argument an `ArgumentSpec`
followed by one `AxisSpec` for each of its axes.
"""

from __future__ import annotations

from traceonce._backends.cpu.runtime.native import calls, layouts, system
from traceonce._backends.cpu.runtime.native.calls import CallState, ResultType
from traceonce._backends.cpu.runtime.native.layouts import CONTIGUOUS_AND_ALIGNED, ArrayFields
from traceonce._backends.cpu.runtime.native.records import Field, Record, external
from traceonce._backends.llvm.builder import (
    I8,
    I32,
    I64,
    PTR,
    U32,
    U64,
    FunctionBuilder,
    ModuleBuilder,
    Value,
)

METHOD = "traceonce_method"
"""The name of the exported `PyMethodDef`."""

# What an axis does with its size: compare it with a number, or store it in an input, or compare it
# with an input that an earlier axis stored.
FIXED, BINDS, MATCHES = range(3)

_METH_FASTCALL = 0x80


class TableHeader(Record):
    """The program's entry point and constants, and three counts."""

    run = Field(PTR)
    constants = Field(PTR)
    inputs = Field(I64)
    arguments = Field(I64)
    results = Field(I64)


class ArgumentSpec(Record):
    """What one Python argument must be, and which input of the program it becomes."""

    input = Field(I64)
    rank = Field(I64)
    type_numbers = Field(U64)
    """One bit for each of NumPy's type numbers that is accepted."""
    scalar_type = Field(PTR)
    other_scalar_type = Field(PTR)
    """Instances of these two hold the value just after their header."""
    integer_type = Field(PTR)
    """Python's `int` or `bool`, whose values must be converted."""


class AxisSpec(Record):
    """`FIXED` and a size, or `BINDS` or `MATCHES` and the position of an input."""

    rule = Field(I64)
    operand = Field(I64)


class _BuiltinSelf(Record):
    """The first items of the tuple that the builtin is bound to."""

    table = Field(PTR)
    raise_failure = Field(PTR)
    on_callback = Field(PTR)


def generate(module: ModuleBuilder) -> None:
    module.data("traceonce_name", r'private constant [9 x i8] c"compiled\00"')
    module.data(
        METHOD,
        "global {ptr, ptr, i32, ptr} "
        f"{{ptr @traceonce_name, ptr @traceonce_enter, i32 {_METH_FASTCALL}, ptr null}}",
    )
    _enter(module.function("traceonce_enter", PTR, owner=PTR, arguments=PTR, count=I64))


def _enter(code: FunctionBuilder) -> None:
    owner_tuple, arguments, count = code.arguments
    owner = _BuiltinSelf(layouts.tuple_items(owner_tuple))
    header = TableHeader(layouts.bytes_data(owner.table.get()))
    result_types, result_count = ResultType(header[1].address), header.results.get()
    input_count = header.inputs.get()
    inputs = code.emit(PTR, f"alloca i64, {input_count * 2 + result_count}")
    reader = _ArgumentReader(code, inputs, numbers=inputs.at(PTR, input_count))
    results = inputs.at(PTR, input_count * 2)

    reader.require(count.equals(header.arguments.get()))
    cursor = code.variable(result_types[result_count].address)
    with code.loop(0, count) as position:
        argument = ArgumentSpec(cursor.get())
        reader.read(arguments.at(PTR, position).load(PTR), argument)
        cursor.set(AxisSpec(argument[1].address)[argument.rank.get()].address)

    with code.loop(0, result_count) as position:
        results.at(PTR, position).store(code.constant(0, PTR))
    call = CallState.on_stack(code)
    call.fill(
        constants=header.constants.get(),
        thread=system.this_thread(code),
        failed=0,
        parent=0,
        on_callback=owner.on_callback.get(),
        result_types=result_types.address,
        results=results,
        released_state=0,
        first_chunk_time=0,
        next_signal_time=0,
    )
    system.increment_references(code, owner_tuple)
    status = code.call(header.run.get(), I32, call.address, inputs)
    call.hold_gil()
    # SciPy's special functions raise by leaving an exception behind, which NumPy would look for.
    with code.when(system.pending_error(code).differs(0), rarely=True):
        calls.capture_error(code, call.address)
    returned = _box_results(code, call, status, result_count, owner)
    system.decrement_references(code, owner_tuple)
    code.ret(returned)

    code.place(reader.mismatch)
    not_implemented = external(code, "not_implemented")
    system.increment_references(code, not_implemented)
    code.ret(not_implemented)


class _ArgumentReader:
    """Fills `inputs` from Python's arguments, or jumps to `mismatch`."""

    def __init__(self, code: FunctionBuilder, inputs: Value, numbers: Value) -> None:
        self.code, self.inputs, self.numbers = code, inputs, numbers
        self.mismatch = code.label("mismatch")

    def require(self, *conditions: Value) -> None:
        for condition in conditions:
            self.code.jump_if(~condition, self.mismatch, rarely=True)

    def read(self, instance: Value, argument: ArgumentSpec) -> None:
        kind = layouts.type_of(instance)
        for is_array in self.code.cases(kind.equals(external(self.code, "ndarray"))):
            if is_array:
                self._read_array(ArrayFields(layouts.contents(instance)), argument)
            else:
                self._read_scalar(instance, kind, argument)

    def _read_array(self, array: ArrayFields, argument: ArgumentSpec) -> None:
        code, rank = self.code, argument.rank.get()
        dtype = array.dtype.get()
        type_number = dtype.at(I8, layouts.TYPE_NUMBER_OFFSET).load(U32).cast(U64).minimum(63)
        self.require(
            array.rank.get().cast(I64).equals(rank),
            (array.flags.get() & CONTIGUOUS_AND_ALIGNED).equals(CONTIGUOUS_AND_ALIGNED),
            (argument.type_numbers.get() >> type_number & 1).differs(0),
            dtype.at(I8, layouts.BYTE_ORDER_OFFSET).load(I8).differs(layouts.SWAPPED),
        )
        self._point(argument.input.get(), array.data.get())
        with code.loop(0, rank) as position:
            axis = AxisSpec(argument[1].address)[position]
            rule, operand = axis.rule.get(), axis.operand.get()
            size = array.shape.get().at(I64, position).load(I64)
            with code.when(rule.equals(BINDS)):
                self._store(operand, size)
            expected = rule.equals(FIXED).select(
                axis.operand.address, self.numbers.at(I64, operand)
            )
            self.require(size.equals(expected.load(I64)))

    def _read_scalar(self, instance: Value, kind: Value, argument: ArgumentSpec) -> None:
        code = self.code
        for is_integer in code.cases(kind.equals(argument.integer_type.get())):
            if is_integer:
                overflow = code.stack(I32)
                number = system.read_integer(code, instance, overflow)
                self.require(overflow.load(I32).equals(0))
                # A bool is read from the first byte, which is the low one on every target.
                self._store(argument.input.get(), number)
            else:
                self.require(
                    kind.equals(argument.scalar_type.get())
                    | kind.equals(argument.other_scalar_type.get())
                )
                self._point(argument.input.get(), layouts.contents(instance))

    def _point(self, input: Value, address: Value) -> None:
        self.inputs.at(PTR, input).store(address)

    def _store(self, input: Value, number: Value) -> None:
        address = self.numbers.at(I64, input)
        address.store(number)
        self._point(input, address)


def _box_results(
    code: FunctionBuilder, call: CallState, status: Value, count: Value, owner: _BuiltinSelf
) -> Value:
    """The tuple of results, or null with the call's exception set."""
    results = call.results.get()
    failed, done = code.label("failed"), code.label("done")
    returned = code.variable(code.constant(0, PTR))
    code.jump_if((status | call.status()).differs(0), failed, rarely=True)
    with code.loop(0, count) as position:
        code.jump_if(results.at(PTR, position).load(PTR).equals(0), failed, rarely=True)
    # The tuple is made last, so that the garbage collector never sees it half filled.
    returned.set(system.new_tuple(code, count))
    code.jump_if(returned.get().equals(0), failed, rarely=True)
    with code.loop(0, count) as position:
        array = results.at(PTR, position).load(PTR)
        layouts.tuple_items(returned.get()).at(PTR, position).store(array)
    code.jump(done)

    code.place(failed)
    with code.loop(0, count) as position:
        system.decrement_references(code, results.at(PTR, position).load(PTR))
    call.fail(calls.BROKEN)  # This counts only if no failure was recorded.
    system.clear_error(code)
    for raised in code.cases(call.site.get().equals(calls.RAISED)):
        if raised:
            system.restore_error(
                code, call.error_type.get(), call.error.get(), call.traceback.get()
            )
        else:
            handler = owner.raise_failure.get()
            calls.call_handler(code, handler, call.site.get(), call.details.address)
    code.place(done)
    return returned.get()
