"""ONNX Runtime's Python interface, over bundles.

>>> import migx.onnxruntime as onnxruntime
>>> session = onnxruntime.InferenceSession("model.onnx")

An ONNX model is compiled for this machine through the cache, which needs the package
migx-aot. A bundle needs nothing more.
"""

from . import capi
from ._binding import IOBinding
from ._descriptions import ModelMetadata, NodeArg
from ._devices import get_all_providers, get_available_providers, get_device
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._process import (
    __version__,
    disable_telemetry_events,
    enable_telemetry_events,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from ._session import InferenceSession
from ._value import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
