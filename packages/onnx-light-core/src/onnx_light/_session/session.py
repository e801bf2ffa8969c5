"""InferenceSession: the public face of an engine."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from .._base.errors import InputError, describe, suggest
from .._contract.kernel import Kernel
from .._limits import Limits
from .._native import DimensionsDiffer, StepFailed
from .._ort.environment import Providers, warn
from .._ort.options import RunOptions, SessionOptions
from .._plan.feeds import InitializersFed, ScalarsWidened
from .._plan.plan import Step
from .._plugins.registry import Registry
from .engine import Engine
from .ort_methods import OrtMethods
from .settings import Settings, configure

if TYPE_CHECKING:
    from .._load import ModelLike
    from .inner import InnerSession
    from .state import State


_IGNORED_KEYWORDS = ("enable_fallback", "read_config_from_model")  # onnxruntime reads these.


def _warn_of_unknown(keywords: Iterable[str]) -> None:
    for name in keywords:
        if name not in _IGNORED_KEYWORDS:
            known = inspect.signature(configure).parameters
            warn(f"InferenceSession has no argument {name!r}, which is ignored.{suggest(name, known)}")


class InferenceSession(OrtMethods):
    """A model, ready to run from any number of threads. It pickles, with its options and Python kernels.

    Args:
        model: A file, a folder with one model, an `hf://` name, bytes or an `onnx.ModelProto`.
        sess_options: As in onnxruntime.
        providers: As in onnxruntime. Any but the CPU gives a warning.
        threads: By default as in `sess_options`, or else the physical cores that this process may use.
        kernels: For this session only; they win over everything.
        plugins: For this session only: names of `onnx_light.session_kernels` entry points, or plugin objects.
            A pair of one and a dict gives it options.
        libraries: The only libraries to use, in order of preference.
        optimize: False turns folding and fusion off.
        precision: "bfloat16" lets matrix products round their operands, where the processor is faster so.
        memory_limit: The most bytes that the tensors of its runs may take at once, weights aside.
        limits: Bounds on what loading the model may take.
        device: Such as "GPU0". Its kernels come first, and the CPU's run the other nodes.
        skip_padding: True lets an encoder compute only its real tokens, and give 0 at masked positions. By
            default it does so only where no output has such positions, and with False never.
        plan_cache: A folder in which to keep the plan and its packed weights for later sessions. By default
            it is ONNX_LIGHT_PLAN_CACHE, and if that is not set there is none.
        path_or_bytes: onnxruntime's name for `model`.
        provider_options, disabled_optimizers: onnxruntime's; they have no effect.
        others: As in onnxruntime, an unknown keyword is no error. Here it gives a warning.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        kernels: Iterable[Kernel | type] | None = None,
        plugins: Iterable[object] | None = None,
        libraries: Sequence[str] | None = None,
        optimize: bool = True,
        precision: str = "float32",
        memory_limit: int | None = None,
        limits: Limits | None = None,
        device: str | int = "CPU",
        skip_padding: bool | None = None,
        plan_cache: str | os.PathLike[str] | None = None,
        path_or_bytes: ModelLike | None = None,
        disabled_optimizers: Iterable[str] | None = None,
        **others: Any,
    ) -> None:
        _warn_of_unknown(others)
        given = path_or_bytes if model is None else model
        if given is None or (model is not None and path_or_bytes is not None):
            raise InputError("give one model: a path, bytes or an onnx.ModelProto")
        builder, settings = configure(
            given,
            sess_options,
            providers,
            provider_options,
            threads=threads,
            kernels=kernels,
            plugins=plugins,
            libraries=libraries,
            optimize=optimize,
            precision=precision,
            memory_limit=memory_limit,
            limits=limits,
            device=device,
            skip_padding=skip_padding,
            plan_cache=plan_cache,
            disabled_optimizers=disabled_optimizers,
        )
        self._attach(Engine(builder, settings))
        if isinstance(given, str | os.PathLike) and os.path.isfile(given):
            self._model_path = os.fspath(given)
        if settings.options.optimized_model_filepath:
            from .optimized import write_optimized

            write_optimized(builder, settings.options, settings.options.optimized_model_filepath)

    def _attach(self, engine: Engine) -> None:
        self.engine = engine
        """For the state and the tools. It is no part of the API."""
        options = engine.settings.options
        if options.enable_profiling:
            from .._ort.recorder import Recorder

            engine.recorder = Recorder(options.profile_file_prefix, owner=engine)
        # The fast path of `run` reads these three, and each attribute that it looks up costs time.
        self._plan = engine.plan
        self._output_names = engine.output_names
        self._watched = engine.has_run_hooks or options.enable_profiling
        engine.hooks.onnx_light_session_built(session=self)

    def __copy__(self) -> Self:
        """The copy shares the engine. Going through `__getstate__` would build the plans again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        return self.engine.pickled_state()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        from .._pickling import check_external_data, unpack, warn_of_missing

        source, kernels, registered, fields = unpack(state)
        settings = Settings(**fields)
        builder = settings.builder(
            source, Registry(kernels, settings.plugins, settings.libraries, registered, settings.device)
        )
        engine = Engine(builder, settings)
        check_external_data(state, source)
        self._attach(engine)
        warn_of_missing(state, builder)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named values, or with None the model's outputs. The results belong to the caller.

        Any value of the main graph may be named. One that is no output takes a second plan, which is kept.
        """
        if (
            run_options is None
            and not self._watched
            and (
                output_names is None
                or (output_names.__class__ is list and output_names == self._output_names)
            )
        ):
            try:
                return self._plan.native.run(input_feed)
            except StepFailed as failure:
                self._plan.reraise(failure)
            except (DimensionsDiffer, InitializersFed, ScalarsWidened):
                pass  # These feeds need another plan, which the engine finds.
        if not (run_options is None or isinstance(run_options, RunOptions)):
            raise InputError(f"run_options must be an onnx_light.RunOptions, not {run_options!r}")
        engine, control = self.engine, run_options.control if run_options else None
        return engine.with_hooks(
            self,
            input_feed,
            lambda on_step: engine.run(output_names, input_feed, control=control, on_step=on_step),
        )

    _run_unwrapped = run

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, "" or the error's text)`."""

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                outputs, problem = [], describe(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    @cached_property
    def _sess(self) -> InnerSession:
        from .inner import InnerSession

        return InnerSession(self.__copy__())  # Holding this session would be a cycle, and keep the weights.

    def state(
        self,
        pairs: Mapping[str, str] | None = None,
        *,
        last_logits: bool = False,
        cache_dtype: str | None = None,
    ) -> State:
        """A series of runs in which outputs come back as inputs, such as a key-value cache."""
        from .state import State

        return State(self, pairs, last_logits=last_logits, cache_dtype=cache_dtype)

    def explain(self) -> list[Step]:
        """Returns the steps of the plan in running order, as a list that prints as a table."""
        from .._plan.listing import Steps

        return Steps(self._plan.steps)
