"""A static linker for the ELF objects that LLVM emits on x86-64 and aarch64.

It lays out the sections of some position-independent objects as one `Image`, and applies every
relocation that does not depend on where the image will be loaded. An imported function is called
through a stub and the global offset table, so it may lie at any distance. Anything that this file
does not know raises `Unlinkable`.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

READ, WRITE, EXECUTE = 1, 2, 4
"""The bits of a segment's protection, as `mprotect` numbers them."""

_MAGIC = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1.
_HEADER = struct.Struct("<16xHH20xQ10xHHH")
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_INT32, _WORD = struct.Struct("<i"), struct.Struct("<I")

_RELOCATABLE = 1
_PROGBITS, _SYMTAB, _RELA, _NOBITS, _REL, _GROUP = 1, 2, 4, 8, 9, 17
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECUTE, _SHF_MERGE_STRINGS = 1, 2, 4, 0x30
_UNDEFINED, _FIRST_RESERVED = 0, 0xFF00
_LOCAL, _GLOBAL, _WEAK = range(3)
_FILE = 4
"""The last of the symbol types that are understood. Common, thread-local and indirect follow."""

_SEGMENTS = {
    _SHF_ALLOC | _SHF_EXECUTE: READ | EXECUTE,
    _SHF_ALLOC | _SHF_WRITE: READ | WRITE,
    _SHF_ALLOC: READ,
}
"""From a section's flags to its segment, in their order. The offset table grows at the very end."""
_SECTION_NAMES = (b".text", b".data", b".bss", b".rodata")
"""Others, such as constructors and unwinding tables, would need more than to be loaded."""
_STUB_BYTES = 16


class Unlinkable(Exception):
    """An object has something that this linker does not understand."""


class Image(NamedTuple):
    """Linked code that can be loaded at the start of any page. Places are offsets from there."""

    size: int
    segments: list[tuple[int, int, bytes]]
    """The place, protection and contents of each. No two share a page."""
    symbols: dict[str, int]
    pointers: list[tuple[int, str, int]]
    """The words that need an address: each one's place, an import's name, and an addend. The name
    is empty for the address of the image itself."""


def link(objects: Sequence[bytes], page_size: int) -> Image:
    """Link objects for one processor into an image."""
    try:
        return _Linker([_Object(each) for each in objects], page_size).link()
    except (struct.error, LookupError, ValueError) as error:
        raise Unlinkable(f"an object is malformed, or too large: {error!r}") from error


# What a relocation refers to: a symbol, the way to call it, or its entry in the offset table.
_DIRECT, _CALL, _TABLE = range(3)
_Patch: TypeAlias = Callable[[bytearray, int, int], None]
"""Makes the field at a place in the image refer to another place."""


def _relative32(memory: bytearray, place: int, target: int) -> None:
    _INT32.pack_into(memory, place, target - place)


def _insert(memory: bytearray, place: int, bits: int) -> None:
    _WORD.pack_into(memory, place, _WORD.unpack_from(memory, place)[0] | bits)


def _signed_field(value: int, width: int) -> int:
    if not -(1 << width - 1) <= value < 1 << width - 1:
        raise Unlinkable("a relocation is out of range")
    return value & (1 << width) - 1


def _scaled(value: int, shift: int) -> int:
    if value & (1 << shift) - 1:
        raise Unlinkable("a relocation is misaligned")
    return value >> shift


def _arm_branch(memory: bytearray, place: int, target: int) -> None:
    _insert(memory, place, _signed_field(_scaled(target - place, 2), 26))


def _arm_page(memory: bytearray, place: int, target: int) -> None:
    pages = _signed_field((target >> 12) - (place >> 12), 21)
    _insert(memory, place, (pages & 3) << 29 | pages >> 2 << 5)


def _arm_page_offset(shift: int, memory: bytearray, place: int, target: int) -> None:
    _insert(memory, place, _scaled(target & 0xFFF, shift) << 10)


def _x86_stub(memory: bytearray, place: int, entry: int) -> None:
    memory[place : place + 2] = b"\xff\x25"  # jmp [rip + entry]
    _relative32(memory, place + 2, entry - 4)


def _arm_stub(memory: bytearray, place: int, entry: int) -> None:
    # adrp x16, entry; ldr x16, [x16, :lo12:entry]; br x16
    struct.pack_into("<3I", memory, place, 0x90000010, 0xF9400210, 0xD61F0200)
    _arm_page(memory, place, entry)
    _arm_page_offset(3, memory, place + 4, entry)


