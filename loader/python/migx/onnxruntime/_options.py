"""The options of sessions and runs.

One that only tunes ONNX Runtime is kept and has no effect. One that would change a
result, and cannot be honoured, is refused.
"""

import enum
from dataclasses import dataclass, field
from typing import NoReturn

from .._errors import ArgumentError, Error

# Entries that ask for other numbers or other files, unless they are "0" or empty.
_REFUSED_ENTRIES = {
    "ep.context_enable": "an `optimized_model_filepath` in .migx gets the bundle",
    "optimization.enable_gelu_approximation": "Gelu is computed as the model spells it",
    "session.set_denormal_as_zero": "subnormal numbers are kept",
}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(setting: str, reason: str) -> NoReturn:
    raise ArgumentError(f"migx.onnxruntime cannot honour {setting}: {reason}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry with the key {key!r}")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """CPU threads; 0 for one on each core."""
    optimized_model_filepath: str = ""
    """Gets the bundle if it ends in .migx, and otherwise the ONNX model as it is."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = (
        GraphOptimizationLevel.ORT_ENABLE_ALL
    )
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        if key in _REFUSED_ENTRIES and value not in ("", "0"):
            refuse(f"{key}={value}", _REFUSED_ENTRIES[key])
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(
        self, denotation: str, size: int, /
    ) -> None:
        """Such a dimension stays dynamic, so it takes this size among others."""

    def add_initializer(self, name: str, value: object, /) -> NoReturn:
        refuse(
            "add_initializer", "weights are compiled in, so put this one in the model"
        )

    def add_external_initializers(self, names: object, values: object, /) -> NoReturn:
        refuse(
            "add_external_initializers", "weights are read from the model's own files"
        )

    def add_external_initializers_from_files_in_memory(
        self, *files: object
    ) -> NoReturn:
        self.add_external_initializers(files, None)

    def register_custom_ops_library(self, path: object, /) -> NoReturn:
        refuse(
            "register_custom_ops_library",
            "custom operators need ONNX Runtime itself, with migx_aot.provider_path()",
        )


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    """Fails each run that has not begun. One that has goes on to its end."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_run_profile"

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        refuse("add_active_adapter", "merge the adapter into the model's weights")


def check_run_options(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise Error("the run was not begun, since `terminate` is set in its options")
