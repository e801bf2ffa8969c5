"""A session plugin that hands the nodes whose names match a pattern to OpenVINO."""

import fnmatch
import os
from collections.abc import Callable, Mapping
from typing import Any

import onnx

import onnx_light

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Importing OpenVINO would report that.
import openvino


class OpenVino:
    def __init__(self, nodes: str = "*", device: str = "CPU") -> None:
        self.nodes, self.device = nodes, device

    @onnx_light.hookimpl
    def onnx_light_claims(self, node: onnx_light.Node) -> bool:
        return fnmatch.fnmatchcase(node.name, self.nodes)

    @onnx_light.hookimpl
    def onnx_light_compile(self, model: onnx.ModelProto) -> Callable[..., list[onnx_light.Array]]:
        core = openvino.Core()
        settings = {"INFERENCE_PRECISION_HINT": "f32"}  # Otherwise it computes in bfloat16 where it can.
        compiled = core.compile_model(core.read_model(model.SerializeToString()), self.device, settings)

        def run(*inputs: onnx_light.Array) -> list[onnx_light.Array]:
            # Several runs may be here at once, so each has a request of its own.
            results = compiled.create_infer_request().infer(list(inputs))
            return [results[output.name] for output in model.graph.output]

        return run


@onnx_light.hookimpl
def onnx_light_configure(options: Mapping[str, Any]) -> OpenVino:
    return OpenVino(**options)
