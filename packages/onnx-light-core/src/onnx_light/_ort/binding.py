"""IOBinding: inputs and outputs that stay attached to a session from one run to the next."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .._base.dtypes import PACKED_BITS, Array
from .._base.errors import InputError, StepError, UsageError, suggest
from .._plan.feeds import own
from .descriptions import NodeArg
from .devices import require_cpu
from .values import OrtValue, OrtValueVector, checked_shape, contents_of, element_dtype


class BoundStepError(StepError, RuntimeError):
    """A kernel failed in `run_with_iobinding`, for which onnxruntime raises RuntimeError."""


class _Session(Protocol):
    @property
    def engine(self) -> object: ...
    @property
    def _inputs_meta(self) -> list[NodeArg]: ...
    @property
    def _overridable_initializers(self) -> list[NodeArg]: ...
    @property
    def _outputs_meta(self) -> list[NodeArg]: ...


def _at_address(name: str, element_type: Any, shape: Sequence[int], address: int) -> Array:
    """Returns a view of the caller's memory, which the caller must keep alive while it is bound."""
    dtype, sizes = element_dtype(element_type), checked_shape(shape)
    if dtype in PACKED_BITS:
        raise UsageError(f"{name!r}: {dtype.name} cannot be bound by address, so bind an OrtValue")
    length = math.prod(sizes) * dtype.numpy.itemsize
    if length == 0:  # An empty tensor may have no address.
        return np.empty(sizes, dtype.numpy)
    if not hasattr(address, "__index__") or address <= 0:
        raise UsageError(f"{name!r}: buffer_ptr must be an address, not {address!r}")
    memory = memoryview((ctypes.c_char * length).from_address(int(address)))
    return np.frombuffer(memory, dtype.numpy).reshape(sizes)


def _fits(result: Any, value: OrtValue) -> bool:
    if not (isinstance(result, np.ndarray) and value.is_tensor()):
        return False
    return (result.dtype, result.shape) == (value.contents.dtype, value.contents.shape)


class IOBinding:
    """Each run reads the bound inputs as they are then, and leaves its results in the bound outputs."""

    def __init__(self, session: _Session) -> None:
        self.engine = session.engine
        """It tells whose binding this is."""
        self._types = {output.name: output.type for output in session._outputs_meta}
        self._input_names = [
            entry.name for entry in (*session._inputs_meta, *session._overridable_initializers)
        ]
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._provided: set[str] = set()
        """The outputs whose memory the caller has provided."""

    @property
    def _iobinding(self) -> IOBinding:
        """Libraries reach for the native object inside onnxruntime's class. Here the two are one."""
        return self

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise UsageError(f"the model has no input {name!r}.{suggest(str(name), self._input_names)}")
        self._inputs[name] = arr_on_cpu.contents if isinstance(arr_on_cpu, OrtValue) else arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, _at_address(name, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, contents_of(name, ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, the run allocates the output, on the CPU whatever device is named."""
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
            return
        require_cpu(device_type)
        if element_type is None or shape is None:
            raise UsageError(f"{name!r}: a buffer_ptr needs its element_type and shape")
        self.bind_ortvalue_output(name, OrtValue(_at_address(name, element_type, shape, buffer_ptr)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        contents = contents_of(name, ortvalue)
        if not isinstance(contents, np.ndarray):
            self._provided.discard(name)
        elif contents.flags.writeable:
            self._provided.add(name)
        else:
            raise UsageError(f"the output {name!r} cannot be bound to a read-only array")
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Returns them in the order in which they were first bound."""
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [own(value.contents) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._provided.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: nothing is copied in the background."""

    def synchronize_outputs(self) -> None:
        """Has no effect: nothing is copied in the background."""

    def run_through(self, run: Callable[[list[str], Mapping[str, Any]], list[Any]]) -> None:
        """Writes no output unless the run succeeds and all fit, so an input may share an output's memory."""
        if not self._outputs:
            raise UsageError("no output is bound: call bind_output first")
        names = list(self._outputs)
        try:
            results = dict(zip(names, run(names, self._inputs), strict=True))
        except InputError as error:
            raise UsageError(*error.args) from None
        except StepError as error:
            raise BoundStepError(*error.args) from error.__cause__
        for name in self._provided:
            if not _fits(results[name], self._outputs[name]):
                result = OrtValue(results[name], self._types.get(name, ""))
                raise UsageError(
                    f"the output {name!r} is {result!r}, and is bound to {self._outputs[name]!r}"
                )
        for name, result in results.items():
            # As in onnxruntime, what an earlier run allocated is written again until the name is bound anew.
            if _fits(result, self._outputs[name]):
                np.copyto(self._outputs[name].contents, result)
            else:
                self._outputs[name] = OrtValue(result, self._types.get(name, ""))
