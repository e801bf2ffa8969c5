"""What all the plans of one session are built from. The stages of a build are in `build.py`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.dtypes import DType
from .._base.errors import InvalidModel, KernelError, ModelError, OnnxLightError, StepError, describe
from .._base.pausing import collector_paused
from .._native import Computing, Resources
from .shared_weights import SharedWeights, Weights

if TYPE_CHECKING:
    from .._choose.chooser import Chooser
    from .._choose.python_kernels import PythonKernels
    from .._contract.kernel import Kernel
    from .._graph import ValueType
    from .._limits import Limits
    from .._load import Source
    from .._load.model import LoadedModel
    from .._plugins.registry import Registry
    from .plan import Plan


class Variant(NamedTuple):
    """What sets one plan of a session apart from the others. `model.load` explains the first four fields."""

    outputs: tuple[str, ...] | None = None
    overridden: frozenset[str] = frozenset()
    trust_names: bool = True
    any_shape: frozenset[str] = frozenset()
    last_position: int | None = None
    """The output of which only the last position is needed; the plan may still give all."""
    stacked_cache: tuple[tuple[str, int], ...] = ()
    """Stacked inputs that come as keys and values, each with the position of the output that feeds it."""
    half_cache: tuple[tuple[str, int], ...] = ()
    """Float32 inputs that come as float16, each with the position of an output that goes as float16."""


class Interface(NamedTuple):
    """What a model shows to its users."""

    inputs: dict[str, ValueType]
    defaulted: dict[str, ValueType]
    outputs: list[tuple[str, ValueType]]
    """With what inference adds to their declarations."""
    value_names: list[str]
    opsets: dict[str, int]
    metadata: dict[str, object]
    rewrites: list[dict[str, Any]]
    declines: list[dict[str, Any]]
    """`findings.py` makes these two."""


@dataclass(frozen=True, eq=False, repr=False)
class Builder:
    """Builds the plans of one session. They share its packed weights and its random sequences."""

    source: Source
    registry: Registry
    resources: Resources
    tuned: Callable[[Kernel, DType], dict[str, int]]
    optimize: bool
    precision: str
    limits: Limits
    skip_padding: bool | None = None

    @functools.cached_property
    def weights(self) -> SharedWeights:
        return SharedWeights(self.source.holds)

    @functools.cached_property
    def python_kernels(self) -> PythonKernels:
        from .._choose.python_kernels import PythonKernels

        return PythonKernels()

    def build(self, variant: Variant, weights: Weights | None = None) -> tuple[Plan, Interface]:
        with self.working():
            from .build import build

            return build(self, variant, weights or self.weights)

    def prepare(self, variant: Variant) -> tuple[LoadedModel, Chooser]:
        """Returns the model with its graph as it would be planned, and the chooser of its kernels."""
        from .build import prepare

        with self.source.reading():
            return prepare(self, variant)[:2]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Lets the block read the model and run kernels."""
        with self.naming_errors(), collector_paused(), self.source.reading(), self.computing():
            yield

    def computing(self) -> Computing:
        """Returns a context in which NumPy computes as it does in a step."""
        from . import blas

        blas.find_libraries()
        return Computing(self.resources)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Makes the block's errors name the model, and gives them their class."""
        try:
            yield
        except (ModelError, KernelError) as error:
            if self.source.path is not None or isinstance(error, ModelError):
                error.args = (f"{self.source}: {error}",)
            if type(error) is ModelError:
                raise InvalidModel(*error.args) from error.__cause__
            if type(error) is KernelError:
                raise StepError(*error.args) from error.__cause__
            raise
        except RecursionError:
            raise InvalidModel(f"{self.source}: it is nested deeper than Python's stack allows") from None
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError) as error:
            if isinstance(error, OnnxLightError):
                raise
            raise InvalidModel(f"{self.source}: it cannot be planned: {describe(error)}") from error
