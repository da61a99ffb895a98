import functools
import sys

import pytest
from support.native_programs import INT64, INTEGER, Program, check, resident_megabytes, wrap

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.entry import ResultSpec
from traceonce._backends.cpu.runtime.native.memory import MAX_FREE_BYTES
from traceonce._backends.llvm.builder import I8, I32, I64, PTR

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")


@functools.cache
def reserving():
    """(a, b) reserves one slot twice and fills it. It gives the slot before and after release."""
    program = Program()
    code, slots = program.code, program.result(0, 2, 2)
    slot = code.zeroed_stack(I64, 2)
    for size in map(program.integer, range(2)):
        check(abi.reserve(code, program.call, slot, size))
        code.call("memset", PTR, slot.load(PTR), code.constant(1, I32), size)
    for row in range(2):
        slots.at(I64, 2 * row).store(slot.load(I64.with_lanes(2)))
        abi.release(code, slot)
    return wrap(program.finish(), [INTEGER] * 2, [ResultSpec(INT64, 2)])


@pytest.mark.parametrize("sizes", [(0, 0), (1, 100), (100, 1), (70_000, 5 << 20), (3 << 20, 0)])
def test_slots_are_aligned_and_large_enough(sizes):
    (data, capacity), released = reserving()(*sizes)[0]
    assert data != 0 and data % 64 == 0
    assert capacity >= max(sizes)
    assert released.tolist() == [0, 0]


@pytest.mark.parametrize("size", [-1, -(2**63), 2**55, 2**63 - 1])
def test_impossible_sizes(size):
    with pytest.raises(MemoryError, match="cannot allocate"):
        reserving()(100_000, size)


@linux_only
def test_large_blocks_are_reused():
    import resource

    def faults():
        reserving()(0, 40 << 20)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt

    before = faults()
    assert min(faults() - before for _ in range(3)) < 10


@linux_only
def test_the_free_list_is_bounded():
    before = resident_megabytes()
    for megabytes in range(60, 70):
        reserving()(0, megabytes << 20)
    assert resident_megabytes() - before < MAX_FREE_BYTES / 2**20 + 16


def test_threads_never_share_a_block():
    program = Program()
    with program.parallel(program.result(0, 2000), 2000) as task:
        call, intact, begin, _ = task.arguments
        slot, size, mark = task.zeroed_stack(I64, 2), 65536 + begin * 8, begin.cast(I8)
        check(abi.reserve(task, call, slot, size))
        slot.load(PTR).store(mark)
        task.call("memset", PTR, slot.load(PTR).at(I8, 1), task.constant(0, I32), size - 1)
        intact.at(I64, begin).store(slot.load(PTR).load(I8).equals(mark).cast(I64))
        abi.release(task, slot)
    assert wrap(program.finish(), [], [ResultSpec(INT64, 1)])()[0].all()
