"""Seeded random graphs, made of every fusion's pattern and of near-misses of it, agree however they run."""

import collections
import math
import random

import numpy as np
import pytest
from graph_builder import Graph

SETTINGS = [
    {"threads": 1},
    {"threads": 2},
    {"threads": 2, "optimize": False},
    {"threads": 1, "libraries": ["onnx_light"]},
]


class Maker:
    """Each motif maps a [batch, rows, width] value to another of that shape."""

    def __init__(self, seed, slips):
        self.g, self.pick, self.slips = Graph(seed=seed), random.Random(seed), slips
        # Equal sizes let a wrong axis or a wrongly placed constant pass for a right one.
        self.width = self.pick.choice([4, 6, 18])
        self.batch, self.rows = self.pick.choice([1, 2]), self.pick.choice([self.width, self.width, 3])
        self.exposed = []

    def slip(self):
        return self.pick.random() < self.slips

    def op(self, op_type, *inputs, **attributes):
        if op_type in ("Add", "Mul") and self.pick.random() < 0.5:
            inputs = inputs[::-1]
        result = self.g(op_type, *inputs, **attributes)
        if self.slip() and self.slip():
            self.exposed.append(result)
        return result

    def number(self, value):
        if not self.slip():
            return value
        return self.pick.choice(
            [value * 1.25, np.full(self.width, value, np.float32), np.full((1, 1, 1), value, np.float32)]
        )

    def vector(self):
        shapes = [
            (),
            (1, 1, self.width),
            (self.rows, 1),
            (self.rows, self.width),
            (self.batch, self.rows, self.width),
        ]
        array = self.g.normal(*(self.pick.choice(shapes) if self.slip() else (self.width,)))
        return self.g.input(array) if self.slip() else array

    def mean(self, x):
        return self.op("ReduceMean", x, self.pick.choice([[1], [1, 2], [2]]) if self.slip() else [-1])

    def gelu(self, x):
        op, inner = self.op, self.op("Neg", x) if self.slip() else x
        if self.pick.random() < 0.5:
            curve = op("Erf", op("Div", inner, self.number(math.sqrt(2))))
        else:
            cubic = op(
                "Add", x, op("Mul", op("Pow", inner, 2.0 if self.slip() else 3.0), self.number(0.044715))
            )
            curve = op("Tanh", op("Mul", cubic, self.number(math.sqrt(2 / math.pi))))
        factors = [x, op("Sub" if self.slip() else "Add", curve, self.number(1.0)), self.number(0.5)]
        self.pick.shuffle(factors)
        return op("Mul", op("Mul", *factors[:2]), factors[2])

    def swish(self, x):
        inner = self.op("Mul", x, self.number(1.7)) if self.pick.random() < 0.5 else x
        slope = 0.2 if self.slip() else 1 / 6
        gate = (
            self.op("Sigmoid", inner)
            if self.pick.random() < 0.6
            else self.op("HardSigmoid", inner, alpha=slope)
        )
        return self.op("Mul", self.op("Abs", x) if self.slip() else x, gate)

    def normalization(self, x):
        op = self.op
        if self.pick.random() < 0.5:
            x = op("Sub", *((self.mean(x), x) if self.slip() else (x, self.mean(x))))
        square = op("Mul", x, x) if self.pick.random() < 0.5 else op("Pow", x, 4.0 if self.slip() else 2.0)
        root = op("Sqrt", op("Add", self.mean(square), self.number(0.01)))
        top = op("Neg", x) if self.slip() else x
        y = op("Div", top, root) if self.pick.random() < 0.5 else op("Mul", top, op("Reciprocal", root))
        return op("Add", op("Mul", y, self.vector()), self.vector())

    def product(self, x):
        return self.op("MatMul", x, self.g.normal(self.width, self.width, scale=self.width**-0.5))

    def epilogue(self, y, x):
        for _ in range(self.pick.randrange(4)):
            op_type, other = self.pick.choice(
                [
                    ("Add", self.vector()),
                    ("Sub", self.vector()),
                    ("Mul", self.vector()),
                    ("Div", self.number(2.0)),
                    ("Add", x),
                ]
            )
            y = self.op(op_type, *((other, y) if op_type == "Sub" and self.slip() else (y, other)))
        return self.pick.choice(
            [lambda: y, lambda: self.op("Relu", y), lambda: self.op("Clip", y, -1.0, 2.0)]
        )()

    def linear(self, x):
        return self.epilogue(self.product(x), x)

    def attention(self, x):
        op, g = self.op, self.g
        shape = g("Concat", g("Slice", g("Shape", x), [0], [2]), [2, -1], axis=0)
        q, k, v = (op("Reshape", self.product(x), shape) for _ in range(3))
        q, v = (op("Transpose", value, perm=[0, 2, 1, 3]) for value in (q, v))
        scores = op(
            "Mul", op("MatMul", q, op("Transpose", k, perm=[0, 2, 3, 1])), -0.5 if self.slip() else 0.5
        )
        if self.pick.random() < 0.7:
            mask = g.input(self.pick.choice([(self.rows,), (self.rows, 1), (self.batch, 2, 1, self.rows)]))
            scores = op("Sub" if self.slip() else "Add", scores, mask)
        weights = op(
            "Softmax", op("Mul", scores, 2.0) if self.slip() else scores, axis=2 if self.slip() else -1
        )
        if self.pick.random() < 0.5:
            weights = op("Where", op("IsNaN", weights), 1.0 if self.slip() else 0.0, weights)
        y = op("Transpose", op("MatMul", weights, v), perm=[0, 3, 1, 2] if self.slip() else [0, 2, 1, 3])
        return op("Reshape", y, g("Shape", x))

    def convolution(self, x):
        g, channels = self.g, self.rows
        groups = self.pick.choice([1, channels])
        y, pads = self.op("LeakyRelu", x) if self.pick.random() < 0.5 else x, [1, 1]
        if self.pick.random() < 0.5:
            mode = "edge" if self.slip() else "constant"
            y, pads = self.op("Pad", y, [0, 0, 1, 0, 0, 1], 1.0 if self.slip() else None, mode=mode), [0, 0]
        y = self.op(
            "Conv",
            y,
            g.normal(channels, channels // groups, 3, scale=0.3),
            g.normal(channels),
            group=groups,
            pads=pads,
        )
        if self.pick.random() < 0.5:
            y = self.op(
                "BatchNormalization",
                y,
                *(g.normal(channels) for _ in range(3)),
                np.abs(g.normal(channels)) + 0.5,
            )
        y = self.epilogue(y, x)
        pool = self.pick.choice(["MaxPool", "AveragePool", None])
        return self.op(pool, y, kernel_shape=[3], pads=[1, 1]) if pool else y

    def reshaping(self, x):
        op, g = self.op, self.g
        if self.pick.random() < 0.5:
            flat = op(
                "Transpose",
                op("Reshape", op("Unsqueeze", x, [0]), [-1, self.rows, self.width]),
                perm=[0, 2, 1],
            )
            x = op(
                "Reshape",
                flat,
                [1, -1, *((self.rows, self.width) if self.slip() else (self.width, self.rows))],
            )
            return op("Reshape", op("Transpose", x, perm=[0, 1, 3, 2]), [-1, self.rows, self.width])
        parts = g(
            "Split", op("Mul", op("Cast", x, to=1), self.number(1.0)), axis=-1, num_outputs=2, outputs=2
        )
        return op("Expand", op("Concat", *parts[:: self.pick.choice([1, -1])], axis=2), g("Shape", x))

    def build(self):
        shape = self.batch, self.rows, self.width
        x = self.g.input(
            shape, self.pick.choice([shape, ["batch", *shape[1:]], ["batch", "rows", self.width]])
        )
        motifs = [
            self.gelu,
            self.swish,
            self.normalization,
            self.linear,
            self.attention,
            self.convolution,
            self.reshaping,
        ]
        for _ in range(self.pick.randint(1, 3)):
            y = self.pick.choice(motifs)(x)
            x = self.op("Add", y, x) if self.pick.random() < 0.3 else y
        return list(dict.fromkeys([x, *self.exposed]))


@pytest.mark.parametrize("seed", range(300))
def test_all_settings_agree(seed):
    maker = Maker(seed, slips=[0, 0.1, 0.3][seed % 3])
    outputs = maker.build()
    expected = maker.g.session(*outputs, libraries=["onnx_light"], optimize=False).run(None, maker.g.feeds)
    for settings in SETTINGS:
        maker.g.check(*outputs, expected=expected, tolerance=1e-4, **settings)


def test_the_patterns_without_slips_are_fused():
    seen = collections.Counter()
    for seed in range(60):
        maker = Maker(seed, slips=0)
        seen.update(step.op_type for step in maker.g.session(*maker.build()).explain())
    assert not {"Erf", "Softmax", "ReduceMean", "Conv", "BatchNormalization", "Pad", "Shape"} & set(seen)
    assert {
        "Linear",
        "FusedAttention",
        "LayerNormalization",
        "RMSNormalization",
        "ChannelsLastConv",
        "Gelu",
    } <= set(seen)
