"""The converters, by family. Importing this fills the table."""

from traceonce._tensorflow.ops import (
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
    variables,
)

__all__ = [
    "control",
    "effects",
    "elementwise",
    "images",
    "indexing",
    "lists",
    "matrices",
    "networks",
    "reductions",
    "shapes",
    "sparse",
    "variables",
]
