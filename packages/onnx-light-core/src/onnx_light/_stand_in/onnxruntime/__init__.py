"""onnx-light under the name onnxruntime. An installed onnxruntime adds its tools, which then run on this."""

from onnx_light import *  # noqa: F403
from onnx_light import IOBinding as SessionIOBinding  # noqa: F401
from onnx_light import get_version_string

from . import _installed, _missing, _own_tools, capi  # noqa: F401

__version__ = version = get_version_string()
package_name = "onnxruntime"
cuda_version = ""

__path__ += _installed.package_folders() or _own_tools.__path__  # noqa: F405
__getattr__ = _missing.explain_missing(__name__)