class _Machine(NamedTuple):
    """A processor's relocations, by the numbers in its ABI."""

    pointer: int
    relative: dict[int, tuple[int, _Patch]]
    write_stub: _Patch


_X86_64 = _Machine(
    pointer=1,  # 64
    relative={
        2: (_DIRECT, _relative32),  # PC32
        4: (_CALL, _relative32),  # PLT32
        9: (_TABLE, _relative32),  # GOTPCREL
        41: (_TABLE, _relative32),  # GOTPCRELX
        42: (_TABLE, _relative32),  # REX_GOTPCRELX
    },
    write_stub=_x86_stub,
)
_AARCH64 = _Machine(
    pointer=257,  # ABS64
    relative={
        261: (_DIRECT, _relative32),  # PREL32
        275: (_DIRECT, _arm_page),  # ADR_PREL_PG_HI21
        277: (_DIRECT, functools.partial(_arm_page_offset, 0)),  # ADD_ABS_LO12_NC
        278: (_DIRECT, functools.partial(_arm_page_offset, 0)),  # LDST8_ABS_LO12_NC
        284: (_DIRECT, functools.partial(_arm_page_offset, 1)),  # LDST16_ABS_LO12_NC
        285: (_DIRECT, functools.partial(_arm_page_offset, 2)),  # LDST32_ABS_LO12_NC
        286: (_DIRECT, functools.partial(_arm_page_offset, 3)),  # LDST64_ABS_LO12_NC
        299: (_DIRECT, functools.partial(_arm_page_offset, 4)),  # LDST128_ABS_LO12_NC
        282: (_CALL, _arm_branch),  # JUMP26
        283: (_CALL, _arm_branch),  # CALL26
        311: (_TABLE, _arm_page),  # ADR_GOT_PAGE
        312: (_TABLE, functools.partial(_arm_page_offset, 3)),  # LD64_GOT_LO12_NC
    },
    write_stub=_arm_stub,
)
_MACHINES = {62: _X86_64, 183: _AARCH64}


class _Object:
    """The parts of one object file."""

    def __init__(self, data: bytes) -> None:
        kind, self.machine, start, entry_size, count, names_at = _HEADER.unpack_from(data)
        if not data.startswith(_MAGIC) or (kind, entry_size) != (_RELOCATABLE, _SECTION.size):
            raise Unlinkable("it is not a 64-bit little-endian ELF object")
        self.sections: list[tuple[int, int, int, bytes]] = []
        """The number, protection, alignment and contents of each section that is loaded."""
        self.relocations: list[tuple[int, bytes]] = []
        """The number of a section, and its table."""
        self.symbols: list[tuple[str, int, int, int]] = []
        """The name, binding, section and value of each. Local ones are left unnamed."""
        self.places: dict[int, int] = {}
        """Where the linker has put each section."""

        def read(offset: int, size: int) -> bytes:
            if offset + size > len(data):
                raise Unlinkable("an object is cut short")
            return data[offset : offset + size]

        headers = list(_SECTION.iter_unpack(read(start, count * entry_size)))
        names = read(*headers[names_at][3:5])
        for number, (name, kind, flags, offset, size, link, info, alignment) in enumerate(headers):
            protection = _SEGMENTS.get(flags & ~_SHF_MERGE_STRINGS)
            is_plain = names.startswith(_SECTION_NAMES, name)
            if kind == _SYMTAB:
                self.symbols = list(_symbols(read(offset, size), read(*headers[link][3:5])))
            elif kind == _RELA:
                self.relocations.append((info, read(offset, size)))
            elif kind in (_PROGBITS, _NOBITS) and protection and is_plain:
                contents = read(offset, size) if kind == _PROGBITS else bytes(size)
                self.sections.append((number, protection, alignment or 1, contents))
            elif flags & _SHF_ALLOC or kind in (_REL, _GROUP):
                raise Unlinkable(f"a section has type {kind:#x} and flags {flags:#x}")


def _symbols(table: bytes, names: bytes) -> Iterator[tuple[str, int, int, int]]:
    for start, info, section, value in _SYMBOL.iter_unpack(table):
        binding, kind = divmod(info, 16)
        name = "" if binding == _LOCAL else names[start : names.index(0, start)].decode()
        if kind > _FILE or binding > _WEAK or (name and section >= _FIRST_RESERVED):
            raise Unlinkable(f"the symbol {name!r} is of an unknown kind")
        yield name, binding, section, value


