"""One model with one set of inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..._base.dtypes import DType
from ..._graph import canonical_domain


@dataclass(frozen=True, eq=False)
class Case:
    """A model and its feeds. Without `expected`, the outputs are held to the reference's."""

    model: onnx.ModelProto
    feeds: Mapping[str, Any]
    expected: Sequence[Any] | None = None
    name: str = ""
    stated_tolerance: tuple[float, float] | None = field(default=None, repr=False, kw_only=True)
    """The rtol and atol that one of ONNX's own tests brings."""
    guessed: bool = field(default=False, repr=False, kw_only=True)
    """Whether it was made without knowing the operator's rules, so that it may be invalid."""


def operator_of(case: Case) -> tuple[str, str] | None:
    """Returns the domain and type of the model's node, or None if it has several."""
    nodes = case.model.graph.node
    return (canonical_domain(nodes[0].domain), nodes[0].op_type) if len(nodes) == 1 else None


def opset_of(case: Case, domain: str) -> int:
    return next((o.version for o in case.model.opset_import if canonical_domain(o.domain) == domain), 1)


def size_of(case: Case) -> int:
    return sum(value.size for value in case.feeds.values() if isinstance(value, np.ndarray))


def node_case(
    domain: str,
    op_type: str,
    opset: int,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    outputs: int = 1,
    constants: Collection[int] = (),
) -> Case:
    """`inputs` holds arrays, and None for an omitted one."""
    arrays = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)
    graph = helper.make_graph(
        [node],
        op_type,
        [helper.make_tensor_value_info(name, DType.of(x.dtype), x.shape) for name, x in arrays.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    imports = [helper.make_opsetid(*entry) for entry in {"": 21, domain: opset}.items()]
    operands = [f"{arrays[name].dtype}{list(arrays[name].shape)}" if name else "-" for name in names]
    settings = [f"{name}={value}" for name, value in attributes.items()]
    name = f"{op_type}-{opset}({', '.join(operands + settings)})"
    case = Case(helper.make_model(graph, opset_imports=imports), arrays, name=name)
    return with_constants(case, [names[i] for i in constants]) if constants else case


def with_constants(case: Case, names: Collection[str]) -> Case:
    """Makes these feeds initializers, which takes a kernel down its path for weights."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    kept = [info for info in case.model.graph.input if info.name not in names]
    del model.graph.input[:]
    model.graph.input.extend(kept)
    model.graph.initializer.extend(numpy_helper.from_array(case.feeds[name], name) for name in names)
    feeds = {name: value for name, value in case.feeds.items() if name not in names}
    return replace(case, model=model, feeds=feeds, name=f"{case.name} with constants")


def with_weights(case: Case) -> list[Case]:
    """Returns the case, and if it has several inputs also a copy with all but the first as constants."""
    later = [name for name, value in list(case.feeds.items())[1:] if isinstance(value, np.ndarray)]
    return [case, with_constants(case, later)] if later else [case]
