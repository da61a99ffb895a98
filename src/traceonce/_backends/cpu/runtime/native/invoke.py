"""A call from one program to another.

The callee is an ordinary program. It gets a `CallState` of its own, so it finds its own constants,
and its failure need not be the caller's.
"""

from __future__ import annotations

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.native.calls import CallState
from traceonce._backends.cpu.runtime.native.records import Field, Record, define
from traceonce._backends.llvm.builder import I32, I64, PTR, U8, ModuleBuilder


class Callee(Record):
    """A program to invoke. The addresses of its `bound` leading inputs follow this record."""

    run = Field(PTR)
    constants = Field(PTR)
    on_callback = Field(PTR)
    bound = Field(I64)


def generate(module: ModuleBuilder) -> None:
    code = define(module, abi.invoke)
    address, target, arguments, count, results, succeeded = code.arguments
    caller, callee, call = CallState(address), Callee(target), CallState.on_stack(code)
    bound = callee.bound.get()
    inputs = code.emit(PTR, f"alloca ptr, {bound + count}")
    for start, source, length in ((0, callee[1].address, bound), (bound, arguments, count)):
        with code.loop(0, length) as position:
            inputs.at(PTR, position + start).store(source.at(PTR, position).load(PTR))
    call.fill(
        constants=callee.constants.get(),
        thread=caller.thread.get(),
        failed=0,
        parent=address,
        on_callback=callee.on_callback.get(),
        results=results,
    )
    has_failed = code.call(callee.run.get(), I32, call.address, inputs).differs(0)
    succeeded.store((~has_failed).cast(U8))
    with code.when(has_failed, rarely=True), code.when(call.site.get() < 0):
        details = call.details
        abi.fail(code, address, call.site.get(), details.address.at(I64, 1), details.get())
    code.ret(caller.status())
