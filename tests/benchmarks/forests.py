"""Time forests beside ONNX Runtime, on one thread, for 10,000 rows and for one.

The models are trained once, and kept in FOLDER. Both engines are called from Python, with
outputs as arrays, and take turns. Each figure is the best of the rounds' medians.
It needs the `migx` package: pip install ./loader/python
"""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import migx
import numpy as np
import onnx
import onnxruntime

FEATURES, TRAINING_ROWS, ROWS = 30, 5_000, 10_000
KINDS = ("random-forest", "lightgbm", "xgboost")


def sample(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, FEATURES), np.float32)
    y = x[:, :10].sum(axis=1) + 2 * x[:, 10] * x[:, 11] + random.standard_normal(rows)
    return x, y


def train(kind: str, trees: int) -> onnx.ModelProto:
    """Every setting but the number of trees is the library's default."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestClassifier

    x, y = sample(TRAINING_ROWS, 0)
    inputs = [("X", FloatTensorType([None, FEATURES]))]
    model: Any
    if kind == "random-forest":
        model = RandomForestClassifier(trees, random_state=0)
        model.fit(x, np.digitize(y, [-2, 2]))
        return skl2onnx.to_onnx(model, x[:1], options={"zipmap": False})
    if kind == "lightgbm":
        model = lightgbm.LGBMRegressor(n_estimators=trees, verbose=-1, n_jobs=1)
        return onnxmltools.convert_lightgbm(model.fit(x, y), initial_types=inputs)
    model = xgboost.XGBRegressor(n_estimators=trees, n_jobs=1)
    return onnxmltools.convert_xgboost(model.fit(x, y), initial_types=inputs)


def median_seconds(run: Callable[[Any], object], feeds: list[Any]) -> float:
    times = []
    for feed in feeds:
        begin = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - begin)
    return statistics.median(times)


def compare(model: Path, args: argparse.Namespace) -> str:
    bundle = model.with_suffix(".migx")
    begin = time.perf_counter()
    build = [args.binary, "build", model, "-o", bundle, "--no-cache"]
    subprocess.run(build, check=True, capture_output=True)
    cells = [model.stem, f"builds in {time.perf_counter() - begin:.1f} s"]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = partial(onnxruntime.InferenceSession(model, options).run, None)
    own = partial(migx.Session(bundle, device="cpu", threads=1).run, None)
    x, _ = sample(ROWS, 1)
    for found, expected in zip(own({"X": x}), peer({"X": x}), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)

    # Single rows differ, or the processor would learn the one path through the trees.
    single_rows = [{"X": row[None]} for row in x[:1000]]
    for feeds, unit, scale in (([{"X": x}], "ms", 1e3), (single_rows, "µs", 1e6)):
        rounds = [
            [median_seconds(run, feeds) for run in (own, peer)]
            for _ in range(args.rounds)
        ]
        ours, theirs = np.min(rounds, axis=0) * scale
        cells.append(f"{ours:.1f} against {theirs:.1f} {unit} ({theirs / ours:.2f}x)")
    return ", ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--binary", default="target/release/migx-aot")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--trees", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for kind in args.kinds:
        for trees in args.trees:
            model = args.folder / f"{kind}-{trees}.onnx"
            if not model.exists():
                onnx.save(train(kind, trees), model)
            print(compare(model, args), flush=True)


if __name__ == "__main__":
    main()
