import ctypes
import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from traceonce._backends.cpu.runtime import disk_cache, support
from traceonce._backends.llvm.builder import I64
from traceonce._backends.llvm.target import host

posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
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
    monkeypatch.setattr(disk_cache, "_MAX_BYTES", 35_000)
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


def test_the_fingerprint_follows_features_and_source(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "_PACKAGE", tmp_path)
    fingerprint = disk_cache.fingerprint.__wrapped__
    first = fingerprint(host())
    assert fingerprint(host()) == first
    assert fingerprint(dataclasses.replace(host(), features=("other",))) != first
    (tmp_path / "module.py").write_text("")
    assert fingerprint(host()) != first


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
