"""A series of runs in which outputs come back as inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.dtypes import Array, DType
from .._base.errors import InputError, suggest
from .._graph import Shape, ValueType
from .._plan.build import Interface, Variant
from .._plan.feeds import coerce_feeds

if TYPE_CHECKING:
    from .session import InferenceSession

_MASK, _POSITIONS = "attention_mask", "position_ids"
_TOKENS = ("input_ids", "inputs_embeds", "decoder_input_ids")


def _by_stem(names: list[str], tense: str) -> dict[str, str]:
    """`past_key_values.0.key` and `present.0.key` have the same stem."""
    return {re.sub(f"{tense}(_key_values)?", "*", name, count=1): name for name in names if tense in name}


def _checked_pairs(interface: Interface, pairs: Mapping[str, str] | None) -> dict[str, str]:
    outputs = [name for name, _ in interface.outputs]
    if pairs is None:
        presents, pasts = _by_stem(outputs, "present"), _by_stem(list(interface.inputs), "past")
        pairs = {name: presents[stem] for stem, name in pasts.items() if stem in presents}
    if not isinstance(pairs, Mapping):
        raise InputError(f"pairs must map input names to output names, and is a {type(pairs).__name__}")
    if not pairs:
        raise InputError("no past* input has a present* output; give pairs={input name: output name}")
    for past, present in pairs.items():
        for name, kind, known in (past, "input", list(interface.inputs)), (present, "output", outputs):
            if name not in known:
                raise InputError(f"the model has no {kind} {name!r}.{suggest(str(name), known)}")
        if interface.inputs[past].kind != "tensor" or interface.inputs[past].dtype == DType.STRING:
            raise InputError(
                f"input {past!r} is a {interface.inputs[past]}; state must be a tensor of numbers"
            )
    if len(set(pairs.values())) < len(pairs):
        raise InputError("pairs gives the same output to several inputs")
    return dict(pairs)


@dataclass(frozen=True)
class _Start:
    """What a paired input holds before the first run: zeros, of length 0 along the axis that grows."""

    dtype: DType
    dims: tuple[int | str | None, ...] | None  # None where the size cannot be told
    growing: int | None = None

    @classmethod
    def of(cls, declared: ValueType, present: Shape | None, batch_names: set[object]) -> _Start:
        """`present` is the inferred shape of its output, which knows sizes that exporters leave symbolic."""
        if declared.shape is None:
            return cls(declared.dtype, None)
        names, rank = declared.shape, len(declared.shape)
        inferred = present if present is not None and len(present) == rank else names
        dims: list[int | str | None] = [
            next((dim for dim in pair if isinstance(dim, int)), None)
            for pair in zip(names, inferred, strict=True)
        ]
        unknown = [axis for axis in range(rank) if dims[axis] is None]
        named = [
            axis for axis in unknown if names[axis] in batch_names or "batch" in str(names[axis]).lower()
        ]
        batch = (named or (unknown if len(unknown) > 1 else []))[:1]
        rest = [axis for axis in unknown if axis not in batch]
        likely = [axis for axis in rest if re.search("past|seq", str(names[axis]).lower())]
        growing = next(iter(likely or ([rank - 2] if rank - 2 in rest else rest)), None)
        for axis in batch:
            dims[axis] = "batch"
        if growing is not None:
            dims[growing] = 0
        return cls(declared.dtype, tuple(dims), growing)

    def zeros(self, name: str, batch: int) -> Array:
        if self.dims is None or None in self.dims or not self.dtype:
            raise InputError(f"the model does not tell the shape of {name!r}; feed it in the first run")
        return np.zeros([dim if isinstance(dim, int) else batch for dim in self.dims], self.dtype.numpy)


class State:
    """Runs a session again and again, and keeps what one run passes to the next, such as a key-value cache.

    Made by `InferenceSession.state`. A session may have many; each is for one thread at a time.
    `copy.copy` gives one that goes on independently from the same point.

    Args:
        pairs: From input names to the outputs that feed them. By default `past*` gets `present*`.
        last_logits: Gives the output `logits`, or else the first unpaired one, for the last position only.
    """

    def __init__(
        self, session: InferenceSession, pairs: Mapping[str, str] | None = None, *, last_logits: bool = False
    ) -> None:
        interface = session.engine.interface
        self._session = session
        paired = _checked_pairs(interface, pairs)
        self._kept = {past: session.engine.output_positions[present] for past, present in paired.items()}
        self._shown = [i for i, (name, _) in enumerate(interface.outputs) if name not in paired.values()]
        self._inputs = {name: declared for name, declared in interface.inputs.items() if name not in paired}
        if last_logits and not self._shown:
            raise InputError("last_logits needs an output that is not paired")
        logits = [i for i in self._shown if interface.outputs[i][0] == "logits"] or self._shown
        self._logits = logits[0] if last_logits else None
        self._variant = Variant(last_position=self._logits if session.engine.builder.optimize else None)

        shapes = {
            value.name: value.shape
            for node in session.engine.plan_for(self._variant).nodes
            for value in node.outputs
        }
        batch_names: set[object] = {declared.shape[0] for declared in self._inputs.values() if declared.shape}
        self._starts = {
            past: _Start.of(interface.inputs[past], shapes.get(present), batch_names - {None})
            for past, present in paired.items()
        }
        self.reset()

    @property
    def length(self) -> int:
        """The number of positions that have been fed since the start."""
        return self._length

    def reset(self) -> None:
        """Starts again, empty."""
        self._values: dict[str, Any] = {}
        self._mask: Array | None = None
        self._length = 0

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Gives the outputs that are not paired, in the model's order. If it fails, the state is as before.

        `attention_mask` and `position_ids` may be left out. A paired input that is fed replaces what is kept.
        """
        session = self._session
        if not isinstance(feeds, Mapping):
            raise InputError(f"the feeds must map input names to values, and are a {type(feeds).__name__}")
        hook = session.engine.hooks if session.engine.has_run_hooks else None
        if hook:
            hook.onnx_light_before_run(session=session, feeds=feeds)
        given = self._coerced(feeds)
        batch, count = self._extent(given)
        length = self._length
        for name in given.keys() & self._starts.keys():
            if (axis := self._starts[name].growing) is not None:
                length = given[name].shape[axis]
        kept = self._values or {
            n: start.zeros(n, batch) for n, start in self._starts.items() if n not in given
        }
        mask = self._whole_mask(given.get(_MASK), batch, length, count)
        filled = self._filled(mask, length, (batch, count), _POSITIONS in given)
        results = session.engine.execute(
            self._variant, {**kept, **feeds, **given, **filled}, kept=list(self._kept.values())
        )[1]

        if self._logits is not None and np.ndim(logits := results[self._logits]) == 3 and logits.shape[1] > 1:
            results[self._logits] = logits[:, -1:].copy()
        outputs = [results[position] for position in self._shown]
        if hook:
            hook.onnx_light_after_run(session=session, feeds=feeds, outputs=outputs)
        values = {name: results[position] for name, position in self._kept.items()}
        self._values, self._mask, self._length = values, mask, length + count
        return outputs

    def _coerced(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Checks the inputs that are fed, and that none is missing which cannot be filled in."""
        interface = self._session.engine.interface
        declared = {
            name: kind
            for name, kind in interface.inputs.items()
            if name in feeds or (name in self._inputs and name not in (_MASK, _POSITIONS))
        }
        own = {name: value for name, value in feeds.items() if name not in interface.defaulted}
        return dict(zip(declared, coerce_feeds(declared, (), own), strict=True))

    def _extent(self, given: Mapping[str, Any]) -> tuple[int, int]:
        """The batch size and the number of new positions."""
        names = [*_TOKENS, *(name for name in self._inputs if name not in (_MASK, _POSITIONS))]
        shape = next((given[name].shape for name in names if getattr(given.get(name), "shape", ())), ())
        batch, count = [*tuple(shape), 1, 1][:2]
        return batch, count

    def _whole_mask(self, given: Array | None, batch: int, length: int, count: int) -> Array | None:
        """A new array over past and new positions. None if the model takes no [batch, position] mask."""
        declared = self._inputs.get(_MASK)
        if (
            declared is None
            or len(declared.shape or "??") != 2
            or (given is not None and np.ndim(given) != 2)
        ):
            return None
        if given is not None and given.shape[1] != count:
            if given.shape[1] < length + count:
                raise InputError(
                    f"{_MASK} must cover {count} new positions or all {length + count}, not {given.shape[1]}"
                )
            return given.copy()
        new = np.ones((batch, count), (declared.dtype or DType.INT64).numpy) if given is None else given
        before = self._mask
        if before is None or length != self._length:
            before = np.ones((len(new), length), new.dtype)
        if len(before) != len(new):
            raise InputError(
                f"the state holds {len(before)} sequences and the feeds {len(new)}; reset() it first"
            )
        return np.concatenate([before[:, :length], new], 1)

    def _filled(
        self, mask: Array | None, length: int, shape: tuple[int, int], has_positions: bool
    ) -> dict[str, Array]:
        filled = {} if mask is None else {_MASK: mask}
        declared = self._inputs.get(_POSITIONS)
        if declared is not None and not has_positions and len(declared.shape or "??") == 2:
            seen = (
                np.ones((shape[0], length + shape[1]), bool)
                if mask is None
                else mask[:, : length + shape[1]] != 0
            )
            positions = np.maximum(seen.cumsum(1)[:, length:] - 1, 0)  # padding takes up no position
            filled[_POSITIONS] = positions.astype((declared.dtype or DType.INT64).numpy)
        return filled
