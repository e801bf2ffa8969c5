"""Offers a node to the session's kernels in order; the first that accepts gets it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

from .._base.dtypes import DType
from .._base.errors import (
    Decline,
    KernelError,
    ModelError,
    OnnxLightError,
    UnknownCustomOperator,
    UnknownOperator,
    UnsupportedNode,
    describe,
)
from .._contract.kernel import CPU, Kernel, device_name
from .._contract.libraries import BUILTIN, REFERENCE
from .._graph import Node, Trait, Value
from .._graph.attribute_forms import as_kind, kind_of
from .._graph.definitions import WRITTEN_FOR, definition
from .._infer import Inference
from .._native import Prepared, Resources, offer
from .._plugins.registry import Registry
from . import meanings
from .choice import Choice
from .folding import run_on_constants
from .missing import missing_kernel_message
from .python_kernels import PythonKernels, by_dtype, with_checks

_NO_NUMBERS = frozenset([DType.UNDEFINED, DType.STRING])
_CORE = (BUILTIN, REFERENCE)
# Every kernel gives the same bits for these. NumPy folds them fastest, and often without a copy.
_EXACT = Trait.MOVEMENT | Trait.SHAPE_ONLY


class Chooser:
    """It serves the building of one plan. `resources` and `python` are the session's."""

    def __init__(
        self,
        registry: Registry,
        inference: Inference,
        tuned: Callable[[Kernel, DType], dict[str, int]],
        resources: Resources | None = None,
        python: PythonKernels | None = None,
    ) -> None:
        self._registry = registry
        self._inference = inference
        self._tuned = tuned
        self._resources = resources or Resources(1, 0)
        self._python = python or PythonKernels()
        self._doubts: dict[tuple[str, str, int], str | None] = {}
        self._guards: dict[tuple[str, str, str], list[Kernel]] = {}
        self._covering: dict[tuple[str, str, int], list[Kernel]] = {}
        # The nodes whose meaning the core does not know, each with the one kernel that does.
        self._reserved: dict[Node, Kernel] = {}
        # Answers are kept so that a user's set-up runs once, however often rewrites ask about the node.
        self._answers: dict[tuple[Node, Kernel], tuple[list[Any], Any]] = {}
        self._can_pick = bool(registry.hook.onnx_light_choose_kernel.get_hookimpls())
        self._picks: dict[Node, Kernel | None] = {}
        self.declines: dict[Kernel, dict[str, str]] = {}
        """For each kernel of a protected library, the names of the nodes that it declined, and why."""

    def admit(self, node: Node) -> None:
        """Refuses a node of the model that has an unknown attribute or version, unless a kernel knows it.

        Unknown attributes that have no effect are dropped.
        """
        if doubt := self._version_doubt(node):
            self._admit_new_version(node, doubt)
        elif node.attributes:
            self._admit_attributes(node)

    def _admit_new_version(self, node: Node, doubt: str) -> None:
        # What inference said of the outputs holds only for the versions that it knows.
        node.traits = Trait.NONE
        for value in node.outputs:
            value.shape = value.elements = None
        kernel = self.kernel_for(node)
        if kernel is None and not meanings.is_described(node.domain, node.opset):
            raise ModelError(f"{node} has opset {node.opset}, but {doubt}")
        # The installed onnx may have a function or a reference operator for it.
        self._reserved[node] = kernel or Kernel(_last_resort, node.op_type, node.domain, REFERENCE)

    def _admit_attributes(self, node: Node) -> None:
        schema = self._registry.schema_of((node.domain, node.op_type))
        known: Collection[str] | None
        if schema is not None and schema.attributes is not None:
            known = schema.attributes
            stated_kinds = schema.attribute_kinds or {}
            for name in node.attributes:
                if kind := stated_kinds.get(name) or kind_of(schema.attributes.get(name)):
                    node.attributes[name] = as_kind(node, name, kind)
        else:
            known = meanings.onnx_attributes(node.domain, node.op_type, node.opset)
        unknown = [name for name in node.attributes if name not in (known or ())]
        ignored = [name for name in unknown if meanings.is_ignored(node, name)]
        if not ignored and (known is None or not unknown):
            return
        kernels = self._may_add_attributes(node, unknown)
        if kernel := self._taker(node, kernels):
            self._reserved[node] = kernel
            return
        if not ignored:
            raise ModelError(meanings.unknown_attribute_message(node, unknown[0], known or ()))
        for name in ignored:
            del node.attributes[name]
        for kernel in kernels:
            self._answers.pop((node, kernel), None)
        self._admit_attributes(node)

    def _may_add_attributes(self, node: Node, unknown: Sequence[str]) -> list[Kernel]:
        """Returns the kernels for which these may be attributes of their own."""
        kernels = [kernel for kernel in self._registered(node) if kernel.library not in _CORE]
        if any(meanings.opsets_with(node, name) for name in unknown):
            # A library that stands in for the core reads the attributes of all opsets alike.
            return [kernel for kernel in kernels if kernel.library in self._registry.protected]
        schema = self._registry.schema_of((node.domain, node.op_type))
        if schema is not None and schema.attributes is not None and not self._is_core_operator(node):
            return []  # The operator's own plugin has listed them all.
        return kernels

    def choose(self, node: Node) -> Choice:
        choice, declined = self._first(self._candidates(node), node)
        if choice is not None:
            return choice
        if declined:
            raise UnsupportedNode(f"no kernel takes {node}: {'; '.join(declined)}")
        unknown = UnknownCustomOperator if node.domain else UnknownOperator
        if elsewhere := self._registry.kernels_on_any_device((node.domain, node.op_type)):
            device = device_name(elsewhere[0].device)
            raise unknown(f"{node} has no kernel but {elsewhere[0].name}, which needs device={device!r}")
        raise unknown(missing_kernel_message(node, self._registry.operators()))

    def _first(self, kernels: Iterator[Kernel], node: Node) -> tuple[Choice | None, list[str]]:
        """Returns the first of these kernels that takes the node, and the reasons of those before it."""
        declined, other_opsets = [], []
        for kernel in kernels:
            if not kernel.covers(node.opset):
                other_opsets.append(f"{kernel.name} is {_other_opsets(kernel, node)}")
                if kernel.library != BUILTIN:  # The core has several kernels for one operator's versions.
                    declined.append(other_opsets[-1])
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
        most = self._inference.max_outputs(node)
        return with_checks(function, node.outputs, most, shapes=kernel.library not in _CORE)

    def accepts(self, node: Node) -> bool:
        """Returns whether a kernel takes the node, the last resort aside."""
        kernels = self._registered(node)
        # The core's NumPy functions take nearly every node, and are the quickest to ask.
        if kernels and kernels[-1].library == BUILTIN and type(kernels[-1].target) is FunctionType:
            kernels = kernels[::-1]
        return self._taker(node, kernels) is not None

    def kernel_for(self, node: Node) -> Kernel | None:
        """Returns the kernel that would get the node, the last resort aside."""
        return self._taker(node, self._registered(node))

    def _taker(self, node: Node, kernels: Iterable[Kernel]) -> Kernel | None:
        for kernel in kernels:
            if not isinstance(self._offer(kernel, node), str):
                return kernel
        return None

    def registered(self, node: Node) -> bool:
        """Returns whether any kernel is there for the node's operator, the last resort aside."""
        return bool(self._registered(node))

    def guard(self, node: Node, library: str) -> str | None:
        """Returns the name of the node's kernel, if this library's rewrites may not displace it."""
        if reserved := self._reserved.get(node):
            return reserved.name if reserved.library != library else None
        if (pick := self._pick(node)) and self._taker(node, [pick]):
            return pick.name
        key = node.domain, node.op_type, library
        if key not in self._guards:
            rank, protected = self._registry.rank, self._registry.protected
            ahead = rank.get(library, 0) if library != BUILTIN else 0
            self._guards[key] = [
                kernel
                for kernel in self._registry.kernels_of(key[:2])
                if kernel.library != library
                and (kernel.library in protected or rank[kernel.library] < ahead or kernel.device != CPU)
            ]
        guards = self._guards[key]
        if not guards:
            return None
        # Only the kernel that would get the node counts.
        for kernel in self._registered(node):
            if not isinstance(self._offer(kernel, node), str):
                return kernel.name if kernel in guards else None
            if kernel is guards[-1]:
                break
        return None

    def evaluate(self, node: Node) -> Sequence[Any] | None:
        """Computes a node whose inputs are all constant, with the kernel that a run would use."""
        kernels = self._candidates(node)
        if node.traits & _EXACT:
            kernels = (kernel for kernel in kernels if not kernel.native)
        try:
            choice = self._first(kernels, node)[0]
            if choice is None:
                return None
            if isinstance(choice.prepared, Prepared):
                return run_on_constants(choice.prepared, node, self._resources)
            return choice.prepared(*(value and value.constant for value in node.inputs))
        except Exception:  # The run, which may never reach this node, reports it.
            return None

    def _pick(self, node: Node) -> Kernel | None:
        """Returns the kernel that a plugin's hook wants to be asked first."""
        if not self._can_pick:
            return None
        if node not in self._picks:
            kernels = tuple(self._covering_kernels(node))
            pick = (
                self._registry.hook.onnx_light_choose_kernel(node=node, kernels=kernels) if kernels else None
            )
            if pick is not None and pick not in kernels:
                raise KernelError(f"onnx_light_choose_kernel returned {pick!r}, which is no kernel of {node}")
            self._picks[node] = pick
        return self._picks[node]

    def _registered(self, node: Node) -> list[Kernel]:
        kernels = self._covering_kernels(node)
        if pick := self._pick(node):
            return [pick, *(kernel for kernel in kernels if kernel is not pick)]
        return kernels

    def _covering_kernels(self, node: Node) -> list[Kernel]:
        key = node.domain, node.op_type, node.opset
        if key not in self._covering:
            kernels = self._registry.kernels_of(key[:2])
            self._covering[key] = [
                k for k in kernels if k.covers(node.opset) and self._knows_version(k, node)
            ]
            for kernel in kernels:
                if not kernel.covers(node.opset):
                    self._note_answer(kernel, node, f"it is {_other_opsets(kernel, node)}")
        return self._covering[key]

    def _version_doubt(self, node: Node) -> str | None:
        key = node.domain, node.op_type, node.opset
        if key not in self._doubts:
            doubt = meanings.version_doubt(*key)
            # An operator that neither ONNX nor the core defines means what its own kernels say.
            if doubt and not definition(*key) and not self._is_core_operator(node):
                doubt = None
            self._doubts[key] = doubt
        return self._doubts[key]

    def _is_core_operator(self, node: Node) -> bool:
        return bool(self._core_kernels(node))

    def _core_kernels(self, node: Node) -> Sequence[Kernel]:
        return self._registry.builtin.kernel_catalog.of((node.domain, node.op_type))

    def _knows_version(self, kernel: Kernel, node: Node) -> bool:
        """A library with a negative priority stands in for the core, and so shares its limits."""
        if not self._version_doubt(node):
            return True
        if kernel.library == REFERENCE:
            return meanings.is_described(node.domain, node.opset)
        names_it = kernel.until is not None or kernel.since > WRITTEN_FOR[node.domain]
        return names_it or kernel.library in self._registry.protected

    def _candidates(self, node: Node) -> Iterator[Kernel]:
        """Yields the kernels of the node's operator in order, whatever their opsets."""
        rank = self._registry.rank
        kernels = self._registry.kernels_of((node.domain, node.op_type))
        if pick := self._pick(node):
            yield pick
            kernels = [kernel for kernel in kernels if kernel is not pick]
        last = rank.get(REFERENCE)
        yield from (kernel for kernel in kernels if last is None or rank[kernel.library] < last)
        if last is not None:
            if definition(node.domain, node.op_type, node.opset) and not _is_control_flow(node):
                yield Kernel(_last_resort, node.op_type, node.domain, REFERENCE)
            yield from (kernel for kernel in kernels if rank[kernel.library] > last)
        if _is_control_flow(node):  # The core runs these even if `libraries` leaves it out.
            yield from (kernel for kernel in self._core_kernels(node) if kernel not in kernels)

    def _offer(self, kernel: Kernel, node: Node, *, remember: bool = True) -> Any:
        """Returns the prepared kernel, or its reason for declining."""
        if not self._knows_version(kernel, node):
            return self._version_doubt(node)
        if kernel.library in _CORE and self._reserved.get(node, kernel).library != kernel.library:
            return "it does not know the node's attributes"
        dtype = _first_dtype(node)
        node.tuning = self._tuned(kernel, dtype) if kernel.tuning else {}
        if kernel.native or kernel.library in _CORE or _is_control_flow(node):
            return self._ask(kernel, node, dtype)
        inputs, answer = self._answers.pop((node, kernel), (None, None))
        seen = [(value, value and value.dtype) for value in node.inputs]
        if inputs != seen:
            answer = self._ask(kernel, node, dtype)
        if remember:
            self._answers[node, kernel] = seen, answer
        return answer

    def _note_answer(self, kernel: Kernel, node: Node, answer: object) -> None:
        if kernel.library not in self._registry.protected:
            return
        if isinstance(answer, str):
            self.declines.setdefault(kernel, {})[node.name] = answer
        else:
            self.declines.get(kernel, {}).pop(node.name, None)

    def _ask(self, kernel: Kernel, node: Node, dtype: DType) -> Any:
        answer = self._answer(kernel, node, dtype)
        self._note_answer(kernel, node, answer)
        return answer

    def _answer(self, kernel: Kernel, node: Node, dtype: DType) -> Any:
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
        if kernel.native and callable(kernel.target):  # It is for control flow, or from `c_kernel`.
            return kernel.target(node)
        if kernel.native:
            _require_numbers(node)
        # Where the type is not known yet, a Python kernel's limit is applied at run time.
        if kernel.dtypes is not None and dtype not in kernel.dtypes and (dtype or kernel.native):
            names = ", ".join(allowed.name for allowed in kernel.dtypes)
            raise Decline(f"it takes {names}, and the input is {dtype.name}")
        if kernel.native:
            return offer(kernel.target, node, node.tuning.values())
        if kernel.library == BUILTIN and (reason := self._inference.unsupported(node)):
            raise Decline(reason)
        return _last_resort(node) if kernel.library == REFERENCE else self._python.set_up(kernel, node)


