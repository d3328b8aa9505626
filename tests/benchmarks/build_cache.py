"""Time a cold build, a cache hit, and a rebuild with new weights for the same graph."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx


def retrain(model: Path, result: Path, factor: float) -> None:
    """Saves the model with each float32 weight, scalars aside, scaled by the factor."""
    proto = onnx.load(model)
    for tensor in proto.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        if array.dtype == np.float32 and array.size > 1:
            tensor.CopyFrom(onnx.numpy_helper.from_array(array * factor, tensor.name))
    onnx.save(proto, result)
    os.sync()


def build(binary: str, model: Path, scratch: Path, cache: str) -> tuple[float, int]:
    """The seconds that a build took, and how many kernels it compiled."""
    output, folder = scratch / "model.migx", scratch / "cache"
    command = [binary, "build", str(model), "-o", str(output), "--json"]
    start = time.perf_counter()
    report = json.loads(subprocess.check_output([*command, "--cache-dir", str(folder)]))
    if report["cache"] != cache:
        raise SystemExit(f"expected a {cache}: {report}")
    return time.perf_counter() - start, report["compiled"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--binary", default="target/release/migx-aot")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        cold = [build(args.binary, args.model, scratch, "miss")]
        hits = [
            build(args.binary, args.model, scratch, "hit") for _ in range(args.rounds)
        ]
        retrained = []
        for number in range(args.rounds):
            retrain(args.model, scratch / "new.onnx", 0.9 - number / 100)
            retrained.append(build(args.binary, scratch / "new.onnx", scratch, "miss"))
    for label, results in [("cold", cold), ("hit", hits), ("new weights", retrained)]:
        seconds, compiled = zip(*results, strict=True)
        print(f"{label}: {statistics.median(seconds):.2f} s, {max(compiled)} compiled")


if __name__ == "__main__":
    main()
