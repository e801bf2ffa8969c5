"""Offers a node to the session's kernels in order; the first that accepts gets it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from .._base.dtypes import DType
from .._base.errors import Decline, KernelError, OnnxLightError, describe, suggest
from .._contract.kernel import Kernel
from .._contract.libraries import BUILTIN, REFERENCE
from .._graph import Node, Value
from .._infer import Inference
from .._infer.signatures import signature
from .._native import Prepared, offer
from .._plugins.registry import Registry
from .python_kernels import PythonKernels, by_dtype, with_checks

_NO_NUMBERS = frozenset([DType.UNDEFINED, DType.STRING])


class NoKernel(KernelError):
    """Every kernel declined the node, or there is none."""


@dataclass(frozen=True)
class Choice:
    kernel: Kernel
    prepared: Prepared | Callable[..., tuple[Any, ...]]
    declined: tuple[str, ...]
    """Why each kernel ahead of it did not take the node."""
    tuning: dict[str, int]


def _last_resort(node: Node) -> Callable[..., Any]:
    from .reference import LastResort

    return LastResort(node)


def _first_dtype(node: Node) -> DType:
    first = node.inputs[0] if node.inputs else None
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
        self._covering: dict[tuple[str, str, int], list[Kernel]] = {}
        # So that a user's set-up runs once, however often rewrites ask about the node.
        self._answers: dict[tuple[Node, Kernel], tuple[list[Any], Any]] = {}

    def choose(self, node: Node) -> Choice:
        choice, declined = self._first(self._candidates(node), node)
        if choice is not None:
            return choice
        if declined:
            raise NoKernel(f"no kernel takes {node}: {'; '.join(declined)}")
        known = [f"{domain or 'ai.onnx'}:{op_type}" for domain, op_type in self._registry.kernels]
        name = f"{node.domain or 'ai.onnx'}:{node.op_type}"
        namesakes = [other for other in known if other.rpartition(":")[2] == node.op_type]
        hint = f" Did you mean {namesakes[0]!r}?" if namesakes else suggest(name, known)
        raise NoKernel(f"no kernel is registered for {node} at opset {node.opset}.{hint}")

    def _first(self, kernels: Iterator[Kernel], node: Node) -> tuple[Choice | None, list[str]]:
        """The first of these that takes the node, and the reasons of those before it."""
        declined, other_opsets = [], []
        for kernel in kernels:
            if not kernel._covers(node.opset):
                span = f"{kernel.since} to {kernel.until}" if kernel.until else f"from {kernel.since}"
                other_opsets.append(f"{kernel.name} is for opsets {span}, and the node has {node.opset}")
                declined += other_opsets[-1:] * (kernel.library != BUILTIN)
                continue
            answer = self._offer(kernel, node, remember=False)
            if isinstance(answer, str):
                declined.append(f"{kernel.name} declined: {answer}")
                continue
            tuning = node.tuning
            if not kernel.native:
                answer = self._checked(kernel, answer, node)
            if kernel.dtypes is not None and not _first_dtype(node):
                names = ", ".join(dtype.name for dtype in kernel.dtypes)
                declined.append(f"the input's type is not known before the run, and it takes only {names}")
                other = self._first(kernels, node)[0]
                node.tuning = tuning
                answer = by_dtype(kernel.dtypes, answer, other and other.prepared)
            return Choice(kernel, answer, tuple(declined), tuning), declined
        return None, declined or other_opsets

    def _checked(self, kernel: Kernel, function: Callable[..., Any], node: Node) -> Callable[..., Any]:
        # Later nodes were folded and fused by the inferred shapes, so other shapes would give wrong numbers.
        trusted = kernel.library in (BUILTIN, REFERENCE)
        return with_checks(function, node.outputs, self._inference.max_outputs(node), shapes=not trusted)

    def accepts(self, node: Node) -> bool:
        kernels = self._registered(node)
        # The core's NumPy functions take nearly every node, and are the quickest to ask.
        if kernels and kernels[-1].library == BUILTIN and type(kernels[-1]._target) is FunctionType:
            kernels = kernels[::-1]
        return any(not isinstance(self._offer(kernel, node), str) for kernel in kernels)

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
        guards = self._guards[key]
        # Only the kernel that would get the node counts.
        for kernel in self._registered(node) if guards else ():
            if not isinstance(self._offer(kernel, node), str):
                return kernel.name if kernel in guards else None
            if kernel is guards[-1]:
                break
        return None

    def evaluate(self, node: Node) -> Sequence[Any] | None:
        try:
            choice = self._first((k for k in self._candidates(node) if not k.native), node)[0]
            if choice is None or not callable(choice.prepared):
                return None
            return choice.prepared(*(value and value.constant for value in node.inputs))
        except Exception:  # left for the run, which may never reach this node, to report
            return None

    def _registered(self, node: Node) -> list[Kernel]:
        key = node.domain, node.op_type, node.opset
        if key not in self._covering:
            self._covering[key] = [
                k for k in self._registry.kernels.get(key[:2], ()) if k._covers(node.opset)
            ]
        return self._covering[key]

    def _candidates(self, node: Node) -> Iterator[Kernel]:
        """For the node's operator, whatever their opsets."""
        rank = self._registry.rank
        kernels = self._registry.kernels.get((node.domain, node.op_type), ())
        last = rank.get(REFERENCE)
        yield from (kernel for kernel in kernels if last is None or rank[kernel.library] < last)
        if last is not None:
            if signature(node.domain, node.op_type, node.opset) and not _has_body(node):
                yield Kernel(_last_resort, node.op_type, node.domain, REFERENCE)
            yield from (kernel for kernel in kernels if rank[kernel.library] > last)
        if _has_body(node):  # whichever libraries compute, the core steers
            builtin = self._registry.builtin.kernels
            yield from (k for k in builtin if k.op_type == node.op_type and k not in kernels)

    def _offer(self, kernel: Kernel, node: Node, *, remember: bool = True) -> Any:
        """The prepared kernel, or its reason for declining."""
        dtype = _first_dtype(node)
        node.tuning = self._tuned(kernel, dtype) if kernel.tuning else {}
        if kernel.native or kernel.library == BUILTIN or _has_body(node):
            return self._ask(kernel, node, dtype)
        inputs, answer = self._answers.pop((node, kernel), (None, None))
        seen = [(value, value and value.dtype) for value in node.inputs]
        if inputs != seen:
            answer = self._ask(kernel, node, dtype)
        if remember:
            self._answers[node, kernel] = seen, answer
        return answer

    def _ask(self, kernel: Kernel, node: Node, dtype: DType) -> Any:
        try:
            return self._prepare(kernel, node, dtype)
        except Decline as reason:
            return str(reason) or "no reason given"
        except Exception as error:
            plain = isinstance(error, OnnxLightError) or (kernel.native and isinstance(error, RuntimeError))
            raise KernelError(
                f"{node}, kernel {kernel.name}: {error if plain else describe(error)}"
            ) from error

    def _prepare(self, kernel: Kernel, node: Node, dtype: DType) -> Any:
        for value in node.inputs if kernel.native else ():
            if value is not None and value.dtype in _NO_NUMBERS:
                if value.dtype:
                    raise Decline(f"{value.name!r} is not a tensor of numbers")
                raise Decline(f"{value.name!r} is not known to be a tensor of numbers{_untyped(value)}")
        # Where the type is not known yet, a Python kernel's limit is applied at run time.
        if kernel.dtypes is not None and dtype not in kernel.dtypes and (dtype or kernel.native):
            names = ", ".join(allowed.name for allowed in kernel.dtypes)
            raise Decline(f"it takes {names}, and the input is {dtype.name}")
        if kernel.native:
            return offer(kernel._target, node, node.tuning.values())
        return _last_resort(node) if kernel.library == REFERENCE else self._python.set_up(kernel, node)


def _untyped(value: Value) -> str:
    source = value.producer
    if source is None or signature(source.domain, source.op_type, source.opset):
        return ""
    return f" (give {source.domain}:{source.op_type} a Schema, or the value a type in the model)"


def _has_body(node: Node) -> bool:
    return not node.domain and node.op_type in ("If", "Loop", "Scan", "SequenceMap")
