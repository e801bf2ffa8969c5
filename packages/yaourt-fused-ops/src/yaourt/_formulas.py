"""The element-wise operators, each written once in terms of standard ones.

The builder decides what a formula makes: NumPy arrays, nodes of a session's graph, nodes of a protobuf,
or the pattern that `fuse` looks for. Inputs are positional and attributes are keywords.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

Term = Any  # a tensor, as the builder represents one


class Builder(Protocol):
    def __call__(self, op_type: str, *inputs: Term, **attributes: Any) -> Term:
        """Applies a standard operator."""

    def scalar(self, value: float, like: Term) -> Term:
        """A constant of rank 0 with the element type of `like`."""


def _swap_middle(op: Builder, x: Term, wanted: int) -> Term:
    return op("Transpose", x, perm=[0, 2, 1, 3]) if wanted else x


def _subtract(op: Builder, a: Term, b: Term, negative: int) -> Term:
    return op("Sub", b, a) if negative else op("Sub", a, b)


def _replace_zero(op: Builder, x: Term, *, by: float = 0.0) -> Term:
    return op("Where", op("Equal", x, op.scalar(0, x)), op.scalar(by, x), x)


def _add_mul(op: Builder, a: Term, b: Term, c: Term, *, transposeMiddle: int = 0) -> Term:
    return _swap_middle(op, op("Mul", op("Add", a, b), c), transposeMiddle)


def _mul_add(op: Builder, a: Term, b: Term, c: Term, *, transposeMiddle: int = 0) -> Term:
    return _swap_middle(op, op("Add", op("Mul", a, b), c), transposeMiddle)


def _sub_mul(op: Builder, a: Term, b: Term, c: Term, *, negative: int = 0) -> Term:
    return op("Mul", _subtract(op, a, b, negative), c)


def _mul_sub(op: Builder, a: Term, b: Term, c: Term, *, negative: int = 0) -> Term:
    return _subtract(op, op("Mul", a, b), c, negative)


FORMULAS: dict[str, Callable[..., Term | tuple[Term, ...]]] = {
    "NegXplus1": lambda op, x: op("Sub", op.scalar(1, x), x),
    "ReplaceZero": _replace_zero,
    "MulSigmoid": lambda op, x: op("Mul", x, op("Sigmoid", x)),
    "MulMulSigmoid": lambda op, x, y: op("Mul", op("Mul", x, y), op("Sigmoid", y)),
    "AddMul": _add_mul,
    "MulAdd": _mul_add,
    "SubMul": _sub_mul,
    "MulSub": _mul_sub,
    "AddAdd": lambda op, a, b, c: op("Add", op("Add", a, b), c),
    "MulMul": lambda op, a, b, c: op("Mul", op("Mul", a, b), c),
    "AddAddAdd": lambda op, a, b, c, d: op("Add", op("Add", op("Add", a, b), c), d),
    "MulMulMul": lambda op, a, b, c, d: op("Mul", op("Mul", op("Mul", a, b), c), d),
    "AddSharedInput": lambda op, a, b, c: (op("Add", a, b), op("Add", a, c)),
    "MulSharedInput": lambda op, a, b, c: (op("Mul", a, b), op("Mul", a, c)),
}