def _other_opsets(kernel: Kernel, node: Node) -> str:
    span = f"{kernel.since} to {kernel.until}" if kernel.until else f"from {kernel.since}"
    return f"for opsets {span}, and the node has {node.opset}"


def _last_resort(node: Node) -> Callable[..., Any]:
    from .reference import LastResort

    if node.domain in WRITTEN_FOR and not meanings.is_described(node.domain, node.opset):
        raise Decline(f"the installed onnx does not describe opset {node.opset}")
    return LastResort(node)


def _first_dtype(node: Node) -> DType:
    first = node.inputs[0] if node.inputs else None
    return first.dtype if first else DType.UNDEFINED


def _require_numbers(node: Node) -> None:
    """Declines unless every input is known to be a tensor of numbers, as a native kernel needs."""
    for value in node.inputs:
        if value is not None and value.dtype in _NO_NUMBERS:
            if value.dtype:
                raise Decline(f"{value.name!r} is not a tensor of numbers")
            raise Decline(f"{value.name!r} is not known to be a tensor of numbers{_hint_for_type(value)}")


def _hint_for_type(value: Value) -> str:
    source = value.producer
    if source is None or definition(source.domain, source.op_type, source.opset):
        return ""
    return f" (give {source.domain}:{source.op_type} a Schema, or the value a type in the model)"


def _is_control_flow(node: Node) -> bool:
    return not node.domain and node.op_type in ("If", "Loop", "Scan", "SequenceMap")
