"""ONNX Runtime's exceptions, and what else its native module has."""

# ruff: noqa: F401
from migx import ArgumentError, Error, FileError
from migx.onnxruntime._descriptions import ModelMetadata, NodeArg
from migx.onnxruntime._devices import (
    get_all_providers,
    get_available_providers,
    get_device,
)
from migx.onnxruntime._model import ModelError
from migx.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

Fail = RuntimeException = EPFail = Error
InvalidArgument = ArgumentError
NoSuchFile = FileError
InvalidGraph = InvalidProtobuf = NotImplemented = ModelError
