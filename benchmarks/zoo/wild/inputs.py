"""Deterministic sounds, pictures and tokens for the wild set."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common import Feeds, download, run
from ..speech import VOICE, VOICE_RATE, piper_feeds
from ..text import SENTENCES, paragraph

Floats = NDArray[np.float32]
RATE = 16000  # Speech models take this many samples a second.


def normal(*shape: int) -> Floats:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@functools.cache
def _sentence() -> Floats:
    return run(download("rhasspy/piper-voices", VOICE), piper_feeds())["output"].ravel()


def speech(samples: int, rate: int = RATE) -> Floats:
    """Returns a spoken sentence, repeated to this length, over faint noise."""
    from scipy.signal import resample_poly

    spoken = resample_poly(_sentence(), rate, VOICE_RATE).astype(np.float32)
    return (np.resize(spoken, samples) + normal(samples) / 1000).astype(np.float32)


def log_power(frames: int) -> Floats:
    """Returns the spectrogram of that speech, with 257 bins."""
    from scipy.signal import spectrogram

    power = spectrogram(speech(256 * frames + 256), window="hamming", nperseg=512, noverlap=256)[2]
    return np.ascontiguousarray(np.log10(power.T + 1e-12), np.float32)


def _as_batch(pictures: list[Any]) -> Floats:
    """Returns Pillow's pictures as NCHW, with values from 0 to 1."""
    channels_first = [np.moveaxis(np.atleast_3d(picture), 2, 0) for picture in pictures]
    return np.ascontiguousarray(np.array(channels_first, np.float32) / 255)


def photographs(count: int, size: int) -> Floats:
    from PIL import Image
    from sklearn.datasets import load_sample_images

    originals = load_sample_images().images
    return _as_batch(
        [Image.fromarray(originals[i % len(originals)]).resize((size, size)) for i in range(count)]
    )


def _printed(text: str, width: int, height: int, font_size: int, mode: str) -> Any:
    from PIL import Image, ImageDraw

    paper = Image.new(mode, (width, height), "white")
    ImageDraw.Draw(paper).text((8, 4), text, fill="black", font_size=font_size)
    return paper


def printed_page(size: int) -> Floats:
    """Returns three paragraphs, with values from -1 to 1."""
    text = "\n\n\n".join(["\n".join(SENTENCES)] * 3)
    return 2 * _as_batch([_printed(text, size, size, size // 44, "RGB")]) - 1


def printed_lines(count: int, width: int, height: int, mode: str = "RGB") -> Floats:
    return _as_batch([_printed(text, width, height, 2 * height // 3, mode) for text in SENTENCES[:count]])


def encoded(repo: str, length: int, rows: int = 1) -> Feeds:
    """Returns `length` tokens in each row. All rows but the first end in padding."""
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(repo)
    texts = [paragraph(0, len(SENTENCES)), *SENTENCES[1:rows]]
    batch = tokenizer(texts, padding=rows > 1, truncation=True, max_length=length, return_tensors="np")
    return {name: batch[name].astype(np.int64) for name in ("input_ids", "attention_mask")}
