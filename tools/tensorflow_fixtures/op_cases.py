"""Expressions that exercise each converter, with and without its attributes.

`r` is `tf.raw_ops` with inputs by position. The other free names are the arrays in `INPUTS`.
"""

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
_BINARY = """Add AddV2 Atan2 Div FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum
    Mod Mul RealDiv SquaredDifference Sub TruncateMod ApproximateEqual"""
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
    *"""
    r.Acosh(p + 1), r.Pow(p, x), r.Pow(x, 2.0), r.LeakyRelu(x, alpha=0.3)
    r.Round(i), r.Relu(i), r.Invert(i), r.Sign(i), r.Abs(i), r.Pow(i, 2), small + small
    r.LogicalAnd(x > 0, y > 0), r.LogicalOr(x > 0, y > 0), r.LogicalNot(flags)
    r.Maximum(odd, 0.0), r.Minimum(1.0, odd)
    r.Equal(v, v[:3], incompatible_shape_error=False), r.NotEqual(v, v[:3], incompatible_shape_error=False)
    r.ApproximateEqual(x, y, tolerance=0.7), r.AddN([x, y, p]), r.AccumulateNV2([x, y], shape=[3, 4]), r.ClipByValue(x, -0.5, 1.0)
    r.Select(flags, x, y), r.Select(x > 0, x, y), r.Select(no, x, y), r.SelectV2(v > 0, x, 1.0)
    r.Cast(3 * x, DstT=tf.int32), r.Cast(i, DstT=tf.bool), r.Cast(i, DstT=tf.uint8), r.Cast(z, DstT=tf.float32)
    r.Bitcast(x, type=tf.int32), r.Bitcast(i, type=tf.uint8), r.Bitcast(small, type=tf.int16)
    half * half + np.float16([1, 2, 2, 2]), r.Softmax(half), r.Sum(half, 1), r.Sigmoid(wide)
    r.CheckNumerics(x, message='x'), r.CheckNumericsV2(x, message='x'), r.EnsureShape(y, shape=[3, None])
    r.Bucketize(tied, boundaries=[0, 0.5, 2]), r.Bucketize(i, boundaries=[-3, 2.5])
    r.FakeQuantWithMinMaxArgs(4 * x), r.FakeQuantWithMinMaxArgs(x, min=-1, max=0.8, num_bits=4, narrow_range=True)
    r.FakeQuantWithMinMaxVars(x, -p[0, 0], p[1, 1]), r.FakeQuantWithMinMaxVarsPerChannel(x, -p[0], p[1], num_bits=3)
    r.Real(z), r.Imag(z), r.Conj(z), r.Angle(z), r.ComplexAbs(z), r.Complex(x, y), z * (1 + 2j)
    r.Max(tied, 1), r.Max(x[:0], 0), r.Min(i[:0], 0), r.EuclideanNorm(x, 1), r.L2Loss(x)
    r.All(x > 0, 0), r.Any(x > 0, 1, keep_dims=True)
    r.ArgMax(tied, 1), r.ArgMin(tied, -1), r.ArgMax(x, 0, output_type=tf.int32)
    r.TopKV2(tied, 3), r.TopKV2(u, two), r.TopKV2(i, 2, index_type=tf.int64), r.InTopKV2(x, ids, 2)
    r.LowerBound(tf.sort(tied), tied), r.UpperBound(tf.sort(tied), tied, out_type=tf.int64)
    r.Unique(ids), r.UniqueWithCounts(tf.reshape(i, [-1]), out_idx=tf.int64), r.ListDiff(j, ids)
    r.Bincount(ids, 2, u[:3]), r.Bincount(ids, two + 2, none)
    r.DenseBincount(abs(i), 5, x), r.DenseBincount(ids, 4, none, binary_output=True)
    r.Shape(cube), r.ShapeN([x, u], out_type=tf.int64), r.Size(y), r.Rank(y), tf.broadcast_dynamic_shape(tf.shape(y), [2, 1, 1])
    r.Fill(tf.shape(y), v[0]), r.ZerosLike(y), r.OnesLike(i), r.Empty([two, 3], dtype=tf.int32, init=True)
    r.Snapshot(x), r.DeepCopy(x), r.GuaranteeConst(x), r.PlaceholderWithDefault(x, shape=None), r.IdentityN([x, i])
    r.StopGradient(x) * x, r.PreventGradient(i)
    r.Range(1, tf.shape(u)[0], 2), r.Range(two, -3, -2), r.Range(0.5, 2 + p[0, 0], 0.4), r.LinSpace(0.5, 2.0, two + 2)
    r.Reshape(cube, [-1, 4]), r.Reshape(y, tf.reverse(tf.shape(y), [0])), r.Reshape(x, [two, -1]), r.Reshape(x, j[:2] * [1, 0] - [0, 1])
    r.Reshape(cube, [tf.reduce_prod(tf.shape(cube)[:2]), 2, 2]), r.Reshape(v[:0], [0, -1])
    tf.tensordot(cube, x, [[2], [1]]), tf.repeat(u, 2), tf.repeat(x, ids, 0), tf.sequence_mask(ids, 3)
    r.ExpandDims(x, -1), r.Squeeze(x[:, :1, None], axis=[-1]), r.Squeeze(v[None, :, None])
    r.Transpose(cube, [2, 0, 1]), r.ConjugateTranspose(z, [0, 2, 1]), r.InvertPermutation(tf.argsort(u))
    r.ReverseV2(cube, [0, -1]), r.Roll(x, [two, -1], [0, 1]), r.BroadcastTo(v, tf.shape(y)), r.Tile(x, [two, 2])
    r.Pack([x, y]), r.Pack([x, y], axis=-1), r.ConcatV2([x, y], -1), r.Concat(0, [x, y]), r.Pack([two, two + 1])
    r.Unpack(x, num=3), r.Unpack(x, num=4, axis=1), r.Split(1, y, num_split=2), r.SplitV(u, [1, -1, 2], 0, num_split=3)
    r.Pad(y, [[1, 0], [two, 1]]), r.PadV2(y, [[0, 0], [1, two]], v[0])
    r.MirrorPad(y, [[1, 2], [3, 0]], mode='REFLECT'), r.MirrorPad(y, [[3, 0], [1, two]], mode='SYMMETRIC')
    cube[1:, ::-1, 2], cube[..., None, -3:-1], cube[-1], u[two:], u[two], u[4:0:-2], cube[:, 5:]
    r.Slice(y, [1, two], [-1, 2]), r.Slice(u, [1], [two]), r.Slice(u, [two], [two - 3])
    r.TensorStridedSliceUpdate(x, [0, 1], [0, 3], [1, 1], y[:, :2], begin_mask=1, end_mask=1)
    r.GatherV2(cube, ids, -1), r.GatherV2(x, two, 0), r.Gather(x, ids), r.GatherV2(x, ids[:, None], 1, batch_dims=1)
    r.GatherV2(cube, ids[:2, None], 2, batch_dims=1), r.GatherNd(x, places), r.GatherNd(x, places[:, :1])
    r.ScatterNd(places[:, :1], x, [4, 4]), r.Where(x > 0), tf.boolean_mask(x, flags)
    r.OneHot(ids - 1, 3, 5.0, -1.0), r.OneHot(i, two, 1, 0, axis=1)
    r.ReverseSequence(x, ids + 1, seq_dim=1), r.ReverseSequence(cube, ids, seq_dim=2, batch_dim=1)
    r.DynamicPartition(x, ids, num_partitions=3), r.DynamicStitch([[0, 3, 1], [2]], [x, y[:1]])
    r.MatMul(x, y, transpose_a=True), r.MatMul(x, y, transpose_b=True), r.MatMul(x, v[:, None])
    r.BatchMatMul(square, cube), r.BatchMatMulV2(cube, x, adj_y=True), r.BatchMatMulV2(z, z, adj_x=True)
    r.BatchMatMulV3(square, cube, Tout=tf.float32), r.Cross(x[:, :3], y[:, 1:])
    r.Einsum([cube, x], equation='abc,dc->adb'), r.Einsum([square], equation='...ii->...i')
    r.MatrixBandPart(cube, 1, 0), r.MatrixBandPart(x, -1, two), tf.linalg.diag_part(cube, k=1)
    tf.linalg.diag(x), tf.linalg.diag(v, k=-1, padding_value=2), tf.linalg.diag(v, num_rows=5), tf.linalg.set_diag(x, u[:3])
    r.Cholesky(square @ tf.linalg.matrix_transpose(square)), r.MatrixDeterminant(square), r.LogMatrixDeterminant(square)
    r.MatrixInverse(square), r.MatrixInverse(square, adjoint=True), r.MatrixSolve(square, cube, adjoint=True)
    r.MatrixTriangularSolve(square, cube), r.MatrixTriangularSolve(square, cube, lower=False, adjoint=True)
    r.FFT(z), r.IFFT(z), r.FFT2D(z), r.IFFT2D(z), r.FFT3D(z), r.IFFT3D(z)
    abs(r.RFFT(x, [3])), r.RFFT2D(cube, [2, 4]), r.RFFT3D(cube, [2, 2, 4])
    r.IRFFT(z, [6]), r.IRFFT2D(z, [2, 4]), r.IRFFT3D(z, [2, 2, 6])
    abs(tf.signal.stft(tf.reshape(image, [2, -1]), 16, 8)), tf.signal.overlap_and_add(x, 2)
    r.BiasAdd(cube, v), r.BiasAddV1(x, v), r.BiasAdd(planes, v, data_format='NCHW')
    r.Conv2D(image, kernel, strides=[1, 2, 2, 1], padding='SAME')
    r.Conv2D(image, kernel, strides=[1] * 4, padding='VALID', dilations=[1, 2, 1, 1])
    r.Conv2D(image, kernel, strides=[1, 1, 3, 1], padding='EXPLICIT', explicit_paddings=[0, 0, 1, 0, 2, 1, 0, 0])
    xla(lambda: r.Conv2D(planes[:, :2], kernel, strides=[1, 1, 1, 2], padding='SAME', data_format='NCHW'))
    xla(lambda: r.MaxPool(planes, ksize=[1, 1, 2, 3], strides=[1, 1, 2, 1], padding='VALID', data_format='NCHW'))
    r.Conv2D(image, kernel[:, :, :1], strides=[1] * 4, padding='VALID')
    r.DepthwiseConv2dNative(image, kernel, strides=[1, 2, 2, 1], padding='SAME')
    r.Conv3D(video, kernel3, strides=[1, 1, 2, 1, 1], padding='SAME')
    r.Conv2DBackpropInput([2, 9, 12, 2], kernel, image, strides=[1, 2, 2, 1], padding='SAME')
    r.Conv2DBackpropInput([2, 6, 14, 2], kernel, image, strides=[1, 1, 2, 1], padding='VALID')
    r.Conv3DBackpropInputV2([1, 6, 4, 3, 2], kernel3, video, strides=[1, 2, 1, 1, 1], padding='SAME')
    tf.nn.atrous_conv2d(image, kernel, 2, 'SAME')
    r.MaxPool(image, ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding='SAME'), r.MaxPoolV2(image, [1, 2, 2, 1], [1] * 4, padding='VALID')
    r.AvgPool(image, ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding='SAME')
    r.MaxPool3D(video, ksize=[1, 2, 2, 1, 1], strides=[1] * 5, padding='VALID'), r.AvgPool3D(video, ksize=[1, 2, 3, 2, 1], strides=[1, 2, 2, 2, 1], padding='SAME')
    r.SpaceToDepth(planes, block_size=2), r.DepthToSpace(planes[..., :4], block_size=2)
    r.FusedBatchNormV3(image, v[:2], v[2:], u[:2], p[0, :2], is_training=False)[0]
    r.FusedBatchNormV2(planes, v, v, v, p[0], is_training=False, data_format='NCHW', epsilon=0.1)[0]
    r.FusedBatchNorm(image, v[:2], v[2:], [], [])[0]
    map(tf.stop_gradient, r.FusedBatchNormV3(image, v[:2], v[2:], u[:2], p[0, :2], exponential_avg_factor=0.1)[:3])
    r.LRN(planes), r.LRN(planes, depth_radius=1, bias=2.0, alpha=0.5, beta=0.75)
    r.Softmax(cube), r.LogSoftmax(x), r.SoftmaxCrossEntropyWithLogits(x, r.Softmax(y))[0], r.SparseSoftmaxCrossEntropyWithLogits(x, ids)[0]
    r.ResizeArea(image, [3, 8]), r.ResizeArea(image, [2, 4], align_corners=True)
    r.ScaleAndTranslate(image, [3, 3], [0.6, 0.5], [0.0, 0.0]), tf.image.resize(image, [3, 4], 'lanczos3')
    tf.image.resize(image, tf.shape(image)[1:3] * 2, 'nearest')
    r.ExtractImagePatches(image, ksizes=[1, 2, 2, 1], strides=[1, 2, 3, 1], rates=[1, 1, 2, 1], padding='SAME')
    r.UnsortedSegmentProd(x, ids, 3), r.SegmentProd(x, rising), r.SegmentMean(x, rising)
    r.SparseToDense(places, [3, 4], u[:3], -1.0), r.SparseToDense(ids[1:], [4], 7, 0)
    r.SparseReshape(places, [3, 4], [2, -1, 2]), r.SparseFillEmptyRows(places, u[:3], [4, 4], 9.0)
    r.SparseTensorDenseMatMul(places, u[:3], [3, 4], x, adjoint_b=True), r.SparseTensorDenseMatMul(places, u[:3], [3, 4], x, adjoint_a=True)
    r.SparseBincount(places, ids, [3, 4], 3, u[:3]), r.RaggedBincount(splits, [1, 1, 0, 4, 2], 3, none, binary_output=True)
    ragged(u, splits).to_tensor(), ragged(u, splits).to_tensor(7.0, shape=[4, 2])
    ragged(ragged(u, splits), [0, 1, 3]).to_tensor(), tf.RaggedTensor.from_value_rowids(x, rising).to_tensor()
    r.RaggedTensorToSparse([splits], u), r.RaggedTensorToSparse([[0, 1, 3], splits], tf.stack([u, u], 1)), r.RaggedRange(ids, 5, 2)
    r.ReluGrad(x, y), r.SigmoidGrad(x, y), r.TanhGrad(x, y), r.SqrtGrad(p, y), r.RsqrtGrad(x, y), r.BiasAddGrad(cube)
    r.StridedSliceGrad([4, 4], [1], [0], [1], x, end_mask=1), r.BroadcastGradientArgs([3, 1], [2, 3, 4])
    tf.cond(yes, lambda: x * y, lambda: x + 1), tf.cond(no, lambda: x * y, lambda: x + 1)
    tf.cond(yes, lambda: u, lambda: v), tf.cond(no, lambda: u, lambda: v), tf.cond(no, lambda: v[:1], lambda: v)
    [tf.switch_case(k, [lambda: x, lambda: 2 * x, lambda: x * x]) for k in (two - 1, two, two - 5)]
    tf.while_loop(lambda k, s: k < two + 1, lambda k, s: (k + 1, s * y + 1), (0, x))
    tf.map_fn(lambda row: row * v, x), tf.scan(lambda a, b: tf.tanh(a * b), y), tf.foldl(tf.multiply, u)
    tf.map_fn(lambda row: tf.map_fn(lambda a: tf.cond(a > 0, lambda: a * a, lambda: -a), row), y)
    keep_positive(u)
    append_squares(u)
    tf.TensorArray(tf.float32, 4).write(two, v).stack(), tf.TensorArray(tf.float32, 3).unstack(y).gather(ids[:2])
    tf.TensorArray(tf.float32, 3).unstack(cube).concat(), tf.TensorArray(tf.float32, 3).scatter([2, 0], y[:2]).size()
    r.TensorListStack(r.TensorListResize(r.TensorListFromTensor(x, [4]), two), [4], element_dtype=tf.float32)
    r.StringSplit(words, ' ,'), r.StringSplit(words, ' ', skip_empty=False), r.StringSplit(words, '')
    r.StringSplitV2(words, ''), r.StringSplitV2(words, ' '), r.StringSplitV2(words, '', maxsplit=1), r.StringSplitV2(words, 'he', maxsplit=1)
    r.StringLower(words), r.StringLower(words, encoding='utf-8'), r.StringUpper(words), r.StringStrip(words)
    r.StringJoin([words, '!']), r.StringJoin([grid, grid], separator='-'), r.ReduceJoin(grid, 0), r.ReduceJoin(grid, [0, 1], keep_dims=True, separator='/')
    r.StaticRegexReplace(words, pattern='[[:punct:]]|(a+)', rewrite=r'<\\1>'), r.StaticRegexReplace(words, pattern='t*', rewrite='-')
    r.RegexReplace(words, r'\\pL', '_', replace_global=False), r.StaticRegexFullMatch(grid, pattern='.?a.?')
    r.AsString(i), r.AsString(j, width=4, fill='0'), r.AsString(flags), r.AsString(odd), r.AsString(v, precision=2, scientific=True), r.AsString(v, shortest=True), r.Pad(grid, [[0, 1], [1, 0]])
    r.StringToNumber(numerals), r.StringToNumber(numerals, out_type=tf.int64)
    tf.strings.ngrams(tf.strings.split(words), [1, 3], pad_values=('<', '>')), tf.strings.ngrams(tf.strings.split(words), 3, preserve_short_sequences=True)
    r.UnicodeDecode(words, input_encoding='UTF-8'), r.UnicodeDecode(broken, input_encoding='UTF-8'), r.UnicodeDecode(broken, input_encoding='UTF-8', errors='ignore', replacement_char=63, replace_control_characters=True)
    tf.io.parse_example(records, {'n': tf.io.FixedLenFeature([], tf.int64, 9), 's': tf.io.VarLenFeature(tf.string), 'a': tf.io.RaggedFeature(tf.float32)})
    tf.io.parse_example(records, {'a': tf.io.FixedLenSequenceFeature([2], tf.float32, True, -1.0)}), tf.io.parse_single_example(records[0], {'s': tf.io.VarLenFeature(tf.string), 'a': tf.io.FixedLenFeature([2], tf.float32)})
    r.ParseExample(records, [], ['a'], ['n'], [tf.constant([7], tf.int64)], sparse_types=[tf.float32], dense_shapes=[[1]])
    straight_through(x) * y, tf.nn.silu(x), tf.nn.gelu(x)
    """.strip().split("\n    "),
]
