"""Runs a slice of the tests on other Pythons, library versions and platforms.

    python tools/test_matrix.py [ENVIRONMENT ...] [-- PYTEST_ARGUMENT ...]

Interpreters come from conda-forge, packages are installed by uv, and all are kept in `.matrix`.
This file is also the pytest plugin that picks the slice: `python -m pytest -p tools.test_matrix`.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zlib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".matrix"

WHOLE = ["tests/backends/cpu/runtime"]
"""These depend most on the platform, so every test in them runs."""
SAMPLED = [
    f"tests/{name}"
    for name in ("backends", "frontend", "function", "io", "numpy", "random", "scipy", "strings")
]
ONE_IN = 12
CHANGED_SINCE_LOWEST = [
    *("[logsumexp far]", "[multigammaln too small]", "[counting]", "[toeplitz-"),
    *("[pinv-float64]", "[norms-float64]", "[line 134]", "whole_range[complex128]"),
]
"""Parts of the names of tests whose answers NumPy or SciPy has changed since the lowest version."""
TEST_PACKAGES = ["hypothesis", "ipython", "mpmath", "optree", "pandas", "pytest"]

HOW_TO_INSTALL = {
    "micromamba": "micromamba (it is one executable, from the Mamba project)",
    "qemu-aarch64-static": "QEMU's user-mode emulator (on Debian: apt install qemu-user-static)",
    "wine": "Wine (on Debian: apt install wine wine64)",
}

# LLVM reads an Arm processor's features from this file, and qemu would show it the host's.
ARM_CPUINFO = """\
processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""


@dataclass(frozen=True)
class Native:
    """An interpreter that this machine runs directly, with the newest or the lowest packages."""

    python: str
    is_lowest: bool = False

    tools = ("micromamba",)
    conda_arguments = ()
    uv_arguments = ()

    def site_packages(self, prefix: Path) -> Path:
        return prefix / "lib" / f"python{self.python}" / "site-packages"

    def launcher(self, prefix: Path) -> tuple[list[str], dict[str, str]]:
        """The command that starts the interpreter, and the environment variables that it needs."""
        return [str(prefix / "bin" / "python")], {}


class Qemu(Native):
    """Linux on aarch64, emulated."""

    tools = ("micromamba", "qemu-aarch64-static")
    conda_arguments = ("sysroot_linux-aarch64", "libstdcxx", "--platform", "linux-aarch64")
    uv_arguments = ("--python-platform", "aarch64-manylinux_2_28")

    def launcher(self, prefix: Path) -> tuple[list[str], dict[str, str]]:
        sysroot = prefix / "aarch64-conda-linux-gnu" / "sysroot"
        (sysroot / "proc").mkdir(exist_ok=True)
        (sysroot / "proc" / "cpuinfo").write_text(ARM_CPUINFO)
        # The script passes itself off as `sys.executable`, so child processes are emulated too.
        script = prefix / "bin" / "python-under-qemu"
        options = ["-cpu", "neoverse-n1", "-L", sysroot, "-0", script, prefix / "bin" / "python"]
        command = shlex.join(["qemu-aarch64-static", *map(str, options)])
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
        return [str(script)], {}


class Wine(Native):
    """The Windows builds of Python and of every package, under Wine."""

    tools = ("micromamba", "wine")
    conda_arguments = ("--platform", "win-64")
    uv_arguments = ("--python-platform", "x86_64-pc-windows-msvc")

    def site_packages(self, prefix: Path) -> Path:
        return prefix / "Lib" / "site-packages"

    def launcher(self, prefix: Path) -> tuple[list[str], dict[str, str]]:
        # Wine 8 crashes on this module's queries, and `platform` does without it.
        (prefix / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)
        # Under Wine, Python cannot start if its output goes straight to a file.
        piped = ["bash", "-o", "pipefail", "-c", 'wine "$0" "$@" </dev/null 2>&1 | cat']
        return [*piped, str(prefix / "python.exe")], {
            "WINEPREFIX": str(HOME / "wine-prefix"),
            "WINEPATH": str(prefix / "Library" / "bin"),
            "WINEDEBUG": "-all",
            # Microsoft's C library comes with this Python. Wine's own lacks the complex functions.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe=",
        }


