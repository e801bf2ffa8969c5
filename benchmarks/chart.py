"""Draws saved results as an SVG: each runtime's speed as a multiple of onnxruntime's."""

from __future__ import annotations

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

from runtimes import OPENVINO, OPTIMIZED, ORACLE, OURS

FORMAT_VERSION = 1  # It is the version of the JSON results.

_SERIES = {
    OURS: ("onnx-light", "#0969da"),
    OPTIMIZED: ("onnxruntime after its optimizer", "#afb8c1"),
    OPENVINO: ("OpenVINO", "#d4a72c"),
}
_WIDTH, _LEFT, _RIGHT, _TOP, _BAR, _GAP = 820, 200, 60, 92, 11, 9
_LONGEST = 4  # A longer bar is cut short, so that one case does not flatten the rest.


def _speeds(case: dict[str, Any], subject: str) -> dict[str, float]:
    speed = case["speed"] | {subject: 1.0}  # It is each runtime's time over the subject's.
    return {name: speed[ORACLE] / speed[name] for name in _SERIES if name in speed} if case["speed"] else {}


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{_BAR - 1}" fill="{colour}"/>'


def draw(documents: list[dict[str, Any]]) -> str:
    cases = {
        case["case"]: _speeds(case, document["subject"])
        for document in documents
        for case in document["cases"]
    }
    largest = max((speed for speeds in cases.values() for speed in speeds.values()), default=1)
    limit = min(max(math.ceil(largest * 2) / 2, 1.5), _LONGEST)
    unit = (_WIDTH - _LEFT - _RIGHT) / limit

    bars, y = [], _TOP
    for label, speeds in cases.items():
        bars.append(_text(_LEFT - 8, y + _BAR * max(len(speeds), 1) / 2 + 3, label, 'text-anchor="end"'))
        for name, speed in speeds.items():
            length, weight = min(speed, limit) * unit, "bold" if name == OURS else "normal"
            figure = f"{speed:.2f}x{' (cut)' if speed > limit else ''}"
            bars.append(_box(_LEFT, y, length, _SERIES[name][1]))
            bars.append(_text(_LEFT + length + 4, y + 9, figure, f'font-size="10" font-weight="{weight}"'))
            y += _BAR
        if not speeds:
            bars.append(_text(_LEFT + 4, y + 9, "not timed", 'font-size="10"'))
            y += _BAR
        y += _GAP

    setting = "; ".join(
        dict.fromkeys(f"{d['processor']}, {d['threads']} thread(s), {d['precision']}" for d in documents)
    )
    frame = [
        _text(
            16,
            26,
            "Speed as a multiple of onnxruntime's (longer is faster)",
            'font-size="15" font-weight="bold"',
        ),
        _text(16, 44, setting),
    ]
    x = 16
    for name, (legend, colour) in _SERIES.items():
        if any(name in speeds for speeds in cases.values()):
            frame += [_box(x, 56, 14, colour), _text(x + 19, 65, legend)]
            x += 40 + 7 * len(legend)
    for half in range(int(limit * 2) + 1):
        at, colour = _LEFT + half * unit / 2, "#57606a" if half == 2 else "#eaeef2"
        frame.append(f'<path d="M{at:.0f} {_TOP - 5}V{y}" stroke="{colour}"/>')
        frame.append(_text(at, _TOP - 9, f"{half / 2:g}x", 'font-size="10" text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {y + 10}" '
        'font-family="sans-serif" font-size="12" fill="#24292f">'
    )
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *frame, *bars, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", nargs="+", type=Path, help="files written by --json; a later case replaces an earlier"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="FILE")
    args = parser.parse_args()
    try:
        documents = [json.loads(path.read_text(encoding="utf-8")) for path in args.results]
        if not all(
            isinstance(document, dict) and document.get("version") == FORMAT_VERSION for document in documents
        ):
            parser.error(f"expected results of format version {FORMAT_VERSION}")
        args.output.write_text(draw(documents), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
