"""The records that are yet to move beside their kernels. A record in a family's file replaces one here."""

from __future__ import annotations

from onnx_light import DType, Node, Schema, Trait

from ..._contract.schema import OutputType
from ._records import dtype_attribute, input_shape, record, shared_sizes

record(["RandomNormal", "RandomUniform"], dtype=dtype_attribute("dtype", DType.FLOAT), traits=Trait.RANDOM)
record(
    ["RandomNormalLike", "RandomUniformLike", "Bernoulli"],
    input_shape,
    dtype=dtype_attribute("dtype"),
    traits=Trait.RANDOM,
)
record("Multinomial", dtype=dtype_attribute("dtype", DType.INT32), traits=Trait.RANDOM)
record("Dropout", shapes=lambda node: [input_shape(node)] * 2, traits=Trait.RANDOM)


def _infer_body(node: Node) -> list[OutputType]:
    graphs = node.subgraphs()
    if node.op_type != "If":
        return [(value.dtype, None) for value in graphs[0].outputs[1 if node.op_type == "Loop" else 0 :]]
    found: list[OutputType] = []
    for a, b in zip(graphs[0].outputs, graphs[1].outputs, strict=False):
        shape = (
            None
            if a.shape is None or b.shape is None or a.rank != b.rank
            else shared_sizes([a.shape, b.shape])
        )
        found.append((a.dtype if a.dtype == b.dtype else DType.UNDEFINED, shape))
    return found


SCHEMAS = [Schema(op_type, "", _infer_body) for op_type in ("If", "Loop", "Scan")]
