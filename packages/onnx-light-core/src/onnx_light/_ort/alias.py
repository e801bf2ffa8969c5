"""For programs whose own source says `import onnxruntime`."""

from __future__ import annotations

import importlib
import os
import sys

from .._base.errors import OnnxLightError

STAND_IN_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_stand_in")
"""It holds a package named onnxruntime. A process that has it first on its path imports that one."""


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give this runtime. Call it before anything imports that.

    It reaches this process and the workers of `multiprocessing`. `onnx-light exec` reaches all children.
    """
    present, ours = sys.modules.get("onnxruntime"), sys.modules["onnx_light"]
    if present is not None and getattr(present, "InferenceSession", None) is not ours.InferenceSession:
        raise OnnxLightError("onnxruntime is imported already: call replace_onnxruntime() before that")
    sys.path[:] = [STAND_IN_FOLDER, *(entry for entry in sys.path if entry != STAND_IN_FOLDER)]
    if present is None:
        sys.modules.pop("onnxruntime", None)  # An entry of None would forbid the import.
        importlib.import_module("onnxruntime")
