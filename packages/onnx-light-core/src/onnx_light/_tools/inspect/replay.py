"""Runs pieces of a model in another runtime, twice: on our values, and on that runtime's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.dtypes import DType
from ..._base.errors import describe
from ..difference import COARSE_TOLERANCE, FLOAT_TOLERANCE, TOLERANCES, acceptable, difference
from .original import Original, Piece, can_feed
from .peers import ONNX_REFERENCE, open_peer


class CannotReplay(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Verdict:
    agrees: bool
    own: float
    inherited: float | None
    total: float | None


@dataclass(frozen=True)
class Replayed:
    piece: Piece
    feeds: dict[str, Any]
    expected: dict[str, Any]
    """From our inputs, so a difference from these is the piece's own."""
    theirs: dict[str, Any]
    """From the other runtime's inputs. Empty if it could not run on those."""


class Replay:
    def __init__(
        self,
        original: Original,
        against: str,
        feeds: Mapping[str, Any],
        precision: str,
        tolerance: float | None,
    ) -> None:
        self._original, self._against, self._tolerance = original, against, tolerance
        self._least_tolerance = TOLERANCES[DType.BFLOAT16] if precision == "bfloat16" else FLOAT_TOLERANCE
        self._ours, self._theirs = dict(feeds), dict(feeds)

    def run(self, outputs: Sequence[str]) -> Replayed:
        piece = self._original.cut(outputs, self._ours)
        if self._original.is_random(piece):
            raise CannotReplay("it draws random numbers")
        feeds = {name: self._ours[name] for name in piece.inputs}
        try:
            model = self._original.model(piece, feeds).SerializeToString()
            run = open_peer(self._against, model, 1, optimize=False)
            expected = dict(zip(outputs, run(feeds), strict=True))
        except Exception as error:
            reason = describe(error).partition("\n")[0][:300]
            raise CannotReplay(f"{self._against} cannot run it: {reason}") from None
        theirs = expected
        if any(self._theirs[name] is not value for name, value in feeds.items()):
            try:
                theirs = dict(zip(outputs, run({name: self._theirs[name] for name in feeds}), strict=True))
            except Exception:  # an earlier step gave another shape
                theirs = {}
        return Replayed(piece, feeds, expected, theirs)

    def _typed(self, value: Any, like: Any) -> Any:
        """onnx.reference lets NumPy widen types."""
        arrays = isinstance(value, np.ndarray) and isinstance(like, np.ndarray)
        if arrays and self._against == ONNX_REFERENCE and value.dtype.kind == like.dtype.kind != "O":
            return value.astype(like.dtype, copy=False)
        return value

    def judge(self, replayed: Replayed, name: str, got: Any) -> Verdict:
        expected, tolerance = self._typed(replayed.expected[name], got), self._tolerance
        if tolerance is None:
            types = [DType.of(v.dtype) for v in (got, *replayed.feeds.values()) if isinstance(v, np.ndarray)]
            coarse = COARSE_TOLERANCE * self._original.is_coarse(replayed.piece)
            tolerance = max(self._least_tolerance, coarse, *(TOLERANCES.get(dtype, 0) for dtype in types))
        own = difference(got, expected)
        agrees = acceptable(got, expected, own, tolerance, self._original.is_quantized(replayed.piece))
        if name not in replayed.theirs:
            return Verdict(agrees, own, None, None)
        theirs = self._typed(replayed.theirs[name], got)
        return Verdict(agrees, own, difference(expected, theirs), difference(got, theirs))

    def keep(self, name: str, ours: Any, replayed: Replayed | None) -> None:
        """Lets later pieces start at this value."""
        if can_feed(ours):
            theirs = self._typed(replayed.theirs.get(name, ours), ours) if replayed else ours
            self._ours[name] = ours
            self._theirs[name] = ours if theirs is ours or difference(ours, theirs) == 0 else theirs

    def knows(self, name: str) -> bool:
        return name in self._ours
