"""The one definition of "the user's code": what is converted, guarded, and named in errors."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_INSTALLED = tuple({sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib")})
# Homebrew's Python has its standard library outside its prefix.
_PYTHON_FOLDERS = (sys.base_prefix, os.path.dirname(os.__file__))
_claimed: set[str] = set()
_libraries = {"traceonce"}


def package_of(module: object) -> str:
    """The top-level package in a module's name, or "" if it is given no name."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_ours(module: object) -> bool:
    """Whether a module's name is traceonce's, or that of a library which is written on it."""
    return package_of(module) in _libraries


def is_fixed(module: object) -> bool:
    """Whether a module is ours, NumPy's, SciPy's or Python's, whose code is taken not to change."""
    return isinstance(module, str) and _is_fixed(module)


def is_users(module: object) -> bool:
    """Whether a module is the user's: neither fixed nor installed, unless `claim` has named it."""
    if not isinstance(module, str):
        return True
    return not _is_fixed(module) and (not _is_installed(module) or package_of(module) in _claimed)


def claim(module: object) -> None:
    """Count an installed package as the user's, because one of its functions is being traced."""
    _claimed.add(package_of(module))


def adopt(package: str) -> None:
    """Count a package as ours: it runs on traced values as it is, and guards its own state."""
    _libraries.add(package)
    _is_fixed.cache_clear()


def _file(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


@functools.cache
def _is_fixed(module: str) -> bool:
    package = package_of(module)
    if package in ("numpy", "scipy") or package in _libraries:
        return True
    # The user's own `code.py` or `test.py` may hide the standard one.
    is_in_python = not _file(module) or _file(module).startswith(_PYTHON_FOLDERS)
    return package in sys.stdlib_module_names and is_in_python


@functools.cache
def _is_installed(module: str) -> bool:
    return _file(module).startswith(_INSTALLED)
