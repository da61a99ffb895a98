from traceonce._backends import disk_cache


def test_info_and_clear_touch_only_entries(traceonce, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEONCE_CACHE_DIR", str(folder := tmp_path / "cache"))
    assert "0 entries" in traceonce.text("cache", "info")
    assert not folder.exists()
    disk_cache.write("one", bytes(2**20))
    disk_cache.write("two", b"")
    (folder / "notes.txt").write_text("mine")
    info = traceonce.text("cache", "info")
    assert str(folder) in info and "2 entries in 1.0 MiB" in info
    assert "Removed 2 entries" in traceonce.text("cache", "clear")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_it_says_why_nothing_is_kept(traceonce, tmp_path, monkeypatch):
    for action in ("info", "clear"):
        assert "TRACEONCE_CACHE_DIR is empty" in traceonce.text("cache", action)
    (file := tmp_path / "file").touch()
    monkeypatch.setenv("TRACEONCE_CACHE_DIR", str(file))
    assert "is not a folder" in traceonce.text("cache", "info")
    assert "invalid choice" in traceonce.error("cache", "purge")
