"""The tools for changing a graph. The core's own rewrites are in `_builtin`."""

from .context import Allowance, Context
from .editor import Editor
from .phases import Phase
from .rewrite import Rewrite, apply_rewrites, pattern

__all__ = ["Allowance", "Context", "Editor", "Phase", "Rewrite", "apply_rewrites", "pattern"]
