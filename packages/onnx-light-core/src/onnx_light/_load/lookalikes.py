"""Files that are often mistaken for a model. They are known by their first bytes, and never opened."""

from __future__ import annotations

import re

_EXPORT = "export the model to ONNX first"
_KINDS = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`",
    ),
    (
        rb"PK\x03\x04.*(data|constants)\.pkl|\x80[\x02-\x05]",
        "a PyTorch checkpoint or another pickle, not an ONNX model; export it with torch.onnx.export",
    ),
    (rb"PK\x03\x04", "a zip archive, not an ONNX model; unpack it first"),
    (rb"\x1f\x8b\x08", "compressed with gzip; unpack it first"),
    (rb'.{4}\0\0\0\0\{\s*["}]', f"a safetensors file, which holds weights but no graph; {_EXPORT}"),
    (rb"GGUF", f"a GGUF file, not an ONNX model; {_EXPORT}"),
    (rb"\x89HDF", f"an HDF5 file, as Keras saves, not an ONNX model; {_EXPORT}"),
    (rb".{4}TFL3", f"a TensorFlow Lite file, not an ONNX model; {_EXPORT}"),
    (rb".{4}ORTM", "in onnxruntime's own .ort format; use the .onnx file that it was made from"),
    (rb"(?i)\s*<(!doctype html|html)", "a web page, not an ONNX model; the download probably went wrong"),
)


def lookalike(head: bytes) -> str | None:
    """Returns what a file with these first bytes is, worded to follow "it is", or None."""
    return next((kind for start, kind in _KINDS if re.match(start, head, re.DOTALL)), None)
