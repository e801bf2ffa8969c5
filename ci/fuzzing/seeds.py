"""Small valid models with their feeds."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import onnx_light
from onnx_light import Array, DType
from onnx_light._load.protos import node_proto
from onnx_light._plan.builder import Variant

_HEADER = """<ir_version: 10,
    opset_import: ["" : 21, "ai.onnx.ml" : 3, "com.microsoft" : 1, "onnx_light_cpu" : 1, "local" : 1]>"""
_LARGEST = 20_000  # elements in the feeds of one of ONNX's cases


@dataclass
class Seed:
    name: str
    model: onnx.ModelProto
    feeds: dict[str, Array]


def written() -> Iterator[Seed]:
    """Yields the models of seeds.onnxtxt, which reach the fusions and the operators outside the standard."""
    random = np.random.default_rng(0)
    for text in Path(__file__).with_name("seeds.onnxtxt").read_text().split("\n\n")[1:]:
        model, feeds = onnx.parser.parse_model(_HEADER + text), {}
        for info in list(model.graph.input):
            dtype = DType(info.type.tensor_type.elem_type).numpy
            shape = [dim.dim_value or int(dim.dim_param[1:]) for dim in info.type.tensor_type.shape.dim]
            values: Array
            if dtype.kind == "f":
                values = random.uniform(0.1 if info.name.lower().startswith("scale") else -1, 1, shape)
            else:
                values = random.integers(0, 256 if dtype.name.endswith("int8") else 2, shape)
            array = np.asarray(values).astype(dtype)
            if info.name[0].isupper():
                model.graph.input.remove(info)
                model.graph.initializer.append(numpy_helper.from_array(array, info.name))
            else:
                feeds[info.name] = array
        yield Seed(model.graph.name, model, feeds)


def standard() -> Iterator[Seed]:
    """Yields ONNX's own test cases of one node, for the operators that have a native kernel."""
    from onnx.backend.test.loader import load_model_tests

    native = {kernel.op_type for kernel in native_kernels()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases: list[Any] = load_model_tests(kind="node")
    for case in cases:
        graph, inputs = case.model.graph, case.data_sets[0][0]
        dense = all(isinstance(x, np.ndarray | np.generic) for x in inputs)
        if len(graph.node) == 1 and graph.node[0].op_type in native and dense:
            feeds = {info.name: np.asarray(x) for info, x in zip(graph.input, inputs, strict=True)}
            if sum(x.size for x in feeds.values()) <= _LARGEST:
                yield Seed(case.name, case.model, feeds)


def fused(seed: Seed) -> Iterator[Seed]:
    """The graph as rewrites leave it. A file can name their private operators too, with any operands."""
    builder = onnx_light.InferenceSession(seed.model).engine.builder
    graph = builder.prepare(Variant())[0].graph
    domains = {node.domain for node in graph.nodes}
    if domains <= {node.domain for node in seed.model.graph.node} | {""} or any(
        n.subgraphs() for n in graph.nodes
    ):
        return
    values = dict.fromkeys(v for node in graph.nodes for v in (*node.inputs, *node.outputs) if v)
    for number, value in enumerate(values):
        if value not in graph.inputs and (value.name or value.constant is not None):
            value.name = f"v{number}"
    proto = helper.make_graph(
        [node_proto(node) for node in graph.nodes],
        seed.name,
        seed.model.graph.input,
        [helper.make_empty_tensor_value_info(value.name) for value in graph.outputs],
        [numpy_helper.from_array(v.constant, v.name) for v in values if v.constant is not None],
    )
    opsets = {node.domain: node.opset for node in sorted(graph.nodes, key=lambda node: node.opset)}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    yield Seed(f"{seed.name}, fused", helper.make_model(proto, opset_imports=imports), seed.feeds)


def native_kernels() -> list[onnx_light.Kernel]:
    return [kernel for kernel in onnx_light.registered_kernels() if kernel.native]
