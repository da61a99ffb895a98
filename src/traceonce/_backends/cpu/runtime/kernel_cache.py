"""From a prepared graph to object files, one for each kernel, compiling only those that are new.

A unit's key is a digest of all its LLVM text, so nothing that decides its code can be left out.
"""

from __future__ import annotations

import collections
import functools
import hashlib
from collections.abc import Hashable

from traceonce._backends import disk_cache
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.program import generate
from traceonce._backends.cpu.report import Report
from traceonce._backends.cpu.runtime import codegen, threads
from traceonce._backends.cpu.runtime.compile_queue import CompileQueue
from traceonce._backends.cpu.stopwatch import Stopwatch
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.functions import Effort, Function
from traceonce._backends.llvm.target import Target, code_key
from traceonce._backends.llvm.units import Partitioner, Unit
from traceonce._backends.manifest import Manifest
from traceonce._locks import ForkSafeLock

_MOST_THREADS = 8
"""More would wait for the one that writes the text."""
_MOST_OBJECTS, _MOST_HELPERS = 2048, 256

_objects: collections.OrderedDict[tuple[Target, str], bytes] = collections.OrderedDict()
_helpers: dict[Target, dict[Hashable, Function]] = {}
"""The functions whose text need not be written again, such as microkernels."""
_lock = ForkSafeLock()


def compile_program(
    manifest: Manifest,
    target: Target,
    stopwatch: Stopwatch | None = None,
    report: Report | None = None,
) -> tuple[list[bytes], list[str]]:
    """A program's object files, and the names that they import."""
    cached: list[bytes] = []
    helpers = _helpers.setdefault(target, {})
    if len(helpers) > _MOST_HELPERS:
        helpers = _helpers[target] = {}

    def take(unit: Unit) -> None:
        if unit.name == abi.ENTRY:  # The cache of whole programs holds that.
            queue.put(functools.partial(_compile, unit, target), unit.cost)
            return
        digest = hashlib.sha256(f"{unit.effort} {unit.text}".encode()).hexdigest()
        if code := _recall(target, digest):
            cached.append(code)
        else:
            queue.put(lambda: _keep(target, digest, _compile(unit, target)), unit.cost)

    with CompileQueue(min(threads.get_num_threads(), _MOST_THREADS)) as queue:
        partitioner = Partitioner(target, take)
        module = ModuleBuilder(target, partitioner.add, helpers)
        generate(manifest, module, stopwatch, report)
        partitioner.export(module.finished(abi.ENTRY))
        return [*cached, *queue.results()], module.imports()


def _compile(unit: Unit, target: Target) -> bytes:
    level = 0 if unit.effort is Effort.LEAST else 2
    optimize = unit.effort is Effort.MOST
    return codegen.compile_object(unit.text, target, level=level, optimize=optimize)


def _recall(target: Target, digest: str) -> bytes | None:
    code = _objects.get((target, digest))
    if code is None and disk_cache.is_enabled():
        code = disk_cache.read(_disk_key(target, digest))
    return code and _remember(target, digest, code)


def _keep(target: Target, digest: str, code: bytes) -> bytes:
    if disk_cache.is_enabled():
        disk_cache.write(_disk_key(target, digest), code)
    return _remember(target, digest, code)


def _remember(target: Target, digest: str, code: bytes) -> bytes:
    with _lock:
        _objects[target, digest] = code
        _objects.move_to_end((target, digest))
        if len(_objects) > _MOST_OBJECTS:
            _objects.popitem(last=False)
    return code


def _disk_key(target: Target, digest: str) -> str:
    return f"kernel {digest} {code_key(target)}"
