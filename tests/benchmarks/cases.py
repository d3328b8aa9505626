"""Saves a model's inputs beside ONNX Runtime's outputs, and compares the two engines."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import cast

import numpy as np
import onnx
from compare_cpu import Inputs, compare, onnxruntime


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--binary", default="migx-aot")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=10)
    parser.set_defaults(without=["openvino"])
    return parser


def save_data(folder: Path, inputs: Inputs) -> None:
    """Writes test_data_set_0 for the folder's model.onnx."""
    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    for position, (name, array) in enumerate(inputs.items()):
        tensor = onnx.numpy_helper.from_array(array, name)
        onnx.save_tensor(tensor, data / f"input_{position}.pb")
    outputs = cast(list[np.ndarray], onnxruntime(folder / "model.onnx", inputs, 1)())
    for position, array in enumerate(outputs):
        tensor = onnx.numpy_helper.from_array(array)
        onnx.save_tensor(tensor, data / f"output_{position}.pb")


def report(title: str, folder: Path, args: argparse.Namespace) -> None:
    """Prints both times and the first output's error. Fails if `verify` does."""
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "model.migx")
        timings = compare(folder, bundle, args)
        data = folder / "test_data_set_0"
        verify = [args.binary, "verify", bundle, "--data", data, "--json"]
        checked = json.loads(subprocess.check_output(verify))
    error = checked["runs"][0]["outputs"][0]["rms_error"]
    cells = [f"{name} {run:.2f} ms" for name, (_, run) in timings.items()]
    print(f"{title}: {', '.join(cells)}, relative error {error:.1e}", flush=True)
