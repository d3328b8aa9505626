"""Compare `calibrate` and `--int8` with ONNX Runtime's quantize_static, on the CPU.

Each FOLDER holds a trained model.onnx and test_data_set_0, which is what is timed.
Both tools calibrate on the same real samples, and are judged on others. `error` is the
first output's relative L2 distance from float32, over all of those.
"""

import argparse
import logging
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.

import numpy as np
import onnx
import onnxruntime as ort
from compare_cpu import Timing, onnxruntime, time_bundle, time_peer
from onnxruntime import quantization
from real_samples import Inputs, photographs, sentences


def quantize_static(model: Path, result: Path, samples: list[Inputs]) -> None:
    """With a scale for each channel. Of a transformer, only products with weights."""
    remaining = iter(samples)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Inputs | None:
            return next(remaining, None)

    logging.disable(logging.WARNING)
    quantization.quantize_static(
        model,
        result,
        Reader(),
        per_channel=True,
        op_types_to_quantize=["MatMul"] if "input_ids" in samples[0] else None,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"MatMulConstBOnly": True},
    )


def save(samples: list[Inputs], folder: Path) -> list[str]:
    """Returns the flags that name them."""
    for number, sample in enumerate(samples):
        (folder / str(number)).mkdir(parents=True)
        for place, (name, array) in enumerate(sample.items()):
            tensor = onnx.numpy_helper.from_array(array, name)
            onnx.save_tensor(tensor, folder / f"{number}/input_{place}.pb")
    return [f"--data={folder}/{number}" for number in range(len(samples))]


def peer_outputs(model: Path, samples: list[Inputs]) -> np.ndarray:
    session = ort.InferenceSession(model)
    return np.concatenate([session.run(None, it)[0].ravel() for it in samples])


def compare(folder: Path, scratch: Path, args: argparse.Namespace) -> None:
    def migx(*words: object) -> None:
        command = [args.binary, *map(str, words)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    model, data = folder / "model.onnx", folder / "test_data_set_0"
    tensors = [onnx.load_tensor(path) for path in data.glob("input_*.pb")]
    timed = {it.name: onnx.numpy_helper.to_array(it).copy() for it in tensors}
    seen, unseen = (
        sentences(half, args.samples, args.tokenizer)
        if "input_ids" in timed
        else photographs(half, args.samples)
        for half in (0, 1)
    )
    qdq, calibration = scratch / "qdq.onnx", scratch / "calibration.json"
    quantize_static(model, qdq, seen)
    migx("calibrate", model, *save(seen, scratch / "seen"), "-o", calibration)
    unseen_flags = save(unseen, scratch / "unseen")

    outputs = {"onnxruntime": peer_outputs(qdq, unseen)}
    load = partial(onnxruntime, qdq, timed, args.threads)
    engines: dict[str, Callable[[], Timing]] = {
        "onnxruntime": partial(time_peer, load, args.iterations)
    }
    builds: dict[str, list[object]] = {
        "float32": [model],
        "qdq": [qdq],
        "int8": [model, "--int8", "--calibration", calibration],
    }
    for name, flags in builds.items():
        bundle, written = scratch / f"{name}.migx", scratch / name
        migx("build", *flags, "-o", bundle)
        migx("run", bundle, *unseen_flags, "-o", written, "--output-format=npy")
        files = [written / f"{number}/output_0.npy" for number in range(len(unseen))]
        outputs[name] = np.concatenate([np.load(file).ravel() for file in files])
        perf = [args.binary, "perf", str(bundle), f"--data={data}", "--json"]
        perf += [f"--threads={args.threads}", f"--iterations={args.iterations}"]
        engines[name] = partial(time_bundle, [*perf, "--finish=never"])

    exact = peer_outputs(model, unseen)
    rounds = [{name: run()[1] for name, run in engines.items()} for _ in range(3)]
    for name, found in outputs.items():
        milliseconds = statistics.median(times[name] for times in rounds)
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
        print(f"{folder.name} {name}: {milliseconds:.2f} ms, error {error:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--binary", default="migx-aot")
    parser.add_argument("--tokenizer", default="google-bert/bert-base-cased")
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--iterations", type=int, default=30)
    args = parser.parse_args()
    for folder in args.folders:
        with tempfile.TemporaryDirectory() as scratch:
            compare(folder, Path(scratch), args)


if __name__ == "__main__":
    main()
