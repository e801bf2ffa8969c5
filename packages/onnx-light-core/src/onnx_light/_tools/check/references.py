"""What a result is held to.

Neither reference is trusted alone. The core's NumPy kernels come first, since onnx.reference is slow and in
places wrong; a result that differs from theirs is a mismatch only if onnx.reference does not side with it.
"""

from __future__ import annotations

import copy
import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from ..._base.dtypes import DType
from ..._choose.reference import known_fault
from ..._contract.kernel import CPU
from ..._contract.libraries import BUILTIN
from ..._graph import canonical_domain
from ..._plugins.library import Library
from ..._rewrite import Editor, Rewrite
from ..._session.session import InferenceSession
from ..common import draws_random_numbers
from ..comparer import ByElement, difference
from .case import Case, operator_of, opset_of

Verdict = tuple[Literal["passed", "disputed", "mismatch", "skipped"], str]

THREADS = 2  # With two, a kernel goes down its parallel path on any machine.
_SLOW_ELEMENTS = 5000  # onnx.reference is spared larger inputs, unless there is a doubt to settle.


def open_session(
    case: Case, *libraries: Library, optimize: bool = False, device: int = CPU
) -> InferenceSession:
    """The session has these libraries alone."""
    own: list[Any] = list(libraries)
    return InferenceSession(
        case.model, threads=THREADS, plugins=own, libraries=[], optimize=optimize, device=device
    )


def _largest_input(case: Case) -> int:
    fed = [value.size for value in case.feeds.values() if isinstance(value, np.ndarray)]
    return max([1, *fed, *(int(np.prod(tensor.dims)) for tensor in case.model.graph.initializer)])


def _expand(editor: Editor) -> None:
    for node in editor.nodes():
        results = editor.expand(node)
        if results is not None and len(results) >= len(node.outputs):
            editor.replace(node.outputs, results[: len(node.outputs)])


class References:
    def __init__(self, library: Library, builtin: Library, rtol: float | None, atol: float | None) -> None:
        self.numpy = Library(
            BUILTIN,
            kernels=tuple(kernel for kernel in builtin.kernels if not kernel.native),
            schemas=library.schemas,
            rewrites=(Rewrite("expand", _expand, 0),),
        )
        self._expanded = {(canonical_domain(s.domain), s.op_type) for s in library.schemas if s.expand}
        self._tolerance = ByElement(rtol, atol)
        self._schemas = {
            (canonical_domain(schema.domain), schema.op_type): schema
            for schema in (*builtin.schemas, *library.schemas)
        }

    def is_random(self, case: Case) -> bool:
        return any(draws_random_numbers(node, self._schemas.get) for node in case.model.graph.node)

    def session(self, case: Case) -> InferenceSession:
        """Opens the case on the NumPy kernels, and for a plugin's own operator on its expansion."""
        nodes = case.model.graph.node
        formula = any((canonical_domain(node.domain), node.op_type) in self._expanded for node in nodes)
        return open_session(case, self.numpy, optimize=formula)

    def by_numpy(self, case: Case) -> list[Any] | None:
        try:
            return self.session(case).run(None, case.feeds)
        except Exception:  # The case is invalid, or the NumPy kernels lack the operator.
            return None

    @staticmethod
    def by_onnx(case: Case, like: list[Any]) -> list[Any] | None:
        for node in case.model.graph.node:
            attributes = {
                attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
            }
            if not node.domain and known_fault(node.op_type, opset_of(case, ""), attributes):
                return None
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                results: Any = ReferenceEvaluator(case.model).run(None, copy.deepcopy(dict(case.feeds)))
                # It lets NumPy widen types here and there.
                return [
                    np.asarray(result).astype(other.dtype) if _is_numbers(other) else result
                    for result, other in zip(results, like, strict=True)
                ]
        except Exception:
            return None

    def judge(self, case: Case, actual: list[Any], *, is_numpy: bool) -> Verdict:
        """`is_numpy` says that the result is from the NumPy kernels, which cannot vouch for themselves."""
        by_element = replace(self._tolerance, terms=_largest_input(case))
        if case.expected is not None and case.stated_tolerance is None:  # The caller's own word is final.
            found = difference(actual, case.expected, by_element)
            return ("mismatch", found) if found else ("passed", "")
        tolerance = None if self.is_random(case) else by_element
        if case.expected is not None:
            return self._judge_onnx_test(case, actual, tolerance, is_numpy)

        numpy_result = None if is_numpy else self.by_numpy(case)
        numpy_objection = None if numpy_result is None else difference(actual, numpy_result, tolerance)
        if numpy_result is not None and not numpy_objection:
            return "passed", ""
        too_slow = is_numpy and _largest_input(case) > _SLOW_ELEMENTS
        onnx_result = None if too_slow else self.by_onnx(case, numpy_result or actual)
        onnx_objection = None if onnx_result is None else difference(actual, onnx_result, tolerance)
        if not numpy_objection:  # Only onnx.reference may have an answer.
            if onnx_result is None or (onnx_objection and case.guessed):
                return "skipped", ""
            return (
                ("disputed", f"{onnx_objection}, says onnx.reference alone")
                if onnx_objection
                else ("passed", "")
            )
        if onnx_result is not None and not onnx_objection:
            return "disputed", f"{numpy_objection}, but onnx.reference agrees with it"
        # A guess may be no valid model, so it takes both references to condemn a result.
        doubtful = case.guessed and operator_of(case) not in self._expanded
        if doubtful and (onnx_result is None or difference(numpy_result, onnx_result, tolerance)):
            return "skipped", ""
        return "mismatch", numpy_objection

    def _judge_onnx_test(
        self, case: Case, actual: list[Any], tolerance: ByElement | None, is_numpy: bool
    ) -> Verdict:
        stated = None
        if tolerance and case.stated_tolerance:
            rtol, atol = case.stated_tolerance
            stated = ByElement(max(rtol, tolerance.rtol or 0), max(atol, tolerance.atol or 0), terms=None)
        if not (found := difference(actual, case.expected, stated)):
            return "passed", ""
        other = self.by_onnx(case, actual) if is_numpy else self.by_numpy(case)
        missed = other is not None and difference(other, case.expected, stated)
        if missed and not difference(actual, other, tolerance):
            return "disputed", f"{found}, but the reference agrees with it"
        return "mismatch", found


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and DType.of(value.dtype) != DType.STRING
