"""What came of one case, and when two values count as different."""

import traceback
from typing import NamedTuple

import numpy as np
from support.oracle import TOLERANCES

WHOLE, FELL_BACK, REFUSED = "compiled whole", "fell back", "TraceError"
FROM_DISK = "came from disk"


class Verdict(NamedTuple):
    kind: str
    """`agreed`, `raised`, `refused` or `undefined`, or else what sort of fault it is."""
    detail: str = ""

    @classmethod
    def of_error(cls, error, context=""):
        place = traceback.extract_tb(error.__traceback__)[-1].name
        text = "".join(traceback.format_exception(error, limit=-5))
        return cls(f"{type(error).__name__} in {place}", f"{context}\n{text}")

    @property
    def is_fault(self):
        return self.kind not in ("agreed", "raised", "refused", "undefined")


def difference(got, wanted, floor=0, noisy=()):
    """What is wrong with a value, if anything. `noisy` are others that rounding could give."""
    got, wanted = np.asarray(got), np.asarray(wanted)
    if got.dtype != wanted.dtype:
        return "wrong dtype"
    if got.shape != wanted.shape:
        return "wrong shape"
    if np.array_equal(got, wanted):
        return None
    if wanted.dtype.kind not in "fc":
        return "wrong value" if all(np.array_equal(each, wanted) for each in noisy) else None
    tolerance = max(floor, TOLERANCES[wanted.dtype.name])
    scale = 1 + np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    doubt = max((_distance(each, wanted).max() for each in noisy), default=0)
    distance = _distance(got, wanted)
    if floor:  # A difference of values that are not finite says nothing about the derivative.
        distance = np.where(np.isfinite(wanted), distance, 0)
    return "wrong value" if distance.max() > tolerance * float(scale) + 20 * doubt else None


def _distance(left, right):
    """Infinite where just one is a number. Which part of a complex number is not one is moot."""
    same = (left == right) | (np.isnan(left) & np.isnan(right))
    if right.dtype.kind == "c":
        same |= ~np.isfinite(left) & ~np.isfinite(right)
    gap = np.abs(np.subtract(left, right, dtype=np.result_type(right, np.float64)))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))
