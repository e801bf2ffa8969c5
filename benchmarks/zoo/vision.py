"""Image classifiers and encoders, in float32 and statically quantized."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .common import Cases, Feeds, export


def photos(count: int, height: int = 224, width: int = 224) -> NDArray[np.float32]:
    """Crops of scikit-learn's two 427x640 photographs, normalized as for ImageNet."""
    from sklearn.datasets import load_sample_images

    images = load_sample_images().images
    top = min(100, 427 - height)
    lefts = [min(200 - 20 * i, 640 - width) for i in range(count)]
    crops = [images[i % 2][top : top + height, left : left + width] for i, left in enumerate(lefts)]
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def resnet50(path: Path) -> Cases:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    export(model, path, {"pixel_values": photos(2)}, ["logits"], {0: "batch"}, dynamo=False)
    return {f"b{n}": {"pixel_values": photos(n)} for n in (1, 8)}


def dinov2(path: Path) -> Cases:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small")
    outputs = ["last_hidden_state", "pooler_output"]
    export(model, path, {"pixel_values": photos(2)}, outputs, {0: "batch"}, dynamo=True)
    return {"b1": {"pixel_values": photos(1)}}


def mobilenet(path: Path) -> Cases:
    """MobileNetV2 with random weights."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    model = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000, tf_padding=False))
    settle(model, photos(8))
    export(model, path, {"pixel_values": photos(2)}, ["logits"], {0: "batch"}, dynamo=True)
    return {f"b{n}": {"pixel_values": photos(n)} for n in (1, 8)}


def settle(model: Any, pixels: NDArray[np.float32]) -> None:
    """Fits a random network's batch norms to images, or its activations fade to nothing with depth."""
    import torch

    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            # Centred on zero, each activation amplifies rounding errors far more than in a trained network.
            torch.nn.init.uniform_(layer.bias, 0.5, 2.0)
    with torch.no_grad():
        model.train()(torch.from_numpy(pixels))


def quantized(path: Path, original: Callable[[Path], Cases], activations: str) -> Cases:
    """The QDQ form that onnxruntime's quantizer writes, with a scale per output channel."""
    import onnx
    from onnxruntime import quantization

    class Calibration:
        def __init__(self) -> None:
            self.images = iter(photos(8))

        def get_next(self) -> Feeds | None:
            image = next(self.images, None)
            return None if image is None else {"pixel_values": image[None]}

    with tempfile.TemporaryDirectory() as scratch:
        source, prepared = Path(scratch, "float.onnx"), Path(scratch, "prepared.onnx")
        cases = original(source)
        onnx.save(onnx.load(source), source)  # the quantizer loses track of external weights
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            path,
            Calibration(),
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType[activations],
            per_channel=True,
            reduce_range=True,  # with 8-bit weights onnxruntime, the oracle, saturates on AVX2
        )
    return cases
