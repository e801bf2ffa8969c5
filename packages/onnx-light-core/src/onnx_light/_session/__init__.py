"""The session, and the state around it."""

# Stored pickles name the class by this path.
from .session import InferenceSession

__all__ = ["InferenceSession"]
