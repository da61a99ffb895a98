"""Atomic replacement of a file."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from typing import IO

from traceonce._errors import SaveError

_IS_WINDOWS = os.name == "nt"
_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.7)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is whole and on the disk."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.exists(target) and not os.path.isfile(target):
        raise SaveError("it is a folder or a device, not a file")
    temporary = os.path.join(folder, f".traceonce-{os.urandom(8).hex()}.tmp")
    try:
        # Opened in the ordinary way, since `tempfile` would make it private to the user.
        with open(temporary, "xb") as file:
            if not _IS_WINDOWS:  # There a read-only draft could not be deleted after a failure.
                with contextlib.suppress(OSError):
                    os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
    with contextlib.suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace(source: str, target: str) -> None:
    """Windows refuses while either file is open, and virus scanners briefly open new files."""
    for delay in _RETRY_DELAYS if _IS_WINDOWS else ():
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(delay)
    return os.replace(source, target)
