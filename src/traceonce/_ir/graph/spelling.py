"""Writes one of the user's exceptions as text, with gaps for numbers from the run."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

OWN = "\0"
"""Starts the text, which goes on with the literals for `(args, attributes)`."""

TYPES: dict[str, type[Any]] = {"int": int, "float": float, "bool": bool} | {
    np.dtype(code).name + "_": np.dtype(code).type for code in "?bhiqBHIQefd"
}
_GAP = re.compile("\x01([0-7]) (\\w+) (=?)((?:[^\\d\x02]|\\d{1,3}(?!\\d))*)\x02")


def gap(position: int, kind: type[Any], spec: str | None) -> str:
    """Stands for a detail as text, or with no `spec` for the number itself.

    The detail for a float is its bits as a float64.
    """
    name = np.dtype(kind).name + "_" if issubclass(kind, np.generic) else kind.__name__
    return f"\x01{position} {name} {'=' if spec is None else ' ' + spec}\x02"


def rebuild(kind: type[Exception], text: str, details: Sequence[Any]) -> Exception:
    """No constructor runs, since it has had its say already."""

    def number(found: re.Match[str]) -> Any:
        own, bits = TYPES[found[2]], np.int64(details[int(found[1])])
        return own(bits.view(np.float64) if "float" in found[2] else bits.astype(own))

    def fill(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if (whole := _GAP.fullmatch(value)) and whole[3]:
            return number(whole)
        return _GAP.sub(lambda found: format(number(found), found[4][1:]), value)

    error = kind.__new__(kind)
    try:
        args, attributes = ast.literal_eval(text.removeprefix(OWN))
        error.args = tuple(map(fill, args))
        vars(error).update({name: fill(value) for name, value in attributes.items()})
    except Exception:  # The text may come from a damaged file.
        error.args = (text,)
    return error
