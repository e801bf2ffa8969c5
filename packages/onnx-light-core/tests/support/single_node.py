"""Models of one node outside the default domain, run here and in onnxruntime."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from model_builder import assemble, one_node
from onnx import helper

import onnx_light
from onnx_light import DType, Node, Value
from onnx_light._builtin import operators
from onnx_light._infer import Inference

# With every installed library, so that native kernels are covered, and with the built-ins alone.
LIBRARIES = (None, ["onnx_light"])
SCHEMAS = {(schema.domain, schema.op_type): schema for schema in operators.all_schemas()}
TYPED_BY_MAPS = ("DictVectorizer", "ZipMap")
SHAPED_BY_VALUES = ("CastMap", "GroupQueryAttention", "Range", "Tokenizer", "Unique")


def floats(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(dtype, *shape, seed=0, low=None, high=None):
    low = np.iinfo(dtype).min if low is None else low
    high = np.iinfo(dtype).max + 1 if high is None else high
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def strings(*values):
    return np.array(values, object)


@dataclass
class Constant:
    """An input stored in the model as an initializer."""

    value: np.ndarray


@dataclass
class Map:
    value: dict
    key_type: DType
    value_type: DType


def _declared(x):
    if not isinstance(x, Map):
        return x
    return helper.make_map_type_proto(x.key_type, helper.make_tensor_type_proto(x.value_type, []))


class SingleNode:
    """`inputs` may hold None; `outputs` is a count, or the positions that the node names."""

    def __init__(self, domain, op_type, inputs, *, outputs=1, version=1, output_type=None, **attributes):
        self.inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
        self.outputs = range(outputs) if isinstance(outputs, int) else outputs
        self.domain, self.op_type, self.opset = domain, op_type, version
        self.attributes = {name: value for name, value in attributes.items() if value is not None}
        node, named = one_node(op_type, self.inputs, self.outputs, self.attributes, domain)
        constants = {name: x.value for name, x in named.items() if isinstance(x, Constant)}
        fed = {name: x for name, x in named.items() if name not in constants}
        self.feeds = {name: x.value if isinstance(x, Map) else x for name, x in fed.items()}
        result = helper.make_tensor_type_proto(output_type, None) if output_type else None
        self.model = assemble(
            [node],
            {name: _declared(x) for name, x in fed.items()},
            dict.fromkeys(filter(None, node.output), result),
            {"": 21, domain: version},
            constants,
        ).SerializeToString()

    def run(self, libraries=None):
        session = onnx_light.InferenceSession(self.model, libraries=libraries)
        assert all(step.library != "onnx_reference" for step in session.explain())
        return session.run(None, self.feeds)

    def peer(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(self.model, options).run(None, self.feeds)

    def matches_onnxruntime(self, **tolerances):
        self.gives(*self.peer(), **tolerances)

    def gives(self, *expected, rtol=1e-5, atol=1e-5, where=None):
        """Checks the outputs and their schema. `where` selects the specified part of each output."""
        for libraries in LIBRARIES:
            for index, (got, want) in enumerate(zip(self.run(libraries), expected, strict=True)):
                if isinstance(want, list):
                    assert got == want
                    continue
                assert (got.dtype, got.shape) == (want.dtype, want.shape)
                if where is not None:
                    got, want = got[where[index]], want[where[index]]
                if want.dtype.kind == "f":
                    np.testing.assert_allclose(got, want, rtol, atol, err_msg=f"output {index}, {libraries}")
                else:
                    np.testing.assert_array_equal(got, want, err_msg=f"output {index}, {libraries}")
        if self.op_type not in TYPED_BY_MAPS:
            inferred = self.inferred()
            for (dtype, shape), want in zip((inferred[i] for i in self.outputs), expected, strict=True):
                assert dtype == DType.of(want.dtype)
                unknown = [None] if self.op_type in SHAPED_BY_VALUES else []
                sizes = [dim if isinstance(dim, int) else None for dim in shape]
                assert all(dim in (size, *unknown) for dim, size in zip(sizes, want.shape, strict=True))

    def inferred(self):
        def describe(x):
            if isinstance(x, Constant):
                return Value.of(x.value)
            if isinstance(x, Map):
                return Value("map")
            return None if x is None else Value("x", DType.of(x.dtype), x.shape)

        outputs = [Value(f"y{index}") for index in range(max(self.outputs) + 1)]
        inputs = [describe(x) for x in self.inputs]
        node = Node("node", self.domain, self.op_type, self.opset, inputs, outputs, self.attributes)
        Inference(SCHEMAS.get).infer(node)
        return [(value.dtype, value.shape) for value in outputs]

    def fails(self, match):
        """Every library must refuse the node; the wording checked is that of the built-in kernel."""
        for libraries in LIBRARIES:
            with pytest.raises(onnx_light.OnnxLightError, match=match if libraries else None):
                onnx_light.InferenceSession(self.model, libraries=libraries).run(None, self.feeds)

    def is_refused(self, match):
        """No session can be built, whatever the libraries."""
        for libraries in LIBRARIES:
            with pytest.raises(onnx_light.OnnxLightError, match=match):
                onnx_light.InferenceSession(self.model, libraries=libraries)
