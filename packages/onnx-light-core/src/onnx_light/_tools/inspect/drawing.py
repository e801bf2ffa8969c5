"""Draws a plan as an SVG picture: a box for each step, in its library's colour, and a line for each value."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..._plan.listing import numbered
from ..._plan.plan import Step
from ..._show.html import escaped
from ..._show.text import ending
from ..._show.words import count, some

# Black text reads well on all of these. The last is for the model's inputs and outputs.
_LIBRARY_COLOURS = ["#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#ffff99", "#8dd3c7", "#e5c494"]
_VALUE_COLOUR = "#eeeeee"
# All sizes are in pixels. The font has a fixed pitch, so a label's length gives its width.
_BOX_WIDTH, _BOX_HEIGHT, _COLUMN, _ROW, _MARGIN, _LEGEND_ROW = 230, 38, 250, 62, 16, 22
_MOST_CHARACTERS = 30
_BOW, _WIDEST_BOW = 14, 110  # A line that passes other rows bows out to the right by this much for each.


class Picture(str):
    """The text of an SVG file. A notebook shows the picture."""

    def _repr_svg_(self) -> str:
        return str(self)


@dataclass(eq=False)
class _Box:
    title: str
    detail: str
    tooltip: str
    colour: str
    readers: list[_Box] = field(default_factory=list)
    row: int = 0
    x: float = 0
    y: float = 0


def _boxes(
    steps: Sequence[Step], inputs: Sequence[str], outputs: Sequence[str], colours: dict[str, str]
) -> list[_Box]:
    """Returns them in running order, each with the boxes that read its values."""
    makers = {name: _Box(name, "input", name, _VALUE_COLOUR) for name in inputs}
    boxes = list(makers.values())

    def add(box: _Box, reads: Sequence[str]) -> None:
        boxes.append(box)
        for maker in dict.fromkeys(makers[name] for name in reads if name in makers):
            maker.readers.append(box)

    for index, step in enumerate(steps):
        inner = [each for body in step.subgraphs.values() for _, each in numbered(body)]
        title = f"{index} {step.op_type}" + ("" if step.native else " (Python)")
        detail = f"{count(len(inner), 'step')} inside" if inner else some(step.nodes[-1:])
        box = _Box(title, detail, f"{step.kernel}: {some(step.nodes, 20)}", colours[step.library])
        add(box, [*step.inputs, *(name for each in inner for name in each.inputs)])
        makers |= {name: box for name in step.outputs if name}
    for name in outputs:
        add(_Box(name, "output", name, _VALUE_COLOUR), [name])
    return boxes


def _lay_out(boxes: list[_Box], top: int) -> tuple[int, int]:
    """Puts each box just above its first reader, and returns the numbers of rows and columns."""
    for box in reversed(boxes):
        box.row = min((reader.row for reader in box.readers), default=1) - 1
    highest = min((box.row for box in boxes), default=0)
    sizes = Counter(box.row for box in boxes)
    filled: Counter[int] = Counter()
    for box in boxes:
        # The rows are flush right, which leaves that side free for the lines that pass them.
        box.x = _MARGIN + (max(sizes.values()) - 1 - filled[box.row]) * _COLUMN
        box.y = top + (box.row - highest) * _ROW
        filled[box.row] += 1
    return 1 - highest, max(sizes.values(), default=1)


def _line(source: _Box, target: _Box) -> str:
    passed = target.row - source.row - 1
    if passed == 0:
        start, end = (
            (source.x + _BOX_WIDTH / 2, source.y + _BOX_HEIGHT),
            (target.x + _BOX_WIDTH / 2, target.y),
        )
        middle = (start[1] + end[1]) / 2
        controls = (start[0], middle), (end[0], middle)
    else:
        start = source.x + _BOX_WIDTH, source.y + _BOX_HEIGHT * 0.7
        end = target.x + _BOX_WIDTH, target.y + _BOX_HEIGHT * 0.3
        outer = max(start[0], end[0]) + min(_WIDEST_BOW, _BOW * (passed + 1))
        controls = (outer, start[1]), (outer, end[1])
    first, *rest = (f"{x:.0f},{y:.0f}" for x, y in (start, *controls, end))
    return f'<path d="M{first} C{" ".join(rest)}" fill="none" stroke="#777" marker-end="url(#arrow)"/>'


def _label(text: str, x: float, y: float, weight: str = "normal") -> str:
    text = ending(text, _MOST_CHARACTERS)
    return f'<text x="{x:.0f}" y="{y:.0f}" font-weight="{weight}">{escaped(text)}</text>'


def _rectangle(x: float, y: float, width: int, height: int, colour: str) -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" width="{width}" height="{height}"'
    return f'<rect {place} rx="4" fill="{colour}" stroke="#555"/>'


def _elements(boxes: list[_Box], colours: dict[str, str]) -> Iterator[str]:
    for index, (library, colour) in enumerate(colours.items()):
        y = _MARGIN + index * _LEGEND_ROW
        yield _rectangle(_MARGIN, y, 14, 14, colour) + _label(library, _MARGIN + 22, y + 11)
    for box in boxes:
        yield from (_line(box, reader) for reader in box.readers)
    for box in boxes:
        frame = _rectangle(box.x, box.y, _BOX_WIDTH, _BOX_HEIGHT, box.colour)
        labels = _label(box.title, box.x + 6, box.y + 15, "bold") + _label(box.detail, box.x + 6, box.y + 31)
        yield f"<g><title>{escaped(box.tooltip)}</title>{frame}{labels}</g>"


def draw(steps: Sequence[Step], inputs: Sequence[str], outputs: Sequence[str]) -> Picture:
    libraries = [library for library, _ in Counter(step.library for step in steps).most_common()]
    colours = dict(zip(libraries, itertools.cycle(_LIBRARY_COLOURS)))
    boxes = _boxes(steps, inputs, outputs, colours)
    top = 2 * _MARGIN + len(colours) * _LEGEND_ROW
    rows, columns = _lay_out(boxes, top)
    size = f'width="{_MARGIN + columns * _COLUMN + _WIDEST_BOW}" height="{top + rows * _ROW}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12">',
        '<defs><marker id="arrow" markerWidth="7" markerHeight="6" refX="7" refY="3" orient="auto">'
        '<path d="M0,0 L7,3 L0,6 z" fill="#777"/></marker></defs>',
        f'<rect {size} fill="white"/>',
        *_elements(boxes, colours),
        "</svg>\n",
    ]
    return Picture("\n".join(lines))
