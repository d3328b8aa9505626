"""Time generic, finished and fully fixed kernels, and the first run of a new shape.

Each FOLDER holds model.onnx and test_data_set_0, whose shape is the one that is timed.
The three forms take turns, round after round, and each keeps its best median.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

NEW_SHAPES = 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
parser.add_argument("--binary", default="migx-aot")
parser.add_argument("--build", type=shlex.split, default=[], help="flags for build")
parser.add_argument(
    "--run", type=shlex.split, default=[], help="flags for perf and run"
)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--iterations", type=int, default=20)
parser.add_argument("--kernels", type=int, default=8, help="how many kernels to list")
options = parser.parse_args()


def command(*arguments: object) -> Any:
    words = [options.binary, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def read_inputs(folder: Path) -> dict[str, tuple[list[str], np.ndarray]]:
    """For each input, the name of each axis (empty if it is fixed) and its data."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    inputs = {}
    for position, port in enumerate(graph.input):
        tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{position}.pb")
        axes = [axis.dim_param for axis in port.type.tensor_type.shape.dim]
        inputs[port.name] = axes, numpy_helper.to_array(tensor)
    return inputs


def compare_forms(folder: Path, dynamic: Path, fixed: Path) -> None:
    forms = {
        "generic": (dynamic, "never"),
        "finished": (dynamic, "eager"),
        "fixed": (fixed, "never"),
    }
    flags = ["--data", folder / "test_data_set_0", "-n", options.iterations]
    reports: dict[str, list[Any]] = {form: [] for form in forms}
    for _ in range(options.rounds):
        for form, (bundle, mode) in forms.items():
            report = command("perf", bundle, "--finish", mode, *flags, *options.run)
            reports[form].append(report)
    best = {form: min(reports[form], key=lambda it: it["median_ms"]) for form in forms}
    generic, finished, whole = (best[form]["median_ms"] for form in forms)
    print(
        f"{folder.name}: generic {generic:.3f} ms ({generic / whole:.2f} of fixed), "
        f"finished {finished:.3f} ms ({finished / whole:.2f}), fixed {whole:.3f} ms"
    )
    before, after = (
        Counter({row["kernel"]: row["ms"] for row in best[form]["profile"]})
        for form in ("generic", "finished")
    )
    labels = {row["kernel"]: row["label"] for row in best["generic"]["profile"]}
    for kernel, time in before.most_common(options.kernels):
        gain = time / after[kernel]
        print(
            f"  {time:9.4f} -> {after[kernel]:9.4f} ms {gain:5.2f}x  {labels[kernel]:.60}"
        )


def time_new_shapes(folder: Path, bundle: Path, work: Path) -> None:
    """Grows the longest dimension by one at a time, so that memory has to grow too."""
    inputs = read_inputs(folder)
    size, name = max(
        (size, axis)
        for axes, array in inputs.values()
        for axis, size in zip(axes, array.shape, strict=True)
        if axis
    )
    first = max(1, size - NEW_SHAPES)
    once, thrice = [], []
    for new_size in range(first, first + NEW_SHAPES + 1):
        data = work / f"data_{new_size}"
        data.mkdir()
        for position, (axes, array) in enumerate(inputs.values()):
            for axis in (axis for axis, label in enumerate(axes) if label == name):
                array = array.take(range(new_size), axis, mode="wrap")
            np.save(data / f"input_{position}.npy", array)
        once += ["--data", data]
        thrice += ["--data", data] * 3

    def times(mode: str, sets: list[object]) -> list[float]:
        flags = ["--finish", mode, "--no-cache", "--output-dir", work / "outputs"]
        runs = command("run", bundle, *flags, *sets, *options.run)["runs"]
        return [run["ms"] for run in runs]

    # The very first run also pages in the weights, so it is left out.
    rounds = range(options.rounds)
    new = np.min([times("lazy", once)[1:] for _ in rounds], axis=0)
    warm = np.min([times("never", thrice)[5::3] for _ in rounds], axis=0)
    print(
        f"  a new {name} in lazy mode takes {statistics.median(new - warm):+.2f} ms "
        f"over a warm generic run (at most {max(new - warm):+.2f})"
    )


def main() -> None:
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            dynamic, fixed = work / "dynamic.migx", work / "fixed.migx"
            shapes = [
                f"--shape={name}={','.join(map(str, array.shape))}"
                for name, (_, array) in read_inputs(folder).items()
            ]
            for bundle, flags in (dynamic, []), (fixed, shapes):
                model = folder / "model.onnx"
                command("build", model, "-o", bundle, *flags, *options.build)
            compare_forms(folder, dynamic, fixed)
            time_new_shapes(folder, dynamic, work)


if __name__ == "__main__":
    main()
