"""Expressions that exercise each converter, with and without its attributes.

`r` is `tf.raw_ops` with inputs by position. The other free names are the arrays in `INPUTS`.
Those that follow no pattern are in `op_cases.txt`, one to a line.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

_rng = np.random.default_rng(0)


def _floats(*shape):
    return (_rng.integers(-2000, 2000, shape) / 1001).astype(np.float32)


def _strings(*rows):
    return np.array(rows, object)


def _record(**features):
    example = tf.train.Example()
    for name, values in features.items():
        kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}[type(values[0])]
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


# Each input, and how many of its first axes have open sizes.
INPUTS = {
    "x": (_floats(3, 4), 1),
    "y": (_floats(3, 4), 2),
    "p": (abs(_floats(3, 4)) * 0.4 + 0.1, 1),
    "odd": (np.float32([0, -0.0, 0.5, 1.5, -2.5, np.inf, -np.inf, np.nan]), 1),
    "tied": (np.float32([[1, 0, 1, 2], [0, 0, 2, 2]]), 1),
    "v": (_floats(4), 0),
    "u": (_floats(5), 1),
    "cube": (_floats(2, 3, 4), 2),
    "square": (_floats(2, 3, 3) + 4 * np.eye(3, dtype=np.float32), 1),
    "image": (_floats(2, 5, 6, 2), 3),
    "planes": (_floats(1, 4, 4, 6), 1),
    "kernel": (_floats(2, 3, 2, 2), 0),
    "video": (_floats(1, 3, 4, 3, 2), 2),
    "kernel3": (_floats(2, 2, 1, 2, 2), 0),
    "half": (_floats(3, 4).astype(np.float16), 1),
    "wide": (_floats(3, 4).astype(np.float64), 1),
    "z": (_floats(2, 2, 4) + 1j * _floats(2, 2, 4), 1),
    "i": (np.int32([[7, -7, 3, 0], [-8, 5, 2, 9], [1, 1, -3, 4]]), 1),
    "j": (np.int32([2, -2, 3, -5]), 0),
    "small": (np.uint8([[250, 3], [17, 128]]), 1),
    "ids": (np.int32([2, 0, 2]), 1),
    "rising": (np.int32([0, 0, 2]), 1),
    "places": (np.int64([[0, 1], [0, 3], [2, 0]]), 1),
    "splits": (np.int64([0, 3, 3, 5]), 1),
    "flags": (np.array([True, False, True]), 1),
    "two": (np.int32(2), 0),
    "yes": (np.True_, 0),
    "no": (np.False_, 0),
    "words": (_strings(b"The cat, the HAT", b"", b" a  b ", "naïve É".encode()), 1),
    "grid": (_strings([b"a", b"bc"], [b"", b"cat"]), 1),
    "broken": (_strings(b"a\xff\x01b\xe2\x82"), 1),
    "records": (
        _strings(
            _record(a=[1.5, 2], n=[3], s=[b"p", b"q"]), _record(a=[0.5, 1, 2, 3]), _record(n=[4])
        ),
        1,
    ),
    "numerals": (_strings(b"12", b" -3", b"7"), 1),
}

_UNARY = """Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Elu Exp Expm1 Floor Inv Log Log1p Neg
    Reciprocal Rsqrt Sin Sinh Sqrt Square Tan Tanh Erf Erfc Erfinv Ndtri Lgamma Digamma"""
_AT_EXTREMES = "IsFinite IsInf IsNan Relu Relu6 Rint Round Sigmoid Sign Softplus Selu"
_BINARY = """Add AddV2 Atan2 Div FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum
    Minimum Mod Mul RealDiv SquaredDifference Sub TruncateMod ApproximateEqual"""
_ON_INTEGERS = """BitwiseAnd BitwiseOr BitwiseXor Div Equal FloorDiv FloorMod LeftShift Maximum Mod
    NotEqual RightShift TruncateDiv TruncateMod"""
_ALIGNMENTS = ("", ", align_corners=True", ", half_pixel_centers=True")
_KERNELS = "box gaussian keyscubic lanczos1 lanczos5 mitchellcubic triangle"


def _each(template, names):
    return [template.replace("OP", name) for name in names.split()]


def _together(template, names):
    return ", ".join(_each(template, names))


CASES = [
    *_each("r.OP(p)", _UNARY),
    *_each("r.OP(x, y)", _BINARY),
    _together("r.OP(odd)", _AT_EXTREMES),
    _together("r.OP(i, j)", _ON_INTEGERS),
    _together("r.OP(4 * x)", "Relu Relu6 Sigmoid Softplus Softsign Selu Elu LeakyRelu"),
    _together("r.OP(tied, 1 - tied)", "DivNoNan MulNoNan Xdivy"),
    _together("r.OP(tied, tied + 1)", "Xlogy Xlog1py"),
    _together("r.OP(tied, 1.0)", "Maximum Minimum"),
    *(
        f"r.{op}(x, 1), r.{op}(cube, [0, -1], keep_dims=True), r.{op}(i, 0), r.{op}(x, none)"
        for op in ("Sum", "Mean", "Prod", "Max", "Min")
    ),
    *(
        f"r.{op}(x, 1), r.{op}(x, 0, exclusive=True), r.{op}(i, -1, exclusive=True, reverse=True)"
        for op in ("Cumsum", "Cumprod")
    ),
    *(
        f"r.Resize{op}(image, [7, 4]{option})"
        for op in ("Bilinear", "Bicubic", "NearestNeighbor")
        for option in _ALIGNMENTS
    ),
    *_each("r.ScaleAndTranslate(image, [3, 8], [0.6, 1.3], [0.1, 0], kernel_type='OP')", _KERNELS),
    *_each("r.UnsortedSegmentOP(x, ids - 1, 3), r.SegmentOP(x, rising)", "Sum Max Min"),
    *_each(
        "r.SparseSegmentOP(x, ids, rising), r.SparseSegmentOPWithNumSegments(x, ids, rising, 4)",
        "Sum Mean SqrtN",
    ),
    *_each("r.TensorScatterOP(x, places, u[:3])", "Update Add Sub Max Min"),
    *Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines(),
]
