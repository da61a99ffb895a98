"""Sorting, searching and counting.

`sort.py` sorts and partitions, and `searching.py` finds elements by condition or in a sorted array.
"""

from traceonce._numpy.sorting import searching, sort  # noqa: F401
