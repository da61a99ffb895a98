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


def compiled(function, *arrays):
    import traceonce as to

    return partial(to.function(function), *arrays)


def matrix_and_vectors(rows, columns):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in ((rows, columns), columns, rows)]


for bits, tolerance in ((32, 1e-5), (64, 1e-12)):
    for name, (rows, inner, columns) in SHAPES.items():
        workload = Workload(
            f"matmul_f{bits}_{name}",
            f"`({rows}, {inner}) @ ({inner}, {columns})` in float{bits}.",
            inputs=partial(matrices, rows, inner, columns, f"float{bits}"),
            expected=np.matmul,
            target=Faster(1, "NumPy"),
            tolerance=tolerance,
        )
        workload.contender(OURS)(partial(compiled, lambda left, right: left @ right))
        workload.contender("NumPy")(lambda left, right: partial(np.matmul, left, right))

PATTERNS = {
    "gram": ("`a.T @ a`", lambda a, x, y: a.T @ a, (2000, 1000), 1),
    "gram_rows": ("`a @ a.T`", lambda a, x, y: a @ a.T, (1000, 2000), 1),
    "both_sides": (
        "`a @ x` beside `y @ a`",
        lambda a, x, y: np.hstack([a @ x, y @ a]),
        (4000, 5000),
        1.5,
    ),
    "normal": ("`(a @ x) @ a`", lambda a, x, y: (a @ x) @ a, (4000, 5000), 1.5),
}
for name, (text, function, shape, ratio) in PATTERNS.items():
    workload = Workload(
        f"matmul_{name}",
        f"{text}, where `a` is `{shape}` in float64.",
        inputs=partial(matrix_and_vectors, *shape),
        expected=function,
        target=Faster(ratio, "NumPy"),
        tolerance=1e-12,
    )
    workload.contender(OURS)(partial(compiled, function))
    workload.contender("NumPy")(partial(partial, function))
