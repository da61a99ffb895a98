"""From object code to addresses in this process: by `elf` and `loader`, or else by `orc`."""

from __future__ import annotations

import marshal
import mmap
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from traceonce._backends.cpu.runtime import elf, loader
from traceonce._locks import uninterrupted

_IMAGE_MAGIC = b"traceonce image\n"


class JitLibrary:
    """Object files linked with each other into this process.

    Their addresses are valid while this object lives.
    """

    def __init__(
        self, objects: Sequence[bytes], exports: Iterable[str], addresses: Mapping[str, int]
    ) -> None:
        if image := _image(objects):
            places = {name: image.symbols[name] for name in exports}
            base, unload = loader.load(image, addresses)
            self._exports = {name: base + place for name, place in places.items()}
        else:
            from traceonce._backends.cpu.runtime import orc

            self._exports, unload = uninterrupted(
                lambda: orc.load(objects, list(exports), addresses)
            )
        # In a dead cycle, another object's finalizer may still call the code. The collector does
        # not track arrays, so this one dies only after all of those have run.
        self._lifetime = np.empty(0)
        weakref.finalize(self._lifetime, unload).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._exports[name]


def prelink(objects: Sequence[bytes]) -> list[bytes]:
    """What a cache should keep in place of a program's objects, since it loads sooner.

    That is one linked image where we can make it, and otherwise the objects as they are.
    """
    image = _image(objects)
    return [_IMAGE_MAGIC + marshal.dumps(tuple(image))] if image else list(objects)


def _image(objects: Sequence[bytes]) -> elf.Image | None:
    if len(objects) == 1 and objects[0].startswith(_IMAGE_MAGIC):
        return elf.Image(*marshal.loads(memoryview(objects[0])[len(_IMAGE_MAGIC) :]))
    with suppress(elf.Unlinkable):
        return elf.link(objects, mmap.PAGESIZE) if loader.is_available() else None
    return None
