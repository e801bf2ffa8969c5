"""Write the three files that list operators; with --check, fail if one is stale.

They are the table in docs/operators.md, the index of the core's families, and the facts that ONNX defines.
"""

from __future__ import annotations

import argparse
import inspect
import json
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import onnx

import onnx_light
from onnx_light._builtin import operators
from onnx_light._builtin.operators import _records
from onnx_light._graph import definitions

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "operators.md"
CORE = ROOT / "packages" / "onnx-light-core" / "src" / "onnx_light"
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
    expanded = {(schema.domain, schema.op_type) for schema in operators.all_schemas() if schema.expand}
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


def one_operator_a_line(entries: dict[tuple[str, str], Any]) -> str:
    domains: dict[str, list[str]] = defaultdict(list)
    for (domain, op_type), entry in sorted(entries.items()):
        domains[domain].append(f'"{op_type}": {json.dumps(entry, separators=(",", ":"))}')
    blocks = [f'"{domain}": {{\n' + ",\n".join(lines) + "\n}" for domain, lines in domains.items()]
    return "{\n" + ",\n".join(blocks) + "\n}\n"


def family_index() -> str:
    """It watches the families being imported, so nothing may have imported one before."""
    owners: dict[tuple[str, str], set[str]] = defaultdict(set)

    class Watched(dict[tuple[str, str], Any]):
        def setdefault(self, operator: tuple[str, str], default: Any = None) -> Any:
            importing = next(caller for caller in inspect.stack(0) if caller.function == "<module>")
            owners[operator].add(importing.frame.f_globals["__name__"])
            return super().setdefault(operator, default)

    _records.RECORDS = Watched()
    families, seen = operators.all_families(), set()
    # Modules are listed as their import ends, so a kernel's own family precedes those that import it.
    for family in [module for module in sys.modules.values() if module in families]:
        for operator, entries in (
            *operators.kernels_in(family).items(),
            *operators.schemas_in(family).items(),
        ):
            if not seen.issuperset(map(id, entries)):
                owners[operator].add(family.__name__)
            seen.update(map(id, entries))
    prefix = f"{operators.__name__}."
    return one_operator_a_line(
        {operator: sorted(name.removeprefix(prefix) for name in names) for operator, names in owners.items()}
    )


def onnx_definitions() -> str:
    versions = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: -schema.since_version):
        if schema.since_version <= definitions.WRITTEN_FOR.get(schema.domain, 0):
            versions[schema.domain, schema.name].append(
                [schema.since_version, *definitions.from_schema(schema)]
            )
    return "".join(
        f"{op_type}\t{domain}\t{json.dumps(entry, separators=(',', ':'))}\n"
        for (domain, op_type), entry in sorted(versions.items())
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    check = parser.parse_args().check
    page = PAGE.read_text(encoding="utf-8")
    writers = {
        CORE / "_builtin" / "operators" / operators.INDEX.name: family_index,
        CORE / "_graph" / definitions.TABLE.name: onnx_definitions,
        PAGE: lambda: page[: page.index(MARKER)] + MARKER + table(),
    }
    for path, writer in writers.items():
        text = writer()
        if not check:
            path.write_text(text, encoding="utf-8")
        elif text != path.read_text(encoding="utf-8"):
            print(f"{path.relative_to(ROOT)} is stale: run python ci/operator_table.py", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
