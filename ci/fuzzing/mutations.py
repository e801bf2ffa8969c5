"""Ways to spoil a model or its feeds a little. Each changes a `Draft` in place, if it finds a way."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from onnx_light import Array, DType

from .seeds import Seed

_SIZES = (0, 1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33, 47, 64, 65, 129, 257)
_EXTREMES = (2**15, 2**31 - 1, 2**31, -(2**31), 2**32, 2**32 + 1, 2**55, 2**62, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -0.0, -1.0, 0.5, 3.0, 1e-40, 1e9, 3e38, math.inf, -math.inf, math.nan)
_WORDS = ("", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", "LEAF", "BRANCH_EQ", "reverse", "linear", "Relu")
_DTYPES = ("float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool", "bfloat16", "int4")
_LARGEST = 200_000  # elements of a mutated tensor


class Draft:
    """A seed with its initializers taken out, so that they change in the same ways as its feeds."""

    def __init__(self, seed: Seed, random: Random) -> None:
        self.random = random
        self.model = onnx.ModelProto.FromString(seed.model.SerializeToString())
        self.fed = list(seed.feeds)
        self.tensors = {t.name: numpy_helper.to_array(t) for t in self.model.graph.initializer} | seed.feeds
        self.nodes = list(_nodes(self.model.graph.node))
        self.nodes += (node for function in self.model.functions for node in _nodes(function.node))

    def finish(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """The inputs are declared as the feeds now are: exactly, by named sizes, or by type alone."""
        graph, style = self.model.graph, self.random.randrange(5)
        del graph.input[:], graph.initializer[:]
        for name, array in self.tensors.items():
            if name in self.fed:
                shape = [f"n{size}" for size in array.shape] if style == 0 else array.shape
                dtype = DType.of(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, dtype, None if style == 1 else shape))
            else:
                graph.initializer.append(numpy_helper.from_array(array, name))
        return self.model, {name: self.tensors[name] for name in self.fed}

    def integer(self, old: int) -> int:
        kind = self.random.random()
        if kind < 0.3:
            return self.random.choice(_EXTREMES)
        new = (
            self.random.choice((old + 1, old - 1, -old, 2 * old))
            if kind < 0.6
            else self.random.randint(-3, 9)
        )
        return max(-(2**63), min(new, 2**63 - 1))

    def resize(self, name: str, shape: list[int]) -> None:
        if math.prod(shape) <= _LARGEST and math.prod(filter(None, shape)) < 2**56:
            old = self.tensors[name]
            blank = "" if old.dtype == object else 0
            self.tensors[name] = np.resize(old, shape) if old.size else np.full(shape, blank, old.dtype)

    def any_tensor(self) -> str:
        return self.random.choice(list(self.tensors))


def _nodes(nodes: Iterator[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def one_size_everywhere(draft: Draft) -> None:
    """Most often the model stays valid, and so reaches the edges of the kernels' tiles."""
    old = draft.random.choice([size for x in draft.tensors.values() for size in x.shape] or [1])
    new = draft.random.choice(_SIZES)
    for name, array in draft.tensors.items():
        if array.dtype == np.int64 and array.ndim == 1 and name not in draft.fed:
            draft.tensors[name] = np.where(array == old, new, array)
        else:
            draft.resize(name, [new if size == old else size for size in array.shape])


def one_shape(draft: Draft) -> None:
    name, random = draft.any_tensor(), draft.random
    shape = list(draft.tensors[name].shape)
    at = random.randint(0, len(shape))
    shape[at : at + random.choice((0, 1, 1, 1))] = random.choice(([], [1], *[[random.choice(_SIZES)]] * 3))
    draft.resize(name, [1] * 30 + shape if random.random() < 0.02 and len(shape) < 9 else shape)


def empty_but_vast(draft: Draft) -> None:
    """Such a tensor takes no memory, so only a kernel's own checks keep it from looping over it."""
    name = draft.any_tensor()
    shape = list(draft.tensors[name].shape)
    if len(shape) > 1:
        empty, vast = draft.random.sample(range(len(shape)), 2)
        shape[empty], shape[vast] = 0, draft.random.choice((2**31, 2**32 + 1, 2**44))
        draft.resize(name, shape)


def one_element(draft: Draft) -> None:
    integers = [name for name, x in draft.tensors.items() if x.dtype in (np.int32, np.int64)]
    name = draft.random.choice(integers) if integers and draft.random.random() < 0.7 else draft.any_tensor()
    array = draft.tensors[name] = draft.tensors[name].copy()
    if array.size and array.dtype != object:
        at = draft.random.randrange(array.size)
        new = draft.integer(int(array.flat[at])) if array.dtype.kind in "iu" else draft.random.choice(_FLOATS)
        array.flat[at] = np.array(new).astype(array.dtype)