DEFAULT = {
    "3.14": Native("3.14"),
    "3.15": Native("3.15"),
    "lowest": Native("3.11", is_lowest=True),
    "aarch64": Qemu("3.13"),
}
ENVIRONMENTS = DEFAULT | {"wine-lowest": Wine("3.11", is_lowest=True), "wine-3.14": Wine("3.14")}


def conda_environment(name: str, *arguments: str) -> Path:
    prefix = HOME / name
    if not (prefix / "created").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["-q", "-y", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, *arguments], check=True)
        (prefix / "created").touch()
    return prefix


def install(name: str, environment: Native) -> Path:
    """Create or update an environment, from wheels alone, and give its folder."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = project["dependencies"]
    if environment.is_lowest:
        required = [each.replace(">=", "==") for each in required]
    prefix = conda_environment(name, f"python={environment.python}", *environment.conda_arguments)
    site_packages = environment.site_packages(prefix)
    uv = shutil.which("uv") or conda_environment("uv", "uv") / "bin" / "uv"
    command = [uv, "pip", "install", "-q", "--upgrade", "--only-binary", ":all:"]
    command += ["--python", sys.executable, "--python-version", environment.python]
    command += ["--target", site_packages, *environment.uv_arguments]
    subprocess.run([*command, *required, *TEST_PACKAGES], check=True)
    source = os.path.relpath(ROOT / "src", site_packages)
    (site_packages / "traceonce.pth").write_text(f"{source}\n")
    return prefix


def passes(name: str, pytest_arguments: list[str]) -> bool:
    print(f"\n{name}", flush=True)
    try:
        prefix = install(name, ENVIRONMENTS[name])
    except subprocess.CalledProcessError:
        print(f"The {name} environment could not be installed.", flush=True)
        return False
    python, variables = ENVIRONMENTS[name].launcher(prefix)
    command = [*python, "-m", "pytest", "-p", "tools.test_matrix", *pytest_arguments]
    command += ["--lowest-versions"] * ENVIRONMENTS[name].is_lowest
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables).returncode == 0


def main(arguments: list[str]) -> int:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="ENVIRONMENT", help=", ".join(ENVIRONMENTS))
    names = parser.parse_args(arguments[:cut]).names or list(DEFAULT)
    for name in names:
        if name not in ENVIRONMENTS:
            parser.error(f"there is no environment {name!r}. Choose from {', '.join(ENVIRONMENTS)}")
        for tool in ENVIRONMENTS[name].tools:
            if not shutil.which(tool):
                sys.exit(f"The {name} environment needs `{tool}`. Install {HOW_TO_INSTALL[tool]}.")
    results = {name: passes(name, arguments[cut + 1 :]) for name in names}
    print(
        "", *(f"{name}: {'passed' if ok else 'FAILED'}" for name, ok in results.items()), sep="\n"
    )
    return 0 if all(results.values()) else 1


def pytest_addoption(parser):
    parser.addoption("--lowest-versions", action="store_true")


def pytest_runtest_setup(item):
    import pytest

    is_changed = any(part in item.name for part in CHANGED_SINCE_LOWEST)
    if is_changed and item.config.getoption("--lowest-versions"):
        pytest.skip("NumPy or SciPy has changed this answer since")


def pytest_configure(config):
    """Paths on the command line are run in full. Without any, the slice is."""
    if config.args_source is not config.ArgsSource.ARGS:
        config.args = SAMPLED
        config.pluginmanager.register(Sampler())


def pytest_report_header():
    import importlib.metadata
    import platform

    names = ("numpy", "scipy", "llvmlite")
    return ", ".join([platform.machine(), *(f"{x} {importlib.metadata.version(x)}" for x in names)])


class Sampler:
    """Picks tests by a hash of their names, so that adding or moving some changes no others."""

    def pytest_collection_modifyitems(self, config, items):
        def is_picked(item):
            is_whole = any(item.path.is_relative_to(ROOT / folder) for folder in WHOLE)
            return is_whole or zlib.crc32(item.name.encode()) % ONE_IN == 0

        config.hook.pytest_deselected(items=[item for item in items if not is_picked(item)])
        items[:] = filter(is_picked, items)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