class _Linker:
    def __init__(self, objects: list[_Object], page_size: int) -> None:
        (self.machine,) = (_MACHINES[number] for number in {each.machine for each in objects})
        self.objects, self.page_size = objects, page_size
        self.memory = bytearray()
        self.pointers: list[tuple[int, str, int]] = []
        self.stubs: dict[str, int] = {}
        self.entries: dict[int | str, int] = {}
        """The offset table's entry for each place in the image and each import that has one."""

    def link(self) -> Image:
        definitions = self._definitions()
        names = dict.fromkeys(name for each in self.objects for name, *_ in each.symbols if name)
        starts, ends = [], []
        for protection in _SEGMENTS.values():
            starts.append(self._align(self.page_size))
            if protection & EXECUTE:
                self._place_stubs(name for name in names if name not in definitions)
            self._place_sections(protection)
            ends.append(len(self.memory))
        symbols = {name: each.places[at] + value for name, (each, at, value) in definitions.items()}
        for each in self.objects:
            self._relocate(each, symbols)
        for name, place in self.stubs.items():
            self.machine.write_stub(self.memory, place, self._entry(name))
        ends[-1] = len(self.memory)
        segments = [
            (start, protection, bytes(self.memory[start:end]))
            for start, end, protection in zip(starts, ends, _SEGMENTS.values(), strict=True)
            if start < end
        ]
        return Image(len(self.memory), segments, symbols, self.pointers)

    def _definitions(self) -> dict[str, tuple[_Object, int, int]]:
        """The object, section and value of each global symbol. A weak one yields to any other."""
        strong: dict[str, tuple[_Object, int, int]] = {}
        weak: dict[str, tuple[_Object, int, int]] = {}
        for each in self.objects:
            for name, binding, section, value in each.symbols:
                if binding == _LOCAL or (binding, section) == (_GLOBAL, _UNDEFINED):
                    continue
                if section == _UNDEFINED or (binding == _GLOBAL and name in strong):
                    raise Unlinkable(f"the symbol {name!r} is optional, or defined twice")
                (strong if binding == _GLOBAL else weak).setdefault(name, (each, section, value))
        return weak | strong

    def _align(self, alignment: int) -> int:
        if self.page_size % alignment:
            raise Unlinkable(f"a section is aligned to {alignment} bytes")
        self.memory += bytes(-len(self.memory) % alignment)
        return len(self.memory)

    def _place_stubs(self, imports: Iterable[str]) -> None:
        for name in imports:
            self.stubs[name] = len(self.memory)
            self.memory += bytes(_STUB_BYTES)

    def _place_sections(self, wanted: int) -> None:
        for each in self.objects:
            for number, protection, alignment, contents in each.sections:
                if protection == wanted:
                    each.places[number] = self._align(alignment)
                    self.memory += contents

    def _relocate(self, each: _Object, symbols: dict[str, int]) -> None:
        # A target is a place in the image, or the name of an import.
        targets: dict[int, int | str] = {
            number: symbols.get(name, name) if name else each.places[section] + value
            for number, (name, _, section, value) in enumerate(each.symbols)
            if name or section in each.places
        }
        for section, table in each.relocations:
            start = each.places[section]
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(table):
                target = targets[symbol]
                if kind == self.machine.pointer:
                    self._point(start + offset, target, addend)
                    continue
                if kind not in self.machine.relative:
                    raise Unlinkable(f"a relocation has type {kind}")
                route, patch = self.machine.relative[kind]
                # On Arm the addend would belong inside the entry. On x86 it is for the instruction.
                if route == _TABLE and (not addend or self.machine is _X86_64):
                    target = self._entry(target)
                elif route == _CALL and isinstance(target, str):
                    target = self.stubs[target]
                elif route == _TABLE or isinstance(target, str):
                    raise Unlinkable(f"a relocation of type {kind} cannot reach {target!r}")
                patch(self.memory, start + offset, target + addend)

    def _entry(self, target: int | str) -> int:
        if target not in self.entries:
            self.entries[target] = self._align(8)
            self.memory += bytes(8)
            self._point(self.entries[target], target, 0)
        return self.entries[target]

    def _point(self, place: int, target: int | str, addend: int) -> None:
        if place + 8 > len(self.memory):
            raise Unlinkable("a relocation lies outside the image")
        self.pointers.append(
            (place, target, addend) if isinstance(target, str) else (place, "", target + addend)
        )
