"""The graph that rewrites work on."""

from .dims import Dim, Shape, Symbolic
from .graph import Graph, Node, Value, canonical_domain
from .signature import ValueType

__all__ = ["Dim", "Graph", "Node", "Shape", "Symbolic", "Value", "ValueType", "canonical_domain"]
