"""The slow way for a caller's values into a run, and for Python values out of it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._base.dtypes import Array, DType, dense
from .._base.errors import InputError, suggest
from .._graph import ValueType
from .._native import StateTensor


class InitializersFed(Exception):
    """The feeds replace initializers that this plan holds as constants."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = frozenset(names)


class ScalarsWidened(InputError):
    """The feeds give tensors to inputs that are declared as scalars. Another plan can take them."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__(f"the inputs {sorted(names)} are declared as scalars, and are fed other shapes")
        self.names = frozenset(names)


def coerce_feeds(inputs: Mapping[str, ValueType], defaulted: Collection[str], feeds: Any) -> list[Any]:
    """Returns the values of `inputs`, in order and in the form that slots hold."""
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        raise InputError(f"the feeds must map input names to values, and are a {type(feeds).__name__}")
    if feeds.keys() != inputs.keys():
        _check_names(inputs, defaulted, feeds)
    values, widened = [], []
    for name, declared in inputs.items():
        try:
            values.append(_coerce(feeds.get(name), declared))
        except (ValueError, TypeError, OverflowError, BufferError, RuntimeError, MemoryError) as error:
            raise InputError(f"input {name!r}: expected {_expected(declared)}, got {error}") from None
        if declared.shape == () and declared.kind == "tensor" and values[-1].shape != ():
            widened.append(name)
    if widened:
        raise ScalarsWidened(widened)
    return values


def _check_names(
    inputs: Mapping[str, ValueType], defaulted: Collection[str], feeds: Mapping[Any, Any]
) -> None:
    # As in onnxruntime, None stands for no feed at all.
    given = [name for name, value in feeds.items() if value is not None]
    for name in given:
        if name not in inputs and name not in defaulted:
            known = suggest(str(name), inputs) or f" Its inputs are {list(inputs)}."
            raise InputError(f"the model has no input {name!r}.{known}")
    if overridden := [name for name in given if name not in inputs]:
        raise InitializersFed(overridden)
    missing = [
        f"{name!r} ({_expected(declared)})"
        for name, declared in inputs.items()
        if name not in feeds and declared.kind != "optional"
    ]
    if missing:
        raise InputError(f"the feeds lack {', '.join(missing)}")


def _expected(declared: ValueType) -> str:
    if declared.kind != "tensor":
        return str(declared)
    if not declared.dtype:
        dtype = "any type"
    elif declared.dtype == DType.STRING:
        dtype = "str"
    else:
        dtype = str(declared.dtype.numpy)
    if declared.shape is None:
        return dtype
    dims = ", ".join("?" if dim is None else str(dim) for dim in declared.shape)
    return f"{dtype} of shape [{dims}]"


def _coerce(value: Any, declared: ValueType) -> Any:
    """Raises ValueError with a description of what came."""
    element = declared.element or ValueType()
    if declared.kind == "optional":
        return None if value is None else _coerce(value, element)
    if declared.kind == "seq":
        if not isinstance(value, list | tuple):
            raise ValueError(type(value).__name__)
        # Shapes declared inside a sequence are too often those of one sample to be held to.
        return [
            _read_only(_coerce(item, ValueType(element.kind, element.dtype, None, element.element)))
            for item in value
        ]
    if declared.kind == "map":
        if not isinstance(value, Mapping):
            raise ValueError(type(value).__name__)
        return _map(value, declared.dtype, element)
    if declared.kind == "unknown" and (value is None or isinstance(value, list | dict)):
        return value
    tensor = value if isinstance(value, StateTensor) else _tensor(value, declared.dtype)
    if not _fits(tuple(tensor.shape), declared.shape):
        raise ValueError(f"shape {list(tensor.shape)}")
    return tensor


@functools.lru_cache(256)
def _fits(shape: tuple[int, ...], wanted: tuple[int | str | None, ...] | None) -> bool:
    if not wanted:  # As in onnxruntime, an input that is declared as a scalar takes any shape.
        return True
    if len(shape) != len(wanted):
        return False
    return all(size == dim for size, dim in zip(shape, wanted, strict=True) if isinstance(dim, int))


def _map(entries: Mapping[Any, Any], key_type: DType, element: ValueType) -> dict[Any, Any]:
    """Keys are Python's own, and numbers among the values are NumPy scalars of the declared type."""
    if key_type == DType.STRING:
        for key in entries:
            if not isinstance(key, str | bytes):
                raise ValueError(f"a map that holds {type(key).__name__} as a key")
    keys = _from_python(list(entries), key_type).tolist() if key_type else list(entries)
    if element.kind == "tensor" and element.dtype and not any(map(np.ndim, entries.values())):
        values = list(_from_python(list(entries.values()), element.dtype))
    else:
        values = [_read_only(_coerce(item, element)) for item in entries.values()]
    return dict(zip(keys, values, strict=True))


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _tensor(value: Any, dtype: DType) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("a masked array; fill it first")
    if isinstance(value, list | tuple | int | float | complex | str | bytes) and not isinstance(
        value, np.generic
    ):
        return _from_python(value, dtype)
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            value = np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):  # NumPy's DLPack lacks some types.
            if not hasattr(value, "__array__"):
                raise
    elif not hasattr(value, "__array__"):
        raise ValueError(type(value).__name__)
    array = np.asarray(value)
    found = DType.of(array.dtype)
    if not found or (dtype and found != dtype):
        raise ValueError(f"{array.dtype}; convert it with astype() if that is meant")
    return _strings(array) if found == DType.STRING else dense(array)


