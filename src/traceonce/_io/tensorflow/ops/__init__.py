"""A converter for each TensorFlow op, by family. Importing this package registers them all.

`conversion/registry.py` says how to write one, and `matrices.py` has simple examples.
"""

from traceonce._io.tensorflow.ops import (  # noqa: F401
    control,
    effects,
    elementwise,
    images,
    indexing,
    lists,
    matrices,
    networks,
    reductions,
    shapes,
    sparse,
    tables,
    variables,
)
from traceonce._io.tensorflow.ops.strings import encodings, examples, hashes, text  # noqa: F401
