"""From a prepared graph to machine code, compiling only what no cache holds."""

from __future__ import annotations

import collections
import hashlib

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import codegen, counters, disk_cache, link, support
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import host
from traceonce._backends.manifest import Manifest
from traceonce._locks import ForkSafeLock

_MAX_LIBRARIES = 256
_MAX_OPTIMIZED_LINES = 6_000
"""LLVM's passes pay off in loops over scalars, but their time grows faster than a program does."""
_libraries: collections.OrderedDict[str, link.JitLibrary] = collections.OrderedDict()
_lock = ForkSafeLock()


def library_for(manifest: Manifest) -> link.JitLibrary:
    """The program's machine code, loaded."""
    key = key_of(manifest)
    with _lock:  # Threads that want one program at once compile it once.
        if library := cached_library(key):
            return library
        code, imports = disk_cache.object_code(key, lambda: _compile(manifest))[0]
        counters.count("compiles")
        return _load(key, code, imports)


def key_of(manifest: Manifest) -> str:
    """The name under which the caches keep a program's machine code."""
    digest = hashlib.sha256(manifest.text.encode(errors="surrogatepass")).hexdigest()
    return digest + disk_cache.fingerprint(host())


def cached_library(key: str) -> link.JitLibrary | None:
    """The machine code that is in memory or on disk under a key. Nothing is compiled."""
    with _lock:
        if key in _libraries:
            _libraries.move_to_end(key)
        elif (payload := disk_cache.read(key)) is not None:
            imports, _, code = payload.partition(b"\n")
            _load(key, code, imports.decode().split())
        else:
            return None
        counters.count("cache_hits")
        return _libraries[key]


def _load(key: str, code: bytes, imports: list[str]) -> link.JitLibrary:
    library = _libraries[key] = support.load(code, [abi.ENTRY], imports)
    if len(_libraries) > _MAX_LIBRARIES:
        _libraries.popitem(last=False)
    return library


def _compile(manifest: Manifest) -> disk_cache.ObjectCode:
    from traceonce._backends.cpu.program import generate  # A warm start never needs this.

    module = generate(manifest, host())
    return assemble(module), module.imports()


def assemble(module: ModuleBuilder) -> bytes:
    text = str(module)
    optimize = module.has_tight_loop and text.count("\n") < _MAX_OPTIMIZED_LINES
    return codegen.compile_object(text, host(), optimize=optimize)
