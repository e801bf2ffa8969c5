"""ONNX's reference evaluator with the fused operators built in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar

import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from onnx_light import OnnxLightError

from .ortops.fused_kernel.reference_ops import ALL_OPS

__all__ = ["ExtendedReferenceEvaluator"]

_new_ops: ContextVar[tuple[type[OpRun], ...]] = ContextVar("new_ops", default=())


def _by_opset(classes: Iterable[type[OpRun]], opsets: Mapping[str, int]) -> list[type[OpRun]]:
    """For each operator the newest class that the opsets allow, under the operator's own name."""
    chosen: dict[tuple[str, str], tuple[int, type[OpRun]]] = {}
    for cls in classes:
        if not (isinstance(cls, type) and issubclass(cls, OpRun)):
            raise OnnxLightError(f"expected subclasses of OpRun as operators, got {cls!r}")
        versioned = re.fullmatch(r"(.+)_([0-9]+)", cls.__name__)
        name, version = (versioned[1], int(versioned[2])) if versioned else (cls.__name__, 0)
        key = (cls.op_domain, name)
        if version <= opsets.get(cls.op_domain, 1) and (key not in chosen or version > chosen[key][0]):
            chosen[key] = (version, cls)
    return [cls if cls.__name__ == name else type(name, (cls,), {}) for (_, name), (_, cls) in chosen.items()]


class ExtendedReferenceEvaluator(ReferenceEvaluator):
    """A `ReferenceEvaluator` that knows `default_ops`. Classes in `new_ops` join them and win over them.

    Of classes named `Name_<version>`, the newest that the model's opset allows implements `Name`.
    """

    default_ops: ClassVar[list[type[OpRun]]] = list(ALL_OPS)

    def __init__(
        self,
        proto: Any,
        opsets: dict[str, int] | None = None,
        functions: list[ReferenceEvaluator | onnx.FunctionProto] | None = None,
        verbose: int = 0,
        new_ops: Sequence[type[OpRun]] | None = None,
        **options: Any,
    ) -> None:
        # The base class builds the evaluators of local functions without `new_ops`.
        inherited = _new_ops.get() if isinstance(proto, onnx.FunctionProto) else ()
        self._given_ops = tuple(inherited if new_ops is None else new_ops)
        token = _new_ops.set(self._given_ops)
        try:
            super().__init__(proto, opsets, functions, verbose, **options)
        finally:
            _new_ops.reset(token)

    def _init(self) -> None:
        # The base class calls this once it has read the opsets, which the choice of classes needs.
        classes = _by_opset(self.default_ops, self.opsets_) + _by_opset(self._given_ops, self.opsets_)
        self.new_ops_ = {(cls.op_domain, cls.__name__): cls for cls in classes}
        super()._init()

    def run(self, output_names: Any = None, feed_inputs: Any = None, *args: Any, **options: Any) -> Any:
        """`run(None, {"a": a, "b": b})` as in the base class, or `run([a, b])` with the inputs in order."""
        if feed_inputs is None:
            values, output_names = output_names, None
            if not isinstance(values, list | tuple):
                raise OnnxLightError("expected run(output_names, feeds) or run(list_of_inputs)")
            names = self.input_names
            if len(values) != len(names):
                names = [name for name in names if name not in self.rt_inits_]
            if len(values) != len(names):
                raise OnnxLightError(f"expected a value for each of the inputs {names}, got {len(values)}")
            feed_inputs = dict(zip(names, values, strict=True))
        return super().run(output_names, feed_inputs, *args, **options)
