"""Networks that are built here from PyTorch's layers, with random weights."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from ..common import Cases, Feeds
from . import inputs
from .tracing import seeded, trace


def esrgan(path: Path) -> Cases:
    """It is the compact form of Real-ESRGAN, which adds a learnt residual to the enlarged picture."""
    nn, factor, width = seeded().nn, 4, 64
    residual = nn.Sequential()
    for channels in [3, *[width] * 8]:
        residual.extend([nn.Conv2d(channels, width, 3, padding=1), nn.PReLU(width)])
    residual.extend([nn.Conv2d(width, 3 * factor**2, 3, padding=1), nn.PixelShuffle(factor)])

    def enlarge(image: Any) -> Any:
        return residual(image) + nn.functional.interpolate(image, scale_factor=factor)

    feeds: Feeds = {"image": inputs.photographs(1, 128)}
    trace(enlarge, residual, path, feeds, {"image": {2: "height", 3: "width"}})
    return {"b1": feeds}


def unet3d(path: Path) -> Cases:
    """It is an nnU-Net with three levels and three classes."""
    torch = seeded()
    nn, widths = torch.nn, [16, 32, 64]

    def stage(channels: int, width: int, stride: int) -> Any:
        layers = nn.Sequential()
        for given, step in (channels, stride), (width, 1):
            layers.extend(
                [nn.Conv3d(given, width, 3, step, 1), nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU()]
            )
        return layers

    levels = list(itertools.pairwise(widths))
    encoder = [stage(1, widths[0], 1), *(stage(fine, coarse, 2) for fine, coarse in levels)]
    upsampling = [nn.ConvTranspose3d(coarse, fine, 2, stride=2) for fine, coarse in reversed(levels)]
    decoder = [stage(2 * fine, fine, 1) for fine, _ in reversed(levels)]
    classifier = nn.Conv3d(widths[0], 3, 1)

    def segment(volume: Any) -> Any:
        features = list(itertools.accumulate(encoder, lambda x, layers: layers(x), initial=volume))
        x = features.pop()
        for upsample, layers in zip(upsampling, decoder, strict=True):
            x = layers(torch.cat((upsample(x), features.pop()), dim=1))
        return classifier(x)

    feeds: Feeds = {"volume": inputs.normal(1, 1, 32, 32, 32)}
    trace(segment, nn.ModuleList([*encoder, *upsampling, *decoder, classifier]), path, feeds)
    return {"b1": feeds}


def dlrm(path: Path) -> Cases:
    """It is a recommender with Criteo's 13 numbers and 26 categories, whose embeddings interact in pairs."""
    torch = seeded()
    nn, numbers, categories, vocabulary, width, rows = torch.nn, 13, 26, 5000, 32, 256
    embeddings = [nn.Embedding(vocabulary, width) for _ in range(categories)]
    pairs = torch.tril_indices(categories + 1, categories + 1, offset=-1)
    encoder = nn.Sequential(nn.Linear(numbers, 256), nn.ReLU(), nn.Linear(256, width), nn.ReLU())
    scorer = nn.Sequential(nn.Linear(width + pairs.shape[1], 256), nn.ReLU(), nn.Linear(256, 1), nn.Sigmoid())

    def click_rate(dense: Any, sparse: Any) -> Any:
        vectors = [encoder(dense), *(embed(sparse[:, column]) for column, embed in enumerate(embeddings))]
        stacked = torch.stack(vectors, dim=1)
        interactions = torch.matmul(stacked, stacked.transpose(1, 2))[:, pairs[0], pairs[1]]
        return scorer(torch.cat((vectors[0], interactions), dim=1))

    popular_first = np.random.default_rng(0).zipf(1.2, (rows, categories)) % vocabulary
    feeds: Feeds = {"dense": inputs.normal(rows, numbers), "sparse": popular_first}
    axes = {name: {0: "batch"} for name in feeds}
    trace(click_rate, nn.ModuleList([*embeddings, encoder, scorer]), path, feeds, axes)
    return {"b256": feeds}


def graphsage(path: Path) -> Cases:
    """It averages neighbours with scatters, as PyTorch Geometric does, on a graph as large as Cora."""
    torch = seeded()
    nodes, edges, width, classes = 2708, 10556, 128, 7
    layers = torch.nn.ModuleList(torch.nn.Linear(2 * width, size) for size in (width, width, classes))

    def propagate(x: Any, edge_index: Any) -> Any:
        senders, receivers = edge_index[0], edge_index[1]
        counts = x.new_zeros(x.shape[0]).scatter_add(0, receivers, x.new_ones(receivers.shape[0]))
        for layer in layers:
            sent = x.index_select(0, senders)
            received = torch.zeros_like(x).scatter_add(0, receivers.unsqueeze(1).expand_as(sent), sent)
            x = layer(torch.cat((x.relu(), received / counts.clamp(min=1).unsqueeze(1)), dim=1))
        return x

    feeds: Feeds = {
        "x": inputs.normal(nodes, width),
        "edge_index": np.random.default_rng(0).integers(nodes, size=(2, edges)),
    }
    trace(propagate, layers, path, feeds, {"x": {0: "nodes"}, "edge_index": {1: "edges"}})
    return {"cora": feeds}
