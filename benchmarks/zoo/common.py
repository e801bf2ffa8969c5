"""What the model builders share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Cases = dict[str, Feeds]


def download(repo: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repo, filename))


def run(model: Path, feeds: Feeds) -> Feeds:
    """Runs a model in onnxruntime, on one thread so that the result is repeatable."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def export(
    module: Any,
    path: Path,
    feeds: Feeds,
    outputs: list[str],
    axes: dict[int, str],
    *,
    dynamo: bool,
    **options: Any,
) -> None:
    """Exports a torch module; `axes` are dynamic in every input."""
    import torch

    dynamic: dict[str, Any]
    if dynamo:
        dynamic = {"dynamic_shapes": [axes for _ in feeds], "opset_version": 20}
    else:
        dynamic = {"dynamic_axes": dict.fromkeys(feeds, axes), "opset_version": 17}
    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(value) for value in feeds.values()),
        path,
        input_names=list(feeds),
        output_names=outputs,
        dynamo=dynamo,
        verbose=False,
        **dynamic,
        **options,
    )
    if dynamo:
        strip_stack_traces(path)


def strip_stack_traces(path: Path) -> None:
    """The dynamo exporter writes this machine's file paths into every node."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        del node.metadata_props[:]
    onnx.save(model, path)
