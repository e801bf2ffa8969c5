"""Checks single operators against onnxruntime, then times them beside it."""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import report
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from race import OPERATOR_TOLERANCE, Race, Result, parse_arguments
from runtimes import OPENVINO, ORACLE, OURS

FUSED_DOMAIN = "yaourt.ortops.fused_kernel.cuda"
SIZES = {"1K": 1_000, "100K": 100_000, "10M": 10_000_000}

Shape = tuple[int, ...]
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    name: str
    nodes: str  # They are in ONNX's text syntax, and the output is `y`.
    inputs: dict[str, Shape]
    weights: dict[str, Shape] = field(default_factory=dict)
    values: tuple[float, float] = (-2, 2)
    types: tuple[type, type] = (np.float32, np.float32)  # The inputs', then the output's.
    fused: str | None = None  # onnx-light runs this in place of `nodes`.


def matmul() -> Iterator[Case]:
    yield Case("1024", "y = MatMul(x, w)", {"x": (1024, 1024)}, {"w": (1024, 1024)})


def fused() -> Iterator[Case]:
    shape = (2048, 2048)
    for name, inputs, nodes in (
        ("AddAddAdd", "abcd", "s = Add(a, b) t = Add(s, c) y = Add(t, d)"),
        ("AddMul", "abc", "s = Add(a, b) y = Mul(s, c)"),
        ("MulMulSigmoid", "ab", "s = Mul(a, b) t = Sigmoid(b) y = Mul(s, t)"),
    ):
        yield Case(
            name, nodes, dict.fromkeys(inputs, shape), fused=f"y = {FUSED_DOMAIN}.{name}({', '.join(inputs)})"
        )
    chain = "p = Mul(a, b) q = Add(p, c) r = Tanh(q) s = Sub(r, a) t = Abs(s) y = Mul(t, b)"
    yield Case("chain-of-six", chain, dict.fromkeys("abc", shape))


def reductions() -> Iterator[Case]:
    kinds = ["L1", "L2", "SumSquare", "LogSum", "LogSumExp", "Max", "Min", "Mean", "Prod", "Sum"]
    for op_type in ["ArgMax", "ArgMin", *(f"Reduce{kind}" for kind in kinds)]:
        # A product of 2048 values must neither overflow nor sink into slow denormals.
        values = {"ReduceProd": (0.95, 1.05), "ReduceLogSum": (0.1, 2.0)}.get(op_type, (-2, 2))
        result: type
        for where, axis in (("inner", 1), ("outer", 0)):
            if op_type.startswith("Arg"):
                nodes, result = f"y = {op_type}<axis={axis}>(x)", np.int64
            else:
                nodes, result = f"k = Constant<value=int64[1] {{{axis}}}>() y = {op_type}(x, k)", np.float32
            yield Case(
                f"{op_type}-{where}", nodes, {"x": (2048, 2048)}, values=values, types=(np.float32, result)
            )


def sizes() -> Iterator[Case]:
    for label, count in SIZES.items():
        yield Case(f"Abs-{label}", "y = Abs(x)", {"x": (count,)})
        yield Case(f"Exp-{label}", "y = Exp(x)", {"x": (count,)})
        yield Case(f"Log-{label}", "y = Log(x)", {"x": (count,)}, values=(0.01, 100))
        yield Case(f"Not-{label}", "y = Not(x)", {"x": (count,)}, types=(np.bool_, np.bool_))
        yield Case(f"Softmax-{label}", "y = Softmax(x)", {"x": (count // 1000, 1000)})
        n = round(math.sqrt(count))
        yield Case(f"Gemm-{label}", "y = Gemm(x, w, b)", {"x": (n, n)}, {"w": (n, n), "b": (n,)})


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {g.__name__: g for g in (matmul, fused, reductions, sizes)}


def _save(case: Case, nodes: str, weights: Arrays, path: Path) -> Path:
    given, result = (helper.np_dtype_to_tensor_dtype(np.dtype(kind)) for kind in case.types)
    graph = helper.make_graph(
        onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node,
        case.name,
        [helper.make_tensor_value_info(name, given, shape) for name, shape in case.inputs.items()],
        [helper.make_tensor_value_info("y", result, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [
        helper.make_opsetid(domain, 1 if domain else 18) for domain in {"", *(n.domain for n in graph.node)}
    ]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def _benchmark(label: str, case: Case, args: argparse.Namespace) -> Result:
    random = np.random.default_rng(0)

    def draw(shapes: dict[str, Shape]) -> Arrays:
        arrays = {name: random.uniform(*case.values, shape) for name, shape in shapes.items()}
        return {
            name: x > 0 if case.types[0] is np.bool_ else x.astype(case.types[0])
            for name, x in arrays.items()
        }

    feeds, weights = draw(case.inputs), draw(case.weights)
    with tempfile.TemporaryDirectory() as scratch:
        files = dict.fromkeys(args.runtimes, _save(case, case.nodes, weights, Path(scratch, "standard.onnx")))
        if case.fused and OURS in files:
            files[OURS] = _save(case, case.fused, weights, Path(scratch, "fused.onnx"))
        result = Race(files, OPERATOR_TOLERANCE, args).run(label, feeds)
    report.row(result, files, args)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="GROUP[/CASE]",
        help=f"default: all of {', '.join(GROUPS)}; CASE is the start of a name, as in sizes/Exp",
    )
    args = parse_arguments(parser, [ORACLE, OPENVINO], [ORACLE])
    chosen: dict[str, dict[str, Case]] = {}
    for name in args.names or GROUPS:
        group, _, prefix = name.partition("/")
        if group not in GROUPS:
            parser.error(f"unknown group {group}; choose from {', '.join(GROUPS)}")
        if not (cases := {case.name: case for case in GROUPS[group]() if case.name.startswith(prefix)}):
            parser.error(
                f"{group} has no case {prefix!r}; it has {', '.join(c.name for c in GROUPS[group]())}"
            )
        chosen[group] = chosen.get(group, {}) | cases

    report.heading(args)
    results: list[Result] = []
    geomean = {}
    for group, cases in chosen.items():
        timed = [_benchmark(f"{group}/{name}", case, args) for name, case in cases.items()]
        geomean[group] = report.summary(group, timed, args)
        results += timed
    return report.finish(results, args, geomean=geomean)


if __name__ == "__main__":
    sys.exit(main())
