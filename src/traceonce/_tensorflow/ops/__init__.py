"""The converters, by family. Importing this fills the table."""

from traceonce._tensorflow.ops import (
    control,
    effects,
    elementwise,
    examples,
    images,
    indexing,
    lists,
    matrices,
    networks,
    reductions,
    shapes,
    sparse,
    tables,
    text,
    variables,
)

__all__ = [
    "control",
    "effects",
    "elementwise",
    "examples",
    "images",
    "indexing",
    "lists",
    "matrices",
    "networks",
    "reductions",
    "shapes",
    "sparse",
    "tables",
    "text",
    "variables",
]
