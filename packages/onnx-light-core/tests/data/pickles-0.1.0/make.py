"""Wrote the pickles in this folder, with onnx-light 0.1.0 (commit 60e4ffa) on CPython 3.11.

It was run from this folder with that release installed: `python make.py`. Never run it with a later release.
`by_value.pickle` holds bytecode, which only CPython 3.11 can run.
"""

import pickle
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import stored_kernels

import onnx_light
from onnx_light import DType, InferenceSession, Parameter, Tuning, Workload


def model(nodes):
    header = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>'
    return onnx.parser.parse_model(f"{header} g (float[2] x) => (float[2] y) {{ {nodes} }}")


def with_options():
    options = onnx_light.SessionOptions(logid="stored", execution_mode=onnx_light.ExecutionMode.ORT_PARALLEL)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return InferenceSession(
        model("y = Neg(x)"),
        options,
        threads=3,
        libraries=["onnx_light"],
        optimize=False,
        memory_limit=2**20,
        limits=onnx_light.Limits(nesting_depth=7),
    )


def by_reference():
    (builtin,) = [k for k in onnx_light.registered_kernels() if (k.op_type, k.native) == ("Det", False)]
    return InferenceSession(
        model("""a = my.Scale(x)  b = my.Shift(a)  shape = Constant <value_ints = [2, 1, 1]> ()
                 matrices = Reshape(b, shape)  y = Det(matrices)"""),
        kernels=[stored_kernels.scale, builtin],
        plugins=[stored_kernels.Plugin()],
    )


def by_value():
    tuning = Tuning([Parameter("factor", 5, candidates=[5, 6])], [Workload([[2]], attributes={"unused": 1})])

    @onnx_light.kernel("Scale", "my", dtypes=[DType.FLOAT], tuning=tuning)
    def scale(x, *, node):
        return x * node.tuning["factor"]

    @onnx_light.kernel("Neg")
    class Declining:
        def __init__(self, node):
            raise onnx_light.Decline(f"not for a {isinstance(node, onnx_light.Node)} node")

    @onnx_light.pattern("Abs", "my:Skip", order=150)
    def drop(editor, node):
        editor.replace(node.outputs, [node.inputs[0]])

    schema = onnx_light.Schema(
        "Double",
        "my",
        lambda node: [(DType.FLOAT, node.inputs[0].shape)],
        lambda node, op: [op("Add", node.inputs[0], node.inputs[0])],
    )

    class Plugin:
        @onnx_light.hookimpl
        def onnx_light_kernels(self):
            return [onnx_light.kernel("Double", "my")(lambda x: x * 2)]

        @onnx_light.hookimpl
        def onnx_light_schemas(self):
            return [schema]

        @onnx_light.hookimpl
        def onnx_light_rewrites(self):
            return [drop]

    onnx_light.register_kernel(onnx_light.kernel("Floor")(lambda x: x + np.float32(0.5)))
    nodes = "a = my.Scale(x)  b = Neg(a)  c = Abs(b)  d = my.Double(c)  y = Floor(d)"
    return InferenceSession(model(nodes), kernels=[scale, Declining], plugins=[Plugin()])


def with_external_data():
    """The release stores the model's absolute path, which is made relative here so that it can move."""
    proto = model("y = Add(x, w)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([10, 20], np.float32), "w"))
    Path("external.data").unlink(missing_ok=True)
    onnx.save(proto, "external.onnx", save_as_external_data=True, location="external.data", size_threshold=0)
    session = InferenceSession("external.onnx")
    session._builder.source.path = Path("external.onnx")
    return session


if __name__ == "__main__":
    for make in (with_options, by_reference, with_external_data, by_value):
        Path(f"{make.__name__}.pickle").write_bytes(pickle.dumps(make()))
