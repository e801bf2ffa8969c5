"""The tools for changing a graph. The core's own rewrites are in `_builtin`."""

from .editor import Editor, Kernels
from .phases import Phase
from .rewrite import Rewrite, apply_rewrites, pattern

__all__ = ["Editor", "Kernels", "Phase", "Rewrite", "apply_rewrites", "pattern"]
