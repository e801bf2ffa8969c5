"""Edge cases for families of standard operators. They keep to what ONNX defines."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.dtypes import Array, DType

Call = tuple[Sequence[Any], dict[str, Any]]  # inputs and attributes; "outputs" is the number of outputs

# Around the usual vector widths and unrollings; the last is large enough to be split among threads.
SHAPES = [(), (0,), *((n,) for n in (1, 3, 7, 8, 9, 15, 16, 17, 31, 33, 65, 129, 1031))]
SHAPES += [(2, 0, 3), (3, 5, 7), (259, 263)]
BROADCASTS = [((5, 19), (19,)), ((5, 19), (5, 1)), ((37,), ()), ((2, 3, 5, 7), (3, 1, 1)), ((0, 3), (1, 3))]
_BOTH_WAYS = [((5, 1), (1, 19)), ((), (37,)), ((19,), (5, 19)), ((2, 1, 9), (3, 1)), ((1, 1), (3,))]
_REDUCED = [(17,), (3, 1031), (33, 5), (3, 5, 7), (2, 1, 19, 3), (131, 521)]

# Their formula gives NaN there and their limit a number, or the specification leaves it open.
_NO_INFINITY = {"Gelu", "HardSwish", "Mish", "Softsign", "Swish", "Mod", "PRelu"}
_NO_NAN = {"Shrink", "ThresholdedRelu", "Sign"}
_POSITIVE = {"Acosh", "Log", "Sqrt", "Pow", "ReduceLogSum"}
_ALPHA = {"Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Swish", "ThresholdedRelu"}
_EXACT_REDUCTIONS = {"ArgMax", "ArgMin", "ReduceL1", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceSumSquare"}


@dataclass(frozen=True)
class Maker:
    """Makes the tensors for one operator, opset and element type."""

    op: str
    opset: int
    dtype: DType
    rng: np.random.Generator

    @property
    def floating(self) -> bool:
        return "FLOAT" in self.dtype.name or self.dtype == DType.DOUBLE

    def __call__(self, *shape: int, positive: bool = False) -> Array:
        """Never zero, so that they may divide."""
        if self.dtype == DType.BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        values = self.rng.uniform(0.1, 2.5, shape) if self.floating else self.rng.integers(1, 10, shape)
        if not (positive or self.op in _POSITIVE or self.dtype.name.startswith("UINT")):
            values = values * self.rng.choice([-1, 1], shape)
        return np.asarray(values).astype(self.dtype.numpy)

    def extremes(self) -> Array:
        if self.dtype == DType.BOOL:
            return np.array([False, True])
        if not self.floating:  # too large for a float to hold exactly, yet their sums do not overflow
            half = np.iinfo(self.dtype.numpy).max // 2
            values = [half, half - 1, 1, 3] + [-half, 1 - half, -1, -3] * (self.dtype.numpy.kind == "i")
            return np.array(values, self.dtype.numpy)
        sizes = [0.0, 1e-4, 0.5, 1.0, 1.5, 2.5, 10.0, 20.0, 80.0, 100.0, 1e4]
        largest = 3.3e38 if self.dtype == DType.BFLOAT16 else float(np.finfo(self.dtype.numpy).max)
        sizes += [largest, np.inf] * (self.op not in _NO_INFINITY)
        special = [np.nan] * (self.op not in _NO_NAN)
        return np.array([*sizes, *(-size for size in sizes), *special]).astype(self.dtype.numpy)


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def _unary(make: Maker) -> Iterator[Call]:
    yield from (([make(*shape)], {}) for shape in SHAPES)
    yield [np.tile(make.extremes(), 3)], {}
    if make.op in _ALPHA:
        yield [make(37)], {"alpha": 0.375}
    if make.op == "Gelu":
        yield [make(37)], {"approximate": "tanh"}


def _binary(make: Maker) -> Iterator[Call]:
    attributes = {"fmod": 1} if make.op == "Mod" and make.floating else {}
    pairs = [*zip(SHAPES, SHAPES, strict=True), *BROADCASTS, *_BOTH_WAYS * (make.op != "PRelu")]
    variadic = make.op in ("Max", "Mean", "Min", "Sum")
    for left, right in pairs:
        if left == right or make.opset >= 8 or not variadic:
            yield [make(*left), make(*right, positive=make.op == "Pow")], attributes
    if variadic:
        yield from (([make(19) for _ in range(count)], {}) for count in (1, 3))
    if make.op not in ("Mean", "Pow") and (make.floating or make.op not in ("Mul", "PRelu")):
        yield [grid.ravel() for grid in np.meshgrid(make.extremes(), make.extremes())], attributes


def _where(make: Maker) -> Iterator[Call]:
    for left, right in [*zip(SHAPES, SHAPES, strict=True), *BROADCASTS, *_BOTH_WAYS]:
        yield [make.rng.random(right) < 0.5, make(*left), make(*right)], {}


def _clip(make: Maker) -> Iterator[Call]:
    low, high = np.array([1, 2], make.dtype.numpy)
    for x in [*(make(*shape) for shape in SHAPES), make.extremes()]:
        yield ([x, low, high], {}) if make.opset >= 11 else ([x], {"min": 1.0, "max": 2.0})
    if make.opset >= 11:
        yield from (([make(19), *bounds], {}) for bounds in ([low], [None, high], [high, low]))


def _cast(make: Maker) -> Iterator[Call]:
    for to in ("FLOAT", "DOUBLE", "FLOAT16", "INT64", "INT32", "INT8", "UINT8", "BOOL"):
        for shape in (0,), (7,), (67,), (259, 263):
            yield [make(*shape, positive=to == "UINT8")], {"to": int(DType[to])}


def _reduce(make: Maker) -> Iterator[Call]:
    if not make.floating and make.op not in _EXACT_REDUCTIONS:
        return

    def call(x: Array, axes: Sequence[int], keepdims: int) -> Call:
        if make.op.startswith("Arg"):
            return [x], {"axis": axes[0], "keepdims": keepdims}
        if make.opset >= (13 if make.op == "ReduceSum" else 18):
            return [x, _ints(*axes)], {"keepdims": keepdims}
        return [x], {"axes": list(axes), "keepdims": keepdims}

    for shape in _REDUCED:
        rank = len(shape)
        for axes in dict.fromkeys([(0,), (rank - 1,), (rank // 2,), tuple(range(0, rank, 2))]):
            x = make(*shape)
            x = (1 + x / 1000).astype(x.dtype) if make.op == "ReduceProd" else x
            if x.itemsize > 2 or x.size < 200:  # long sums leave the range of narrow types
                yield call(x, axes, int(make.rng.integers(2)))
    yield call(make(0, 5), (1,), 1)
    if make.op.startswith("Reduce"):
        yield [make(3, 11)], {}
    if make.floating and make.op in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"):
        x = make(37, 37)
        np.fill_diagonal(x[:35], np.nan)  # at each position of a vector, and in two rows nowhere
        yield from (call(x, (axis,), 0) for axis in (0, 1))


def _softmax(make: Maker) -> Iterator[Call]:
    for shape in _REDUCED:
        yield from (([make(*shape)], {"axis": axis}) for axis in sorted({0, len(shape) // 2, len(shape) - 1}))
    yield from (([make(*shape)], {}) for shape in [(2, 3, 9), (0, 5), (4, 1)])
    masked = make(3, 19)
    masked[:, ::2] = -np.inf
    yield from (([x], {}) for x in (masked, (make(3, 19) + 200).astype(masked.dtype)))


def _layer_norm(make: Maker) -> Iterator[Call]:
    for shape, axis in [((3, 7), -1), ((2, 33), -1), ((2, 5, 13), 1), ((0, 8), -1), ((67, 1031), -1)]:
        weights = [make(*shape[axis:]) for _ in range(2 if make.op == "LayerNormalization" else 1)]
        yield [make(*shape), *weights], {"axis": axis}
    yield [make(3, 19), make(19)], {"epsilon": 0.5}


def _channel_norm(make: Maker) -> Iterator[Call]:
    for shape in [(2, 3, 7), (1, 17, 3, 5), (2, 4, 33, 1), (2, 19, 41, 43)]:
        count = 4 if make.op == "BatchNormalization" else 2
        yield [make(*shape), *(make(shape[1], positive=True) for _ in range(count))], {"epsilon": 0.125}


_PRODUCTS = [
    (1, 1, 1),
    (1, 67, 33),
    (7, 5, 1),
    (3, 17, 15),
    (13, 31, 65),
    (0, 3, 5),
    (3, 0, 5),
    (67, 523, 131),
]


def _matmul(make: Maker) -> Iterator[Call]:
    yield from (([make(m, k), make(k, n)], {}) for m, k, n in _PRODUCTS)
    batches = [((2, 3, 5, 9), (9, 17)), ((2, 1, 5, 9), (3, 9, 17)), ((5, 9), (2, 9, 3))]
    for left, right in [*batches, ((19,), (19,)), ((19,), (2, 19, 5)), ((2, 5, 19), (19,))]:
        yield [make(*left), make(*right)], {}


def _gemm(make: Maker) -> Iterator[Call]:
    for (m, k, n), (a, b) in itertools.product(_PRODUCTS, [(0, 0), (0, 1), (1, 0), (1, 1)]):
        bias = [(n,), (m, n), (m, 1), ()][make.rng.integers(4)]
        scales = {"alpha": 0.5, "beta": 2.0} if make.floating and a == b else {}
        inputs = [make(*(m, k)[:: 1 - 2 * a]), make(*(k, n)[:: 1 - 2 * b]), make(*bias)]
        yield inputs, {"transA": a, "transB": b, **scales}
    if make.opset >= 11:
        yield [make(5, 19), make(19, 17)], {}


_WINDOWS: list[tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
    ((7, 9), (1, 1), {}),
    ((7, 9), (3, 3), {"pads": [1, 1, 1, 1]}),
    ((8, 11), (3, 2), {"strides": [2, 3], "pads": [2, 0, 1, 1]}),
    ((9, 7), (2, 2), {"dilations": [3, 2]}),
    ((6, 7), (3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ((35,), (4,), {"strides": [2]}),
    ((3, 4, 5), (2, 3, 2), {}),
]


def _conv(make: Maker) -> Iterator[Call]:
    transposed = make.op == "ConvTranspose"
    for (size, window, attributes), (c, m, group) in itertools.product(
        _WINDOWS, [(3, 5, 1), (17, 33, 1), (6, 4, 2), (19, 19, 19)]
    ):
        weights = (c, m // group) if transposed else (m, c // group)
        bias = [make(m)] * (group != 2)
        yield [make(2, c, *size), make(*weights, *window), *bias], {"group": group, **attributes}
    yield [make(1, 35, 29, 31), make(35, 35, 3, 3)], {"pads": [1, 1, 1, 1]}


def _pool(make: Maker) -> Iterator[Call]:
    for (size, window, attributes), channels in itertools.product(_WINDOWS, (1, 17)):
        settings = {} if make.op.startswith("Global") else {"kernel_shape": list(window), **attributes}
        yield [make(2, channels, *size)], settings
        if make.op == "AveragePool" and "pads" in settings:
            yield [make(2, channels, *size)], {**settings, "count_include_pad": 1}
    if not make.op.startswith("Global"):
        yield [make(1, 3, 8, 9)], {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}


def _transpose(make: Maker) -> Iterator[Call]:
    yield from (([make(*shape)], {}) for shape in [(), (9,), (0, 3), (1, 7), (17, 33), (259, 263)])
    for shape in (3, 17, 9), (2, 5, 1, 19):
        yield from (([make(*shape)], {"perm": list(p)}) for p in itertools.permutations(range(len(shape))))


def _gather(make: Maker) -> Iterator[Call]:
    for shape, picked in itertools.product([(19,), (5, 33), (3, 7, 9)], [(), (0,), (17,), (3, 5)]):
        for axis, size in enumerate(shape):
            yield [make(*shape), make.rng.integers(-size * (make.opset >= 11), size, picked)], {"axis": axis}


def _concat(make: Maker) -> Iterator[Call]:
    for sizes, axis in itertools.product([(1,), (7, 9), (17, 0, 33)], range(3)):
        yield [make(*(size if i == axis else 3 + i for i in range(3))) for size in sizes], {"axis": axis}


def _split(make: Maker) -> Iterator[Call]:
    for sizes, axis in itertools.product([(7, 9), (17, 0, 33)], range(3)):
        x, common = make(*(sum(sizes) if i == axis else 3 + i for i in range(3))), {"axis": axis}
        inputs, attributes = ([x, _ints(*sizes)], {}) if make.opset >= 13 else ([x], {"split": list(sizes)})
        yield inputs, {**common, **attributes, "outputs": len(sizes)}


def _slice(make: Maker) -> Iterator[Call]:
    ranges = [(1, 18, 1), (-17, 2**63 - 1, 1), (5, 5, 1), (0, 99, 3), (-1, -(2**63), -1), (18, 2, -4)]
    for (start, end, step), axis in itertools.product(ranges, (0, 1)):
        if make.opset >= 10:
            yield [make(19, 35), *map(_ints, (start, end, axis, step))], {}
        elif step == 1:
            yield [make(19, 35)], {"starts": [start], "ends": [end], "axes": [axis]}


def _repeat(make: Maker) -> Iterator[Call]:
    for shape, target in [((5, 1), (1, 19)), ((1, 17), (3, 1)), ((3, 1, 7), (1, 9, 1)), ((1, 3), (0, 1))]:
        yield [make(*shape), _ints(*target)], {}


def _pad(make: Maker) -> Iterator[Call]:
    for mode, pads in itertools.product(("constant", "edge", "reflect"), ([0, 1, 0, 2], [3, 17, 1, 0])):
        x = make(5, 19)
        yield ([x, _ints(*pads)], {"mode": mode}) if make.opset >= 11 else ([x], {"mode": mode, "pads": pads})


def _range(make: Maker) -> Iterator[Call]:
    for bounds in (0, 17, 1), (3, 3, 1), (5, 0, 1), (-9, 58, 3), (20, -13, -2):
        yield [np.array(bound).astype(make.dtype.numpy) for bound in bounds], {}


def _cumulative(make: Maker) -> Iterator[Call]:
    for shape, exclusive, reverse in itertools.product([(17,), (5, 67), (3, 7, 9)], (0, 1), (0, 1)):
        for axis in range(len(shape)):
            x = make(*shape, positive=True)  # sums that cancel would have no digits to compare
            yield [x, np.array(axis, np.int64)], {"exclusive": exclusive, "reverse": reverse}


_FAMILIES: dict[Callable[[Maker], Iterator[Call]], str] = {
    _unary: """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu
        HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu
        Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""",
    _binary: """Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max
        Mean Min Mod Mul Or Pow PRelu Sub Sum Xor""",
    _reduce: """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
        ReduceProd ReduceSum ReduceSumSquare""",
    _cumulative: "CumSum",
    _where: "Where",
    _clip: "Clip",
    _cast: "Cast",
    _softmax: "Hardmax LogSoftmax Softmax",
    _layer_norm: "LayerNormalization RMSNormalization",
    _channel_norm: "BatchNormalization InstanceNormalization",
    _matmul: "MatMul",
    _gemm: "Gemm",
    _conv: "Conv ConvTranspose",
    _pool: "AveragePool GlobalAveragePool GlobalMaxPool MaxPool",
    _transpose: "Transpose",
    _gather: "Gather",
    _concat: "Concat",
    _split: "Split",
    _slice: "Slice",
    _repeat: "Expand Tile",
    _pad: "Pad",
    _range: "Range",
}
FAMILIES = {op_type: family for family, names in _FAMILIES.items() for op_type in names.split()}
