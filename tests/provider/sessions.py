"""Small models, and ONNX Runtime's sessions on them with and without the provider."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

NAME = "MigxExecutionProvider"
RELEASE = int(ort.__version__.split(".")[1])

_chip = os.environ.get("MIGX_TEST_DEVICE", "cpu").removeprefix("double:")
DEVICE = "cpu"
if not _chip.startswith("cpu"):
    DEVICE = "cuda:0" if _chip.startswith(("cuda", "sm_")) else "hip:0"

Arrays = dict[str, np.ndarray]


def numbers(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def model(graph: str, opset: int = 21, **weights: np.ndarray) -> bytes:
    """`graph` is in ONNX's text form. Each node is named after its first output."""
    opsets = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "test": 1'
    parsed = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{opsets}]>{graph}"
    )
    for node in parsed.graph.node:
        node.name = node.output[0]
    for name, array in weights.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return parsed.SerializeToString()


def settings(fall_back: bool = False, memory: str = DEVICE, **options: str) -> Any:
    """Session options with the provider, whose tensors are on `memory`."""
    (device,) = [
        device
        for device in ort.get_ep_devices()
        if device.ep_name == NAME and device.ep_metadata["device"] == memory
    ]
    result = ort.SessionOptions()
    result.add_provider_for_devices([device], options)
    if not fall_back:
        result.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return result


def start(source: bytes | Path, options: Any = None) -> Any:
    # Python's InferenceSession would otherwise answer any failure by trying the CPU.
    return ort.InferenceSession(source, options or settings(), enable_fallback=False)


def expect_same(session: Any, source: bytes, feed: Arrays) -> None:
    """Compares with ONNX Runtime's own provider."""
    plain = ort.InferenceSession(source, providers=["CPUExecutionProvider"])
    for found, expected in zip(
        session.run(None, feed), plain.run(None, feed), strict=True
    ):
        if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5, strict=True)
        else:
            np.testing.assert_equal(found, expected, strict=True)
