"""Calls of the operators that onnxruntime also has, with the attributes that each opset allows."""

from itertools import product

import numpy as np
from operator_helpers import call, f32, i64, integers, normal, strings

X, Y, IMAGE = normal(2, 3, 4), normal(3, 1, seed=1), normal(2, 4, 7, 6)
WHOLE, TIES = integers(-9, 9, 2, 3, 4), integers(0, 3, 3, 40, dtype=np.float32)
F, I64, U8, I8 = np.float32, np.int64, np.uint8, np.int8


def elementwise():
    for name in [
        "Abs",
        "Atan",
        "Asinh",
        "Ceil",
        "Cos",
        "Cosh",
        "Erf",
        "Exp",
        "Floor",
        "Neg",
        "Reciprocal",
        "Round",
        "Sign",
        "Sin",
        "Sinh",
        "Tan",
    ]:
        yield call(name, X)
    for name in [
        "Tanh",
        "Relu",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "HardSwish",
        "Mish",
        "Gelu",
        "IsNaN",
        "Identity",
        "Dropout",
    ]:
        yield call(name, X)
    for name in ["LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu", "Swish"]:
        yield from (call(name, X), call(name, X, alpha=0.3))
    yield from (call(name, np.tanh(X) * F(0.9)) for name in ("Acos", "Asin", "Atanh"))
    yield from (call(name, np.abs(X) + 1) for name in ("Acosh", "Log", "Sqrt"))
    for name in ["Add", "Sub", "Mul", "Div", "PRelu", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]:
        yield call(name, X, Y)
    yield from (call(name, X, -X, X * X) for name in ("Max", "Min", "Sum", "Mean"))
    yield from (call(name, X, Y, since=8) for name in ("Max", "Min", "Sum", "Mean"))
    yield from (call(name, X > 0, Y > 0) for name in ("And", "Or", "Xor"))
    for name in ["Equal", "Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        yield call(name, WHOLE, i64(-4, 3, -1, 5))
    yield call("Mod", X, Y, fmod=1)
    yield call("Mod", WHOLE, i64(-4, 3, -1, 5), fmod=1)
    yield call("BitShift", WHOLE.astype(U8), np.array([0, 1, 5, 7], U8), direction="LEFT")
    yield call("Pow", np.abs(X), Y)
    yield call("Pow", X, i64(3), since=12)
    yield call("Pow", WHOLE, f32(2), since=12)
    yield call("Gelu", X, approximate="tanh")
    yield call("Shrink", X, bias=0.25, lambd=0.75)
    yield call("IsInf", f32(np.inf, -np.inf, 1), detect_negative=0)
    yield call("Where", X > 0, X, Y)
    yield call("Clip", X, min=-0.5, until=10)
    yield call("Clip", f32(np.inf, -np.inf, 1), until=10)
    yield call("Clip", X, None, F(0.5), since=11)
    yield call("Clip", X, F(1), F(0.5), since=11)
    for name in ("Softmax", "LogSoftmax", "Hardmax"):
        yield from (call(name, X), call(name, X, axis=0), call(name, X, axis=-2, since=11))
    yield from (call("Cast", X * 9, to=to) for to in (3, 6, 9, 10, 11))
    yield call("Cast", f32(1, 0.1, -2.5e10, np.nan, -np.inf), to=8, since=9)
    yield call("Cast", i64(2**62 + 1, -1), to=8, since=9)
    yield call("Cast", strings("1e-3", "-INF", "nan", "7"), to=1, since=9)
    yield call("Cast", strings("9007199254740993", "-4", "100.5"), to=7, since=9)


def shapes():
    yield from (call("Shape", X), call("Size", X), call("Shape", X, start=-2, end=9, since=15))
    yield call("Reshape", X, i64(0, -1, 2))
    yield from (call("Flatten", X, axis=axis) for axis in (0, 2, 3))
    yield from (call("Transpose", X), call("Transpose", X, perm=[1, 2, 0]))
    yield from (
        call("Squeeze", Y),
        call("Squeeze", Y, axes=[1], until=12),
        call("Squeeze", Y, i64(-1), since=13),
    )
    yield from (call("Unsqueeze", X, axes=[4, 0], until=12), call("Unsqueeze", X, i64(-1, 1), since=13))
    yield from (call("Expand", Y, i64(2, 1, 5)), call("Tile", X, i64(2, 1, 3)), call("Concat", X, X, axis=1))
    yield call("Split", X, axis=2, outputs=2, until=17)
    yield call("Split", X, axis=2, split=[1, 3], outputs=2, until=12)
    yield call("Split", X, i64(0, 3), axis=1, outputs=2, since=13)
    yield call("Split", X, axis=1, num_outputs=2, outputs=2, since=18)
    yield call("Slice", X, starts=[1, -3], ends=[99, -1], axes=[0, 2], until=9)
    for start, end, step in [(-99, -99, -1), (99, -99, -2), (1, 2**63 - 1, 2), (2, 2, 1)]:
        yield call("Slice", X, i64(start), i64(end), i64(2), i64(step), since=10)
    for mode in ("constant", "reflect", "edge"):
        yield call("Pad", X, pads=[0, 1, 2, 1, 0, 3], mode=mode, value=1.5, until=10)
        yield call("Pad", X, i64(0, 1, -1, 0, -1, 2), F(2), mode=mode, since=11)
    yield call("Pad", X, i64(2, 1), None, i64(-1), mode="wrap", since=19)
    yield call("CenterCropPad", X, i64(6, 1), axes=[1, 2])
    yield from (
        call("DepthToSpace", IMAGE, blocksize=2),
        call("SpaceToDepth", normal(1, 2, 4, 6), blocksize=2),
    )
    yield call("DepthToSpace", normal(1, 8, 2, 3), blocksize=2, mode="CRD", since=11)
    yield from (call("Trilu", X), call("Trilu", X, I64(-1), upper=0), call("EyeLike", X[0], k=1))
    yield from (call("Range", F(1), F(-2), F(-0.4)), call("Range", I64(3), I64(11), I64(4)))
    yield call("OneHot", i64([0, 2], [5, 1]), I64(3), f32(-1, 2), axis=1)
    yield call("OneHot", i64(-1, -4), I64(3), f32(-1, 2), since=11)


def indexing():
    yield from (call("Gather", X, i64([2, 0], [1, 1]), axis=1), call("Gather", f32(1, 2), I64(-1)))
    yield call("GatherElements", X, integers(-3, 3, 1, 5, 2), axis=1)
    yield call("GatherND", X, i64([1, -1], [0, 2]))
    yield call("GatherND", X, i64([[1], [2]], [[0], [-1]]), batch_dims=1, since=12)
    yield call("Scatter", X[0], i64([2, 0, 1]), f32([7, 8, 9]), until=10)
    yield call("ScatterElements", X[0], i64([-1, 0]), f32([7, 8]), axis=1)
    yield call("ScatterND", X, i64([1, -1], [0, 0]), normal(2, 4))
    for reduction in ("add", "mul", "max", "min"):
        yield call("ScatterND", X, i64([1, -1], [1, 2]), normal(2, 4), reduction=reduction, since=18)
        yield call("ScatterElements", X[0], i64([1, 1]), f32([-7, 8]), axis=1, reduction=reduction, since=18)
    yield from (call("Compress", X, i64(1, 0, 1) > 0), call("Compress", X, i64(0, 1) > 0, axis=1))
    yield from (call("NonZero", np.rint(X)), call("ReverseSequence", X, i64(3, 2), batch_axis=0, time_axis=1))
    yield call("TopK", TIES, k=5, outputs=2, until=9)
    yield from (call("TopK", TIES, i64(k), largest=0, outputs=2, since=11) for k in (0, 1, 7, 40))
    yield call("TopK", X, i64(2), axis=1, outputs=2, since=10)
    for order in (0, 1):
        yield call("Unique", TIES, sorted=order, outputs=4)
        yield call("Unique", TIES, sorted=order, axis=1, outputs=4)
        yield call("Unique", strings("b", "a", "b", ""), sorted=order, outputs=4)


def reductions():
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        moved = 13 if name == "Sum" else 18  # from an attribute to an input
        yield call(f"Reduce{name}", np.abs(X))
        yield call(f"Reduce{name}", np.abs(X), axes=[0, 2], keepdims=0, until=moved - 1)
        yield call(f"Reduce{name}", np.abs(X), i64(-2), since=moved)
    yield from (
        call(f"Reduce{name}", WHOLE.astype(np.int32), axes=[1], until=12) for name in ("Mean", "L2", "Sum")
    )
    for name in ("ArgMax", "ArgMin"):
        yield from (call(name, TIES), call(name, TIES, axis=1, keepdims=0, select_last_index=1, since=12))
    yield from (call("CumSum", X, I64(1), exclusive=e, reverse=r) for e, r in product((0, 1), repeat=2))


def products():
    for a, b in [((2, 3, 4), (4, 5)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((3, 4), (4,))]:
        yield call("MatMul", normal(*a), normal(*b))
    yield call("Gemm", normal(4, 3), normal(5, 4), Y, transA=1, transB=1, alpha=0.5, beta=2.0)
    yield call("Det", normal(2, 3, 3))
    yield call("Einsum", X, X, equation="...ij, ...kj -> ...ki")
    yield call("Einsum", normal(3, 3), equation="ii->i")
    a, b, w = integers(0, 256, 2, 3, 9, dtype=U8), integers(0, 256, 9, 4, dtype=U8), normal(6, 2, 3, 2)
    yield call("MatMulInteger", a, b, U8(7), b[0])
    yield call("QLinearMatMul", a, F(0.02), U8(120), b, F(0.03), U8(131), F(0.3), U8(99))
    image, filters = integers(0, 256, 1, 4, 5, 5, dtype=U8), integers(0, 256, 2, 4, 2, 2, dtype=U8)
    yield call("ConvInteger", image, filters, U8(3), U8(100), pads=[1, 0, 0, 1])
    yield call("QLinearConv", image, F(0.02), U8(99), filters, f32(0.01, 0.03), U8(128), F(0.3), U8(77))
    yield call("QuantizeLinear", X, F(0.01), I8(3))
    yield call("QuantizeLinear", X, f32(0.1, 0.01, 1), np.array([1, 2, 3], U8), since=13)
    yield call("QuantizeLinear", X, np.abs(normal(2, 3, 2)), axis=2, block_size=3, since=21)
    yield from (call("DequantizeLinear", a, F(0.5), U8(9)), call("DynamicQuantizeLinear", X, outputs=3))
    for window in WINDOWS:
        yield call("Conv", IMAGE, w, normal(6), group=2, **window)
        yield call("ConvTranspose", IMAGE, normal(4, 3, 3, 2), normal(6), group=2, **window)
    yield call("Conv", IMAGE, w, group=2, dilations=[2, 3], pads=[3, 0, 1, 4])
    yield from (call("Conv", X, normal(3, 1, 2), group=3), call("Conv", IMAGE[None], normal(3, 2, 2, 3, 1)))
    for extra in ({"output_padding": [1]}, {"output_shape": [8]}, {"dilations": [2]}):
        yield call("ConvTranspose", X, normal(3, 2, 3), strides=[2], **extra)
    yield call("Col2Im", normal(2, 8, 9), i64(4, 5), i64(2, 2), strides=[1, 2], pads=[0, 1, 0, 0])
    yield call(
        "DeformConv", IMAGE, w, normal(2, 24, 5, 5), normal(6), normal(2, 12, 5, 5), group=2, offset_group=2
    )


WINDOWS = [
    {},
    {"strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"strides": [2, 1], "auto_pad": "SAME_UPPER"},
    {"strides": [2, 1], "auto_pad": "SAME_LOWER"},
    {"strides": [3, 2], "auto_pad": "VALID"},
]


def pooling():
    for window in WINDOWS:
        box = {"kernel_shape": [3, 2], **window}
        yield from (call(name, IMAGE, **box) for name in ("MaxPool", "AveragePool"))
        yield call("LpPool", IMAGE, p=3, **box)
        yield call("AveragePool", IMAGE, count_include_pad=1, **box)
        yield call("AveragePool", IMAGE, count_include_pad=1, ceil_mode=1, since=10, **box)
        yield call("MaxPool", IMAGE, ceil_mode=1, since=10, **box)
        for order in (0, 1):
            yield call("MaxPool", np.rint(IMAGE), storage_order=order, outputs=2, since=8, **box)
    for name, since in (("MaxPool", 10), ("LpPool", 18), ("AveragePool", 19)):
        yield call(name, IMAGE, kernel_shape=[2, 3], dilations=[3, 2], pads=[1, 2, 1, 0], since=since)
    yield from (call(f"Global{name}Pool", IMAGE, until=21) for name in ("Average", "Max", "Lp"))
    for shape in ([], [i64(1, 1, 5, 5)]):
        yield call(
            "MaxUnpool",
            normal(1, 1, 2, 2),
            i64([[[5, 7], [13, 15]]]).reshape(1, 1, 2, 2),
            *shape,
            kernel_shape=[2, 2],
            strides=[2, 2],
        )


def normalization():
    scale, bias, variance = normal(4), normal(4, seed=1), np.abs(normal(4, seed=2)) + 1
    yield call("BatchNormalization", IMAGE, scale, bias, -bias, variance, epsilon=0.01)
    yield call("BatchNormalization", X, X[0], X[1], -X[0], np.abs(X[1]), spatial=0, until=8)
    yield call(
        "BatchNormalization", IMAGE, scale, bias, -bias, variance, training_mode=1, outputs=3, since=14
    )
    yield call("InstanceNormalization", IMAGE, scale, bias)
    yield call("GroupNormalization", IMAGE, scale, bias, num_groups=2, since=21)
    yield call("LayerNormalization", X, X[0], X[1], axis=1, outputs=3)
    yield from (call("RMSNormalization", X, scale), call("MeanVarianceNormalization", IMAGE))
    yield from (call("LpNormalization", X, p=p, axis=1) for p in (1, 2))
    yield call("LRN", IMAGE, size=3, alpha=0.5)


def resizing():
    for mode, scales in product(("nearest", "linear"), ([1, 1, 2, 1.5], [1, 1, 0.6, 0.75], [1, 1, 0.5, 2.5])):
        yield call("Resize", IMAGE, f32(*scales), mode=mode, until=10)
        if min(scales) >= 1:
            yield call("Upsample", IMAGE, scales=list(map(float, scales)), mode=mode, until=8)
            yield call("Upsample", IMAGE, f32(*scales), mode=mode, since=9, until=9)
    roundings = [{"nearest_mode": m} for m in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
    modes = [*roundings, {"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]
    for rule, mode in product(("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"), modes):
        yield call(
            "Resize", IMAGE, f32(), f32(1, 1, 2, 0.6), coordinate_transformation_mode=rule, since=11, **mode
        )
        yield call(
            "Resize",
            IMAGE,
            None,
            None,
            i64(2, 4, 4, 9),
            coordinate_transformation_mode=rule,
            since=19,
            **mode,
        )
    yield call(
        "Resize",
        IMAGE,
        f32(),
        f32(1, 1, 2, 0.5),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        since=11,
        until=12,
    )
    yield call("Resize", normal(1, 1, 10, 10), None, f32(1, 1, 0.7, 0.9), mode="linear", since=13)
    for rounding in roundings[:2]:
        yield call("Resize", normal(1, 1, 26, 29), None, f32(1, 1, 2.8, 0.3), since=13, **rounding)
    for mode in ("linear", "cubic"):
        yield call("Resize", IMAGE, None, None, i64(2, 4, 3, 2), mode=mode, antialias=1, since=18)
    crop = {
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 9.0,
        "mode": "linear",
    }
    yield call("Resize", IMAGE, f32(0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8), None, i64(2, 4, 4, 5), since=13, **crop)
    for mode, padding, corners in product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        options = {"padding_mode": padding, "align_corners": corners}
        yield call("GridSample", IMAGE, normal(2, 3, 5, 2), mode=mode, since=20, **options)
    yield call("GridSample", IMAGE, normal(2, 3, 5, 2), mode="bicubic", until=19)
    yield call("GridSample", IMAGE[None], normal(1, 2, 3, 2, 3), since=20)
    yield from (call("AffineGrid", X, i64(2, 1, 2, 3, 4), align_corners=corners) for corners in (0, 1))


def detection():
    boxes, scores = normal(2, 300, 4), normal(2, 3, 300)
    yield call("NonMaxSuppression", boxes, scores)
    yield call("NonMaxSuppression", boxes, scores, i64(200), f32(0.3))
    yield call("NonMaxSuppression", np.abs(boxes), scores, i64(9), f32(0.1), f32(0.5), center_point_box=1)
    rois = f32([0, 0, 5, 6], [1.3, 2.2, 1.6, 4], [-3, 2, 9, 12])
    for mode, ratio in product(("avg", "max"), (0, 2)):
        yield call(
            "RoiAlign",
            IMAGE,
            rois,
            i64(1, 0, 1),
            mode=mode,
            sampling_ratio=ratio,
            output_height=3,
            output_width=2,
            until=21,
        )
    yield call(
        "MaxRoiPool",
        IMAGE,
        np.hstack([f32([1], [0], [1]), rois]),
        pooled_shape=[3, 2],
        spatial_scale=0.75,
        until=21,
    )


def recurrent():
    for (name, gates), direction in product(
        (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("forward", "reverse", "bidirectional")
    ):
        sides, count = 1 + (direction == "bidirectional"), 2 + (name == "LSTM")
        weights = normal(sides, gates * 5, 2), normal(sides, gates * 5, 5) / 2, normal(sides, gates * 10)
        common = {"hidden_size": 5, "direction": direction, "outputs": count}
        inputs = normal(4, 3, 2), *weights, np.array([4, 1, 3], np.int32), normal(sides, 3, 5)
        yield from (call(name, *inputs[:3], **common), call(name, *inputs, clip=0.7, **common))
        functions = ["HardSigmoid", "Softsign", "Tanh"][: min(gates, count)] * sides
        parameters = {"activation_alpha": [0.3] * sides, "activation_beta": [0.4] * sides}
        yield call(name, *inputs, activations=functions, **parameters, **common)
        if name == "GRU":
            yield call(name, *inputs, linear_before_reset=1, **common)
        if name == "LSTM":
            for coupled in (0, 1):
                yield call(
                    name,
                    *inputs,
                    normal(sides, 3, 5, seed=1),
                    normal(sides, 15),
                    input_forget=coupled,
                    **common,
                )


def attention():
    q, k, past = normal(2, 4, 3, 8), normal(2, 2, 3, 8), normal(2, 2, 5, 8)
    yield call("Attention", q, k, -k, normal(3, 8), past, -past, is_causal=1, softcap=2.0, outputs=3)
    yield call("Attention", normal(2, 3, 16), normal(2, 5, 8), normal(2, 5, 6), q_num_heads=4, kv_num_heads=2)
    for interleaved in (0, 1):
        caches = normal(9, 2), normal(9, 2, seed=1)
        yield call(
            "RotaryEmbedding",
            q,
            *caches,
            integers(0, 9, 2, 3),
            interleaved=interleaved,
            rotary_embedding_dim=4,
        )
    yield call("TensorScatter", past, k, i64(0, 2))
    yield call("SoftmaxCrossEntropyLoss", X, integers(0, 3, 2, 4), f32(1, 2, 3), ignore_index=1, outputs=2)


def signals():
    yield from (call("DFT", normal(2, 5, 3, 2)), call("DFT", normal(2, 5, 1), I64(8), onesided=1))
    yield call("DFT", normal(2, 3, 4, 2), axis=2, inverse=1, until=19)
    yield call("STFT", normal(2, 20, 1), I64(3), normal(8))
    for name, periodic in product(("Hann", "Hamming", "Blackman"), (0, 1)):
        yield call(f"{name}Window", I64(9), periodic=periodic)
    yield call("MelWeightMatrix", I64(10), I64(64), I64(16000), F(20), F(7600))


def text():
    words = strings("The", "cat", "the", "", "a  b,c")
    yield call("StringNormalizer", words, stopwords=["the"], is_case_sensitive=1, locale="C")
    yield from (
        call("StringSplit", words, outputs=2),
        call("StringSplit", words, delimiter=" ", maxsplit=1, outputs=2),
    )
    yield from (call("StringConcat", words, strings("é")), call("RegexFullMatch", words, pattern=r"[Tt]\w+"))
    grams = {
        "pool_int64s": [0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2],
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [0, 1, 2, 3, 4, 5],
        "weights": [0.5, 1.0, 2.0, 3.0, 4.0, 5.0],
        "max_gram_length": 3,
    }
    for mode, skips, shortest in product(("TF", "IDF", "TFIDF"), (0, 2), (1, 2)):
        yield call(
            "TfIdfVectorizer",
            integers(0, 4, 3, 30),
            mode=mode,
            max_skip_count=skips,
            min_gram_length=shortest,
            **grams,
        )


FAMILIES = (
    elementwise,
    shapes,
    indexing,
    reductions,
    products,
    pooling,
    normalization,
    resizing,
    detection,
    recurrent,
    attention,
    signals,
    text,
)
SAMPLES = {}
for family in FAMILIES:
    for sample in family():
        SAMPLES.setdefault(sample.op_type, []).append(sample)
