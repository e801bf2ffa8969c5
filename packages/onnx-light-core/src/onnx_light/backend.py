"""ONNX's backend interface, as `onnx.backend.test` and other harnesses expect it.

Further keyword arguments go to `InferenceSession`.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from ._base.dtypes import DType
from ._base.errors import InputError
from ._graph import canonical_domain
from ._graph.definitions import newest_opset
from ._session.session import InferenceSession

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_OPTIONS = [
    p.name for p in inspect.signature(InferenceSession).parameters.values() if p.kind == p.KEYWORD_ONLY
]


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"expected {len(names)} inputs {list(names)}, got {len(values)}")
    return dict(zip(names, values, strict=True))


class _Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._outputs = namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in order, or as a single array."""
        names = [declared.name for declared in self.session.get_inputs()]
        return self._outputs(*self.session.run(None, _by_name(names, inputs)))


def supports_device(device: str) -> bool:
    """Returns whether the device is the CPU."""
    return str(device).partition(":")[0].upper() == "CPU"


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
    """Returns whether the device is supported. Only `prepare` looks at the model."""
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **options: Any) -> _Prepared:
    """Returns an object whose `run` takes the inputs by name, in order, or as a single array."""
    if not supports_device(device):
        raise InputError(f"onnx-light runs on the CPU only, not on {device!r}")
    # ONNX's test runner also passes its own settings, such as tolerances.
    return _Prepared(InferenceSession(model, **{key: options[key] for key in _OPTIONS if key in options}))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """Prepares the model and runs it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[Any] | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node, at `opset_version` or else the newest opset."""
    inputs = _by_name([name for name in node.input if name], inputs)
    declared = [
        helper.make_tensor_value_info(name, DType.of(value.dtype), None)
        if isinstance(value, np.ndarray | np.generic)
        else helper.make_empty_tensor_value_info(name)
        for name, value in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    domain = canonical_domain(node.domain)
    opsets = {"": onnx.defs.onnx_opset_version()}
    opsets[domain] = options.get("opset_version") or newest_opset(domain) or 1
    model = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
    )
    return run_model(model, inputs, device, **options)
