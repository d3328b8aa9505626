"""Time the CPU code of several C compilers, such as gcc and the wheel's clang.

Each FOLDER holds model.onnx and test_data_set_0. The bundles take turns, round after
round, and each keeps its best median. Ratios are of times, over the first compiler's.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
parser.add_argument("--binary", default="migx-aot")
parser.add_argument(
    "--compiler", action="append", required=True, help="as in MIGX_CC; repeatable"
)
parser.add_argument("--build", type=shlex.split, default=[], help="flags for build")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--iterations", type=int, default=10)
parser.add_argument(
    "--kernels", type=int, default=0, help="lists this many of those that lose most"
)
options = parser.parse_args()


def command(*arguments: object, **variables: str) -> Any:
    words = [options.binary, *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(words, env=os.environ | variables))


def build(model: Path, bundle: Path, compiler: str) -> float:
    """Returns the seconds that it took."""
    start = time.perf_counter()
    flags = ["--no-cache", *options.build]
    command("build", model, "-o", bundle, *flags, MIGX_CC=compiler)
    return time.perf_counter() - start


def best_reports(folder: Path, bundles: list[Path]) -> list[Any]:
    flags = ["--data", folder / "test_data_set_0", "--finish", "never"]
    flags += ["--threads", options.threads, "--iterations", options.iterations]
    rounds = [
        [command("perf", bundle, *flags) for bundle in bundles]
        for _ in range(options.rounds)
    ]
    return [
        min(reports, key=lambda report: report["median_ms"])
        for reports in zip(*rounds, strict=True)
    ]


def print_losses(first: Any, other: Any) -> None:
    before = {row["kernel"]: row["ms"] for row in first["profile"]}
    rows = sorted(other["profile"], key=lambda row: before[row["kernel"]] - row["ms"])
    for row in rows[: options.kernels]:
        times = f"{before[row['kernel']]:8.3f} -> {row['ms']:8.3f} ms"
        print(f"    {times}  {row['kernel']}  {row['label']:.60}")


def compare(folder: Path, scratch: Path) -> list[float]:
    """Returns each compiler's ratio."""
    bundles = [scratch / f"{number}.migx" for number in range(len(options.compiler))]
    seconds = [
        build(folder / "model.onnx", bundle, compiler)
        for bundle, compiler in zip(bundles, options.compiler, strict=True)
    ]
    reports = best_reports(folder, bundles)
    ratios = [report["median_ms"] / reports[0]["median_ms"] for report in reports]
    print(folder.name)
    for number, report in enumerate(reports):
        print(
            f"  {Path(options.compiler[number]).name}: {report['median_ms']:.2f} ms "
            f"({ratios[number]:.3f}), built in {seconds[number]:.1f} s",
            flush=True,
        )
        if number > 0:
            print_losses(reports[0], report)
    return ratios


def main() -> None:
    rows = []
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(folder, Path(scratch)))
    for number, compiler in list(enumerate(options.compiler))[1:]:
        ratios = [row[number] for row in rows]
        mean = statistics.geometric_mean(ratios)
        print(f"{compiler}: geometric mean {mean:.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
