"""A one-stage detector of the YOLO kind, with random weights and NonMaxSuppression inside the graph."""

# mypy: allow-subclassing-any
from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .common import Cases, export
from .vision import photos, settle

CLASSES = 80
STRIDES = (8, 16, 32)
HEIGHT, WIDTH = 416, 640


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())


class Stage(nn.Module):
    """Half of the channels go through residual blocks; every step is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = conv(inputs, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )
        self.leave = conv((2 + depth) * half, outputs)
        self.half_width = half

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).split([self.half_width] * 2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Suppress(torch.autograd.Function):
    """Exports as NonMaxSuppression. Tracing needs only the result's rank and type."""

    @staticmethod
    def forward(context: Any, boxes: Tensor, scores: Tensor) -> Tensor:
        return torch.zeros(1, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any) -> Any:
        per_class, overlap, least_score = (
            graph.op("Constant", value_t=torch.tensor([x])) for x in (100, 0.45, 0.25)
        )
        return graph.op("NonMaxSuppression", boxes, scores, per_class, overlap, least_score)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down8 = nn.Sequential(
            conv(3, 16, 3, 2), conv(16, 32, 3, 2), Stage(32, 32), conv(32, 64, 3, 2), Stage(64, 64, 2)
        )
        self.down16 = nn.Sequential(conv(64, 128, 3, 2), Stage(128, 128, 2))
        self.down32 = nn.Sequential(conv(128, 256, 3, 2), Stage(256, 256), conv(256, 128))
        self.pool, self.pooled = nn.MaxPool2d(5, 1, 2), conv(384, 256)
        self.upsample, self.up16, self.up8 = nn.Upsample(scale_factor=2), Stage(384, 128), Stage(192, 64)
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width, 80, 3), conv(80, 80, 3), nn.Conv2d(80, 4 + CLASSES, 1))
            for width in (64, 128, 256)
        )
        cells = [
            torch.cartesian_prod(torch.arange(HEIGHT // stride), torch.arange(WIDTH // stride))
            for stride in STRIDES
        ]
        self.strides = torch.cat(
            [torch.full((len(c), 1), float(s)) for c, s in zip(cells, STRIDES, strict=True)]
        )
        self.centres = (torch.cat(cells) + 0.5) * self.strides
        self.offset = torch.zeros(CLASSES, 1)

    def predict(self, pixels: Tensor) -> Tensor:
        """Four distances to a box's sides and a logit per class, for each cell of the three grids."""
        x8 = self.down8(pixels)
        x16 = self.down16(x8)
        x32 = self.down32(x16)
        near = self.pool(x32)
        x32 = self.pooled(torch.cat([x32, near, self.pool(near)], 1))
        x16 = self.up16(torch.cat([self.upsample(x32), x16], 1))
        x8 = self.up8(torch.cat([self.upsample(x16), x8], 1))
        return torch.cat([head(x).flatten(2) for head, x in zip(self.heads, (x8, x16, x32), strict=True)], 2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        raw = self.predict(pixels)
        reach = raw[:, :4].transpose(1, 2).sigmoid() * (8 * self.strides)
        boxes = torch.cat([self.centres - reach[..., :2], self.centres + reach[..., 2:]], 2)
        scores = (raw[:, 4:] + self.offset).sigmoid()
        suppress: Any = Suppress
        kept = suppress.apply(boxes, scores)
        image, label, cell = kept[:, 0], kept[:, 1], kept[:, 2]
        return boxes[image, cell], scores[image, label, cell], label


def detector(path: Path) -> Cases:
    torch.manual_seed(0)
    model = Detector()
    feeds = {"images": photos(1, HEIGHT, WIDTH)}
    settle(model, photos(2, HEIGHT, WIDTH))
    with torch.no_grad():
        # Put the score threshold in each class's widest gap among its best cells: a few hundred candidates
        # remain, as on a busy photograph, and a rounding error cannot change which.
        best = model.eval().predict(torch.from_numpy(feeds["images"]))[0, 4:].topk(12).values[:, 3:]
        gap = (best[:, :-1] - best[:, 1:]).argmax(1, keepdim=True)
        model.offset = torch.tensor(0.25).logit() - (best.gather(1, gap) + best.gather(1, gap + 1)) / 2
    export(model, path, feeds, ["boxes", "scores", "labels"], {}, dynamo=False)
    return {"b1": feeds}
