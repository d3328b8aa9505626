"""Writes cases for check.py, with the outputs that ONNX Runtime gives.

They cover what ONNX's own suite does not: ONNX Runtime's operators, old opsets, dynamic
shapes, and inputs long enough for the parallel forms of sorting and scanning.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import messages
import numpy as np
import onnx
import onnx.parser
import onnxruntime

Arrays = dict[str, np.ndarray]
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape).astype(np.float32)


def uniform(low: float, high: float, *shape: int) -> np.ndarray:
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def integers(low: int, high: int, *shape: int, kind: str = "int64") -> np.ndarray:
    return RANDOM.integers(low, high, shape).astype(kind)


def u8(*shape: int) -> np.ndarray:
    return integers(0, 256, *shape, kind="uint8")


def i8(*shape: int) -> np.ndarray:
    # Larger weights saturate ONNX Runtime's 16-bit sums on processors without VNNI.
    return integers(-64, 64, *shape, kind="int8")


def f32(value: object) -> np.ndarray:
    return np.array(value, np.float32)


def i32(value: object) -> np.ndarray:
    return np.array(value, np.int32)


def i64(value: object) -> np.ndarray:
    return np.array(value, np.int64)


def declare(name: str, arrays: Sequence[np.ndarray]) -> onnx.ValueInfoProto:
    """Dimensions that vary alike between the data sets share a name."""
    shape = [
        sizes[0] if len(set(sizes)) == 1 else "_".join(map(str, sizes))
        for sizes in zip(*(array.shape for array in arrays), strict=True)
    ]
    element = onnx.helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
    return onnx.helper.make_tensor_value_info(name, element, shape)


def case(
    name: str, nodes: str, sets: list[Arrays], opset: int = 21, /, **weights: np.ndarray
) -> None:
    """The outputs are the values whose names start with a capital Y."""
    text = nodes.replace("ms.", "com.microsoft.")
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
        f"graph () => () {{ {text} }}"
    )
    graph = model.graph
    graph.input.extend(declare(key, [one[key] for one in sets]) for key in sets[0])
    for key, array in weights.items():
        graph.initializer.append(onnx.numpy_helper.from_array(array, key))
    names = [out for node in graph.node for out in node.output if out.startswith("Y")]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    save_case(name, model, sets)


def save_case(
    name: str, model: onnx.ModelProto, sets: Sequence[Mapping[str, Any]]
) -> None:
    """An output that has no type gets that of its first result."""
    graph = model.graph
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results = [session.run(None, inputs) for inputs in sets]
    for output, array in zip(graph.output, results[0], strict=True):
        if not output.HasField("type"):
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            shape = [None] * array.ndim
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))

    folder = Path(sys.argv[1], name)
    for number, (inputs, outputs) in enumerate(zip(sets, results, strict=True)):
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True, exist_ok=True)
        fed = [info for info in graph.input if info.name in inputs]
        for position, info in enumerate(fed):
            messages.save(data / f"input_{position}.pb", inputs[info.name], info)
        for position, info in enumerate(graph.output):
            messages.save(data / f"output_{position}.pb", outputs[position], info)
    onnx.save(model, folder / "model.onnx")
