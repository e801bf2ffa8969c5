"""Runs pieces of a model in another runtime, twice: on our values, and on that runtime's own."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._base.dtypes import DType
from ..._base.errors import describe
from ..comparer import EXACT, ByRow, difference, is_float, largest_error
from .original import Original, Piece, can_feed
from .peers import ONNX_REFERENCE, open_peer

_FLOAT_SHARE = 1e-4
_8_BIT_SHARE = 3e-2
_16_BIT_SHARES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2}


class CannotReplay(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Verdict:
    """The three errors are those of `StepCheck`."""

    agrees: bool
    own: float
    inherited: float | None
    total: float | None


@dataclass(frozen=True)
class Replayed:
    piece: Piece
    feeds: dict[str, Any]
    expected: dict[str, Any]
    """The other runtime's results from our inputs, so a difference from these is the piece's own."""
    theirs: dict[str, Any]
    """Its results from its own inputs. It is empty if the piece did not run on those."""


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
        self._least_share = _16_BIT_SHARES[DType.BFLOAT16] if precision == "bfloat16" else _FLOAT_SHARE
        self._ours, self._theirs = dict(feeds), dict(feeds)

    def of_body(self, original: Original, feeds: Mapping[str, Any]) -> Replay:
        """Returns a replay of a subgraph, in which both runtimes start from these values."""
        other = copy.copy(self)
        other._original, other._ours, other._theirs = original, dict(feeds), dict(feeds)
        return other

    def value(self, name: str) -> Any:
        """Returns our value of this name, or else the other runtime's from the nearest of ours."""
        return self._ours[name] if name in self._ours else self.run([name]).expected[name]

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
            except Exception:  # An earlier step gave another shape.
                theirs = {}
        return Replayed(piece, feeds, expected, theirs)

    def _typed(self, value: Any, like: Any) -> Any:
        """Undoes the widening of types that onnx.reference lets NumPy do."""
        arrays = isinstance(value, np.ndarray) and isinstance(like, np.ndarray)
        if arrays and self._against == ONNX_REFERENCE and value.dtype.kind == like.dtype.kind != "O":
            return value.astype(like.dtype, copy=False)
        return value

    def _tolerance_for(self, replayed: Replayed, got: Any) -> ByRow:
        rounds = self._original.may_round_to_8_bits(replayed.piece)
        share = self._tolerance
        if share is None:
            arrays = [value for value in (got, *replayed.feeds.values()) if isinstance(value, np.ndarray)]
            by_type = [_16_BIT_SHARES.get(DType.of(array.dtype), 0) for array in arrays]
            share = max(self._least_share, _8_BIT_SHARE if rounds else 0, *by_type)
        if isinstance(got, np.ndarray) and is_float(got):
            return ByRow(share, quantized=rounds)
        return ByRow(share, quantized=self._original.is_quantized(replayed.piece))

    def judge(self, replayed: Replayed, name: str, got: Any) -> Verdict:
        expected = self._typed(replayed.expected[name], got)
        agrees = not difference(got, expected, self._tolerance_for(replayed, got))
        own = largest_error(got, expected)
        if name not in replayed.theirs:
            return Verdict(agrees, own, None, None)
        theirs = self._typed(replayed.theirs[name], got)
        return Verdict(agrees, own, largest_error(expected, theirs), largest_error(got, theirs))

    def keep(self, name: str, ours: Any, replayed: Replayed | None) -> None:
        """Lets later pieces start at this value."""
        if can_feed(ours):
            theirs = self._typed(replayed.theirs.get(name, ours), ours) if replayed else ours
            self._ours[name] = ours
            self._theirs[name] = theirs if difference(ours, theirs, EXACT) else ours

    def knows(self, name: str) -> bool:
        return name in self._ours