def element_type(draft: Draft) -> None:
    name, dtype = draft.any_tensor(), draft.random.choice(_DTYPES)
    old, everywhere = draft.tensors[name].dtype, draft.random.random() < 0.5
    for other, array in draft.tensors.items():
        if array.dtype.kind in "fiub" and (other == name or (everywhere and array.dtype == old)):
            draft.tensors[other] = array.astype(dtype)


def constant_or_fed(draft: Draft) -> None:
    """Kernels pack what is constant, and rewrites look into it."""
    name = draft.any_tensor()
    draft.fed = draft.fed[:1] if name in draft.fed else [*draft.fed, name]


def attribute_value(draft: Draft) -> None:
    random, attributes = draft.random, [a for node in draft.nodes for a in node.attribute]
    if not attributes:
        return new_attribute(draft)
    attribute = random.choice(attributes)
    if attribute.type == AttributeProto.INT:
        attribute.i = draft.integer(attribute.i)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = random.choice(_FLOATS)
    elif attribute.type == AttributeProto.STRING:
        attribute.s = random.choice(_WORDS).encode()
    elif items := attribute.ints or attribute.floats or attribute.strings:
        at, kind = random.randrange(len(items)), random.random()
        if kind < 0.1:
            del items[at:]
        elif kind < 0.2:
            items.append(items[at])
        elif attribute.strings:
            items[at] = random.choice((*items, random.choice(_WORDS).encode()))
        else:
            items[at] = draft.integer(items[at]) if attribute.ints else random.choice(_FLOATS)


def new_attribute(draft: Draft) -> None:
    """Sets or removes one that the operator's definition, or any node of the model, has."""
    node, random = draft.random.choice(draft.nodes), draft.random
    known = {a.name: a.type for other in draft.nodes for a in other.attribute}
    if onnx.defs.has(node.op_type, node.domain):
        declared: Any = onnx.defs.get_schema(node.op_type, node.domain).attributes
        known = {name: attribute.type.value for name, attribute in declared.items()}
    if not known:
        return
    name = random.choice(sorted(known))
    for old in [a for a in node.attribute if a.name == name]:
        node.attribute.remove(old)
    value = {
        AttributeProto.INT: draft.integer(1),
        AttributeProto.FLOAT: random.choice(_FLOATS),
        AttributeProto.STRING: random.choice(_WORDS),
        AttributeProto.INTS: [
            random.choice((1, 2, draft.integer(1))) for _ in range(random.choice((1, 2, 2, 4)))
        ],
    }.get(known[name])
    if value is not None and random.random() < 0.9:
        node.attribute.append(helper.make_attribute(name, value))


def wiring(draft: Draft) -> None:
    node, random = draft.random.choice(draft.nodes), draft.random
    names = [*draft.tensors, *(name for other in draft.nodes for name in other.output)]
    side, new = (node.input, random.choice(names)) if random.random() < 0.8 else (node.output, "extra")
    at = random.randint(0, len(side))
    side[at : at + 1] = random.choice(([], [""], [new], [new]))


def operator(draft: Draft) -> None:
    node, other = draft.random.choice(draft.nodes), draft.random.choice(draft.nodes)
    node.op_type, node.domain = other.op_type, other.domain


def opset(draft: Draft) -> None:
    draft.model.opset_import[0].version = draft.random.choice((-1, 1, 6, 9, 11, 12, 13, 17, 18, 23, 2**40))


def inner_output(draft: Draft) -> None:
    if outputs := draft.random.choice(draft.model.graph.node).output:
        draft.model.graph.output.add(name=draft.random.choice(outputs))


MUTATIONS: dict[Callable[[Draft], None], int] = {
    one_size_everywhere: 6,
    one_shape: 5,
    empty_but_vast: 1,
    one_element: 3,
    element_type: 1,
    constant_or_fed: 2,
    attribute_value: 6,
    new_attribute: 3,
    wiring: 2,
    operator: 1,
    opset: 1,
    inner_output: 1,
}
"""With their weights."""


def spoil_bytes(data: bytes, random: Random) -> bytes:
    spoiled = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 5))):
        at = random.randrange(min(len(data), random.choice((400, 2000, len(data)))))  # nodes come first
        piece = data[random.randrange(len(data)) :][: random.randrange(12)]
        new = random.choice((random.randbytes(1), bytes([data[at] ^ 1 << random.randrange(8)]), piece))
        spoiled[at : at + random.choice((len(new), len(new), 1))] = new
    return bytes(spoiled[: random.randrange(len(data))] if random.random() < 0.05 else spoiled)
