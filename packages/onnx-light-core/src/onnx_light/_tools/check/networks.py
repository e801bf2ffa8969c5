"""Small random networks of the kinds that libraries fuse."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..._base.dtypes import Array
from .case import Case
from .generated import seeded

_EACH = 60  # networks of each kind
# None has a jump, at which a rounding error would become a large one.
_ACTIVATIONS = ("Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Neg", "Relu", "Sigmoid", "Tanh")


class _Network:
    """Grows from one input; `last` is the newest value and `shape` its shape."""

    def __init__(self, rng: np.random.Generator, *sizes: tuple[int, ...]) -> None:
        self.rng = rng
        self.nodes: list[onnx.NodeProto] = []
        self.feeds: dict[str, Array] = {}
        self.weights: dict[str, Array] = {}
        self.shape = [self.pick(*options) for options in sizes]
        self.last = self.tensor(self.shape, fed=True)

    def pick(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def tensor(self, shape: list[int], *, fed: bool = False, scale: float = 1, low: float = -1.5) -> str:
        name = f"x{len(self.feeds) + len(self.weights)}"
        values = self.rng.uniform(low, 1.5, shape) * scale
        (self.feeds if fed else self.weights)[name] = np.asarray(values, np.float32)
        return name

    def add(self, op_type: str, *others: str, swap: bool = False, **attributes: Any) -> None:
        inputs, self.last = [self.last, *others], f"y{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs[:: -1 if swap else 1], [self.last], **attributes))

    def activation(self) -> None:
        before = self.last
        self.add(self.pick(*_ACTIVATIONS))
        if self.pick(0, 0, 0, 1):
            self.add("Mul", before, swap=self.pick(False, True))

    def arithmetic(self) -> None:
        shape = [self.pick(size, size, 1) for size in self.shape[self.rng.integers(len(self.shape) + 1) :]]
        op_type = self.pick("Add", "Add", "Mul", "Sub", "Max", "Min", "Div")
        other = self.tensor(shape, fed=self.pick(False, True), low=0.5 if op_type == "Div" else -1.5)
        self.add(op_type, other, swap=op_type != "Div" and self.pick(False, True))

    def case(self, kind: str) -> Case:
        # An inner value that is an output too must survive a fusion.
        outputs = [self.last, *[self.pick(*self.nodes).output[0]] * self.pick(0, 0, 1)]
        graph = helper.make_graph(
            self.nodes,
            kind,
            [
                helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, x.shape)
                for n, x in self.feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items()],
        )
        name = f"{kind}: {list(self.feeds['x0'].shape)} > {' > '.join(node.op_type for node in self.nodes)}"
        return Case(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), self.feeds, name=name
        )


def _elementwise(rng: np.random.Generator) -> _Network:
    net = _Network(rng, (1, 3), (1, 5, 67), (7, 33, 259))
    for _ in range(net.pick(2, 3, 5)):
        net.pick(net.activation, net.arithmetic)()
    return net


def _dense(rng: np.random.Generator) -> _Network:
    net = _Network(rng, (1, 2), (1, 7, 19), (9, 32, 35))
    for _ in range(2):
        before, width = net.last, net.shape[-1]
        net.shape[-1] = units = net.pick(width, 17, 48)
        net.add("MatMul", net.tensor([width, units], scale=width**-0.5))
        if net.pick(0, 1, 1):
            net.add("Add", net.tensor([units]), swap=net.pick(False, True))
        net.pick(net.activation, net.arithmetic, lambda: None)()
        if units == width and net.pick(0, 1):
            net.add("Add", before)
            net.add("LayerNormalization", net.tensor([units]), net.tensor([units]), epsilon=0.01)
    if net.pick(0, 1):
        net.add("Softmax")
    return net


def _convolutional(rng: np.random.Generator) -> _Network:
    net = _Network(rng, (1, 2), (3, 16, 19), (5, 8), (7, 12))
    for _ in range(2):
        before, channels, side = net.last, net.shape[1], net.pick(1, 3)
        net.shape[1] = maps = net.pick(channels, channels, 9, 32)
        group = net.pick(1, channels) if maps == channels else 1
        shape = [maps, channels // group, side, side]
        weights = [net.tensor(shape, scale=math.prod(shape[1:]) ** -0.5), net.tensor([maps])]
        net.add("Conv", *weights[: net.pick(1, 2)], group=group, pads=[side // 2] * 4)
        if net.pick(0, 1):
            net.add("BatchNormalization", *(net.tensor([maps], low=low) for low in (-1, -1, -1, 0.5)))
        if maps == channels and net.pick(0, 1):
            net.add("Add", before, swap=net.pick(False, True))
        net.pick(net.activation, net.arithmetic, lambda: None)()
        if net.pick(0, 1):
            net.shape[2:] = [(size + 1) // 2 for size in net.shape[2:]]
            net.add(net.pick("MaxPool", "AveragePool"), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    if net.pick(0, 1):
        net.add("GlobalAveragePool")
    return net


def network_cases() -> Iterator[Case]:
    for make in _elementwise, _dense, _convolutional:
        for index in range(_EACH):
            kind = f"{make.__name__.strip('_')} network {index}"
            yield make(seeded(kind)).case(kind)
