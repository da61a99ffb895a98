"""From a prepared graph to machine code, compiling only what no cache holds."""

from __future__ import annotations

import collections
import hashlib
import marshal
import weakref
from typing import TYPE_CHECKING

from traceonce._backends import counters, disk_cache
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import link, support
from traceonce._backends.llvm.target import code_key, host
from traceonce._locks import ForkSafeLock

if TYPE_CHECKING:
    from traceonce._backends.manifest import Manifest

_MAX_LIBRARIES = 256
_libraries: collections.OrderedDict[str, link.JitLibrary] = collections.OrderedDict()
_wanted: weakref.WeakValueDictionary[str, ForkSafeLock] = weakref.WeakValueDictionary()
"""A lock for each program that is being asked for, so that threads compile it once."""
_lock = ForkSafeLock()


def library_for(manifest: Manifest) -> link.JitLibrary:
    """The program's machine code, loaded."""
    key = key_of(manifest)
    with _lock:
        turn = _wanted.setdefault(key, ForkSafeLock())
    with turn:
        return cached_library(key) or _compile(key, manifest)


def key_of(manifest: Manifest) -> str:
    """The name under which the caches keep a program's machine code."""
    digest = hashlib.sha256(manifest.text.encode(errors="surrogatepass")).hexdigest()
    return digest + code_key(host())


def cached_library(key: str) -> link.JitLibrary | None:
    """The machine code that is in memory or on disk under a key. Nothing is compiled."""
    if (library := _libraries.get(key)) is None:
        if (payload := disk_cache.read(key)) is None:
            return None
        library = _load(*marshal.loads(payload))
    counters.count("cache_hits")
    return _remember(key, library)


def _compile(key: str, manifest: Manifest) -> link.JitLibrary:
    with support.loading():
        # A warm start never needs the code generators.
        from traceonce._backends.cpu.runtime.kernel_cache import compile_program

        objects, imports = compile_program(manifest, host())
    objects = link.prelink(objects)
    counters.count("compiles")
    disk_cache.write(key, marshal.dumps((objects, imports)))
    return _remember(key, _load(objects, imports))


def _load(objects: list[bytes], imports: list[str]) -> link.JitLibrary:
    return support.load(objects, [abi.ENTRY], imports)


def _remember(key: str, library: link.JitLibrary) -> link.JitLibrary:
    with _lock:
        _libraries[key] = library
        _libraries.move_to_end(key)
        if len(_libraries) > _MAX_LIBRARIES:
            _libraries.popitem(last=False)
    return library
