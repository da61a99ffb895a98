"""Generated matrix products, beside the BLAS that NumPy comes with."""

from functools import partial

import numpy as np

from benchmarks.workload import OURS, Faster, Workload

SHAPES = {
    **{str(size): (size, size, size) for size in (64, 128, 256, 512, 1024, 2048)},
    "tall": (16_384, 64, 16),
    "deep": (32, 16_384, 32),
    "flat": (2048, 16, 2048),
    "wide": (8, 1024, 4096),
    "narrow": (4096, 1024, 8),
    "vector": (2048, 2048, 1),
    "row": (1, 2048, 2048),
}


def matrices(rows, inner, columns, dtype):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, dtype) for shape in ((rows, inner), (inner, columns))]


def ours(left, right):
    import traceonce as to

    return partial(to.function(lambda left, right: left @ right), left, right)


for bits, tolerance in ((32, 1e-5), (64, 1e-12)):
    for name, (rows, inner, columns) in SHAPES.items():
        workload = Workload(
            f"matmul_f{bits}_{name}",
            f"`({rows}, {inner}) @ ({inner}, {columns})` in float{bits}.",
            inputs=partial(matrices, rows, inner, columns, f"float{bits}"),
            expected=np.matmul,
            target=Faster(0.8, "NumPy"),
            tolerance=tolerance,
        )
        workload.contender(OURS)(ours)
        workload.contender("NumPy")(lambda left, right: partial(np.matmul, left, right))
