"""Image decoding, which needs the Pillow package."""

from __future__ import annotations

import io

import numpy as np

from onnx_light import Array, kernel

from .._records import (
    record,
)
from .._support import one_of

# The formats that ONNX names. Pillow knows others, and starts external programs for some of them.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@kernel("ImageDecoder")
def image_decoder(stream: Array, *, pixel_format: str = "RGB") -> Array:
    one_of(pixel_format, ("RGB", "BGR", "Grayscale"), "pixel_format")
    try:
        from PIL import Image
    except ImportError:
        raise ValueError("decoding images needs Pillow: pip install pillow") from None
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            pixels = np.atleast_3d(np.asarray(image.convert("L" if pixel_format == "Grayscale" else "RGB")))
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot decode the image: {error}") from None
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels


record("ImageDecoder", lambda node: [None, None, 1 if node.attribute("pixel_format") == "Grayscale" else 3])
