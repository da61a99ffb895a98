"""Digests of live objects that are equal in two processes if a trace could not tell them apart.

Within a process, an object's identity vouches for whatever no guard tests: a function's code, a
class's members, a layer's fixed settings. A fingerprint takes identity's place between processes,
so it covers just that. What the user may change between calls has its own guards.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import hashlib
import inspect
import marshal
import sys
import weakref
from collections.abc import Iterable, Mapping
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import WRAPPERS, has_arbitrary_order, is_users_function
from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.capture.slots import ObjectSlot, own_dict, slot_names, variable
from traceonce._frontend.tracer import nests
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

ATOMS = frozenset({NoneType, EllipsisType, bool, int, float, complex, str, bytes})
"""What `marshal` writes to the last bit."""
MARSHAL_VERSION = 2
"""The last format whose bytes do not depend on which objects are shared."""

_MOST_OBJECTS = 200_000
_VERSIONED = frozenset({"numpy", "scipy", "pandas", "pyarrow"})
_DESCRIPTORS = (
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
)
_HEAP_TYPE = 1 << 9
_CODE_FIELDS = (
    *("co_qualname", "co_name", "co_firstlineno", "co_linetable", "co_flags"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_code", "co_exceptiontable"),
    *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
)


class Unstable(Exception):
    """Something has no form that would mean the same in another process."""


class Fingerprint:
    """A running digest, and a table of the objects that went into it.

    Two processes that arrive at one digest have matching objects at each position of their tables.
    """

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self._positions: dict[int, int] = {}
        self.files: dict[str, int] = {}
        """A number for each source file. Its name is left out, as a notebook's never repeats."""
        self._is_deep = False
        """Whether the attributes of the user's objects count, as no guard may read them."""
        self._visits: dict[int, int] = {}
        """By id, the position of each object that has been described."""
        self._tokens: list[Any] = []
        self._hash = hashlib.sha256()
        self._opaque: list[Any] = []
        """The objects that could not be described, among those being added now."""
        self._incomplete: dict[int, Any] = {}
        """By id, what holds an opaque object that was let pass, and that object."""

    def bind(self, value: Any) -> None:
        """Give an object the next position, and leave the digest as it is."""
        self._positions.setdefault(id(value), len(self.objects))
        self.objects.append(value)

    def position(self, value: Any) -> int | None:
        return self._positions.get(id(value))

    def covers(self, value: Any) -> bool:
        """Whether the digest depends on an object."""
        return id(value) in self._visits

    def add(self, value: Any) -> bytes:
        """Add a value, and return the digest of that step alone."""
        self._visit(value)
        if self._opaque:
            raise Unstable(f"a {type(self._opaque[0]).__name__} has state that cannot be seen")
        step, self._tokens = digest(self._tokens), []
        self._hash.update(step)
        return step

    def add_member(self, module: ModuleType, name: str) -> None:
        """Add enough of a module's attribute to show that the user has replaced or patched it."""
        member = getattr(module, name, AttributeError)
        kind = type(member)
        self._tokens.append((version_of(module.__name__), kind.__qualname__))
        if kind is BuiltinFunctionType or package_of(kind.__module__).startswith("_cython"):
            self.add(member.__qualname__)  # What it is bound to, such as a generator, is guarded.
        elif module is sys and name.startswith("std"):
            self.add(name)
        else:
            self.add(member)

    def add_namespace(self, names: dict[str, Any]) -> None:
        """Add a module's variables as one object. Each is guarded when it is read."""
        name = names.get("__name__")
        self._visit_all("namespace", (name, version_of(name)))
        if id(names) not in self._visits:
            self._enter(names)
        self._visit(names)

    def hexdigest(self) -> str:
        return self._hash.hexdigest()

    def _visit(self, value: Any) -> None:
        kind, tokens = type(value), self._tokens
        if kind in ATOMS:
            tokens.append(value)
        elif value is NotImplemented:
            tokens.append(("NotImplemented",))
        elif kind is tuple:
            self._visit_all("tuple", value)
        elif issubclass(kind, tuple) and package_of(kind.__module__) == "traceonce":
            self._visit_all(kind.__qualname__, value)  # Nothing asks whether two are one object.
        elif issubclass(kind, np.dtype) and value.isbuiltin == 1:
            tokens.append(("dtype", value.char))
        elif issubclass(kind, np.number | np.bool_) and kind is value.dtype.type:
            self._visit_all("scalar", (value.dtype, value.tobytes()))
        elif id(value) in self._visits:
            tokens.append(("again", self._visits[id(value)]))
            self._opaque += [self._incomplete[id(value)]] if id(value) in self._incomplete else []
        elif len(self.objects) > _MOST_OBJECTS:
            raise Unstable("it reads too many objects")
        else:
            self._enter(value)
            self._describe(value)

    def _enter(self, value: Any) -> None:
        self._visits[id(value)] = len(self.objects)
        self.bind(value)

    def _visit_all(self, tag: str, parts: Iterable[Any]) -> None:
        self._tokens.append((tag,))
        for part in parts:
            self._visit(part)
        self._tokens.append(())

    def _visit_loosely(self, value: Any) -> None:
        """Visit what a trace may not use. If it does use an opaque part, a guard leads there."""
        first, known = len(self.objects), len(self._opaque)
        was_deep, self._is_deep = self._is_deep, True
        self._visit(value)
        self._is_deep = was_deep
        if len(self._opaque) > known:
            for each in self.objects[first:]:
                if not issubclass(type(each), type | FunctionType | CodeType | ModuleType):
                    self._incomplete[id(each)] = self._opaque[known]
            del self._opaque[known:]

    def _describe(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._function(value)
        elif kind is CodeType:
            self._code(value)
        elif issubclass(kind, type):
            self._class(value)
        elif issubclass(kind, ModuleType):
            self.add_namespace(vars(value))
        elif kind is list:
            self._visit_all("list", value)
        elif kind in (dict, MappingProxyType):
            self._visit_all(kind.__name__, value.items())
        elif kind in (set, frozenset) and all(map(is_atom, value)):
            # Iterating over such a set keeps a trace off the disk.
            members = sorted(value, key=repr) if has_arbitrary_order(value) else value
            self._visit_all(kind.__name__, members)
        elif kind is np.ndarray:
            items = value.ravel().tolist() if value.dtype.hasobject else [_bits(value)]
            self._visit_all("array", (value.dtype, value.shape, value.strides, *items))
        elif kind is weakref.ref:
            self._visit_all("weak", [value()])
        elif kind in _DESCRIPTORS:
            self._visit_all("descriptor", (value.__objclass__, value.__name__))
        elif callable(value) and (name := name_of(value)) and package_of(name[0]) in _VERSIONED:
            self._visit_all("library function", (*name, version_of(name[0])))
            if kind.__flags__ & _HEAP_TYPE and _is_library(kind.__module__):
                self._visit(kind)
                _refuse_patches(name[1], own_dict(value) or {})
        elif kind in WRAPPERS:
            parts = (getattr(value, name) for name in WRAPPERS[kind])
            self._visit_all(kind.__name__, (getattr(value, "__name__", None), *parts))
        else:
            self._instance(value)

    def _function(self, function: FunctionType) -> None:
        self.add_namespace(function.__globals__)
        is_library = is_fixed(function.__globals__.get("__name__"))
        if is_library and name_of(function):
            self._visit_all("library function", (function.__module__, function.__qualname__))
            return
        names = function.__name__, function.__qualname__, function.__module__, function.__doc__
        self._visit_all("function", (function.__code__, *names))
        # A dataclass's `__init__` and a named tuple's `__new__` run with these unguarded.
        self._visit_loosely((function.__defaults__, function.__kwdefaults__))
        if is_library:  # It is not converted, and so reports no reads.
            cells = (variable(cell, "").get() for cell in function.__closure__ or ())
            self._visit_all("closure", cells)

    def _code(self, code: CodeType) -> None:
        file = self.files.setdefault(code.co_filename, len(self.files))
        self._tokens.append((file, *[getattr(code, name) for name in _CODE_FIELDS]))
        self._visit(code.co_consts)

    def _class(self, kind: type[Any]) -> None:
        module = kind.__module__
        self._visit_all("class", (module, kind.__qualname__, kind.__name__, version_of(module)))
        is_native = not kind.__flags__ & _HEAP_TYPE
        if is_native:
            return
        if _is_library(module) and name_of(kind):
            self._library_class(kind)
            return
        if method := _unconverted_method(kind):
            raise Unstable(f"Python may run {kind.__name__}.{method} unseen")
        self._visit_all("bases", (type(kind), kind in nests.REGISTERED, *kind.__mro__[1:]))
        for name, member in list(vars(kind).items()):
            # Python adds these two when they are first asked for.
            if name != "__slotnames__" and (name != "__annotations__" or member):
                self._visit_loosely((name, member))

    def _library_class(self, kind: type[Any]) -> None:
        """Its version stands for its members, but for those that the user has set."""
        self._visit_all("bases", kind.__bases__)
        members = dict(vars(kind))
        _refuse_patches(kind.__name__, members)
        self._tokens += [x for x in members.items() if type(x[1]) in ATOMS and x[0][:2] != "__"]

    def _instance(self, value: Any) -> None:
        kind = type(value)
        self._visit(kind)
        ours = (vars(base) for base in kind.__mro__ if is_ours(base.__module__))
        if describe := next((x["__fingerprint__"] for x in ours if "__fingerprint__" in x), None):
            state = describe(value)
        elif _is_library(kind.__module__) and name_of(kind):
            state = _library_state(value)
        else:
            state = _users_state(value, is_deep=self._is_deep)
        if state is NotImplemented:
            self._opaque.append(value)
        else:
            self._visit(state)


def _library_state(value: Any) -> Any:
    """All that a library's object holds, as it would tell `copy`, or NotImplemented."""
    kind = type(value)
    if kind.__module__ == "unittest.mock":
        return NotImplemented
    if package_of(kind.__module__) in _VERSIONED and (name := name_of(value)):
        return name  # A singleton.
    if is_ours(kind.__module__) and not issubclass(kind, enum.Enum | tuple | list | dict | set):
        return value.__getstate__()
    try:
        reduce = copyreg.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # Each library has its own way to refuse.
        return NotImplemented
    if isinstance(reduced, str) or kind is np.ufunc:
        return name_of(value) or NotImplemented
    return (*reduced[:3], *(items and tuple(items) for items in reduced[3:5]))


def _users_state(value: Any, *, is_deep: bool) -> Any:
    """What an object of the user's holds besides its attributes, which are guarded when read."""
    kind = type(value)
    if not is_users(kind.__module__) and not is_fixed(kind.__module__):
        return NotImplemented
    if issubclass(kind, enum.Enum):
        return value._name_, value._value_
    if issubclass(kind, tuple):
        return tuple(tuple.__iter__(value))
    options = inspect.getattr_static(kind, "__dataclass_params__", None)
    bases = (each.__module__ for each in kind.__mro__[:-1])
    is_plain = all(is_users(x) or is_ours(x) or x in ("abc", "typing") for x in bases)
    if (options and options.frozen) or (is_deep and is_plain):
        return own_dict(value), *(ObjectSlot(value, x, "").get() for x in slot_names(kind))
    return None if is_plain else NotImplemented


def _refuse_patches(owner: str, members: Mapping[str, Any]) -> None:
    for name, member in members.items():
        kind = type(member)
        if kind in (property, staticmethod, classmethod, MethodType):
            member = getattr(member, WRAPPERS[kind][0])
        # The methods that `namedtuple` writes belong to no real module.
        home = member.__globals__.get("__name__") if type(member) is FunctionType else None
        if (home in sys.modules and not _is_library(home)) or kind.__module__ == "unittest.mock":
            raise Unstable(f"{owner}.{name} has been patched")


def _unconverted_method(kind: type[Any]) -> str | None:
    """A member that Python calls with no hook on the way, so that its reads have no guards."""
    names = ["__index__", "__class_getitem__"]
    if issubclass(kind, tuple) and "_fields" not in vars(kind):
        names.append("__new__")
    if issubclass(kind, type):
        names += [name for name, member in vars(kind).items() if type(member) is property]
    members = ((name, vars(kind).get(name)) for name in names)
    return next((name for name, x in members if x and _is_handwritten(x)), None)


def _is_handwritten(member: Any) -> bool:
    return type(member) is property or is_users_function(getattr(member, "__func__", member))


def _is_library(module: object) -> bool:
    """Whether a module's version says all about its code."""
    return is_fixed(module) or package_of(module) in _VERSIONED


def version_of(module: object) -> str | None:
    """The version of a module's library. Python's and traceonce's are part of every key."""
    package = package_of(module)
    if is_ours(package) and package != "traceonce":
        raise Unstable(f"it uses {package}, whose code is not converted")
    return getattr(sys.modules.get(package), "__version__", None) if package in _VERSIONED else None


def name_of(value: Any) -> tuple[str, str] | None:
    """The module and the dotted name by which an object can be found, if it has them."""
    if issubclass(type(value), ModuleType):
        return (value.__name__, "") if find(value.__name__, "") is value else None
    if type(value) is dict:
        module = value.get("__name__")
        is_namespace = type(module) is str and find(module, "__dict__") is value
        return (str(module), "__dict__") if is_namespace else None
    maker = package_of(type(value).__module__)
    is_named = callable(value) and (
        _is_library(type(value).__module__) or maker.startswith("_cython")
    )
    if is_named or issubclass(type(value), type):
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
        for module in (getattr(value, "__module__", None), "numpy", "scipy.special"):
            if type(module) is type(name) is str and name and find(module, name) is value:
                return module, name
    if value is NoneType:
        return "types", "NoneType"
    if is_fixed(module := type(value).__module__):  # It may be a singleton beside its class.
        for name, each in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if each is value:
                return module, name
    return None


def find(module: str, name: str) -> Any:
    """The inverse of `name_of`, or None. It imports nothing."""

    def member(holder: Any, step: str) -> Any:
        own = getattr(holder, "__dict__", {})
        return own if step == "__dict__" else own.get(step)

    return functools.reduce(member, name.split(".") if name else (), sys.modules.get(module))


def digest(data: Any) -> bytes:
    """A hash of atoms in tuples and lists."""
    return hashlib.sha256(marshal.dumps(data, MARSHAL_VERSION)).digest()


def _bits(array: Any) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
