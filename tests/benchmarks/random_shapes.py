"""Check a BERT-like model against ONNX Runtime at seeded shapes, in one session for each mode."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

TOLERANCE = 1e-4


def random_inputs(random: np.random.Generator) -> dict[str, np.ndarray]:
    shape = batch, sequence = random.integers(1, 5), random.integers(1, 129)
    lengths = random.integers(1, sequence + 1, (batch, 1))
    return {
        "input_ids": random.integers(0, 28000, shape),
        "attention_mask": (np.arange(sequence) < lengths).astype(np.int64),
        "token_type_ids": random.integers(0, 2, shape),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--binary", default="migx-aot")
    parser.add_argument("--flags", type=shlex.split, default=[], help="flags for run")
    parser.add_argument("--shapes", type=int, default=50)
    parser.add_argument("--modes", nargs="+", default=["never", "lazy"])
    options = parser.parse_args()

    reference, random = ort.InferenceSession(options.model), np.random.default_rng(0)
    feeds = [random_inputs(random) for _ in range(options.shapes)]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        command = [options.binary, "run", options.model, *options.flags]
        for number, feed in enumerate(feeds):
            (data := work / f"data_{number}").mkdir()
            for position, port in enumerate(reference.get_inputs()):
                np.save(data / f"input_{position}.npy", feed[port.name])
            command += ["--data", data]
        for mode in options.modes:
            flags = ["--finish", mode, "--output-dir", work / mode]
            subprocess.run([*command, *flags], stdout=subprocess.DEVNULL, check=True)

        errors = []
        for number, feed in enumerate(feeds):
            files = [work / f"{mode}/{number}/output_0.pb" for mode in options.modes]
            if len({file.read_bytes() for file in files}) > 1:
                sys.exit(f"the modes differ at shape {feed['input_ids'].shape}")
            found = onnx.numpy_helper.to_array(onnx.load_tensor(files[0]))
            expected = reference.run(None, feed)[0]
            errors.append(np.abs(found - expected).max() / np.abs(expected).max())
    print(
        f"{len(feeds)} shapes: the largest error is {np.max(errors):.1e} of the scale"
    )
    sys.exit(not np.max(errors) <= TOLERANCE)


if __name__ == "__main__":
    main()
