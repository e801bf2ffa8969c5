"""Networks for images and sound from transformers and diffusers, with random weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..common import Cases, Feeds
from . import inputs
from .tracing import calibrate, seeded, trace


def rtdetr(path: Path) -> Cases:
    import transformers

    seeded()
    stages = [64, 128, 256, 512]
    resnet18 = transformers.RTDetrResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=stages, out_indices=[2, 3, 4]
    )
    network = transformers.RTDetrForObjectDetection(
        transformers.RTDetrConfig(
            backbone_config=resnet18,
            freeze_backbone_batch_norms=False,
            encoder_in_channels=stages[1:],
            hidden_expansion=0.5,
            decoder_layers=3,
            num_labels=80,
        )
    )
    pictures = inputs.photographs(2, 320)
    calibrate(network, pictures)

    def mean_detection(pixels: Any) -> Any:
        """Rounding may swap queries that nearly tie, which their mean does not show."""
        result = network(pixels)
        return result.logits.mean(dim=1), result.pred_boxes.mean(dim=1)

    feeds: Feeds = {"pixel_values": pictures[:1]}
    trace(mean_detection, network, path, feeds)
    return {"b1": feeds}


def conformer(path: Path) -> Cases:
    import transformers

    seeded()
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 6, "num_attention_heads": 4}
    config = transformers.Wav2Vec2ConformerConfig(
        vocab_size=32, conv_dim=[128] * 7, max_source_positions=1000, **sizes
    )
    network = transformers.Wav2Vec2ConformerForCTC(config)
    samples = inputs.speech(5 * inputs.RATE)
    feeds: Feeds = {"input_values": samples[None] / samples.std()}
    trace(
        lambda sound: network(sound).logits,
        network,
        path,
        feeds,
        {"input_values": {0: "batch", 1: "samples"}},
    )
    return {"5s": feeds}


def _image_network(network: Any, path: Path, size: int) -> Cases:
    pictures = 4 * inputs.photographs(2, size) - 2
    calibrate(network, pictures)
    trace(
        lambda x: network(x).logits, network, path, {"pixel_values": pictures}, {"pixel_values": {0: "batch"}}
    )
    return {"b1": {"pixel_values": pictures[:1]}}


def efficientnet(path: Path) -> Cases:
    import transformers

    seeded()
    b0 = transformers.EfficientNetConfig(
        depth_coefficient=1.0, width_coefficient=1.0, hidden_dim=1280, num_labels=1000
    )
    return _image_network(transformers.EfficientNetForImageClassification(b0), path, 224)


def segformer(path: Path) -> Cases:
    import transformers

    seeded()
    b0 = transformers.SegformerConfig(num_labels=150)
    return _image_network(transformers.SegformerForSemanticSegmentation(b0), path, 384)


def diffusion_unet(path: Path) -> Cases:
    import diffusers

    seeded()
    network = diffusers.UNet2DConditionModel(
        layers_per_block=1, block_out_channels=(64, 128, 256, 256), cross_attention_dim=256
    )
    latent, prompt = inputs.normal(1, 4, 32, 32), inputs.normal(1, 77, 256)
    feeds: Feeds = {
        "sample": latent,
        "timestep": np.full(1, 500, np.float32),
        "encoder_hidden_states": prompt,
    }
    axes = {"sample": {0: "batch", 2: "height", 3: "width"}, "encoder_hidden_states": {0: "batch"}}
    trace(lambda *given: network(*given).sample, network, path, feeds, axes)
    return {"b1": feeds}
