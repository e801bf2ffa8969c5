"""Fused ONNX operators, and the rewrites to and from them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

__all__ = ["fuse", "unfuse"]

# Every onnx-light process imports this package as a plugin, so `onnx` is imported only on use.


def fuse(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy of `model` with groups of standard operators replaced by fused ones."""
    from onnx_light import rewrite_model

    from ._fuse import REWRITES
    from ._plugin import SCHEMAS

    return rewrite_model(model, REWRITES, SCHEMAS)


def unfuse(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy of `model` with every fused operator written as standard ONNX."""
    from ._unfuse import unfuse_model

    return unfuse_model(model)


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib.metadata  # It is too slow to import in every process.

    return importlib.metadata.version("yaourt-fused-ops")
