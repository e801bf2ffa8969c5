"""A model that the backend has prepared."""

from __future__ import annotations

from typing import Any

from onnx_light.backend import _Prepared


class OnnxRuntimeBackendRep(_Prepared):
    def run(self, inputs: Any, **_: Any) -> Any:
        """Returns a list, where ONNX's own interface has a named tuple."""
        return list(super().run(inputs))
