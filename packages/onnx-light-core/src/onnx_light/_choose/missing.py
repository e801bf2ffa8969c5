"""What to tell a user whose model has an operator that no kernel is registered for."""

from __future__ import annotations

from collections.abc import Iterable

from .._base.errors import suggest
from .._graph import Node

_OWN_KERNEL = "register a kernel for it, with InferenceSession(kernels=[...])"
_BY_DOMAIN = {
    "com.microsoft.nchwc": (
        "onnxruntime saved this file after optimizing it for one processor; open the original model"
    ),
    "ai.onnx.contrib": (
        f"It comes from onnxruntime-extensions; export the model without that step, or {_OWN_KERNEL}"
    ),
}
_GENERATION_LOOPS = ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
# onnxruntime's tools write these only into models for a GPU or a server.
_NOT_FOR_A_CPU = (
    *("BiasAdd", "BiasSplitGelu", "GemmFastGelu", "GemmFloat8", "GroupNorm", "NhwcConv", "SkipGroupNorm"),
    *("DecoderMaskedMultiHeadAttention", "DecoderMaskedSelfAttention", "LongformerAttention"),
    *("MatMulBlockQuantizedFp4Weight", "MatMulBlockQuantizedFp8Weight", "VarlenCausalConvWithState"),
    *("PackedAttention", "PackedMultiHeadAttention", "PagedAttention", "RemovePadding", "RestorePadding"),
)


def _remedy(node: Node) -> str | None:
    if node.domain != "com.microsoft":
        return _BY_DOMAIN.get(node.domain)
    if node.op_type in _GENERATION_LOOPS:
        return "It wraps a whole generation loop; export the decoder alone, and run it with session.state()"
    if node.op_type in _NOT_FOR_A_CPU:
        return "It is for GPUs; open the original model, or build or optimize it again for the CPU"
    if node.op_type == "EPContext":
        return "It holds code that was compiled for another device; open the original model"
    return f"Open the model as it was before onnxruntime's tools changed it, or {_OWN_KERNEL}"


def missing_kernel_message(node: Node, known: Iterable[tuple[str, str]]) -> str:
    """`known` holds the domain and the name of each operator that the session can run."""
    message = f"no kernel is registered for {node} at opset {node.opset}."
    if remedy := _remedy(node):
        return f"{message} {remedy}."
    names = [f"{domain or 'ai.onnx'}:{op_type}" for domain, op_type in known]
    namesakes = [other for other in names if other.rpartition(":")[2] == node.op_type]
    if namesakes:
        return f"{message} Did you mean {namesakes[0]!r}?"
    return message + suggest(f"{node.domain or 'ai.onnx'}:{node.op_type}", names)
