"""`InferenceSession`."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._errors import Error, FileError, PerformanceWarning
from ._binding import IOBinding
from ._descriptions import ModelMetadata, NodeArg, model_metadata, node_arg
from ._devices import CPU, Provider, Providers, providers_to_try
from ._model import Model, open_session
from ._options import RunOptions, SessionOptions, check_run_options
from ._value import OrtValue, contents


class InferenceSession:
    """A bundle, or an ONNX model compiled for this machine, on one device.

    The whole model runs on the first of the providers that can take it.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **tuning: object,
    ) -> None:
        self._model = path_or_bytes
        self._options = sess_options or SessionOptions()
        # It starts threads only once `run_async` is called.
        self._workers = ThreadPoolExecutor(thread_name_prefix="migx")
        self._open(providers, provider_options)

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self._session.get_inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self._session.get_outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None, since initializers are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return model_metadata(self._session.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """The one in use. The CPU's follows a GPU's, as callers expect, and runs nothing."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options = {self._provider.name: dict(self._provider.options)}
        options.setdefault(CPU, {})
        return options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._open(providers, provider_options)

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def enable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    def end_profiling(self) -> str:
        """No profile is written, so there is no file's name. `migx-aot perf` makes one."""
        return ""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        check_run_options(run_options)
        return self._session.run(
            output_names, contents(input_feed), stream=self._stream
        )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread.

        The error is empty if the run succeeds, and otherwise the outputs are.
        """
        feed = dict(input_feed)

        def work() -> None:
            outputs, message = [], ""
            try:
                outputs = self.run(output_names, feed, run_options)
            except Exception as error:
                message = str(error) or repr(error)
            try:
                callback(outputs, user_data, message)
            except Exception as error:
                # Nobody waits for this thread, so the pool would hide it.
                sys.excepthook(type(error), error, error.__traceback__)

        self._workers.submit(work)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        outputs = self.run(output_names, input_dict_ort_values, run_options)
        return [OrtValue(output) for output in outputs]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        check_run_options(run_options)
        iobinding._run(self._session, self._stream)

    def _open(
        self, providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
    ) -> None:
        falls_back = (
            self._options._entries.get("session.disable_cpu_ep_fallback") != "1"
        )
        *preferred, last = providers_to_try(providers, options, falls_back)
        for provider in preferred:
            try:
                return self._use(provider)
            except Error as error:
                # What the CPU cannot take, nothing can.
                if provider.name == CPU or isinstance(error, FileError):
                    raise
                message = f"passing over {provider.name}: {error}"
                warnings.warn(message, PerformanceWarning, stacklevel=3)
        self._use(last)

    def _use(self, provider: Provider) -> None:
        self._session = open_session(self._model, self._options, provider)
        self._provider = provider
        self._stream = provider.stream()
