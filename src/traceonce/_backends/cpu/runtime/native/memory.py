"""The allocator for temporary arrays.

The C library hands large blocks back to the system, and touching fresh pages costs more than most
kernels do. So recently released large blocks go on a free list, up to a limit, for the next call.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.native import system
from traceonce._backends.cpu.runtime.native.calls import OUT_OF_MEMORY
from traceonce._backends.cpu.runtime.native.records import (
    Field,
    FieldRef,
    Record,
    address_as_integer,
    define,
)
from traceonce._backends.llvm.builder import (
    I8,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    ModuleBuilder,
    Value,
)

FREE_LIST = "traceonce_free_list"
MAX_FREE_BYTES = 256 << 20
_MAX_FREE_BLOCKS = 128
_LARGE = 64 << 10
_HUGE = 4 << 20
_ABSURD = 1 << 56


class FreeList(Record):
    """A linked list of unused blocks, the latest first, under a spin lock."""

    locked = Field(I64)
    first = Field(PTR)


class _Block(Record):
    """The header that lies just before a block's data."""

    allocation = Field(PTR)
    capacity = Field(I64)
    following = Field(PTR)


class _BufferSlot(Record):
    """The slot that `abi.reserve` fills."""

    data = Field(PTR)
    capacity = Field(I64)


_trim = abi.Service("traceonce_trim", VOID, {"bytes": I64})
"""Free the oldest unused blocks, keeping at most `bytes`."""


def generate(module: ModuleBuilder) -> None:
    module.data(FREE_LIST, f"global [{FreeList.words} x i64] zeroinitializer, align 64")
    _reserve(define(module, abi.reserve))
    _release(define(module, abi.release))
    _trim_free_list(define(module, _trim))


@contextmanager
def _locked_free_list(code: FunctionBuilder) -> Iterator[FieldRef]:
    """Lock the list, and give the field that points at its first block."""
    free_list = FreeList(code.address_of(FREE_LIST))
    with code.forever() as locked:
        code.jump_if(free_list.locked.exchange(1).equals(0), locked)
        system.yield_processor(code)
    yield free_list.first
    free_list.locked.store_release(0)


def _reserve(code: FunctionBuilder) -> None:
    call, address, size = code.arguments
    slot = _BufferSlot(address)

    def succeed(block: _Block) -> None:
        slot.fill(data=block[1].address, capacity=block.capacity.get())
        code.ret(0)

    with code.when((size >= 0) & (size <= slot.capacity.get()) & slot.data.get().differs(0)):
        code.ret(0)
    abi.release(code, address)
    with code.when(size >= _LARGE):
        reused = _take_free_block(code, size)
        with code.when(reused.address.differs(0)):
            succeed(reused)
    with code.when((size >= 0) & (size < _ABSURD)), code.loop(0, 2):
        allocation = system.malloc(code, size + (8 * _Block.words + abi.ALIGNMENT))
        with code.when(allocation.differs(0)):
            data = _align(_Block(allocation)[1].address, abi.ALIGNMENT)
            block = _Block(data)[-1]
            block.fill(allocation=allocation, capacity=size.maximum(1))
            _ask_for_huge_pages(code, data, size)
            succeed(block)
        _trim(code, 0)
    details = code.variable(size).address
    code.ret(abi.fail(code, call, OUT_OF_MEMORY, details, 1))


def _align(address: Value, alignment: int) -> Value:
    return address.at(I8, -address_as_integer(address) & (alignment - 1))


def _ask_for_huge_pages(code: FunctionBuilder, data: Value, size: Value) -> None:
    if code.module.target.is_linux and (advice := getattr(mmap, "MADV_HUGEPAGE", None)):
        with code.when(size >= _HUGE):
            system.madvise(code, _align(data, mmap.PAGESIZE), size - mmap.PAGESIZE, advice)


def _take_free_block(code: FunctionBuilder, size: Value) -> _Block:
    """Unlink the latest block that is large enough and at least half used, or give null."""
    with _locked_free_list(code) as first:
        link = code.variable(first.address)
        with code.forever() as done:
            block = _Block(link.get().load(PTR))
            code.jump_if(block.address.equals(0), done)
            capacity = block.capacity.get()
            with code.when((size <= capacity) & (capacity >> 1 <= size)):
                link.get().store(block.following.get())
                code.jump(done)
            link.set(block.following.address)
    return block


def _release(code: FunctionBuilder) -> None:
    slot = _BufferSlot(code.arguments[0])
    data = slot.data.get()
    is_owned = slot.capacity.get().differs(0)
    slot.fill(data=0, capacity=0)
    with code.when(is_owned):
        block = _Block(data)[-1]
        capacity = block.capacity.get()
        with code.when((capacity < _LARGE) | (capacity > MAX_FREE_BYTES)):
            system.free(code, block.allocation.get())
            code.ret()
        with _locked_free_list(code) as first:
            block.following.set(first.get())
            first.set(block.address)
        _trim(code, MAX_FREE_BYTES)


def _trim_free_list(code: FunctionBuilder) -> None:
    bytes_left = code.variable(code.arguments[0])
    blocks_left = code.variable(code.constant(_MAX_FREE_BLOCKS, I64))
    with _locked_free_list(code) as first:
        link = code.variable(first.address)
        with code.forever() as done:
            block = _Block(link.get().load(PTR))
            code.jump_if(block.address.equals(0), done)
            bytes_left.set(bytes_left.get() - block.capacity.get())
            blocks_left.set(blocks_left.get() - 1)
            for kept in code.cases((bytes_left.get() >= 0) & (blocks_left.get() >= 0)):
                if kept:
                    link.set(block.following.address)
                else:
                    link.get().store(block.following.get())
                    system.free(code, block.allocation.get())
