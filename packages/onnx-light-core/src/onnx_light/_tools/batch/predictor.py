"""Runs a model on a batch of rows."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.dtypes import Array, DType
from ..._base.errors import InputError, suggest
from ..._session.session import InferenceSession
from ..common import Model, session_of
from . import pandas_metadata
from .columns import Rows, cast, fit, read_column, to_arrow


def _worker_cpus() -> int | None:
    """Returns the CPUs that Ray gave this process, if it is one of Ray's workers."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return None
    return max(1, int(context.get_assigned_resources().get("CPU", 1)))


def _names(argument: str, given: Any) -> list[str]:
    if isinstance(given, str):
        return [given]
    if not (isinstance(given, Sequence) and given and all(isinstance(name, str) for name in given)):
        raise InputError(f"{argument} must be a name or a list of names, not {given!r}")
    return list(given)


def read_fed_column(name: str, column: Any, dtype: DType = DType.UNDEFINED) -> Rows:
    try:
        return read_column(column, dtype)
    except (ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"column {name!r}: {error}") from None


def _take(values: Rows, rows: Array) -> Array:
    return np.stack([values[row] for row in rows]) if isinstance(values, list) else values[rows]


def _as_objects(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


class Predictor:
    """Turns a batch of rows into one with the model's outputs. Ray Data's `map_batches` takes the class.

    A batch is a `pyarrow.Table`, a `pandas.DataFrame` or a dict of arrays, and so is its result.
    The first axis of every input and output must be the rows. Columns that feed no input are carried through.

    Args:
        model: A session, or what `InferenceSession` takes, or `hf://owner/repo/file.onnx`.
        columns: By input, its column or the columns to set side by side. By default the column of its name.
        outputs: The outputs to keep; by default all.
        prefix: Put before the name of each output to make its column's.
        keep_inputs: Carry the inputs' columns through as well.
        options: For `InferenceSession`. In a Ray worker, `threads` is by default the worker's CPUs.
    """

    def __init__(
        self,
        model: Model,
        *,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        outputs: Sequence[str] | None = None,
        prefix: str = "",
        keep_inputs: bool = False,
        **options: Any,
    ) -> None:
        chosen = options.get("threads") or getattr(options.get("sess_options"), "intra_op_num_threads", 0)
        if not chosen and not isinstance(model, InferenceSession):
            options["threads"] = _worker_cpus()
        self.session = session_of(model, options)
        self._declared = self.session.engine.interface.inputs
        for name in columns or ():
            if name not in self._declared:
                known = suggest(str(name), self._declared) or f" Its inputs are {list(self._declared)}."
                raise InputError(f"the model has no input {name!r}.{known}")
        self._columns = {
            name: _names(f"the columns of {name!r}", (columns or {}).get(name, name))
            for name in self._declared
        }
        names = self.session.engine.output_names if outputs is None else _names("outputs", outputs)
        self.outputs = list(dict.fromkeys(names))
        self.fed_columns = {column for names in self._columns.values() for column in names}
        self._prefix = prefix
        self._keep_inputs = keep_inputs
        self._fixed_rows = self._check_inputs()

    def _check_inputs(self) -> int | None:
        """Returns the number of rows that the model insists on, if it does."""
        if not self._declared:
            raise InputError("the model has no input to feed rows to")
        fixed = set()
        for name, declared in self._declared.items():
            if declared.kind != "tensor" or declared.shape == ():
                kind = "a scalar" if declared.kind == "tensor" else declared
                raise InputError(f"the input {name!r} is {kind}; every input must be a tensor of rows")
            if declared.shape and isinstance(declared.shape[0], int):
                fixed.add(declared.shape[0])
        if len(fixed) > 1 or 0 in fixed:
            raise InputError(f"the first axis of every input must be the rows, and they have {sorted(fixed)}")
        return min(fixed, default=None)

    def __call__(self, batch: Any) -> Any:
        arrow = isinstance(batch, pa.Table | pa.RecordBatch)
        if not (arrow or isinstance(batch, Mapping) or hasattr(batch, "iloc")):
            raise InputError(f"a batch is a table, a data frame or a dict, not a {type(batch).__name__}")
        if arrow:
            carried = self._carried(batch.column_names, pandas_metadata.index_columns(batch.schema))
        else:
            carried = self._carried(list(batch), index=())
        data = {
            (name, column): read_fed_column(column, batch[column], self._declared[name].dtype)
            for name, columns in self._columns.items()
            for column in columns
        }
        lengths = {len(rows) for rows in data.values()}
        if len(lengths) > 1:
            names = sorted(self.fed_columns)
            raise InputError(f"the columns {names} have different lengths: {sorted(lengths)}")
        groups = list(self._predict(data)) if lengths != {0} else []
        # Ragged rows were run in groups of one shape. This puts them back in their order.
        order = np.argsort(np.concatenate([rows for rows, _ in groups])) if len(groups) > 1 else None
        join = _join_as_arrow if arrow else _join_as_numpy
        added: dict[str, Any] = {}
        for position, name in enumerate(self.outputs if groups else ()):
            added[self._prefix + name] = join(name, [results[position] for _, results in groups], order)
        if arrow:
            fields = [batch.schema.field(name) for name in carried]
            fields += [pa.field(name, column.type) for name, column in added.items()]
            # Other programs' metadata is dropped: it lists the columns, and would hide the outputs.
            layout = pa.schema(fields, pandas_metadata.for_carried(batch.schema, set(carried)))
            arrays = [*(batch[name] for name in carried), *added.values()]
            return type(batch).from_arrays(arrays, schema=layout)
        if isinstance(batch, Mapping):
            return {name: batch[name] for name in carried} | added
        frame = batch[carried].copy()
        for name, values in added.items():
            frame[name] = values if values.ndim == 1 else _as_objects(list(values))
        return frame

    def _carried(self, names: list[str], index: Collection[str]) -> list[str]:
        """Returns the columns that go into the result. Those of a pandas index do even if they are fed."""
        if len(set(names)) != len(names):
            raise InputError(f"the data has two columns named {max(names, key=names.count)!r}")
        for input_name, columns in self._columns.items():
            for column in columns:
                if column not in names:
                    hint = suggest(column, map(str, names)) or f" It has {names[:30]}."
                    raise InputError(
                        f"the data has no column {column!r} for the input {input_name!r}.{hint}"
                        " Name an input's columns with --column (columns= in Python)."
                    )
        dropped = set() if self._keep_inputs else self.fed_columns.difference(index)
        carried = [name for name in names if name not in dropped]
        for name in self.outputs:
            if self._prefix + name in carried:
                raise InputError(
                    f"the output {name!r} would replace the column {self._prefix + name!r}:"
                    " give the outputs a --prefix (prefix= in Python)"
                )
        return carried

    def _predict(self, data: Mapping[tuple[str, str], Rows]) -> Iterator[tuple[Array, list[Any]]]:
        """Yields the numbers of some rows, and the outputs for them. `data` is by input and column."""
        count = len(next(iter(data.values())))
        ragged = [rows for rows in data.values() if isinstance(rows, list)]
        if not ragged and self._fixed_rows in (None, count):
            yield np.arange(count), self._run(data, count)
            return
        by_shapes: dict[tuple[Any, ...], list[int]] = {}
        for row in range(count):
            by_shapes.setdefault(tuple(rows[row].shape for rows in ragged), []).append(row)
        for members in by_shapes.values():
            size = self._fixed_rows or len(members)
            for start in range(0, len(members), size):
                rows = np.array(members[start : start + size])
                filled = np.resize(rows, size)  # A model with a fixed batch gets rows twice to fill it.
                taken = {key: _take(values, filled) for key, values in data.items()}
                yield rows, [result[: len(rows)] for result in self._run(taken, size)]

    def _run(self, data: Mapping[tuple[str, str], Any], count: int) -> list[Any]:
        feeds = {}
        for name, columns in self._columns.items():
            declared, parts, label = self._declared[name], [], ""
            try:
                for column in columns:
                    label = f"column {column!r}"
                    parts.append(cast(data[name, column], declared.dtype))
                label = label if len(columns) == 1 else f"{len(columns)} columns"
                feeds[name] = fit(parts, declared)
            except ValueError as error:
                raise InputError(f"{label}, for the input {name!r}: {error}") from None
        results = self.session.run(self.outputs, feeds)
        for name, result in zip(self.outputs, results, strict=True):
            maps = isinstance(result, list) and all(isinstance(item, dict) for item in result)
            shape = (len(result),) if maps else getattr(result, "shape", None)
            if shape is None or shape[:1] != (count,):
                found = "is no tensor" if shape is None else f"has the shape {list(shape)} for {count} rows"
                raise InputError(
                    f"the output {name!r} {found}: name others with --select (outputs= in Python)"
                )
        return results


def _join_as_arrow(name: str, parts: Sequence[Any], order: Array | None) -> Any:
    try:
        column = pa.concat_arrays([to_arrow(part) for part in parts])
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InputError(f"the output {name!r} does not fit a column: {error}") from None
    return column if order is None else column.take(order)


def _join_as_numpy(name: str, parts: Sequence[Any], order: Array | None) -> Array:
    dense = all(isinstance(part, np.ndarray) for part in parts)
    if dense and len({part.shape[1:] for part in parts}) == 1:
        column = parts[0] if len(parts) == 1 else np.concatenate(parts)
    else:
        column = _as_objects([row for part in parts for row in part])
    return column if order is None else column[order]
