"""What a session's options change in a model before it is read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.dtypes import PACKED_BITS, Array, DType
from .._base.errors import InputError, suggest

if TYPE_CHECKING:
    import onnx

_NONE: Mapping[str, Any] = MappingProxyType({})


class Overrides(NamedTuple):
    sizes_by_name: Mapping[str, int] = _NONE
    sizes_by_denotation: Mapping[str, int] = _NONE
    """Its keys are in lower case."""
    initializers: Mapping[str, Array] = _NONE
    """Those that the model lacks are passed over, since one set of options may serve several models."""
    external_initializers: Mapping[str, Array] = _NONE
    """The model must have them all."""
    files: Mapping[str, bytes] = _NONE
    """The contents of external data files, by location."""

    def apply(self, model: onnx.ModelProto, weights: dict[int, memoryview]) -> None:
        """Changes the model, and the data of its main graph's initializers, which is kept by index."""
        if self.sizes_by_name or self.sizes_by_denotation:
            for declared in model.graph.input:
                self._fix_sizes(declared)
        if self.initializers or self.external_initializers:
            self._replace_initializers(model.graph, weights)

    def _fix_sizes(self, declared: onnx.ValueInfoProto) -> None:
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
            by_name = self.sizes_by_name.get(dim.dim_param)
            for size in by_name, self.sizes_by_denotation.get(dim.denotation.lower()):
                if size is None:
                    continue
                if dim.HasField("dim_value") and dim.dim_value >= 0 and dim.dim_value != size:
                    raise InputError(
                        f"axis {axis} of the input {declared.name!r} has the size {dim.dim_value}, "
                        f"and cannot be overridden with {size}"
                    )
                dim.dim_value = size

    def _replace_initializers(self, graph: onnx.GraphProto, weights: dict[int, memoryview]) -> None:
        import onnx
        from onnx import numpy_helper

        given = {**self.external_initializers, **self.initializers}
        present = set()
        for name, tensor, index in _stored_tensors(graph, is_main=True):
            present.add(name)
            if name not in given:
                continue
            array = given[name]
            _check_replacement(name, tensor, array)
            if index is None or tensor.data_type in (DType.STRING, *PACKED_BITS):
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
                if index is not None:
                    weights.pop(index, None)
            else:
                tensor.CopyFrom(onnx.TensorProto(name=name, data_type=tensor.data_type, dims=array.shape))
                weights[index] = array.reshape(-1).view(np.uint8).data
        for name in self.external_initializers:
            if name not in present:
                raise InputError(f"the model has no initializer {name!r}.{suggest(name, present)}")


def _stored_tensors(
    graph: onnx.GraphProto, *, is_main: bool
) -> Iterator[tuple[str, onnx.TensorProto, int | None]]:
    """Yields each constant with its name, and with its index if it is an initializer of the main graph."""
    for index, tensor in enumerate(graph.initializer):
        yield tensor.name, tensor, index if is_main else None
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _stored_tensors(attribute.g, is_main=False)
            elif node.op_type == "Constant" and attribute.HasField("t") and node.output:
                yield node.output[0], attribute.t, None


def _check_replacement(name: str, tensor: onnx.TensorProto, array: Array) -> None:
    stored = f"{DType(tensor.data_type).name}{list(tensor.dims)}"
    given = f"{DType.of(array.dtype).name}{list(array.shape)}"
    if stored != given:
        raise InputError(f"the initializer {name!r} is {stored} in the model, and the options give {given}")
