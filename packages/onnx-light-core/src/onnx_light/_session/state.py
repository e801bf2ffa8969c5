"""A series of runs in which outputs come back as inputs."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from .._base.dtypes import Array, DType
from .._base.errors import InputError, suggest
from .._graph import Shape, ValueType
from .._native import Computing
from .._plan.builder import Interface, Variant
from .._plan.feeds import coerce_feeds
from .._plan.stacked_cache import halves, is_stacked
from .masks import check_countable, counts_only

if TYPE_CHECKING:
    from .engine import StepObserver
    from .session import InferenceSession

_MASK, _POSITIONS = "attention_mask", "position_ids"
_CACHE_BRANCH = "use_cache_branch"  # Optimum's merged decoders take it, to tell a first run from the others.
_TOKENS = ("input_ids", "inputs_embeds", "decoder_input_ids")


def _by_stem(names: list[str], word: str) -> dict[str, str]:
    """Returns the names with `word`, by stem. `past_key_values.0.key` and `present.0.key` share one."""
    return {re.sub(f"{word}(_key_values)?", "*", name, count=1): name for name in names if word in name}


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
    sizes: tuple[int | None, ...] | None
    """None stands for a size, or a rank, that the model does not tell."""
    batch_axis: int | None = None
    growing_axis: int | None = None

    @classmethod
    def of(cls, declared: ValueType, present: Shape | None, batch_names: set[object]) -> _Start:
        """`present` is the inferred shape of its output, which knows sizes that exporters leave symbolic."""
        if declared.shape is None:
            return cls(declared.dtype, None)
        sizes = [dim if isinstance(dim, int) else None for dim in declared.shape]
        if present is not None and len(present) == len(sizes):
            for axis, dim in enumerate(present):
                if sizes[axis] is None and isinstance(dim, int):
                    sizes[axis] = dim
        open_axes = {axis: declared.shape[axis] for axis, size in enumerate(sizes) if size is None}
        batch_axis = _batch_axis(open_axes, batch_names)
        if batch_axis is not None:
            del open_axes[batch_axis]
        return cls(declared.dtype, tuple(sizes), batch_axis, _growing_axis(open_axes, len(sizes)))

    def zeros(self, name: str, batch: int) -> Array:
        known = {self.batch_axis: batch, self.growing_axis: 0}
        sizes = [known.get(axis, size) for axis, size in enumerate(self.sizes or ())]
        if self.sizes is None or None in sizes or not self.dtype:
            raise InputError(f"the model does not tell the shape of {name!r}; feed it in the first run")
        return np.zeros(cast(list[int], sizes), self.dtype.numpy)


def _batch_axis(open_axes: Mapping[int, object], batch_names: set[object]) -> int | None:
    """Returns the axis that is named like a batch, or else the first of several."""
    for axis, name in open_axes.items():
        if name in batch_names or "batch" in str(name).lower():
            return axis
    return min(open_axes) if len(open_axes) > 1 else None


def _growing_axis(open_axes: Mapping[int, object], rank: int) -> int | None:
    """Returns the axis that is named like a sequence, or else the last but one, or else the first."""
    for axis, name in open_axes.items():
        if re.search("past|seq", str(name).lower()):
            return axis
    return rank - 2 if rank - 2 in open_axes else min(open_axes, default=None)


def _is_matrix(declared: ValueType) -> bool:
    """Returns whether an input may have the shape [batch, position]."""
    return not declared.shape or len(declared.shape) == 2


class State:
    """Runs a session again and again, and keeps what one run passes to the next, such as a key-value cache.

    Made by `InferenceSession.state`. A session may have many; each is for one thread at a time.
    `copy.copy` and `copy.deepcopy` give one that goes on independently from the same point.

    Args:
        pairs: From input names to the outputs that feed them. By default `past*` gets `present*`.
        last_logits: Gives the output `logits`, or else the first unpaired one, for the last position only.
        cache_dtype: "float16" keeps float32 caches in half the memory, and rounds them.
    """

    __module__ = "onnx_light"  # Pickles name it so, also where the public name was never used.

    def __init__(
        self,
        session: InferenceSession,
        pairs: Mapping[str, str] | None = None,
        *,
        last_logits: bool = False,
        cache_dtype: str | None = None,
    ) -> None:
        self._session = session
        self._engine = engine = session.engine
        interface = engine.interface
        self._pairs = _checked_pairs(interface, pairs)
        self._inputs = {name: kind for name, kind in interface.inputs.items() if name not in self._pairs}
        # These two hold positions among the outputs.
        self._kept = {past: engine.output_positions[present] for past, present in self._pairs.items()}
        self._shown = [i for i, name in enumerate(engine.output_names) if name not in self._pairs.values()]
        self._last_logits = last_logits
        # Cross attention's cache is made from the encoder's output in the first run, and then stays.
        self._cross = {name for name in self._pairs if ".encoder." in name}
        declared = {name: interface.inputs[name] for name in self._pairs}
        self._stacked = self._keep_halves_of_stacks(declared)

        if cache_dtype not in (None, "float16"):
            raise InputError(f"cache_dtype must be None or 'float16', not {cache_dtype!r}")
        self._cache_dtype = cache_dtype
        self._halved = {
            name: position
            for name, position in self._kept.items()
            if cache_dtype and declared[name].dtype == DType.FLOAT and name not in self._cross
        }

        plan = engine.plan_for(self._variant(last_logits))
        batch_names: set[object] = {kind.shape[0] for kind in self._inputs.values() if kind.shape}
        self._starts = {
            past: _Start.of(declared[past], plan.outputs[position].shape, batch_names - {None})
            for past, position in self._kept.items()
        }
        self._counts_mask = counts_only(plan, [value for value in plan.inputs if value.name == _MASK])
        self.reset()

    def _keep_halves_of_stacks(self, declared: dict[str, ValueType]) -> dict[str, int]:
        """Replaces each stacked cache by its keys and its values, and returns the pairs that it replaced."""
        engine = self._engine
        stacked = {
            name: position
            for name, position in self._kept.items()
            if engine.builder.optimize
            and name not in self._cross
            and is_stacked(declared[name].shape)
            and is_stacked(engine.interface.outputs[position][1].shape)
        }
        for last_position, name in enumerate(stacked, len(engine.output_names)):
            keys, values = halves(name)
            self._kept[keys], self._kept[values] = self._kept.pop(name), last_position
            whole = declared.pop(name)
            declared[keys] = declared[values] = replace(whole, shape=(whole.shape or ())[1:])
        return stacked

    def _unstacked(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        result = dict(arrays)
        for name in self._stacked.keys() & arrays.keys():
            result.update(zip(halves(name), result.pop(name), strict=True))
        return result

    def _variant(self, last_logits: bool) -> Variant:
        logits = self._find_logits() if last_logits else None
        return Variant(
            last_position=logits if self._engine.builder.optimize else None,
            stacked_cache=tuple(self._stacked.items()),
            half_cache=tuple(self._halved.items()),
        )

    def _find_logits(self) -> int:
        if not self._shown:
            raise InputError("last_logits needs an output that is not paired")
        named = self._engine.output_positions.get("logits")
        return named if named is not None and named in self._shown else self._shown[0]

    @property
    def length(self) -> int:
        """The number of positions that have been fed since the start.

        They are counted along axis 1 of `input_ids`, of `inputs_embeds`, or else of the first input.
        """
        return self._length

    def reset(self) -> None:
        """Empties the state. The batch size may then change."""
        self._values: dict[str, Any] = {}
        self._mask: Array | None = None
        self._length = 0

    def drop(self, count: int) -> None:
        """Forgets the last `count` positions, as if they had never been fed. It copies nothing.

        A state that has no entry for each position, such as a recurrent one, refuses.
        """
        if (
            isinstance(count, bool)
            or not isinstance(count, int | np.integer)
            or not 0 <= count <= self._length
        ):
            raise InputError(f"count must be a whole number from 0 to {self._length}, not {count!r}")
        if count == 0:
            return
        length, values = self._length - int(count), dict(self._values)
        if length == 0:
            self.reset()
            return
        for name in values.keys() - self._cross:
            value, axis = values[name], self._starts[name].growing_axis
            if axis is None or value.shape[axis] != self._length:
                raise InputError(f"cannot drop positions, because {name!r} does not have an entry for each")
            is_array = isinstance(value, np.ndarray)
            values[name] = value.take(range(length), axis) if is_array else value.shortened(axis, length)
        self._values, self._length = values, length
        self._mask = None if self._mask is None else self._mask[:, :length]

    def __copy__(self) -> Self:
        """Runs never change what a state holds, so the two can share it."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        arrays = {name: v if isinstance(v, np.ndarray) else v.numpy() for name, v in self._values.items()}
        for name in self._stacked if arrays else ():
            arrays[name] = np.stack([arrays.pop(half) for half in halves(name)])
        return {
            "session": self._session,
            "pairs": self._pairs,
            "last_logits": self._last_logits,
            "cache_dtype": self._cache_dtype,
            "values": arrays,
            "mask": self._mask,
            "length": self._length,
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        State.__init__(
            self,
            state["session"],
            state["pairs"],
            last_logits=state["last_logits"],
            cache_dtype=state.get("cache_dtype"),
        )
        self._values, self._mask, self._length = (
            self._unstacked(state["values"]),
            state["mask"],
            state["length"],
        )

    def run(self, feeds: Mapping[str, Any], *, last_logits: bool | None = None) -> list[Any]:
        """Gives the outputs that are not paired, in the model's order. If it fails, the state is as before.

        `attention_mask` and `position_ids` may be left out. A paired input that is fed replaces what is kept.
        `last_logits` overrides the state's own setting for this run.
        """
        if not isinstance(feeds, Mapping):
            raise InputError(f"the feeds must map input names to values, and are a {type(feeds).__name__}")
        before = self._values, self._mask, self._length
        try:
            return self._engine.with_hooks(
                self._session, feeds, functools.partial(self._run, feeds, last_logits)
            )
        except BaseException:  # A hook may fail after the run itself.
            self._values, self._mask, self._length = before
            raise

    def _run(
        self, feeds: Mapping[str, Any], last_logits: bool | None, on_step: StepObserver | None
    ) -> list[Any]:
        given = self._unstacked(self._coerced(feeds))
        batch, count = self._extent(given)
        length = self._past_length(given)
        kept = self._values or {
            name: start.zeros(name, batch) for name, start in self._starts.items() if name not in given
        }
        others = {name: value for name, value in feeds.items() if name not in self._stacked}
        complete = {**kept, **others, **given}
        for name in self._halved:
            if isinstance(complete.get(name), np.ndarray):
                complete[name] = complete[name].astype(np.float16, copy=False)
        mask = self._whole_mask(given.get(_MASK), batch, length, count)
        if mask is not None:
            complete[_MASK] = mask
        if _POSITIONS in self._inputs and _POSITIONS not in given and _is_matrix(self._inputs[_POSITIONS]):
            complete[_POSITIONS] = self._positions(mask, batch, length, count)
        if _CACHE_BRANCH in self._inputs:
            complete.setdefault(
                _CACHE_BRANCH, np.full([1] * len(self._inputs[_CACHE_BRANCH].shape or ()), length > 0)
            )
        last_logits = self._last_logits if last_logits is None else last_logits
        variant, positions = self._variant(last_logits), list(self._kept.values())
        results = self._engine.execute(variant, complete, kept=positions, on_step=on_step)[1]

        if last_logits:
            position = self._find_logits()
            logits = results[position]
            if np.ndim(logits) == 3 and logits.shape[1] > 1:  # The plan could not cut the last position out.
                results[position] = logits[:, -1:].copy()
        outputs = [results[position] for position in self._shown]
        values = {name: results[position] for name, position in self._kept.items()}
        for name in self._cross:  # From the second run on, a merged decoder gives an empty stand-in.
            if 0 in values[name].shape:
                values[name] = np.array(given[name]) if name in given else kept[name]
        self._values, self._mask, self._length = values, mask, length + count
        return outputs

    def _coerced(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Checks the inputs that are fed, and that none is missing which cannot be filled in."""
        interface = self._engine.interface
        declared = {
            # The engine sees to it that an input which is declared as a scalar takes any shape.
            name: replace(kind, shape=None) if kind.shape == () else kind
            for name, kind in interface.inputs.items()
            if name in feeds or (name in self._inputs and name not in (_MASK, _POSITIONS, _CACHE_BRANCH))
        }
        fed = {name: value for name, value in feeds.items() if name not in interface.defaulted}
        with Computing(self._engine.builder.resources):  # Numbers in lists are rounded.
            return dict(zip(declared, coerce_feeds(declared, (), fed), strict=True))

    def _extent(self, given: Mapping[str, Any]) -> tuple[int, int]:
        """Returns the batch size and the number of new positions."""
        for name in (*_TOKENS, *self._inputs):
            shape = getattr(given.get(name), "shape", ())
            if shape and name not in (_MASK, _POSITIONS):
                return shape[0], shape[1] if len(shape) > 1 else 1
        return 1, 1

    def _past_length(self, given: Mapping[str, Any]) -> int:
        """Returns the length of a past that is fed, or else of the one that is kept."""
        for name, start in self._starts.items():
            if name in given and name not in self._cross and start.growing_axis is not None:
                return int(given[name].shape[start.growing_axis])
        return self._length

    def _whole_mask(self, given: Array | None, batch: int, length: int, count: int) -> Array | None:
        """Returns a new array over the past and new positions, or None if the model takes no such mask."""
        declared = self._inputs.get(_MASK)
        if declared is None or not _is_matrix(declared) or (given is not None and np.ndim(given) != 2):
            return None
        new = np.ones((batch, count), (declared.dtype or DType.INT64).numpy) if given is None else given
        covers_past = new.shape[1] != count
        if covers_past and new.shape[1] < length + count:
            raise InputError(
                f"{_MASK} must cover {count} new positions or all {length + count}, not {new.shape[1]}"
            )
        before = self._mask if length == self._length else None
        if before is None or (covers_past and len(before) != len(new)):
            before = np.ones((len(new), length), new.dtype)
        if len(before) != len(new):
            raise InputError(
                f"the state holds {len(before)} sequences and the feeds {len(new)}; reset() it first"
            )
        whole = new.copy() if covers_past else np.concatenate([before[:, :length], new], 1)
        if self._counts_mask and given is not None:
            check_countable(whole, before[:, :length] != 0, count)
        return whole

    def _positions(self, mask: Array | None, batch: int, length: int, count: int) -> Array:
        """Returns those of the new tokens. Padding takes up no position."""
        shown = np.ones((batch, length + count), bool) if mask is None else mask[:, : length + count] != 0
        positions = np.maximum(shown.cumsum(1)[:, length:] - 1, 0)
        return positions.astype((self._inputs[_POSITIONS].dtype or DType.INT64).numpy)
