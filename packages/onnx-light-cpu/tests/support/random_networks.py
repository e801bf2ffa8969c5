"""Seeded random graphs, made of every fusion's formula and of near-misses of it, with awkward data."""

import math
import os
import random

import numpy as np
from graph_builder import Graph
from onnx import TensorProto, helper

PLANTED = {
    "ordinary": [],
    "whole numbers": [],
    "empty": [],
    "not finite": [np.nan, np.nan, np.inf, -np.inf],
    "outliers": [1e4, -1e6, 1e12, -1e20, 3e38],
}
WINOGRAD_SIZE = 16, 144  # These rows and this width make 16 channels of 12 x 12 pixels.


def seeds(share=1.0):
    """Returns this share of the RANDOM_GRAPHS seeds from FIRST_SEED on."""
    first, count = int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("RANDOM_GRAPHS", 400))
    return range(first, first + math.ceil(count * share))


class Network:
    """Each motif maps a [batch, rows, width] value to another of that shape.

    `slips` is the chance that a detail of a formula is spoilt, so that a fusion must not take it.
    """

    def __init__(self, seed, slips=None, data=None, dtype=None):
        self.g, self.pick = Graph(seed=seed), random.Random(seed)
        choice = self.pick.choice
        self.slips = choice([0, 0, 0.1, 0.3]) if slips is None else slips
        self.data = data or choice([*PLANTED, "whole numbers", "not finite"])
        self.dtype = np.dtype(dtype or choice([np.float32] * 3 + [np.float16]))
        # Equal sizes let a wrong axis or a wrongly placed constant pass for a right one.
        self.width = choice([4, 8, 20])
        self.batch, self.rows = choice([1, 2]), choice([self.width, self.width, 3])
        self.motifs = [self.gelu, self.swish, self.normalization, self.linear, self.attention, self.jump]
        if self.data == "empty":
            self.batch, self.rows = choice([(0, self.rows), (self.batch, 0), (0, 0)])
        elif self.chance(0.06):
            self.batch, (self.rows, self.width), self.motifs = 1, WINOGRAD_SIZE, []
        if self.rows:
            self.motifs += [self.convolution, self.convolution, self.reshaping]
        if self.dtype == np.float32:
            self.motifs.append(self.quantized)
        self.exposed = []  # These inner values are outputs too.
        self.zeros = []  # These outputs are the difference of two readings of one value.

    def chance(self, probability):
        return self.pick.random() < probability

    def slip(self):
        return self.chance(self.slips)

    def op(self, op_type, *inputs, **attributes):
        if op_type in ("Add", "Mul") and self.chance(0.5):
            inputs = inputs[::-1]
        inputs = [self.dtype.type(x) if isinstance(x, float) else x for x in inputs]
        result = self.g(op_type, *inputs, **attributes)
        if self.slip() and self.slip():
            self.exposed.append(result)
        return result

    def array(self, *shape, scale=1.0, plant=0.1):
        """With the chance `plant`, it holds one or two of the awkward values."""
        if self.data == "whole numbers":
            array = self.g.random.integers(*self.pick.choice([(0, 2), (0, 2), (-3, 4), (1, 2)]), shape)
        else:
            array = self.g.normal(*shape, scale=scale)
        array = np.array(array, np.float32)
        if PLANTED[self.data] and array.size and self.chance(plant):
            for _ in range(self.pick.randint(1, 2)):
                array.flat[self.pick.randrange(array.size)] = self.pick.choice(PLANTED[self.data])
        with np.errstate(over="ignore"):
            return array.astype(self.dtype)

    def number(self, value):
        if not self.slip():
            return value
        shape = self.pick.choice([self.width, (1, 1, 1), None])
        return value * 1.25 if shape is None else np.full(shape, value, self.dtype)

    def vector(self, usual=None):
        whole = self.batch, self.rows, self.width
        others = [(), (1, 1, self.width), (self.rows, 1), whole[1:], whole]
        array = self.array(*(self.pick.choice(others) if self.slip() else usual or (self.width,)))
        return self.g.input(array) if self.slip() else array

    def mean(self, x):
        return self.op("ReduceMean", x, self.pick.choice([[1], [1, 2], [2]]) if self.slip() else [-1])

    def gelu(self, x):
        op, inner = self.op, self.op("Neg", x) if self.slip() else x
        if self.chance(0.5):
            curve = op("Erf", op("Div", inner, self.number(math.sqrt(2))))
        else:
            cube = op("Pow", inner, 2.0 if self.slip() else 3.0)
            cubic = op("Add", x, op("Mul", cube, self.number(0.044715)))
            curve = op("Tanh", op("Mul", cubic, self.number(math.sqrt(2 / math.pi))))
        factors = [x, op("Sub" if self.slip() else "Add", curve, self.number(1.0)), self.number(0.5)]
        self.pick.shuffle(factors)
        return op("Mul", op("Mul", *factors[:2]), factors[2])

    def swish(self, x):
        inner = self.op("Mul", x, self.number(1.7)) if self.chance(0.5) else x
        if self.chance(0.6):
            gate = self.op("Sigmoid", inner)
        else:
            gate = self.op("HardSigmoid", inner, alpha=0.2 if self.slip() else 1 / 6)
        return self.op("Mul", self.op("Abs", x) if self.slip() else x, gate)

    def normalization(self, x):
        op = self.op
        if self.chance(0.5):
            x = op("Sub", *((self.mean(x), x) if self.slip() else (x, self.mean(x))))
        square = op("Mul", x, x) if self.chance(0.5) else op("Pow", x, 4.0 if self.slip() else 2.0)
        root = op("Sqrt", op("Add", self.mean(square), self.number(self.pick.choice([0.01, 0.01, 0.0]))))
        top = op("Neg", x) if self.slip() else x
        y = op("Div", top, root) if self.chance(0.5) else op("Mul", top, op("Reciprocal", root))
        return op("Add", op("Mul", y, self.vector()), self.vector())

    def product(self, x):
        return self.op("MatMul", x, self.array(self.width, self.width, scale=self.width**-0.5))

    def epilogue(self, y, x, channels=None):
        for _ in range(self.pick.randrange(4)):
            op_type = self.pick.choice(["Add", "Sub", "Mul", "Div", "residual"])
            if op_type == "residual":
                y = self.op("Add", y, x)
            elif op_type == "Div":
                y = self.op("Div", y, self.number(self.pick.choice([2.0, 3.0, 7.0, 25.0])))
            elif op_type == "Mul" and self.chance(0.3):
                y = self.op("Mul", y, self.pick.choice([0.0, -1.0, 0.5, 1e3, np.inf]))
            else:
                y = self.op(op_type, *(y, self.vector(channels))[:: -1 if self.slip() else 1])
        activation = self.pick.choice([None, ("Relu", y), ("Clip", y, -1.0, 2.0)])
        return self.op(*activation) if activation else y

    def linear(self, x):
        return self.epilogue(self.product(x), x)

    def flattened_product(self, x):
        """With no batch and no rows, the last Reshape gives [0, width, width]."""
        rows = self.op("Reshape", x, [-1, self.width])
        y = self.op("Gemm", rows, self.array(self.width, self.width), self.array(self.width))
        return self.op("Relu", self.op("Reshape", y, self.g("Shape", x)))

    def quantized(self, x):
        g, whole = self.g, self.data == "whole numbers"
        x_scale, w_scale = (self.pick.choice([0.5, 1.0, 6.0] if whole else [0.02, 0.03]) for _ in "xw")
        weights = g.random.integers(-3, 4, (self.width, self.width)).astype(np.int8)
        if self.chance(0.5):
            sums = g("MatMulInteger", g("QuantizeLinear", x, x_scale, np.uint8(0)), weights)
            return self.epilogue(self.op("Mul", g("Cast", sums, to=TensorProto.FLOAT), w_scale), x)

        def on_grid(value):
            grid = x_scale, np.uint8(128)
            return g("DequantizeLinear", g("QuantizeLinear", value, *grid), *grid)

        y = self.epilogue(self.op("MatMul", on_grid(x), g("DequantizeLinear", weights, w_scale)), x)
        return on_grid(y) if self.chance(0.5) else y

    def jump(self, x):
        """Applies an operator that turns the last digit into a large difference."""
        op, own_type = self.op, helper.np_dtype_to_tensor_dtype(self.dtype)
        x = op("Mul", x, 3.0)
        copy = self.pick.choice([x, op("Reshape", op("Neg", op("Neg", x)), [0, 0, 2, self.width // 2])])
        wide = op("Cast", copy, to=self.pick.choice([TensorProto.FLOAT, TensorProto.DOUBLE]))
        self.zeros.append(op("Sub", x, op("Reshape", op("Cast", wide, to=own_type), [0, 0, self.width])))
        kind = self.pick.choice(["Floor", "Round", "Cast", "Where"])
        if kind == "Cast":
            return op("Cast", op("Cast", x, to=TensorProto.INT32), to=own_type)
        return op("Where", op("Greater", x, 1.0), op("Neg", x), 2.0) if kind == "Where" else op(kind, x)

    def heads(self, x, count):
        """Projects x to [batch, position, head, feature]."""
        g, size = self.g, self.width // 2
        shape = g("Concat", g("Slice", g("Shape", x), [0], [2]), [count, size], axis=0)
        weights = self.array(self.width, count * size, scale=self.width**-0.5)
        return self.op(
            "Transpose", self.op("Reshape", self.op("MatMul", x, weights), shape), perm=[0, 2, 1, 3]
        )

    def rotary(self, x):
        op, (first, second) = self.op, self.g("Split", x, axis=-1, num_outputs=2, outputs=2)
        parts = (second, op("Neg", first)) if self.slip() else (op("Neg", second), first)
        cos, sin = (self.array(self.rows, self.width // 2) for _ in range(2))
        return op("Add", op("Mul", x, cos), op("Mul", op("Concat", *parts, axis=-1), sin))

    def repeated(self, x):
        wide = self.op("Expand", self.op("Unsqueeze", x, [2]), [1, 1, 2, 1, 1])
        return self.op("Reshape", wide, [0, 2, self.rows, self.width // 2])

    def mask(self):
        mask = self.array(*self.pick.choice([(self.rows,), (self.rows, 1), (self.batch, 2, 1, self.rows)]))
        if self.data == "not finite":
            mask[self.g.random.random(mask.shape) < 0.3] = -np.inf
        return self.g.input(mask)

    def attention(self, x):
        op, grouped = self.op, self.rows and self.chance(0.3)
        q, k, v = (self.heads(x, count) for count in (2, *[1 if grouped else 2] * 2))
        if self.chance(0.3):
            q, k = self.rotary(q), self.rotary(k)
        if grouped:
            k, v = self.repeated(k), self.repeated(v)
        if self.chance(0.3):
            q = op("Mul", q, self.pick.choice([0.7, 1e-5]))
        scores = op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = op(self.pick.choice(["Mul", "Div"]), scores, -0.5 if self.slip() else 0.75)
        for _ in range(self.pick.choice([0, 1, 1, 2])):
            scores = op("Sub" if self.slip() else "Add", scores, self.mask())
        scores = op("Mul", scores, 2.0) if self.slip() else scores
        weights = op("Softmax", scores, axis=2 if self.slip() else -1)
        if self.chance(0.5):
            weights = op("Where", op("IsNaN", weights), 1.0 if self.slip() else 0.0, weights)
        order = [0, 2, 3, 1] if self.slip() else [0, 2, 1, 3]
        return op("Reshape", op("Transpose", op("MatMul", weights, v), perm=order), self.g("Shape", x))

    def batch_normalization(self, x):
        scale, bias, mean, spread = (self.array(self.rows, plant=0.03) for _ in range(4))
        with np.errstate(over="ignore"):
            variance = np.square(2 * np.abs(spread) + 1)
        epsilon = 0.0 if self.data == "whole numbers" else 1e-5
        return self.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)

    def convolution(self, x):
        """It works on rows of pixels, or on images that are folded from them."""
        op, channels = self.op, self.rows
        height = 12 if self.width == WINOGRAD_SIZE[1] else self.pick.choice([None, 2])
        axes, groups = 2 if height else 1, self.pick.choice([1, 1, channels])
        y = op("Reshape", x, [0, channels, height, self.width // height]) if height else x
        y, pads = op("LeakyRelu", y, alpha=0.25) if self.chance(0.5) else y, [1, 1] * axes
        if self.chance(0.3):
            y = op(
                "Conv",
                y,
                self.array(channels, channels, *[1] * axes),
                self.array(channels),
                group=1,
                pads=[0, 0] * axes,
            )
        if self.chance(0.5):
            widths, mode = [0, 0, *[1] * axes] * 2, "edge" if self.slip() else "constant"
            y, pads = op("Pad", y, widths, 1.0 if self.slip() else None, mode=mode), [0, 0] * axes
        weights = self.array(channels, channels // groups, *[3] * axes, scale=0.3)
        y = op("Conv", y, weights, self.array(channels), group=groups, pads=pads)
        if self.chance(0.5):
            y = self.batch_normalization(y)
        if height:
            y = op(self.pick.choice(["Mul", "Add"]), y, self.array(channels, 1, 1))
            y = op("Div", y, self.pick.choice([2.0, 9.0])) if self.chance(0.5) else y
        else:
            y = self.epilogue(y, x, (channels, 1))
        window = {"kernel_shape": [3] * axes, "pads": [1, 1] * axes}
        if self.chance(0.3):
            y = op("MaxPool", y, **window)
        elif self.chance(0.3):
            y = op("AveragePool", y, count_include_pad=1, **window)
        elif self.chance(0.3):
            y = op("Sub", y, op("ReduceMean", y, [2, 3][:axes]))
        return op("Reshape", y, [0, channels, self.width]) if height else y

    def reshaping(self, x):
        op, g, sizes = self.op, self.g, (self.rows, self.width)
        if self.chance(0.5):
            flat = op("Transpose", op("Reshape", op("Unsqueeze", x, [0]), [-1, *sizes]), perm=[0, 2, 1])
            x = op("Reshape", flat, [1, -1, *(sizes if self.slip() else sizes[::-1])])
            return op("Reshape", op("Transpose", x, perm=[0, 1, 3, 2]), [-1, *sizes])
        same = op("Cast", x, to=helper.np_dtype_to_tensor_dtype(self.dtype))
        parts = g("Split", op("Mul", same, self.number(1.0)), axis=-1, num_outputs=2, outputs=2)
        return op("Expand", op("Concat", *parts[:: self.pick.choice([1, -1])], axis=2), g("Shape", x))

    def build(self):
        """Returns the names of the outputs."""
        shape = self.batch, self.rows, self.width
        dims = self.pick.choice([shape, ["batch", *shape[1:]], ["batch", "rows", self.width]])
        x = self.g.input(self.array(*shape, plant=0.9), dims)
        for _ in range(self.pick.randint(1, 3)):
            y = self.pick.choice(self.motifs)(x)
            x = self.op("Add", y, x) if self.chance(0.3) else y
        if self.chance(0.15) and (self.rows or not self.batch):
            x = self.flattened_product(x)
        return list(dict.fromkeys([x, *self.exposed, *self.zeros]))
