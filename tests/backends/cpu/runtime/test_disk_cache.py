import ctypes
import dataclasses
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import platformdirs
import pytest
from support.native_programs import run_script

from traceonce._backends import disk_cache
from traceonce._backends.cpu.runtime import loader, support
from traceonce._backends.llvm import target
from traceonce._backends.llvm.builder import I64
from traceonce._backends.llvm.target import host

posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    support.library()  # It would leave files of its own.
    monkeypatch.setenv("TRACEONCE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("key", ["", "plain", "../up", "é" * 1000])
def test_round_trip(folder, key):
    assert disk_cache.read(key) is None
    for payload in (b"first", b""):
        disk_cache.write(key, payload)
        assert disk_cache.read(key) == payload
    assert len(files(folder)) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data + b"!", lambda data: data[::-1]],
)
def test_damage_is_a_miss(folder, damage):
    disk_cache.write("key", b"payload")
    (path,) = files(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert disk_cache.read("key") is None
    disk_cache.write("key", b"payload")
    assert disk_cache.read("key") == b"payload"


def test_another_keys_file_is_a_miss(folder):
    disk_cache.write("one", b"1")
    disk_cache.write("two", b"2")
    first, second = files(folder)
    first.write_bytes(second.read_bytes())
    assert [disk_cache.read("one"), disk_cache.read("two")] in ([b"1", None], [None, b"2"])


def test_an_unusable_folder_is_a_miss(folder):
    folder.write_text("a file")
    disk_cache.write("key", b"payload")
    assert disk_cache.read("key") is None
    assert folder.read_text() == "a file"


def test_an_empty_setting_turns_it_off(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACEONCE_CACHE_DIR", "")
    disk_cache.write("key", b"payload")
    assert disk_cache.read("key") is None
    assert not files(tmp_path)


@posix_only
@pytest.mark.parametrize("exposure", ["group", "world", "owner"])
def test_a_folder_that_is_not_private_is_ignored(folder, monkeypatch, exposure):
    disk_cache.write("key", b"payload")
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
    if exposure == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod(0o770 if exposure == "group" else 0o707)
    assert disk_cache.read("key") is None
    disk_cache.write("other", b"payload")
    assert len(files(folder)) == 1


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_GROUPS", 1)
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 35_000)
    for key in "abc":
        disk_cache.write(key, bytes(10_000))
    notes = files(folder)[0].with_name("notes")
    notes.write_bytes(bytes(50_000))
    for path in files(folder):
        os.utime(path, (0, 0))
    disk_cache.read("a")
    for key in "de":
        disk_cache.write(key, bytes(10_000))
    assert [key for key in "abcde" if disk_cache.read(key)] == ["a", "d", "e"]
    assert notes.exists()


def test_readers_never_see_half_a_write(folder):
    payloads = [bytes([number]) * 100_000 for number in range(60)]

    def write_and_read(payload):
        disk_cache.write("key", payload)
        return disk_cache.read("key")

    with ThreadPoolExecutor(6) as executor:
        found = set(executor.map(write_and_read, payloads))
    # Windows refuses to open a file while it is being replaced, which is a miss.
    assert found <= {*payloads, *([None] if os.name == "nt" else [])}


def test_other_software_misses(folder, tmp_path, monkeypatch):
    source = tmp_path / "package" / "folder" / "module.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(disk_cache, "PACKAGE_FOLDER", str(tmp_path / "package"))
    monkeypatch.setattr(disk_cache, "_source_stamp", disk_cache._source_stamp.__wrapped__)
    changes = [
        lambda: source.write_text("a"),
        lambda: os.utime(source, (0, 0)),
        lambda: monkeypatch.setattr(np, "__version__", "9"),
        lambda: monkeypatch.setattr(sys, "version", "9"),
    ]
    for change in changes:
        disk_cache.write("key", b"payload")
        assert disk_cache.read("key") == b"payload"
        change()
        assert disk_cache.read("key") is None


def test_the_key_of_code_follows_features_and_llvmlite(monkeypatch):
    first = target.code_key(host())
    assert target.code_key(dataclasses.replace(host(), features=("other",))) != first
    monkeypatch.setattr(target, "llvmlite_stamp", lambda: "9")
    assert target.code_key.__wrapped__(host()) != first


@pytest.mark.parametrize("setting", [None, "", "relative", "/absolute"])
def test_the_default_folder_is_the_platforms(setting, monkeypatch):
    monkeypatch.delenv("TRACEONCE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if setting is not None:
        monkeypatch.setenv("XDG_CACHE_HOME", setting)
    assert disk_cache.folder() == platformdirs.user_cache_dir("traceonce", appauthor=False)


@pytest.mark.parametrize(
    ("old", "new", "is_remembered"),
    [("1000", "2000", True), ("avx2", "avx", False), ("flags", "other", False)],
)
def test_the_host_is_remembered_until_it_changes(
    old, new, is_remembered, folder, tmp_path, monkeypatch
):
    real, other = host(), target.Target("other", "", ())
    info, text = tmp_path / "cpuinfo", "processor: 0\ncpu MHz: 1000\nflags: sse avx2\n\n"
    monkeypatch.setattr(target, "_CPU_INFO", info)
    info.write_text(text, newline="")
    assert host.__wrapped__() == real
    monkeypatch.setattr(target, "_ask_llvm", lambda: other)
    info.write_text(text.replace(old, new), newline="")
    assert [host.__wrapped__() for _ in range(2)] == [real if is_remembered else other] * 2


@pytest.mark.skipif(not loader.is_available(), reason="LLVM loads the code here")
def test_a_warm_start_needs_neither_llvm_nor_scipys_linalg(folder):
    script = """
        import sys, numpy as np, traceonce as to
        a = np.eye(20) + 1
        assert np.allclose(a @ to.function(lambda a: np.linalg.inv(a))(a), np.eye(20))
        print("llvmlite" in sys.modules, "scipy.linalg" in sys.modules)
        if "llvmlite" not in sys.modules:
            import scipy.linalg.cython_lapack
            assert scipy.linalg.cython_lapack.__pyx_capi__ and scipy.linalg.det(a) > 0
    """
    assert [run_script(script) for _ in range(2)] == ["True False", "False False"]


def test_a_support_library_is_compiled_once_unless_damaged(folder):
    written = []

    def write(module):
        written.append(module)
        module.function("f", I64).ret(7)

    def compiles_so_far():
        library = support.extra("seven", write, ["f"])
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(library["f"])() == 7
        return len(written)

    assert [compiles_so_far(), compiles_so_far()] == [1, 1]
    for path in files(folder):
        path.write_bytes(path.read_bytes()[:-100])
    assert compiles_so_far() == 2
