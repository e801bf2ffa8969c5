"""The module in which onnxruntime defines its Python classes."""

from onnx_light import InferenceSession, IOBinding, OrtDevice, OrtValue, copy_tensors  # noqa: F401
from onnx_light._ort.devices import require_cpu

from .._missing import explain_missing

Session = InferenceSession


def get_ort_device_type(device_type: str) -> int:
    require_cpu(device_type)
    return OrtDevice.cpu()


__path__: list[str] = []  # Only for a package does a failing `from` import ask the finders.
__getattr__ = explain_missing(__name__)
