"""The engine that infers element types, shapes and the contents of shape tensors, one node at a time.

The rules are in the operators' records. A model's own shape annotations are never used, since stale ones are
common. What is inferred holds in every run that does not fail, so rewrites may rely on it.
"""

from .inference import Inference

__all__ = ["Inference"]
