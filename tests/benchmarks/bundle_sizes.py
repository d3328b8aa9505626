"""Compare each bundle's size with its model's, and its speed with another release's bundle.

Each FOLDER holds model.onnx, its external weights if it has any, and test_data_set_N.
One binary runs both bundles, in turns, and each keeps the median of its rounds.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
parser.add_argument("--binary", default="migx-aot")
parser.add_argument(
    "--against", metavar="BINARY", help="builds the bundles to time against"
)
parser.add_argument(
    "--build", type=shlex.split, default=[], help="flags for both builds"
)
parser.add_argument("--run", type=shlex.split, default=[], help="flags for perf")
parser.add_argument("--rounds", type=int, default=11)
parser.add_argument("--iterations", type=int, default=10)
options = parser.parse_args()


def command(binary: str, *arguments: object) -> Any:
    words = [binary, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def build(binary: str, folder: Path, bundle: Path) -> Path:
    command(binary, "build", folder / "model.onnx", "-o", bundle, *options.build)
    model = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
    size = bundle.stat().st_size
    print(
        f"{folder.name}, {bundle.stem}: {size / 1e6:.1f} MB, "
        f"{size / model - 1:+.1%} over the model's {model / 1e6:.1f} MB"
    )
    return bundle


def median_ms(bundle: Path, data: Path) -> float:
    flags = [
        "--data",
        data,
        "--finish",
        "never",
        "-n",
        options.iterations,
        *options.run,
    ]
    # Where a file's pages lie in memory moves its time by several percent.
    fresh = bundle.with_name("fresh.migx")
    fresh.unlink(missing_ok=True)
    shutil.copyfile(bundle, fresh)
    return float(command(options.binary, "perf", fresh, *flags)["median_ms"])


def compare_speed(own: Path, other: Path, data: Path) -> None:
    rounds = [
        (median_ms(own, data), median_ms(other, data)) for _ in range(options.rounds)
    ]
    own_ms, other_ms = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"  {data.name}: {own_ms:.2f} ms against {other_ms:.2f}, {own_ms / other_ms - 1:+.1%}"
    )


def main() -> None:
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as work:
            own = build(options.binary, folder, Path(work, "own.migx"))
            if options.against:
                other = build(options.against, folder, Path(work, "other.migx"))
                for data in sorted(folder.glob("test_data_set_*")):
                    compare_speed(own, other, data)


if __name__ == "__main__":
    main()
