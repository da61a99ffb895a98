"""What `traceonce cache` says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from traceonce._backends import disk_cache


def info() -> Iterator[str]:
    if folder := disk_cache.folder():
        yield f"Folder: {folder}"
        yield f"Holds:  {_amount(disk_cache.sizes())}"
        yield f"Limit:  {disk_cache.MAX_BYTES >> 20} MiB"
    if reason := disk_cache.why_unusable():
        yield f"Nothing new is kept, since {reason}."


def clear() -> Iterator[str]:
    if folder := disk_cache.folder():
        yield f"Removed {_amount(disk_cache.clear())} from {folder}."
    else:
        yield f"There is no cache, since {disk_cache.why_unusable()}."


def _amount(sizes: Sequence[int]) -> str:
    noun = "entry" if len(sizes) == 1 else "entries"
    return f"{len(sizes):,} {noun} in {sum(sizes) / 2**20:.1f} MiB"
