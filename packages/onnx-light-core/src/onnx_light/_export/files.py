"""Saves a model, with its weights in a second file where that is wanted or needed."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx

from .._base.errors import InputError
from .._base.saving import check_target, writing
from .._load.external_files import tensors

SMALLEST_EXTERNAL = 1024  # Shape inference reads smaller tensors, and cannot if they are in another file.
_MOST_INLINE = 2**31 - 2**26  # Protobuf stops at 2 GiB, of which the graph needs a little.
_PAGE = 4096  # A runtime can map a tensor that starts at a multiple of this.


def save_model(
    model: onnx.ModelProto,
    path: Path,
    sources: Sequence[Path],
    *,
    external: bool,
    location: str = "",
    smallest: int = SMALLEST_EXTERNAL,
) -> list[Path]:
    """Returns the files that it wrote. It never replaces `sources`, and may empty the model's tensors.

    With `external`, or if the model is too large, tensors from `smallest` bytes up go to `location`.
    """
    check_target(path, sources)
    sizes = [(tensor, len(tensor.raw_data)) for tensor in tensors(model)]
    moved = [tensor for tensor, size in reversed(sizes) if size >= max(smallest, 1)]
    if not moved or not (external or sum(size for _, size in sizes) > _MOST_INLINE):
        with writing(path) as file:
            file.write(model.SerializeToString())
        return [path]

    location = location or f"{path.name}.data"
    data_path = path.parent / location
    if Path(location).is_absolute() or ".." in Path(location).parts or data_path == path:
        raise InputError(f"the external data needs a file of its own in the model's folder, not {location!r}")
    check_target(data_path, sources)
    # Both files are whole before either takes the place of an old one.
    with writing(path) as file, writing(data_path) as data_file:
        for tensor in moved:
            data = tensor.raw_data
            if len(data) >= _PAGE:
                data_file.write(bytes(-data_file.tell() % _PAGE))
            for key, entry in ("location", location), ("offset", data_file.tell()), ("length", len(data)):
                tensor.external_data.add(key=key, value=str(entry))
            data_file.write(data)
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
        file.write(model.SerializeToString())
        file.flush()
    return [path, data_path]
