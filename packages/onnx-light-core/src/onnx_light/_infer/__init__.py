"""Element types, shapes, and the contents of shape tensors, one node at a time.

A model's own shape annotations are never used, since stale ones are common. What is inferred holds in every
run that does not fail, so rewrites may rely on it. `reshape.py` names the one exception.
"""

from .inference import Inference

__all__ = ["Inference"]
