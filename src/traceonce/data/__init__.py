"""Pipelines that slice, shuffle, transform and batch data, with TensorFlow's names.

Start at `_dataset.py`, whose methods chain the iterators of `_streams.py`. `_mapping.py` compiles
the user's functions, and `_elements.py` converts, slices and stacks the elements.
"""

from traceonce.data._dataset import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Dataset

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset"]
