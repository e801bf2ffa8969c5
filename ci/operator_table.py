"""Write the table in docs/operators.md from the registered kernels; with --check, fail if it is stale."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import onnx

import onnx_light
from onnx_light._builtin.operators import SCHEMAS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"
MARKER = "<!-- ci/operator_table.py writes everything below this line. -->\n"
LIBRARIES = ("onnx_light", "onnx_light_cpu", "yaourt")
OLDEST_OPSET = 7
WIDTH = 110

# The opsets that a kernel serves, as its first and its last (None while it is current).
Span = tuple[int, int | None]


def first_opsets() -> dict[tuple[str, str], int]:
    """For each operator of ONNX, the first supported opset in which it exists."""
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].append(schema.since_version)
    return {key: max(min(starts), 1 if key[0] else OLDEST_OPSET) for key, starts in versions.items()}


def span_text(first: int, last: int | None) -> str:
    if last is None:
        return f"{first}+"
    return str(first) if first == last else f"{first}-{last}"


def merged(spans: list[Span]) -> str:
    """Joins the spans that touch: 7-10 and 11+ become "7+"."""
    runs: list[Span] = []
    for first, last in sorted(spans, key=lambda span: span[0]):
        end = runs[-1][1] if runs else None
        if runs and end is None:
            break
        if end is not None and first <= end + 1:
            runs[-1] = runs[-1][0], None if last is None else max(end, last)
        else:
            runs.append((first, last))
    return ", ".join(span_text(*run) for run in runs)


def table() -> str:
    defined = first_opsets()
    served: dict[tuple[str, str], dict[tuple[str, str], list[Span]]] = defaultdict(lambda: defaultdict(list))
    for kernel in onnx_light.registered_kernels():
        if kernel.domain in LIBRARIES:  # made by rewrites, never found in a model
            continue
        key = "" if kernel.domain == "ai.onnx" else kernel.domain, kernel.op_type
        first = max(kernel.since, defined.get(key, 1))
        if kernel.library in LIBRARIES and (kernel.until is None or first <= kernel.until):
            dtypes = ", ".join(dtype.name.lower() for dtype in sorted(kernel.dtypes or ())) or "any"
            library = f"`{kernel.library}` ({'C++' if kernel.native else 'Python'})"
            served[key][library, dtypes].append((first, kernel.until))
    expanded = {(schema.domain, schema.op_type) for schema in SCHEMAS if schema.expand}
    native = {key for key, kernels in served.items() if any("C++" in library for library, _ in kernels)}
    left = sorted(name for domain, name in served.keys() - native - expanded if not domain)
    lines = [
        "",
        "### Standard operators that are left to NumPy",
        "",
        *textwrap.wrap(", ".join(left) + ".", WIDTH),
    ]
    for domain in sorted({domain for domain, _ in served}):
        lines += ["", f"### {domain or 'ai.onnx'}", "", "| Operator | Opsets | Dtypes | Library |"]
        lines.append("| --- | --- | --- | --- |")
        for name in sorted(name for other, name in served if other == domain):
            for (library, dtypes), spans in sorted(served[domain, name].items()):
                note = ", or native steps" if (domain, name) in expanded and "Python" in library else ""
                lines.append(f"| {name} | {merged(spans)} | {dtypes} | {library}{note} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    check = parser.parse_args().check
    old = PAGE.read_text(encoding="utf-8")
    new = old[: old.index(MARKER)] + MARKER + table()
    if not check:
        PAGE.write_text(new, encoding="utf-8")
    elif new != old:
        print("docs/operators.md is stale: run python ci/operator_table.py", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
