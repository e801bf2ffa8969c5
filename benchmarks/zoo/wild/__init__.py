"""The wild set: models as people get them, from their makers' wheels or from the usual exporters."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ..common import Cases
from . import architectures, classical, layers, published, text_models

WRITERS: dict[str, Callable[[Path], Cases]] = {
    **published.WRITERS,
    "rtdetr": architectures.rtdetr,
    "conformer": architectures.conformer,
    "efficientnet": architectures.efficientnet,
    "segformer": architectures.segformer,
    "sd-unet": architectures.diffusion_unet,
    "deberta": text_models.deberta,
    "t5-encoder": text_models.t5_encoder,
    "whisper-decoder": text_models.whisper_decoder,
    "minilm-o2-int8": text_models.minilm_optimized_int8,
    "minilm-bnb-q4": text_models.minilm_bnb4,
    "esrgan": layers.esrgan,
    "unet3d": layers.unet3d,
    "dlrm": layers.dlrm,
    "graphsage": layers.graphsage,
    "tfidf": classical.tfidf,
    "knn": classical.knn,
    "lightgbm": classical.lightgbm,
}
