"""What `traceonce cache` says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from traceonce._backends import cache_files


def info() -> Iterator[str]:
    if folder := cache_files.folder():
        yield f"Folder: {folder}"
        yield f"Holds:  {_amount(cache_files.sizes())}"
        yield f"Limit:  {cache_files.MAX_BYTES >> 20} MiB"
    if reason := cache_files.why_unusable():
        yield f"Nothing new is kept, since {reason}."


def clear() -> Iterator[str]:
    if folder := cache_files.folder():
        yield f"Removed {_amount(cache_files.clear())} from {folder}."
    else:
        yield f"There is no cache, since {cache_files.why_unusable()}."


def _amount(sizes: Sequence[int]) -> str:
    noun = "entry" if len(sizes) == 1 else "entries"
    return f"{len(sizes):,} {noun} in {sum(sizes) / 2**20:.1f} MiB"
