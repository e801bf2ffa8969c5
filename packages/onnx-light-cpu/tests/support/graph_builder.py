"""Builds small graphs, and checks the CPU plugin on them against the core's unoptimized kernels."""

import copy

import numpy as np
from onnx import helper, numpy_helper

import onnx_light

CPU = "onnx_light_cpu"
NUDGE = 2**-7  # Even float16 shows such a change.
FEW = 5  # A constant with no more elements than this may be a setting, such as the scales of a Resize.
CANCELLATION = 2  # Random changes of a sum's terms cancel in part.
SPECIAL = np.array(
    [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 3e38, -3e38, 100, -100, 1, -1], np.float32
)


class Graph:
    def __init__(self, opset=21, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants, self.feeds = [], [], [], {}

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def input(self, array, dims=None):
        """`array` may be a shape. `dims` replaces the declared shape, as with names."""
        array = self.normal(*array) if isinstance(array, tuple) else array
        name = f"x{len(self.inputs)}"
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, dtype, array.shape if dims is None else dims))
        self.feeds[name] = array
        return name

    def _name(self, value):
        """Floats, lists of integers and arrays become initializers."""
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(
            value, np.float32 if isinstance(value, float) else np.int64 if isinstance(value, list) else None
        )
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, list(map(self._name, inputs)), names, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(
            helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants), opset_imports=opsets
        )

    def session(self, *outputs, **options):
        return onnx_light.InferenceSession(self.model(*outputs), **{"threads": 2, **options})

    def reference(self, outputs):
        return self.session(*outputs, libraries=["onnx_light"], optimize=False)

    def _run_nudged(self, outputs, seed, step):
        random, other = np.random.default_rng(seed), copy.copy(self)

        def nudged(x):
            return (
                (x * (1 + step * random.uniform(-1, 1, x.shape))).astype(x.dtype)
                if x.dtype.kind == "f"
                else x
            )

        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.constants}
        other.constants = [
            numpy_helper.from_array(nudged(x) if x.size > FEW else x, name) for name, x in arrays.items()
        ]
        return other.reference(outputs).run(None, {name: nudged(x) for name, x in self.feeds.items()})

    def _term_sizes(self, outputs):
        """Estimates for each element the size of the terms that it is made of, which may have cancelled.

        That is how far it moves when each float input and weight changes by a small share, over that share.
        """
        with np.errstate(all="ignore"):
            runs = [self._run_nudged(outputs, seed, step) for seed in range(4) for step in (NUDGE, -NUDGE)]
            spreads = [np.ptp(np.array(results, np.float64), axis=0) for results in zip(*runs, strict=True)]
        return [np.where(np.isfinite(spread), spread * CANCELLATION / NUDGE, 0) for spread in spreads]

    def check(self, *outputs, steps=None, tolerance=2e-5, expected=None, term_size=0, **options):
        """Returns the plan's operators. With `steps`, they must be those and all of the CPU plugin.

        A test that knows the size of each result's terms gives it as `term_size`, which saves estimating it.
        """
        if expected is None:
            expected = self.reference(outputs).run(None, self.feeds)
        session = self.session(*outputs, **options)
        before = {name: array.copy() for name, array in self.feeds.items()}
        for index, (got, wanted) in enumerate(zip(session.run(None, self.feeds), expected, strict=True)):
            try:
                assert_close(got, wanted, tolerance, term_size)
            except AssertionError:  # The estimate takes several runs, so it is made only where it is needed.
                assert_close(got, wanted, tolerance, self._term_sizes(outputs)[index])
        np.testing.assert_equal(self.feeds, before)
        if steps is not None:
            assert [(step.op_type, step.library) for step in session.explain()] == [
                (name, CPU) for name in steps
            ]
        return [step.op_type for step in session.explain()]


def assert_close(got, wanted, tolerance, term_sizes=0):
    """Holds each element to `tolerance` times its own size and its row's typical one, or its terms' size.

    NaN, infinities and integers must be equal.
    """
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind in "biu" or not tolerance or not wanted.size:
        np.testing.assert_array_equal(got, wanted)
        return
    subnormal = max(np.finfo(np.float32).tiny, np.finfo(wanted.dtype).smallest_subnormal)
    got, wanted = (np.atleast_1d(array).astype(np.float64) for array in (got, wanted))
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite])
    size = np.where(finite, np.abs(wanted), 0)
    # A row's typical size is its upper quartile, since a Relu zeroes half of it and outliers must not count.
    typical = np.quantile(size, 0.75, axis=-1, keepdims=True)
    size = np.maximum(size + typical, term_sizes)
    wrong = ~(np.abs(got[finite] - wanted[finite]) <= tolerance * size[finite] + subnormal)
    assert not wrong.any(), (
        f"{wrong.sum()} are wrong: {got[finite][wrong][:4]} for {wanted[finite][wrong][:4]}"
    )
