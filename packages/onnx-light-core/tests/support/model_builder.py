"""The one way in which the core's tests make a model, and the arrays that they feed it.

`parse` takes ONNX's text form. `assemble` and `one_node` are for models whose parts a test computes.
"""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from onnx_light import DType

IR_VERSION = 10


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def strings(*values):
    return np.array(values, object)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def _initializers(constants):
    return [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]


def parse(text, opsets, constants=None, functions=()):
    """`opsets` maps domains to versions. `functions` are texts too, and belong to the domain "local"."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    parts = [f"<ir_version: {IR_VERSION}, opset_import: [{imports}]>", text]
    for function in functions:
        parts += [f'<domain: "local", opset_import: [{imports}]>', function]
    model = onnx.parser.parse_model("\n".join(parts))
    model.graph.initializer.extend(_initializers(constants))
    return model


def parse_nodes(text):
    return onnx.parser.parse_graph(f"test () => () {{ {text} }}").node


def tensor_type(dtype, shape):
    return helper.make_tensor_type_proto(DType.of(np.dtype(dtype)), shape)


def _declare(name, described):
    if described is None:
        return helper.make_empty_tensor_value_info(name)
    if not isinstance(described, onnx.TypeProto):
        described = tensor_type(described.dtype, described.shape)
    return helper.make_value_info(name, described)


def assemble(nodes, inputs, outputs, opsets, constants=None):
    """`inputs` and `outputs` map each name to a TypeProto, to an array of the declared form, or to None."""
    graph = helper.make_graph(
        nodes,
        "test",
        [_declare(*item) for item in inputs.items()],
        [_declare(*item) for item in outputs.items()],
        _initializers(constants),
    )
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def one_node(op_type, inputs, outputs, attributes, domain=""):
    """Returns a node that reads x0, x1... and writes y0, y1..., and its inputs by name.

    An input that is None is omitted, and so is an output whose position is not in `outputs`.
    """
    node = helper.make_node(
        op_type,
        ["" if x is None else f"x{i}" for i, x in enumerate(inputs)],
        [f"y{i}" if i in outputs else "" for i in range(max(outputs) + 1)],
        domain=domain,
        **{
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        },
    )
    return node, {name: x for name, x in zip(node.input, inputs, strict=True) if name}
