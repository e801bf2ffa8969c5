"""The graph that rewrites work on."""

from .dims import Dim, Shape, Symbolic
from .graph import Graph, Node, Value, canonical_domain
from .signature import ValueType
from .traits import Trait

__all__ = ["Dim", "Graph", "Node", "Shape", "Symbolic", "Trait", "Value", "ValueType", "canonical_domain"]
