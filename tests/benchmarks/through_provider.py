"""Check models through the provider, with ONNX Runtime's fall-back to its CPU off.

Each FOLDER holds model.onnx and test_data_set_K, as export_models.py writes them.
With --binary, each model is also timed on its first data set, beside `migx-aot perf`.
The two take turns, round after round, so the ratio holds on a noisy machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.

import numpy as np
import onnx
import onnxruntime as ort
from compare_cpu import time_bundle, time_peer

NAME = "MigxExecutionProvider"


def tensors(folder: Path, kind: str) -> dict[str, np.ndarray]:
    messages = map(onnx.load_tensor, folder.glob(f"{kind}_*.pb"))
    return {one.name: onnx.numpy_helper.to_array(one).copy() for one in messages}


def start(model: Path, threads: int) -> Any:
    ours = [device for device in ort.get_ep_devices() if device.ep_name == NAME]
    cpu = [device for device in ours if device.ep_metadata["device"] == "cpu"]
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_provider_for_devices(cpu, {"threads": str(threads), "finish": "never"})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort.InferenceSession(model, options, enable_fallback=False)


def error(found: np.ndarray, expected: np.ndarray, is_l2: bool) -> float:
    """Relative to the expected values' L2 norm, or to the largest of them."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return np.inf
    if np.array_equal(found, expected):
        return 0.0
    if expected.dtype.kind != "f":
        return np.inf
    wide = expected.astype(np.float64).ravel()
    norm = partial(np.linalg.norm, ord=2 if is_l2 else np.inf)
    return float(norm(found.ravel() - wide) / norm(wide))


def worst_error(session: Any, folder: Path, is_l2: bool) -> float:
    errors: list[float] = []
    for data in folder.glob("test_data_set_*"):
        expected = tensors(data, "output")
        found = session.run(list(expected), tensors(data, "input"))
        errors += map(partial(error, is_l2=is_l2), found, expected.values())
    return float(np.max(errors))  # Unlike `max`, this keeps a NaN.


def compare_times(session: Any, folder: Path, args: argparse.Namespace) -> str:
    data = folder / "test_data_set_0"
    run = partial(session.run, None, tensors(data, "input"))
    with tempfile.TemporaryDirectory() as scratch:
        bundle = f"{scratch}/model.migx"
        build = [args.binary, "build", folder / "model.onnx", "-o", bundle]
        subprocess.run(build, check=True)
        perf = [args.binary, "perf", bundle, "--data", str(data), "--json"]
        perf += ["--threads", str(args.threads), "--iterations", str(args.iterations)]
        perf += ["--device", "cpu", "--finish", "never"]
        rounds = [
            (time_peer(lambda: run, args.iterations)[1], time_bundle(perf)[1])
            for _ in range(args.rounds)
        ]
    through, own = map(statistics.median, zip(*rounds, strict=True))
    return f"provider {through:.2f} ms, perf {own:.2f} ms, ratio {through / own:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="as migx_aot.provider_path() gives")
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--scaled", type=float, default=1e-4, help="as in check.py")
    parser.add_argument("--l2", type=float, help="allow this relative L2 error instead")
    parser.add_argument("--binary", help="migx-aot; without it, nothing is timed")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--iterations", type=int, default=20)
    args = parser.parse_args()
    ort.register_execution_provider_library(NAME, str(args.library.resolve()))
    wrong = 0
    for folder in args.folders:
        session = start(folder / "model.onnx", args.threads)
        worst = worst_error(session, folder, is_l2=args.l2 is not None)
        is_right = worst <= (args.scaled if args.l2 is None else args.l2)
        wrong += not is_right
        cells = [f"{'right' if is_right else 'WRONG'}, error {worst:.2g}"]
        if args.binary:
            cells.append(compare_times(session, folder, args))
        print(f"{folder.name}: {'; '.join(cells)}", flush=True)
    sys.exit(int(wrong > 0))


if __name__ == "__main__":
    main()
