"""Exports a function of tensors with PyTorch's tracing exporter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..common import Feeds

Axes = Mapping[str, Mapping[int, str]]


def seeded() -> Any:
    """Returns torch, with its random weights about to start from a fixed seed."""
    import torch

    torch.manual_seed(0)
    return torch


def trace(
    function: Callable[..., Any], weights: Any, path: Path, feeds: Feeds, axes: Axes | None = None
) -> None:
    """`weights` is a module that has all the function's parameters. Only `axes` are dynamic."""
    import torch

    holder = torch.nn.ModuleList([weights]).eval()
    holder.forward = function
    arguments = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(
        holder, arguments, path, input_names=list(feeds), dynamic_axes=axes, opset_version=17, dynamo=False
    )


def calibrate(network: Any, batch: Any) -> None:
    """Sets the batch normalizations from one batch, without which random weights would overflow or vanish."""
    import torch

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = None  # The running statistics are then the mean over the batches.
    network.train()
    with torch.no_grad():
        network(torch.from_numpy(batch))
