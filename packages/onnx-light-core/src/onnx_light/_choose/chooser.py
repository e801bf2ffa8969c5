"""Offers a node to the session's kernels in order; the first that accepts gets it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._dtypes import DType
from .._errors import Decline, KernelError, OnnxLightError, describe, suggest
from .._graph import Node
from .._infer import Inference
from .._infer.signatures import signature
from .._kernel import Kernel
from .._plugins import BUILTIN, REFERENCE
from .._registry import Registry
from .python_kernels import PythonKernels, with_checks


@dataclass(frozen=True)
class Choice:
    kernel: Kernel
    prepared: _native.Prepared | Callable[..., tuple[Any, ...]]
    declined: tuple[str, ...]
    """Why each kernel ahead of it did not take the node."""
    tuning: dict[str, int]


def _last_resort(node: Node) -> Callable[..., Any]:
    from .reference import LastResort

    return LastResort(node)


def _first_dtype(node: Node) -> DType:
    first = node.optional(0)
    return first.dtype if first else DType.UNDEFINED


class Chooser:
    """For the building of one plan."""

    def __init__(
        self, registry: Registry, inference: Inference, tuned: Callable[[Kernel, DType], dict[str, int]]
    ) -> None:
        self._registry = registry
        self._inference = inference
        self._tuned = tuned
        self._python = PythonKernels()
        self._guards: dict[tuple[str, str, str], list[Kernel]] = {}
        # So that a user's set-up runs once, however often rewrites ask about the node.
        self._answers: dict[tuple[Node, Kernel], tuple[list[Any], Any]] = {}

    def choose(self, node: Node) -> Choice:
        declined: list[str] = []
        for kernel in self._candidates(node):
            answer = self._offer(kernel, node, remember=False)
            if not isinstance(answer, str):
                return Choice(kernel, answer, tuple(declined), node.tuning)
            declined.append(f"{kernel.name} declined: {answer}")
        if declined:
            raise KernelError(f"no kernel takes {node}: {'; '.join(declined)}")
        known = [f"{domain or 'ai.onnx'}:{op_type}" for domain, op_type in self._registry.kernels]
        hint = suggest(f"{node.domain or 'ai.onnx'}:{node.op_type}", known)
        raise KernelError(f"no kernel is registered for {node} at opset {node.opset}.{hint}")

    def accepts(self, node: Node) -> bool:
        return any(not isinstance(self._offer(kernel, node), str) for kernel in self._registered(node))

    def registered(self, node: Node) -> bool:
        """Whether any kernel is there for the node's operator, the last resort aside."""
        return bool(self._registered(node))

    def guard(self, node: Node, library: str) -> str | None:
        key = node.domain, node.op_type, library
        if key not in self._guards:
            rank, protected = self._registry.rank, self._registry.protected
            ahead = rank.get(library, 0) if library != BUILTIN else 0
            self._guards[key] = [
                kernel
                for kernel in self._registry.kernels.get(key[:2], ())
                if kernel.library != library and (kernel.library in protected or rank[kernel.library] < ahead)
            ]
        for kernel in self._guards[key]:
            if _covers(kernel, node) and not isinstance(self._offer(kernel, node), str):
                return kernel.name
        return None

    def evaluate(self, node: Node) -> Sequence[Any] | None:
        for kernel in self._candidates(node):
            try:
                if not kernel.native and callable(function := self._offer(kernel, node, remember=False)):
                    return function(*(value and value.constant for value in node.inputs))
            except Exception:  # left for the run, which may never reach this node, to report
                return None
        return None

    def _registered(self, node: Node) -> list[Kernel]:
        return [k for k in self._registry.kernels.get((node.domain, node.op_type), ()) if _covers(k, node)]

    def _candidates(self, node: Node) -> Iterator[Kernel]:
        rank = self._registry.rank
        kernels = self._registered(node)
        last = rank.get(REFERENCE)
        yield from (kernel for kernel in kernels if last is None or rank[kernel.library] < last)
        if last is not None:
            if signature(node.domain, node.op_type, node.opset) and not _has_body(node):
                yield Kernel(_last_resort, node.op_type, node.domain, REFERENCE)
            yield from (kernel for kernel in kernels if rank[kernel.library] > last)
        if BUILTIN not in rank and _has_body(node):  # whichever libraries compute, the core steers
            yield from (
                k for k in self._registry.builtin.kernels if k.op_type == node.op_type and _covers(k, node)
            )

    def _offer(self, kernel: Kernel, node: Node, *, remember: bool = True) -> Any:
        """The prepared kernel, or its reason for declining."""
        node.tuning = self._tuned(kernel, _first_dtype(node)) if kernel.tuning else {}
        inputs, answer = self._answers.pop((node, kernel), (None, None))
        if inputs != node.inputs:
            try:
                answer = self._prepare(kernel, node)
            except Decline as reason:
                answer = str(reason) or "no reason given"
            except Exception as error:
                plain = isinstance(error, OnnxLightError) or (
                    kernel.native and isinstance(error, RuntimeError)
                )
                raise KernelError(
                    f"{node}, kernel {kernel.name}: {error if plain else describe(error)}"
                ) from error
        if remember and not kernel.native and kernel.library != BUILTIN and not _has_body(node):
            self._answers[node, kernel] = list(node.inputs), answer
        return answer

    def _prepare(self, kernel: Kernel, node: Node) -> Any:
        dtype = _first_dtype(node)
        if kernel.dtypes is not None and dtype not in kernel.dtypes:
            names = ", ".join(allowed.name for allowed in kernel.dtypes)
            raise Decline(
                f"it takes {names}, and the input is {dtype.name if dtype else 'of an unknown type'}"
            )
        if kernel.native:
            for value in node.inputs:
                if value is not None and value.dtype in (DType.UNDEFINED, DType.STRING):
                    raise Decline(f"{value.name!r} is not known to be a tensor of numbers")
            return _native.offer(kernel._target, node, node.tuning.values())
        function = _last_resort(node) if kernel.library == REFERENCE else self._python.set_up(kernel, node)
        dtypes = [value.dtype if value.name else DType.UNDEFINED for value in node.outputs]
        return with_checks(function, dtypes, self._inference.max_outputs(node))


def _covers(kernel: Kernel, node: Node) -> bool:
    return kernel.since <= node.opset and (kernel.until is None or node.opset <= kernel.until)


def _has_body(node: Node) -> bool:
    return not node.domain and node.op_type in ("If", "Loop", "Scan", "SequenceMap")
