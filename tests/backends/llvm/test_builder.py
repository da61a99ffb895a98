"""The text that the IR builder writes, and what its control flow does when it runs."""

import ctypes

import pytest

from traceonce._backends.cpu.runtime import codegen, support
from traceonce._backends.llvm.builder import (
    F32,
    F64,
    I8,
    I32,
    I64,
    PTR,
    U8,
    U64,
    VOID,
    FunctionBuilder,
    ModuleBuilder,
)
from traceonce._backends.llvm.target import Target, host

SSE2 = Target("x86_64-unknown-linux-gnu", "x86-64", ("sse2",))
ARM = Target("aarch64-unknown-linux-gnu", "generic", ("neon",))


def last_instruction(build, type, target=SSE2):
    code = ModuleBuilder(target).function("f", VOID, x=type)
    build(*code.arguments)
    return code.text().splitlines()[-3].partition(" = ")[2]


@pytest.mark.parametrize(
    ("build", "type", "text"),
    [
        (lambda x: x + 1, I64, "add i64 %x, 1"),
        (lambda x: x + 1, F64, "fadd double %x, 0x3ff0000000000000"),
        (lambda x: x * 0.1, F32, "fmul float %x, 0x3fb99999a0000000"),
        (lambda x: x * 1e300, F32, "fmul float %x, 0x7ff0000000000000"),
        (lambda x: x & 254, U8, "and i8 %x, -2"),
        (lambda x: x >> 2, I64, "ashr i64 %x, 2"),
        (lambda x: x >> 2, U64, "lshr i64 %x, 2"),
        (lambda x: x < x, I32, "icmp slt i32 %x, %x"),
        (lambda x: x < x, U8, "icmp ult i8 %x, %x"),
        (lambda x: x.differs(x), F64, "fcmp une double %x, %x"),
        (lambda x: x - 2, I32.with_lanes(4), "sub <4 x i32> %x, splat (i32 2)"),
        (lambda x: x.cast(I64), I8, "sext i8 %x to i64"),
        (lambda x: x.cast(I64), U8, "zext i8 %x to i64"),
        (lambda x: x.cast(F32), U8.with_lanes(2), "uitofp <2 x i8> %x to <2 x float>"),
        (lambda x: x.at(F32, 3), PTR, "getelementptr float, ptr %x, i64 3"),
        (lambda x: x.load(F32.with_lanes(8)), PTR, "load <8 x float>, ptr %x, align 4"),
    ],
)
def test_an_instruction_follows_the_type_of_its_operands(build, type, text):
    assert last_instruction(build, type) == text


@pytest.mark.parametrize(("target", "start"), [(SSE2, "fadd"), (ARM, "call double @llvm.fma.f64")])
def test_a_multiply_add_is_fused_only_where_the_processor_can(target, start):
    assert last_instruction(lambda x: x.code.multiply_add(x, x, x), F64, target).startswith(start)


def test_a_value_has_no_truth_while_the_code_is_written():
    with pytest.raises(TypeError, match="not known"):
        last_instruction(lambda x: bool(x < 0), I64)


def test_equal_functions_are_kept_once_and_only_outside_calls_are_imported():
    module = ModuleBuilder(SSE2)

    def adding(number):
        code = FunctionBuilder(module, F64, {"x": F64})
        code.ret(code.call("cos", F64, code.intrinsic("sqrt", code.arguments[0] + number)))
        return code

    names = [module.add_private("add", adding(number)) for number in (1, 2, 1)]
    assert names[0] == names[2] != names[1]
    assert module.helper("add", "key", lambda: adding(2)) == names[1]
    assert module.helper("add", "key", pytest.fail) == names[1]
    code = module.function("f", F64, x=F64)
    code.ret(code.call(names[0], F64, *code.arguments))
    assert str(module).count("define") == 3
    assert module.imports() == ["cos"]


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(n // 2 if n % 2 == 0 else 3 * n + 1)


def test_loops_and_branches_run_as_pythons_do():
    module = ModuleBuilder(host())
    code = module.function("steps", I64, stop=I64)
    total = code.variable(code.constant(0, I64))
    with code.loop(1, code.arguments[0], 3) as start:
        n = code.variable(start)
        with code.forever() as done:
            code.jump_if(n.get().equals(1), done)
            for is_even in code.cases((n.get() & 1).equals(0)):
                n.set(n.get() >> 1 if is_even else 3 * n.get() + 1)
            total.set(total.get() + 1)
    code.ret(total.get())
    library = support.load([codegen.compile_object(str(module), host())], ["steps"])
    steps = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["steps"])
    for stop in (-4, 1, 2, 5, 30):
        assert steps(stop) == sum(map(collatz_steps, range(1, stop, 3)))