def _strings(array: Array) -> Array:
    if array.dtype.kind == "U" or (array.dtype.kind == "O" and {str}.issuperset(map(type, array.flat))):
        array = array.astype(object, "C")
        array.setflags(write=False)
        return array
    items = list(map(_text, array.ravel().tolist()))
    return _read_only(np.array(items, object).reshape(array.shape))


def _text(item: object) -> str:
    """A column of pandas may hold None, NaN, numbers or dates. As in onnxruntime, each counts as its text."""
    if isinstance(item, bytes):
        return item.decode()
    if isinstance(item, list | tuple | set | dict | np.ndarray):
        raise ValueError(f"an array that holds {type(item).__name__}")
    return item if isinstance(item, str) else str(item)


def _from_python(value: Any, dtype: DType) -> Array:
    """Python's numbers have no width, so floats are rounded to the declared type. Nothing else may change."""
    if dtype == DType.STRING:
        return _strings(np.array(value, object))
    try:
        given = np.array(value)
    except ValueError:
        raise ValueError("nested lists of uneven lengths") from None
    if not dtype:
        return _tensor(given, dtype)
    if given.dtype.kind in "OUS" or (given.dtype.kind == "c" and dtype.numpy.kind != "c"):
        raise ValueError(f"a list of {'text' if given.dtype.kind in 'US' else 'other values'}")
    if given.dtype.kind == "f" and dtype in (DType.INT64, DType.UINT64) and (abs(given) >= 2**53).any():
        return _large_integers(value, dtype)
    with np.errstate(all="ignore"):
        array = given.astype(dtype.numpy)
        if given.dtype.kind in "fc" and "INT" not in dtype.name and dtype != DType.BOOL:
            kept = np.isfinite(array) == np.isfinite(given)
        else:
            kept = (array.astype(given.dtype) == given) & ((array < 0) == (given < 0))
    if not np.all(kept):
        raise ValueError(f"the value {given[~np.asarray(kept)].flat[0]}, which that type cannot hold")
    return array


def _large_integers(value: Any, dtype: DType) -> Array:
    """NumPy reads a list such as [1, 2**63] or [1.0, 2**53 + 1] as floats, and so rounds it."""
    items, span = np.array(value, object), np.iinfo(dtype.numpy)
    for item in items.flat:
        if not span.min <= item <= span.max or item != int(item):
            raise ValueError(f"the value {item}, which that type cannot hold")
    return np.array([int(item) for item in items.flat], dtype.numpy).reshape(items.shape)


def own(value: Any) -> Any:
    """Returns a string tensor, sequence or map that shares no array with the runtime or the feeds."""
    if isinstance(value, np.ndarray):
        return value.copy()
    is_zipmap = isinstance(value, list) and value and isinstance(value[0], dict)  # These are always new.
    if isinstance(value, list) and not is_zipmap:
        return [own(item) for item in value]
    return value
