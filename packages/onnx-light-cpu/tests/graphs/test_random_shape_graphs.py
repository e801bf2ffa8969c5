"""Seeded random graphs of shape arithmetic give the same results optimized, at every input size."""

import contextlib
import itertools
import random

import numpy as np
import pytest
from graph_builder import Graph
from onnx import TensorProto, helper
from random_networks import seeds

import onnx_light

SIZES = [(2, 3), (3, 2), (1, 1), (1, 4), (4, 1), (2, 2), (0, 3), (2, 0), (0, 0)]
LAST = 2**63 - 1


def feeds(a, b):
    return {
        "x0": np.arange(a * b * 4, dtype=np.float32).reshape(a, b, 4),
        "x1": np.arange(b, dtype=np.float32) - 1,
        "x2": np.array(a % 3, np.int64),
    }


class Maker:
    """Proposes nodes blindly, and keeps those that run at the first size. Tensors are (name, rank)."""

    def __init__(self, seed):
        self.g, self.pick = Graph(opset=[13, 18, 21][seed % 3]), random.Random(seed)
        first = feeds(*SIZES[0])
        dims = self.pick.choice([["a", "b", 4], ["a", "b", 4], [None, "b", "c"]])
        self.tensors = [(self.g.input(first["x0"], dims), 3), (self.g.input(first["x1"], ["b"]), 1)]
        self.unknown = self.g.input(first["x2"])
        self.numbers = []

    def size(self, depth=2):
        """A vector of one integer."""
        g, pick = self.g, self.pick
        x, rank = pick.choice(self.tensors)
        kind = pick.randrange(10 if depth else 6)
        if kind == 0 or not rank:
            return g("Identity", [pick.choice([-1, 0, 1, 2, 4])])
        if kind == 1:
            return g("Unsqueeze", pick.choice([self.unknown, g("Size", x)]), [0])
        if kind == 2:
            axis = pick.randrange(rank)
            return g("Slice", g("Shape", x), [axis - pick.choice([0, rank])], [axis + 1])
        if kind < 6:
            return g("Gather", g("Shape", x), [pick.randrange(-rank, rank)])
        a, b = self.size(depth - 1), self.size(depth - 1)
        if kind == 6:
            result = g("Where", g("Equal", a, b), self.size(0), a)
        elif kind == 7:
            result = g("Div", a, [pick.choice([2, 4, -2])])
        else:
            result = g(pick.choice(["Add", "Sub", "Mul"]), a, b)
        self.numbers.append(result)
        return result

    def reshape(self, x, rank):
        g, pick = self.g, self.pick
        sizes = [g("Gather", g("Shape", x), [axis]) for axis in range(rank)] or [[1]]
        if pick.random() < 0.5:
            pick.shuffle(sizes)
        if len(sizes) > 1 and pick.random() < 0.5:
            at = pick.randrange(len(sizes) - 1)
            sizes[at : at + 2] = [g("Mul", *sizes[at : at + 2])]
        if pick.random() < 0.3:
            sizes.insert(pick.randint(0, len(sizes)), [1])
        for _ in range(pick.randrange(3)):
            sizes[pick.randrange(len(sizes))] = pick.choice([[-1], [0], self.size(1)])
        literal = {"allowzero": 1} if g.opset > 13 and pick.random() < 0.3 else {}
        return g("Reshape", x, g("Concat", *sizes, axis=0), **literal)

    def body(self, build, *inputs):
        start = len(self.g.nodes)
        outputs = [helper.make_empty_tensor_value_info(self.g("Identity", name)) for name in build()]
        nodes = self.g.nodes[start:]
        # The builder numbers its values by node, so the outer graph keeps a placeholder for each.
        self.g.nodes[start:] = [
            helper.make_node("Identity", ["x2"], [f"unused{start + i}"]) for i in range(len(nodes))
        ]
        for i, node in enumerate(nodes):
            if node.output[0].startswith("unused"):
                node.output[0] += f"_{start}_{i}"
        return helper.make_graph(nodes, "body", list(inputs), outputs)

    def inner(self, x, rank):
        known = len(self.numbers)
        result = self.propose(x, rank, nested=True)
        del self.numbers[known:]
        return result

    def branch(self, x, rank):
        condition = self.g("Equal", self.size(), self.size())
        then, other = (self.body(lambda: [self.inner(x, rank)]) for _ in range(2))
        return self.g("If", condition, then_branch=then, else_branch=other)

    def loop(self, x, rank):
        names = [f"{role}{len(self.g.nodes)}" for role in ("step", "going", "carried")]
        inputs = [
            helper.make_tensor_value_info(names[0], TensorProto.INT64, []),
            helper.make_tensor_value_info(names[1], TensorProto.BOOL, []),
            # Only the first iteration has this shape.
            helper.make_tensor_value_info(names[2], TensorProto.FLOAT, ["a", "b", 4][:rank]),
        ]
        body = self.body(lambda: [names[1], self.inner(names[2], rank)], *inputs)
        return self.g("Loop", self.unknown, None, x, body=body)

    def propose(self, x, rank, nested=False):
        g, pick, size = self.g, self.pick, self.size
        axis, other = pick.randrange(-rank, rank) if rank else 0, pick.choice(self.tensors)[0]

        def bound():
            return pick.choice([[0], [1], [-1], [LAST], [-LAST], size(1)])

        def sizes(count):
            return g("Concat", *(pick.choice([[1], size(1)]) for _ in range(max(count, 1))), axis=0)

        options = [
            *[lambda: self.reshape(x, rank)] * 4,
            lambda: g("Reshape", x, g("Shape", other)),
            lambda: g("Expand", x, sizes(rank + pick.randrange(2))),
            lambda: g("Tile", x, sizes(rank)),
            lambda: g("Squeeze", x, *pick.choice([[], [[axis]]])),
            lambda: g("Unsqueeze", x, [axis]),
            lambda: g("Flatten", x, axis=axis),
            lambda: g("Transpose", x, **({"perm": pick.sample(range(rank), rank)} if rank else {})),
            lambda: g("Slice", x, bound(), bound(), [axis], [pick.choice([1, 1, 2, -1])]),
            lambda: g("Concat", x, pick.choice([x, other]), axis=axis),
            lambda: g("Pad", x, [pick.choice([0, 0, 1, -1]) for _ in range(2 * rank)]),
            lambda: g("ReduceSum", x, [axis], keepdims=pick.randrange(2)),
            lambda: g(pick.choice(["Add", "Sub", "MatMul"]), x, other),
            lambda: g("Mul", x, np.ones([1] * pick.randrange(5), np.float32)),
            lambda: g("Where", g("Less", x, 5.0), other, x),
            lambda: g("Cast", g("NonZero", x), to=1),
            lambda: g("Cast", g("Range", *(g("Squeeze", v) for v in (size(0), size(), [1]))), to=1),
            lambda: g("ConstantOfShape", sizes(2)),
            lambda: g("Split", x, g("Concat", [1], g("Sub", size(0), [1]), axis=0), axis=axis, outputs=2)[1],
        ]
        if not nested:
            options += [lambda: self.branch(x, rank)] * 2 + [lambda: self.loop(x, rank)]
        return pick.choice(options)()

    def build(self):
        g = self.g
        for _ in range(9):
            nodes, numbers = len(g.nodes), len(self.numbers)
            y = self.propose(*self.pick.choice(self.tensors[-3:]))
            with contextlib.suppress(onnx_light.OnnxLightError):
                (result,) = g.session(y, optimize=False, threads=1).run(None, g.feeds)
                if result.size < 500 and result.ndim < 6:
                    self.tensors.append((y, result.ndim))
                    continue
            del g.nodes[nodes:], self.numbers[numbers:]
        shown = [name for name, _ in self.tensors[2:] if self.pick.random() < 0.4]
        shapes = [g("Shape", name) for name, _ in self.tensors[-3:]]
        return list(dict.fromkeys([self.tensors[-1][0], *shown, *shapes, *self.numbers[-3:]]))


@pytest.mark.parametrize("seed", seeds(share=0.25))
def test_optimized_agrees_at_each_size(seed):
    maker = Maker(seed)
    outputs = maker.build()
    plain, optimized = (maker.g.session(*outputs, optimize=flag, threads=1) for flag in (False, True))
    for size in SIZES:
        try:
            expected = plain.run(None, feeds(*size))
        except onnx_light.OnnxLightError:
            assert size != SIZES[0]
            continue
        given = feeds(*size)
        results = optimized.run(None, given)
        for name, got, wanted in zip(outputs, results, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True, err_msg=f"{name} at {size}")
        assert all(result.flags.writeable for result in results)
        for a, b in itertools.combinations([*results, *given.values()], 2):
            assert not np.shares_memory(a, b)
