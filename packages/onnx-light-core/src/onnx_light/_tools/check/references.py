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
from ..._builtin.rewrites.fold import RANDOM
from ..._choose.reference import known_fault
from ..._contract.libraries import BUILTIN
from ..._graph import canonical_domain
from ..._plugins.discovery import Library
from ..._rewrite import Editor, Rewrite
from ..._session.session import InferenceSession
from .case import Case, operator_of, opset_of
from .compare import Tolerance, difference

Verdict = tuple[Literal["passed", "disputed", "mismatch", "skipped"], str]

THREADS = 2  # so that a kernel goes down its parallel path on any machine
_SLOW = 5000  # elements; with no doubt to settle, onnx.reference is spared larger inputs


def open_session(case: Case, *libraries: Library, optimize: bool = False) -> InferenceSession:
    """With these libraries alone."""
    own: list[Any] = list(libraries)
    return InferenceSession(case.model, threads=THREADS, plugins=own, libraries=[], optimize=optimize)


def _largest(case: Case) -> int:
    fed = [value.size for value in case.feeds.values() if isinstance(value, np.ndarray)]
    return max([1, *fed, *(int(np.prod(tensor.dims)) for tensor in case.model.graph.initializer)])


def _is_random(case: Case) -> bool:
    return any(
        node.op_type in RANDOM and (node.op_type != "Dropout" or len(node.input) > 2)
        for node in case.model.graph.node
    )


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
        self._tolerance = Tolerance(rtol, atol)

    def session(self, case: Case) -> InferenceSession:
        """The NumPy kernels, and for a plugin's own operator the formula in its schema."""
        nodes = case.model.graph.node
        formula = any((canonical_domain(node.domain), node.op_type) in self._expanded for node in nodes)
        return open_session(case, self.numpy, optimize=formula)

    def ours(self, case: Case) -> list[Any] | None:
        try:
            return self.session(case).run(None, case.feeds)
        except Exception:  # it has no answer: the case is invalid, or the operator is unknown to it
            return None

    @staticmethod
    def onnx(case: Case, like: list[Any]) -> list[Any] | None:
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

    def judge(self, case: Case, actual: list[Any], *, is_ours: bool) -> Verdict:
        """`is_ours` says that the result comes from the NumPy kernels, which cannot vouch for themselves."""
        tolerance = replace(self._tolerance, terms=_largest(case), random=_is_random(case))
        if case.expected is not None:
            return self._by_expected(case, actual, tolerance, is_ours)
        ours = None if is_ours else self.ours(case)
        found = None if ours is None else difference(actual, ours, tolerance)
        if ours is not None and found is None:
            return "passed", ""
        theirs = None if is_ours and _largest(case) > _SLOW else self.onnx(case, ours or actual)
        against = None if theirs is None else difference(actual, theirs, tolerance)
        if found is None:
            if theirs is None or (against and case._guessed):
                return "skipped", ""
            return ("disputed", f"{against}, says onnx.reference alone") if against else ("passed", "")
        if theirs is not None and against is None:
            return "disputed", f"{found}, but onnx.reference agrees with it"
        # A guess may be no valid model, so it takes both references to condemn a result.
        doubtful = case._guessed and operator_of(case) not in self._expanded
        if doubtful and (theirs is None or difference(ours, theirs, tolerance)):
            return "skipped", ""
        return "mismatch", found

    def _by_expected(self, case: Case, actual: list[Any], tolerance: Tolerance, is_ours: bool) -> Verdict:
        if case._tolerance is None:  # the caller's own case, whose word is final
            found = difference(actual, case.expected, replace(tolerance, random=False))
            return ("mismatch", found) if found else ("passed", "")
        rtol, atol = case._tolerance
        stated = Tolerance(
            max(rtol, tolerance.rtol or 0), max(atol, tolerance.atol or 0), None, tolerance.random
        )
        if not (found := difference(actual, case.expected, stated)):
            return "passed", ""
        other = self.onnx(case, actual) if is_ours else self.ours(case)
        missed = other is not None and difference(other, case.expected, stated)
        if missed and not difference(actual, other, tolerance):
            return "disputed", f"{found}, but the reference agrees with it"
        return "mismatch", found


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and DType.of(value.dtype) != DType.STRING
