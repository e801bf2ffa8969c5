"""A session's `_sess`: the native session inside onnxruntime's, which libraries call to save time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._ort.binding import IOBinding
from .._ort.options import RunOptions
from .._ort.values import OrtValue, OrtValueVector
from .ort_methods import OrtMethods


class InnerSession:
    def __init__(self, session: OrtMethods) -> None:
        self._session = session
        self.inputs_meta = session._inputs_meta
        self.outputs_meta = session._outputs_meta
        self.overridable_initializers = session._overridable_initializers
        self.model_meta = session._model_meta
        self.session_options = session._sess_options
        self.get_providers = session.get_providers
        self.end_profiling = session.end_profiling

    def run(self, names: Sequence[str], feeds: Mapping[str, Any], options: RunOptions | None) -> list[Any]:
        return self._session._run_unwrapped(names, feeds, options)

    def run_with_ort_values(
        self, feeds: Mapping[str, OrtValue], names: Sequence[str], options: RunOptions | None
    ) -> OrtValueVector:
        """The feeds come first here."""
        return OrtValueVector(OrtMethods.run_with_ort_values(self._session, names, feeds, options))

    def run_with_iobinding(self, binding: IOBinding, options: RunOptions | None) -> None:
        OrtMethods.run_with_iobinding(self._session, binding, options)

    def run_with_ortvaluevector(
        self,
        options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: object,
    ) -> None:
        OrtMethods.run_with_ortvaluevector(
            self._session, options, feed_names, feeds, fetch_names, fetches, fetch_devices
        )
