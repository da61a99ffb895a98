"""Finds the line of the user's code that is running, and adds it to error messages."""

from __future__ import annotations

import linecache
import os
import re
import sys
from types import FrameType
from typing import NamedTuple

from traceonce._user_code import PACKAGE_FOLDER, is_users


class Origin(NamedTuple):
    """A source location in the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f'File "{self.file}", line {self.line}' + (f"\n    {source}" if source else "")


def user_line() -> Origin | None:
    """The innermost running line of the user's code."""
    frame = user_frame()
    return frame and Origin(frame.f_code.co_filename, frame.f_lineno)


def user_frame() -> FrameType | None:
    """The innermost stack frame that runs the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users_frame(frame):
        frame = frame.f_back
    return frame


def is_users_frame(frame: FrameType) -> bool:
    # Testing the path first is quick, and settles most frames.
    is_ours = frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
    return not is_ours and is_users(frame.f_globals.get("__name__"))


def located(message: str, origin: Origin | None) -> str:
    """The message, followed by the source location if there is one."""
    return f"{message}\n  {origin}" if origin else message


def origin_in(message: str) -> Origin | None:
    """Parse the source location that `located` added to a message."""
    found = re.search(r'^  File "(.*)", line (\d+)$', message, re.MULTILINE)
    return found and Origin(found[1], int(found[2]))


def place(origin: Origin | None) -> str:
    """A line in short, as in `model.py:12`."""
    return f"{os.path.basename(origin.file)}:{origin.line}" if origin else "(no line)"
